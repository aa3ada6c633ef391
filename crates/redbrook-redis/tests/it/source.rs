use std::collections::HashMap;
use std::time::Duration;

use redbrook_client::{Command, FromRedisValue, Value};
use redbrook_core::source::{Extent, Flow, Split};
use redbrook_core::{ErrorKind, Source, Text, Timestamp};
use redbrook_redis::Redis;
use redbrook_redis::stream::{Start, StreamPosition};
use redbrook_testkit::{Flavour, Server, eventually};

use crate::support::*;

fn calls_of_xread(server: &Server) -> usize {
    info(server, "cmdstat_xread").split(['=', ',']).nth(1).unwrap().parse().unwrap()
}

fn split(position: &Option<StreamPosition>) -> Split<StreamPosition> {
    Split::new(job(), "in", position.clone(), Extent::All)
}

#[tokio::test]
async fn a_run_goes_on_from_any_position_on_any_server() {
    for (flavour, options) in [(Flavour::Valkey, ""), (Flavour::Redis8, "?protocol=2")] {
        let server = Server::builder().flavour(flavour).start();
        let redis = Redis::new(&(server.url() + options)).unwrap();
        add(&redis, "in", 1..=500).await;
        let source = redis.stream("in").json::<u64>();
        let mut random = fastrand::Rng::with_seed(1);
        let (mut records, mut position) = (Vec::new(), None);
        while records.len() < 500 {
            let mut reading = Reading::from(&source, position).await;
            for _ in 0..random.usize(1..4) {
                let batch = reading.batch(random.usize(1..30)).await.unwrap();
                records.extend(batch.records);
                assert_eq!(batch.share, Some((records.len() as u64, 500)));
                assert_eq!(batch.flow, if records.len() < 500 { Flow::Behind } else { Flow::CaughtUp });
                if batch.flow == Flow::CaughtUp {
                    break;
                }
            }
            position = reading.position;
        }
        assert_eq!(records, Vec::from_iter(1..=500));
    }
}

#[tokio::test]
async fn a_backlog_takes_few_round_trips_and_large_entries_take_more() {
    let (server, redis) = started();
    add(&redis, "in", 1..=10_000).await;
    let source = redis.stream("in").json::<u64>();
    assert_eq!(
        Reading::open(&source, None, Extent::Drain).await.unwrap().rest().await.unwrap().len(),
        10_000
    );
    assert_eq!(calls_of_xread(&server), 6);

    let large = "x".repeat(500_000);
    (0..32).for_each(|_| server.query::<()>(&["XADD", "large", "*", "data", &large]));
    let source = redis.stream("large").payload::<String, _>(Text);
    assert_eq!(Reading::open(&source, None, Extent::Drain).await.unwrap().rest().await.unwrap().len(), 32);
    // Sixteen entries before their size is known, then two at a time.
    assert_eq!(calls_of_xread(&server), 6 + 9);
}

#[tokio::test]
async fn a_missing_stream_is_empty_and_a_publish_wakes_its_reader_without_waiting_for_it() {
    let (server, redis) = started();
    let source = redis.stream("in").json::<u64>();
    assert_eq!(
        Reading::open(&source, None, Extent::Drain).await.unwrap().batch(1).await.unwrap().flow,
        Flow::Ended
    );
    let mut reading = Reading::from(&source, None).await;
    assert!(reading.rest().await.unwrap().is_empty());
    source.confirm(split(&reading.position)).await.unwrap();
    assert_eq!(server.query::<usize>(&["DBSIZE"]), 0);

    // A call that had waited behind the read would never see it blocked.
    let client = redis.client().await.unwrap();
    let is_blocked =
        async || client.call::<String>(Command::new("INFO")).await.unwrap().contains("blocked_clients:1");
    eventually("the shared connection to answer during the read", is_blocked).await;
    add(&redis, "in", [1]).await;
    let batch = reading.batch(10).await.unwrap();
    assert_eq!((batch.records, batch.flow), (vec![1], Flow::CaughtUp));

    drop(reading);
    let is_closed = async || !server.query::<String>(&["CLIENT", "LIST"]).contains("cmd=x");
    client.call::<()>(Command::new("PING")).await.unwrap();
    eventually("the reader's connection to close", is_closed).await;
}

#[tokio::test]
async fn records_have_times_and_origins_and_the_unreadable_have_causes() {
    let (server, redis) = started();
    server.query::<()>(&["XADD", "in", "1000-0", "data", "{"]);
    server.query::<()>(&["XADD", "in", "1000-1", "body", "2"]);
    server.query::<()>(&["XADD", "in", "2000-5", "key", "k", "data", " 3"]);
    let batch = Reading::from(&redis.stream("in").json::<u64>(), None).await.batch(10).await.unwrap();
    assert_eq!((batch.records, batch.times), (vec![3], vec![Timestamp::from_secs(2)]));
    let origin = batch.origins.unwrap().origin(0);
    assert_eq!((&*origin.place, &origin.raw[..]), ("in 2000-5", &b" 3"[..]));
    let [(broken, _), (other, cause)] = &batch.unreadable[..] else { panic!("two entries are unreadable") };
    assert_eq!((&*broken.place, &broken.raw[..]), ("in 1000-0", &b"{"[..]));
    assert_eq!(other.raw, br#"{"body":"2"}"#);
    assert!(cause.to_string().contains(r#"no field "data", only ["body"]"#), "{cause}");
}

#[tokio::test]
async fn a_finite_run_ends_where_the_stream_ended_when_it_was_opened() {
    let (_server, redis) = started();
    let source = redis.stream("in").json::<u64>();
    add(&redis, "in", 1..=7_000).await;
    let mut reading = Reading::open(&source, None, Extent::CatchUp).await.unwrap();
    add(&redis, "in", 7_001..=7_003).await;
    assert_eq!(reading.rest().await.unwrap(), Vec::from_iter(1..=7_000));

    let mut reading = Reading::open(&source, reading.position, Extent::Drain).await.unwrap();
    let batch = reading.batch(10).await.unwrap();
    assert_eq!((batch.records, batch.flow), (vec![7_001, 7_002, 7_003], Flow::Ended));
}

#[tokio::test]
async fn latest_is_where_the_first_run_found_it() {
    let (_server, redis) = started();
    add(&redis, "in", 1..=3).await;
    let source = redis.stream("in").json::<u64>().start(Start::End);
    let mut first = Reading::from(&source, None).await;
    add(&redis, "in", [4]).await;
    let batch = first.batch(10).await.unwrap();
    assert_eq!((batch.records, batch.flow), (vec![], Flow::CaughtUp));
    add(&redis, "in", [5]).await;
    assert_eq!(Reading::from(&source, first.position).await.rest().await.unwrap(), [4, 5]);
}

#[tokio::test]
async fn an_id_to_start_after_may_be_past_or_to_come() {
    let (_server, redis) = started();
    add(&redis, "in", [10, 20, 30]).await;
    let after = |id: &str| redis.stream("in").json::<u64>().start(id.parse().unwrap());
    assert_eq!(Reading::from(&after("0"), None).await.rest().await.unwrap(), [10, 20, 30]);
    assert_eq!(Reading::from(&after("10-0"), None).await.rest().await.unwrap(), [20, 30]);
    assert_eq!(Reading::from(&after("25"), None).await.rest().await.unwrap(), [30]);

    let mut early = Reading::from(&after("50"), None).await;
    assert!(early.rest().await.unwrap().is_empty());
    add(&redis, "in", [40, 50, 60]).await;
    assert_eq!(Reading::from(&after("50"), early.position).await.rest().await.unwrap(), [60]);
}

#[tokio::test]
async fn taking_over_a_group_reads_what_it_has_not_acknowledged() {
    let (server, redis) = started();
    let source = |group: &str| redis.stream("in").json::<u64>().start(group.parse().unwrap());
    assert_error(
        Reading::open(&source("old"), None, Extent::All).await,
        ErrorKind::Invalid,
        &["no group \"old\""],
    );
    add(&redis, "in", 1..=50).await;
    server.query::<()>(&["XGROUP", "CREATE", "in", "old", "0"]);
    let misspelt = Reading::open(&source("lastest"), None, Extent::All).await;
    assert_error(misspelt, ErrorKind::Invalid, &["[\"old\"]", "beginning, latest"]);
    assert_eq!(Reading::from(&source("old"), None).await.rest().await.unwrap().len(), 50);

    server.query::<()>(&["XREADGROUP", "GROUP", "old", "c", "COUNT", "47", "STREAMS", "in", ">"]);
    let acknowledge = |number: u64| server.query::<()>(&["XACK", "in", "old", &format!("{number}-0")]);
    (1..=47).filter(|number| ![3, 5, 40].contains(number)).for_each(acknowledge);
    let mut first = Reading::from(&source("old"), None).await;
    assert_eq!(first.batch(1).await.unwrap().records, [3]);
    assert_eq!(
        Reading::from(&source("old"), first.position).await.rest().await.unwrap(),
        [5, 40, 48, 49, 50]
    );

    [3, 5, 40].into_iter().for_each(acknowledge);
    assert_eq!(Reading::from(&source("old"), None).await.rest().await.unwrap(), [48, 49, 50]);
}

#[tokio::test]
async fn a_group_shows_the_lag_even_at_maxmemory() {
    for flavour in [Flavour::Valkey, Flavour::Redis8] {
        let server = Server::builder().flavour(flavour).start();
        let redis = Redis::new(&server.url()).unwrap();
        add(&redis, "in", 1..=10).await;
        server.query::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
        let source = redis.stream("in").json::<u64>();
        let mut reading = Reading::from(&source, None).await;
        for (limit, id, lag) in [(4, "4-0", "6"), (6, "10-0", "0")] {
            reading.batch(limit).await.unwrap();
            source.confirm(split(&reading.position)).await.unwrap();
            let groups: Vec<HashMap<String, Value>> = server.query(&["XINFO", "GROUPS", "in"]);
            let field = |name| String::from_redis_value_ref(&groups[0][name]).unwrap();
            assert_eq!(["name", "last-delivered-id", "lag"].map(field), ["rb:job", id, lag]);
        }
    }
}

#[tokio::test]
async fn a_user_who_may_only_read_is_warned_once_about_the_lag() {
    let (log, _guard) = Log::capture();
    let (server, redis) = started();
    add(&redis, "in", 1..=2).await;
    server.query::<()>(&["ACL", "SETUSER", "reader", "on", ">pw", "~*", "+@all", "-@write"]);
    let source =
        Redis::new(&format!("redis://reader:pw@{}", server.address())).unwrap().stream("in").json::<u64>();
    let mut reading = Reading::from(&source, None).await;
    assert_eq!(reading.rest().await.unwrap(), [1, 2]);
    for _ in 0..2 {
        source.confirm(split(&reading.position)).await.unwrap();
    }
    assert_eq!(log.count("the group rb:job cannot show the job's lag"), 1);
}

#[tokio::test]
async fn partitions_are_splits_and_mistakes_are_refused() {
    let (server, redis) = started();
    let source = || redis.stream("in").json::<u64>();
    assert_eq!(source().partitions(3).splits().await.unwrap(), ["in:0", "in:1", "in:2"]);
    for (source, advice) in [
        (source().partitions(0), "from 1 to 16384"),
        (source().max_len(5), "max_len is for writing"),
        (source().max_age(Duration::MAX), "max_age is for writing"),
        (source().partitions(2).by(u64::to_string), "by is for writing"),
    ] {
        assert_error(source.splits().await, ErrorKind::Invalid, &["stream in", advice]);
    }
    server.query::<()>(&["SET", "in", "x"]);
    let opened = Reading::open(&source(), None, Extent::All).await;
    assert_error(opened, ErrorKind::Failed, &["the key in holds something other than a stream"]);
}
