//! Entries that vanish before they are read.

use std::collections::BTreeSet;

use redbrook_core::source::Extent;
use redbrook_core::{ErrorKind, Json};
use redbrook_redis::stream::{Payload, StreamPosition};
use redbrook_redis::{Redis, Stream};
use redbrook_testkit::Server;

use crate::support::*;

fn numbers(redis: &Redis) -> Stream<u64, Payload<Json>> {
    redis.stream("in").json()
}

/// Ten entries, of which a run has read four.
async fn partly_read() -> (Server, Redis, Option<StreamPosition>) {
    let (server, redis) = started();
    add(&redis, "in", 1..=10).await;
    let mut reading = Reading::from(&numbers(&redis), None).await;
    assert_eq!(reading.batch(4).await.unwrap().records, [1, 2, 3, 4]);
    (server, redis, reading.position)
}

/// A run from `position` fails with `cause`, unless gaps are allowed. Then it warns once, and reads what is `left`.
async fn assert_gap(redis: &Redis, position: Option<StreamPosition>, cause: &str, left: &[u64]) {
    for extent in [Extent::All, Extent::Drain] {
        let mut strict = Reading::open(&numbers(redis), position.clone(), extent).await.unwrap();
        assert_error(strict.rest().await, ErrorKind::Failed, &["stream in", cause, "allow_gaps"]);

        let (log, _guard) = Log::capture();
        let mut lenient =
            Reading::open(&numbers(redis).allow_gaps(), position.clone(), extent).await.unwrap();
        assert_eq!(lenient.rest().await.unwrap(), left);
        assert_eq!(log.count(cause), 1);
        assert!(Reading::from(&numbers(redis), lenient.position).await.rest().await.unwrap().is_empty());
    }
}

#[tokio::test]
async fn removing_what_was_read_or_what_preceded_the_job_is_no_gap() {
    let (server, redis, position) = partly_read().await;
    server.query::<()>(&["XDEL", "in", "2-0", "4-0"]);
    let rest = async || Reading::from(&numbers(&redis), position.clone()).await.rest().await.unwrap();
    assert_eq!(rest().await, [5, 6, 7, 8, 9, 10]);
    server.query::<()>(&["XTRIM", "in", "MINID", "5"]);
    assert_eq!(rest().await, [5, 6, 7, 8, 9, 10]);

    server.query::<()>(&["XDEL", "in", "7-0", "10-0"]);
    let mut fresh = Reading::from(&numbers(&redis), None).await;
    assert_eq!(fresh.rest().await.unwrap(), [5, 6, 8, 9]);
    server.query::<()>(&["XTRIM", "in", "MAXLEN", "0"]);
    add(&redis, "in", [11]).await;
    assert_eq!(fresh.at_least(1).await.unwrap(), [11]);
}

#[tokio::test]
async fn trimming_while_the_job_is_stopped() {
    let (server, redis, position) = partly_read().await;
    server.query::<()>(&["XTRIM", "in", "MAXLEN", "5"]);
    assert_gap(&redis, position.clone(), "removed 1 entry after 4-0", &[6, 7, 8, 9, 10]).await;
    server.query::<()>(&["XTRIM", "in", "MAXLEN", "0"]);
    assert_gap(&redis, position, "removed 6 entries after 4-0", &[]).await;
}

#[tokio::test]
async fn deleting_an_unread_entry_or_the_last() {
    let (server, redis, position) = partly_read().await;
    server.query::<()>(&["XDEL", "in", "10-0"]);
    assert_gap(&redis, position.clone(), "removed 1 entry", &[5, 6, 7, 8, 9]).await;
    add(&redis, "in", 11..=100).await;
    let left: Vec<_> = (5..=100).filter(|&number| number != 10).collect();
    assert_gap(&redis, position, "XDEL removed the entry 10-0", &left).await;
}

#[tokio::test]
async fn deleting_the_stream_and_making_it_again() {
    let (server, redis, position) = partly_read().await;
    let cause = "it was deleted, or made again";
    server.query::<()>(&["DEL", "in"]);
    assert_gap(&redis, position.clone(), cause, &[]).await;
    add(&redis, "in", [101]).await;
    assert_gap(&redis, position.clone(), cause, &[101]).await;
    // The new stream has outgrown the old one.
    add(&redis, "in", 102..=150).await;
    assert_gap(&redis, position, cause, &Vec::from_iter(101..=150)).await;
}

#[tokio::test]
async fn trimming_past_a_start_in_the_middle() {
    let (server, redis) = started();
    add(&redis, "in", 1..=100).await;
    let from_the_middle = numbers(&redis).start("10".parse().unwrap());
    let mut reading = Reading::from(&from_the_middle, None).await;
    assert_eq!(reading.batch(2).await.unwrap().records, [11, 12]);
    let position = std::mem::take(&mut reading.position);
    drop(reading);
    server.query::<()>(&["XTRIM", "in", "MAXLEN", "2"]);
    assert_gap(&redis, position, "trimmed past 12-0", &[99, 100]).await;

    let (log, _guard) = Log::capture();
    assert_eq!(Reading::from(&from_the_middle, None).await.rest().await.unwrap(), [99, 100]);
    assert_eq!(log.count("trimmed past 10-0, so the job starts at its oldest entry"), 1);
}

#[tokio::test]
async fn trimming_between_two_reads() {
    let (server, redis) = started();
    add(&redis, "in", 1..=20_000).await;
    let mut reading = Reading::from(&numbers(&redis), None).await;
    reading.batch(1).await.unwrap();
    server.query::<()>(&["XTRIM", "in", "MAXLEN", "1"]);
    assert_error(reading.rest().await, ErrorKind::Failed, &["that the job had not read"]);
}

#[tokio::test]
async fn a_waiting_reader_notices_an_entry_that_came_and_went_and_a_deleted_stream() {
    let came_and_went = "redis.call('XADD', 'in', '2-0', 'data', 2) redis.call('XDEL', 'in', '2-0')";
    for (harm, cause) in
        [(came_and_went, "the job had not read"), ("redis.call('DEL', 'in')", "it was deleted")]
    {
        let (server, redis) = started();
        add(&redis, "in", [1]).await;
        let mut reading = Reading::from(&numbers(&redis), None).await;
        assert_eq!(reading.rest().await.unwrap(), [1]);
        server.query::<()>(&["EVAL", harm, "0"]);
        assert_error(reading.at_least(1).await, ErrorKind::Failed, &[cause]);
    }
}

/// Against a model: a run to the end fails exactly when an entry was removed unread.
#[tokio::test]
async fn any_mix_of_adding_reading_trimming_and_deleting() {
    let (server, redis) = started();
    let mut failures = 0;
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        server.query::<()>(&["DEL", "in"]);
        let (mut held, mut added, mut read, mut is_lost) = (BTreeSet::new(), 0, 0, false);
        let mut position = None;
        for _ in 0..6 {
            let new = added + 1..=added + random.u64(1..30);
            added = *new.end();
            add(&redis, "in", new.clone()).await;
            held.extend(new);

            let victim = random.u64(1..=read + 2);
            let removed: Vec<u64> = if random.bool() {
                server.query::<()>(&["XDEL", "in", &victim.to_string()]);
                held.range(victim..=victim).copied().collect()
            } else {
                server.query::<()>(&["XTRIM", "in", "MINID", &victim.to_string()]);
                held.range(..victim).copied().collect()
            };
            held.retain(|number| !removed.contains(number));
            is_lost |= position.is_some() && removed.iter().any(|&number| number > read);

            let mut reading = Reading::open(&numbers(&redis), position.clone(), Extent::Drain).await.unwrap();
            let Ok(batch) = reading.batch(random.usize(1..20)).await else { break };
            let expected = held.range(read + 1..).take(batch.records.len());
            assert!(batch.records.iter().eq(expected), "seed {seed}");
            (read, position) = (batch.position.id().millis, reading.position);
        }
        let rest = Reading::open(&numbers(&redis), position, Extent::Drain).await.unwrap().rest().await;
        assert_eq!(rest.is_err(), is_lost, "seed {seed}: {rest:?}");
        failures += usize::from(is_lost);
    }
    assert!((10..50).contains(&failures), "{failures} of the runs had a gap");
}
