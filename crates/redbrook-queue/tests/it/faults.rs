//! A broker that fails, and messages that change hands.

use std::future::pending;

use redbrook_core::broker::{Delivery, Fetched, Notice, Tally};
use redbrook_core::{Error, Message};
use redbrook_queue::{Json, Order, Outcome, Received};
use redbrook_testkit::brokers::Log;
use tokio::time::{Instant, sleep, timeout};

use crate::support::{Flaky, TOPIC, ms, secs};

#[tokio::test(start_paused = true)]
async fn an_outage_is_waited_out_and_repeats_nothing() {
    let (broker, seen) = (Flaky::with(0..100).await, Log::default());
    let handler = async |Json(n): Json<u32>| {
        seen.push(n);
        sleep(ms(100)).await;
    };
    let (stats, ()) = tokio::join!(broker.consumer().until_empty().run(handler), async {
        for _ in 0..3 {
            broker.faults().outage = Some(Error::unavailable("refused"));
            sleep(secs(10)).await;
            broker.faults().outage = None;
            broker.faults().lost_replies = 2;
            sleep(secs(4)).await;
        }
    });
    assert_eq!(stats.unwrap().acked, 100);
    assert!(seen.all().into_iter().eq(0..100));
}

#[tokio::test(start_paused = true)]
async fn if_a_retry_or_dead_letter_cannot_be_written_the_original_stays() {
    for outcome in [Outcome::retry(), Outcome::reject()] {
        for refusal in [Error::failed("the key has another type"), Error::unavailable("out of memory")] {
            let broker = Flaky::with(0..1).await;
            broker.faults().refusal = Some(refusal.clone());
            let consumer = broker.consumer().stop_when(sleep(secs(60)));
            let handle = consumer.handle();
            let error = consumer.run(async |_: Received| outcome.clone()).await.unwrap_err();
            assert_eq!((error.kind(), handle.stats().dead_lettered), (refusal.kind(), 0), "{error}");

            broker.faults().refusal = None;
            assert_eq!(broker.consumer().until_empty().run(async |_: Received| ()).await.unwrap().acked, 1);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn no_ack_follows_a_refused_verdict() {
    let broker = Flaky::with(0..2).await;
    broker.faults().refusal = Some(Error::failed("no"));
    let handler = async |Json(n): Json<u32>| {
        sleep(secs(n.into())).await;
        if n == 1 {
            broker.faults().refusal = None;
        }
    };
    broker.consumer().concurrency(2).run(handler).await.unwrap_err();
    assert!(broker.faults().settlements.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_handler_waits_until_its_attempt_is_counted() {
    let broker = Flaky::with(0..1).await;
    timeout(secs(1), broker.consumer().run(async |_: Received| pending::<()>().await)).await.unwrap_err();
    broker.faults().refusal = Some(Error::unavailable("out of memory"));
    let (start, seen) = (Instant::now(), Log::default());
    let handler = async |message: Received| seen.push((message.attempt(), start.elapsed() >= secs(20)));
    let (stats, ()) = tokio::join!(broker.consumer().until_empty().run(handler), async {
        sleep(secs(20)).await;
        broker.faults().refusal = None;
    });
    assert_eq!((stats.unwrap().acked, seen.all()), (1, vec![(2, true)]));
}

#[tokio::test(start_paused = true)]
async fn no_call_to_the_broker_is_left_halfway_behind_a_handler() {
    let (broker, halfway) = (Flaky::with(0..500).await, Log::default());
    broker.faults().halfway = Some(0);
    let handler = async |_: Received| halfway.push(broker.faults().halfway);
    broker.consumer().until_empty().run(handler).await.unwrap();
    assert_eq!(halfway.all(), [Some(0); 500]);
}

#[tokio::test(start_paused = true)]
async fn one_crash_does_not_make_recovery_serial() {
    let broker = Flaky::with(0..64).await;
    let consumer = || broker.consumer().concurrency(64).until_empty();
    timeout(secs(1), consumer().run(async |_: Received| pending::<()>().await)).await.unwrap_err();
    let start = Instant::now();
    consumer().run(async |_: Received| sleep(secs(10)).await).await.unwrap();
    assert_eq!(start.elapsed().as_secs(), 10);
}

#[tokio::test(start_paused = true)]
async fn a_handler_ten_times_as_slow_as_claim_after_runs_each_message_once() {
    let (broker, seen) = (Flaky::with(0..8).await, Log::default());
    let consumer = || broker.consumer().claim_after(secs(2)).prefetch(6).until_empty();
    let handler = async |Json(n): Json<u32>| {
        seen.push(n);
        sleep(secs(20)).await;
    };
    tokio::try_join!(consumer().run(&handler), consumer().run(&handler)).unwrap();
    assert!(seen.sorted().into_iter().eq(0..8));
}

#[tokio::test(start_paused = true)]
async fn trimmed_messages_are_reported_and_the_rest_are_handled() {
    let broker = Flaky::with(0..10).await;
    timeout(secs(1), broker.consumer().prefetch(4).run(async |_: Received| pending::<()>().await))
        .await
        .unwrap_err();
    broker.memory.trim(TOPIC, 3);
    let stats = broker.consumer().until_empty().run(async |_: Received| ()).await.unwrap();
    assert_eq!((stats.lost, stats.acked), (7, 3));
}

#[tokio::test(start_paused = true)]
async fn a_consumer_that_is_cut_off_starts_nothing_that_another_may_have() {
    for order in [Order::Any, Order::Partition] {
        let (cut_off, seen) = (Flaky::with(0..20).await, Log::default());
        let consumer = |broker: &Flaky, name| {
            broker.consumer().name(name).order(order).prefetch(50).claim_after(secs(3)).until_empty()
        };
        let handler = async |Json(n): Json<u32>, message: Received| {
            seen.push((message.consumer().to_owned(), n));
            sleep(secs(2)).await;
        };
        let other = async {
            sleep(ms(100)).await;
            cut_off.faults().outage = Some(Error::unavailable("no route"));
            consumer(&cut_off.beside(), "other").run(&handler).await
        };
        let mend = async {
            sleep(secs(10)).await;
            cut_off.faults().outage = None;
            Ok(())
        };
        tokio::try_join!(consumer(&cut_off, "cut-off").run(&handler), other, mend).unwrap();
        let numbers: Vec<_> = seen.all().into_iter().map(|(_, n)| n).collect();
        assert_eq!(numbers, [0, 1].into_iter().chain(0..20).collect::<Vec<_>>(), "{order:?}: {seen:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_partition_that_is_revoked_and_given_back_resumes_behind_its_stale_handler() {
    let (broker, start, seen) = (Flaky::with(0..3).await, Instant::now(), Log::default());
    let consumer =
        broker.consumer().order(Order::Partition).concurrency(4).claim_after(secs(3)).until_empty();
    let handler = async |Json(n): Json<u32>, message: Received| {
        seen.push((n, start.elapsed().as_secs()));
        if message.redelivered() {
            return Outcome::ack();
        }
        broker.faults().outage = Some(Error::unavailable("no route"));
        sleep(secs(5)).await;
        broker.faults().outage = None;
        sleep(secs(15)).await;
        Outcome::reject()
    };
    let stats = consumer.run(handler).await.unwrap();
    assert_eq!(seen.all(), [(0, 0), (0, 20), (1, 20), (2, 20)]);
    assert_eq!((stats.acked, stats.dead_lettered), (3, 0));
}

#[tokio::test(start_paused = true)]
async fn a_message_claimed_back_by_its_own_holder_runs_once() {
    let (broker, seen) = (Flaky::with(0..2).await, Log::default());
    let handler = async |Json(n): Json<u32>| {
        seen.push(n);
        if n == 0 {
            let mut echo = Delivery::new("1", Message::new("1"));
            (echo.receipt, echo.tally) = (1, Tally::FIRST.abandoned());
            let notices = vec![Notice::Taken { partition: 0, ids: vec!["1".into()] }];
            broker.faults().fetched = Some(Fetched { notices, deliveries: vec![echo.into()] });
            sleep(secs(1)).await;
        }
    };
    broker.consumer().prefetch(10).until_empty().run(handler).await.unwrap();
    assert!(broker.faults().fetched.is_none());
    assert_eq!(seen.all(), [0, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_second_consumer_of_one_name_ends_the_first() {
    let broker = Flaky::default();
    let consumer = || broker.consumer().name("twin").stop_when(sleep(secs(5))).run(async |_: Received| ());
    let (first, second) = tokio::join!(consumer(), consumer());
    assert!(first.and(second).unwrap_err().to_string().contains("under this name"));
}
