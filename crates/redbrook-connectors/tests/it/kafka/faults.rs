//! The managed consumer, where Kafka's ways of failing are its own.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use redbrook_core::broker::{Broker, DeadLetterQueue, Membership, Notice, Settlement, Verdict};
use redbrook_core::{ErrorKind, Message};
use redbrook_queue::{Consumer, Json, Order, Outcome, Received};
use redbrook_testkit::brokers::{Log, patiently};
use redbrook_testkit::eventually;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::{CLASSIC, GROUP, INCREMENTAL, Site, client};

/// For the mock, which allows a shorter session than real brokers do.
const BRIEF: &str = "session.timeout.ms=3000&heartbeat.interval.ms=300";

#[tokio::test]
async fn the_commit_stays_at_5_while_it_runs_and_6_to_9_are_done() {
    let site = Site::new(1, INCREMENTAL);
    site.send_numbers(0..10, 1).await;
    let (consumer, go_on) = (site.consumer().concurrency(10), Notify::new());
    let handle = consumer.handle();
    let handler = async |Json(number): Json<u32>| {
        if number == 5 {
            go_on.notified().await;
        }
    };
    let (stats, ()) = tokio::join!(consumer.run(handler), async {
        eventually("the others", async || handle.stats().acked == 9).await;
        site.commit_reaches(5).await;
        site.send_numbers(10..20, 1).await;
        eventually("ten more", async || handle.stats().acked == 19).await;
        assert_eq!(site.committed().await, Some(5));
        go_on.notify_one();
        handle.stop();
    });
    assert_eq!((stats.unwrap().acked, site.committed().await), (20, Some(20)));
}

#[tokio::test]
async fn what_was_done_behind_an_unfinished_message_is_not_repeated() {
    let site = Site::new(1, INCREMENTAL);
    site.send_numbers(0..10, 1).await;
    let first = site.consumer().concurrency(10);
    let handle = first.handle();
    let later = Outcome::retry_after(Duration::from_secs(3600));
    let handler =
        async |Json(number): Json<u32>| if number % 5 == 2 { later.clone() } else { Outcome::ack() };
    let (stats, ()) = tokio::join!(first.run(handler), async {
        eventually("the others", async || handle.stats().acked == 8).await;
        handle.stop();
    });
    assert_eq!((stats.unwrap().released, site.committed().await), (2, Some(2)));
    let seen = Log::default();
    patiently(site.consumer().until_empty().run(async |Json(number): Json<u32>| seen.push(number)))
        .await
        .unwrap();
    assert_eq!((seen.all(), site.committed().await), (vec![2, 7], Some(10)));
}

#[tokio::test]
async fn a_partition_that_is_revoked_and_given_back_resumes_and_stale_outcomes_are_ignored() {
    let site = Site::mocked(1, BRIEF);
    site.send_numbers(0..2, 1).await;
    let consumer = site.consumer().concurrency(4);
    let (handle, calls) = (consumer.handle(), AtomicU32::new(0));
    let (end_stale, end_current) = (Notify::new(), Notify::new());
    let handler = async |Json(number): Json<u32>| {
        if calls.fetch_add(1, Ordering::SeqCst) >= 2 {
            end_current.notified().await;
            return Outcome::ack();
        }
        end_stale.notified().await;
        if number == 0 { Outcome::ack() } else { Outcome::reject() }
    };
    let running = async |count| eventually("the handlers", async || handle.stats().running == count).await;
    let (stats, ()) = tokio::join!(consumer.run(handler), async {
        running(2).await;
        site.cluster.fail(RDKafkaApiKey::Heartbeat, &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_ILLEGAL_GENERATION]);
        running(4).await;
        end_stale.notify_waiters();
        running(2).await;
        // Several commits' worth of time, in which nothing must happen.
        sleep(Duration::from_millis(500)).await;
        assert_eq!(site.committed().await.unwrap_or(0), 0);
        end_current.notify_waiters();
        site.commit_reaches(2).await;
        handle.stop();
    });
    assert_eq!(stats.unwrap().acked, 2);
    let dead = site.kafka.dead_letters(&DeadLetterQueue::new(&site.topic, GROUP), None, 10).await;
    assert!(dead.unwrap().is_empty());
}

#[tokio::test]
async fn a_handover_waits_for_what_runs_and_commits_it() {
    let site = Site::new(2, CLASSIC);
    site.send_numbers(0..20, 2).await;
    let consumer = || site.consumer().order(Order::Partition).concurrency(2).prefetch(20);
    let (first, second) = (consumer(), consumer());
    let (handles, seen, go_on) = ([first.handle(), second.handle()], Log::default(), Notify::new());
    let handler = async |Json(number): Json<u32>| {
        seen.push(number);
        if number < 2 {
            go_on.notified().await;
        }
    };
    let joining = async {
        seen.reaches(2).await;
        second.run(&handler).await
    };
    let (first, second, ()) = tokio::join!(first.run(&handler), joining, async {
        eventually("a partition to be given back", async || handles[0].stats().released == 9).await;
        go_on.notify_waiters();
        seen.reaches(20).await;
        handles.iter().for_each(|handle| handle.stop());
    });
    assert_eq!((first.unwrap().acked, second.unwrap().acked), (11, 9));
    assert_eq!(seen.sorted(), Vec::from_iter(0..20));
}

#[tokio::test]
async fn retention_that_passed_the_commit_is_reported_and_auto_offset_reset_applies() {
    let site = Site::mocked(1, INCREMENTAL);
    site.overflow(80).await;
    let oldest = site.cluster.oldest(&site.topic, 0).cast_unsigned();
    assert!(oldest > 1);
    let run = async |policy: &str| {
        let kafka = client(&site.cluster, &format!("{INCREMENTAL}&auto.offset.reset={policy}"));
        kafka.consumer(policy).unwrap().commit_offsets(&[(&site.topic, 0, 1)]).await.unwrap();
        let consumer = Consumer::new(kafka, &site.topic, policy).until_empty();
        patiently(consumer.run(async |_: Received| ())).await.map(|stats| (stats.lost, stats.acked))
    };
    assert_eq!(run("earliest").await, Ok((oldest - 1, 80 - oldest)));
    assert_eq!(run("latest").await, Ok((79, 0)));
    let error = run("error").await.unwrap_err();
    let gap = format!("offsets 1 to {} were removed", oldest - 1);
    assert!(error.kind() == ErrorKind::Damaged && error.to_string().contains(&gap), "{error}");
}

#[tokio::test]
async fn retention_that_overtakes_a_running_consumer_is_counted_exactly() {
    const SMALL: u32 = 6000;
    const LARGE: usize = 80;
    let site = Site::mocked(1, &format!("{INCREMENTAL}&queued.min.messages=100&batch.num.messages=500"));
    site.send_numbers(0..SMALL, 1).await;
    let member = site.kafka.subscribe(&Membership::new(&site.topic, GROUP, "slow")).await.unwrap();
    let (mut handled, mut lost) = (0, 0);
    eventually("every message to be handled or reported", async || {
        let fetched = member.fetch(1000, Duration::from_millis(100)).await.unwrap();
        if handled == 0 && !fetched.deliveries.is_empty() {
            site.overflow(LARGE).await;
        }
        handled += fetched.deliveries.len() as u64;
        for notice in fetched.notices {
            if let Notice::Lost { count, .. } = notice {
                lost += count;
            }
        }
        let acks =
            fetched.deliveries.into_iter().map(|it| Settlement { delivery: it, verdict: Verdict::Ack });
        member.settle(&Vec::from_iter(acks)).await.unwrap();
        member.is_empty().await.unwrap()
    })
    .await;
    assert!(lost > 0);
    assert_eq!(handled + lost, u64::from(SMALL) + LARGE as u64);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn each_of_100_stops_meets_its_deadline_in_and_out_of_rebalances() {
    const DEADLINE: Duration = Duration::from_millis(300);
    // A close that waited for its rebalance would take five seconds.
    const SLACK: Duration = Duration::from_secs(3);
    let churn = async |properties, seed| {
        let (site, seen) = (Site::new(4, properties), Log::default());
        let handler = async |Json(number): Json<u32>| seen.push(number);
        let mut dice = fastrand::Rng::with_seed(seed);
        for round in 0..50 {
            site.send_numbers(round * 10..(round + 1) * 10, 4).await;
            let consumer = site.consumer().stop_deadline(DEADLINE);
            let handle = consumer.handle();
            let (stats, asked_at) = tokio::join!(consumer.run(&handler), async {
                if round == 0 {
                    seen.reaches(10).await;
                }
                sleep(Duration::from_millis(dice.u64(..250))).await;
                handle.stop();
                Instant::now()
            });
            assert!(asked_at.elapsed() < DEADLINE + SLACK, "stop {round} took {:?}", asked_at.elapsed());
            stats.unwrap();
        }
        patiently(site.consumer().until_empty().run(&handler)).await.unwrap();
        let mut seen = seen.sorted();
        seen.dedup();
        assert_eq!(seen, Vec::from_iter(0..500));
    };
    tokio::join!(churn(CLASSIC, 1), churn(INCREMENTAL, 2));
}

/// With far more waiting than the consumer takes, so its partitions are paused and resumed.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_handler_slower_than_max_poll_interval_causes_no_rebalance() {
    const COUNT: u32 = 12_000;
    let site = Site::new(4, &format!("{CLASSIC}&max.poll.interval.ms=6000"));
    site.send_numbers(0..COUNT, 4).await;
    let seen = Log::default();
    let handler = async |Json(number): Json<u32>| {
        seen.push(number);
        if number < 4 && seen.all().len() == 1 {
            sleep(Duration::from_secs(9)).await;
        }
    };
    let stats = patiently(site.consumer().prefetch(10).until_empty().run(handler)).await.unwrap();
    assert_eq!((stats.received, stats.acked, stats.released), (COUNT.into(), COUNT.into(), 0));
    assert_eq!(seen.sorted(), Vec::from_iter(0..COUNT));
}

#[tokio::test]
async fn a_dead_letter_that_cannot_be_written_leaves_its_message_uncommitted() {
    let site = Site::mocked(1, INCREMENTAL);
    site.send([Message::new("{")]).await;
    // Each run has its own client, as a new process would: a producer remembers a refusal for a while.
    let consumer =
        || redbrook_queue::Consumer::new(super::client(&site.cluster, INCREMENTAL), &site.topic, GROUP);
    let run = async || patiently(consumer().until_empty().run(async |_: Json<u32>| ())).await;
    site.cluster
        .fail(RDKafkaApiKey::Produce, &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED]);
    let error = run().await.unwrap_err().to_string();
    assert!(error.contains(".workers.dead") && error.contains("ACLs"), "{error}");
    assert_eq!(site.committed().await.unwrap_or(0), 0);
    assert_eq!((run().await.unwrap().dead_lettered, site.committed().await), (1, Some(1)));
}

#[tokio::test]
async fn a_replay_reaches_a_consumer_that_is_running() {
    let site = Site::new(1, INCREMENTAL);
    site.send_numbers(0..1, 1).await;
    let (consumer, ids) = (site.consumer(), Log::default());
    let handle = consumer.handle();
    let handler = async |message: Received| {
        ids.push((message.id().to_owned(), message.message().headers.len()));
        if ids.all().len() == 1 { Outcome::reject() } else { Outcome::ack() }
    };
    let (stats, ()) = tokio::join!(consumer.run(handler), async {
        eventually("the dead letter", async || handle.stats().dead_lettered == 1).await;
        let queue = DeadLetterQueue::new(&site.topic, GROUP);
        assert_eq!(site.kafka.replay_dead_letters(&queue, &["0".into()]).await, Ok(1));
        ids.reaches(2).await;
        handle.stop();
    });
    assert_eq!((stats.unwrap().acked, ids.all()), (1, vec![("0:0".into(), 0), ("0:0+0".into(), 0)]));
}
