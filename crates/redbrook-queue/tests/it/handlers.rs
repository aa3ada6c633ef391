use std::future::pending;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Barrier, Mutex};

use bytes::Bytes;
use redbrook_core::{Backoff, Cause, Decoder, Message};
use redbrook_queue::{
    Control, Json, OnFailure, Order, Outcome, Received, blocking, decoding, from_service, into_service,
};
use redbrook_testkit::brokers::Log;
use tokio::time::{Instant, sleep};
use tower::ServiceBuilder;

use crate::support::{Flaky, TOPIC, ms, secs};

#[tokio::test(start_paused = true)]
async fn bytes_take_what_text_refuses() {
    let broker = Flaky::default();
    broker.add_messages(TOPIC, [Message::new(vec![0xff]), Message::tombstone("ann")]).await;
    let stats = broker.consumer().until_empty().run(async |_: String| ()).await.unwrap();
    assert_eq!(stats.acked, 0);
    let dead = broker.dead().await;
    assert!(dead[0].1.contains("utf-8") && dead[1].1.contains("tombstone"), "{dead:?}");

    let seen = Log::default();
    let other = redbrook_queue::Consumer::new(broker, TOPIC, "other");
    other.until_empty().run(async |bytes: Option<Bytes>| seen.push(bytes)).await.unwrap();
    assert_eq!(seen.all(), [Some(vec![0xff].into()), None]);
}

#[tokio::test(start_paused = true)]
async fn a_codec_decodes_and_the_raw_bytes_stay_at_hand() {
    struct Hex;
    impl Decoder<u8> for Hex {
        fn decode(&self, bytes: &[u8]) -> Result<u8, Cause> {
            Ok(u8::from_str_radix(str::from_utf8(bytes)?, 16)?)
        }
    }
    let (broker, seen) = (Flaky::default(), Log::default());
    broker.add_messages(TOPIC, ["ff", "zz"].map(Message::new)).await;
    let handler = decoding(Hex, async |number: u8, raw: Received| seen.push((number, raw.payload().clone())));
    broker.consumer().until_empty().run(handler).await.unwrap();
    assert_eq!(seen.all(), [(255, "ff".into())]);
    assert_eq!(broker.dead().await, [(1, "cannot decode the message: invalid digit found in string".into())]);
}

#[tokio::test(start_paused = true)]
async fn errors_and_panics_each_mean_what_they_are_set_to() {
    for (action, handled, acked, dead) in
        [(OnFailure::Retry, 3, 0, 1), (OnFailure::Reject, 1, 0, 1), (OnFailure::Ack, 1, 1, 0)]
    {
        let (erring, panicking) = (Flaky::with(0..1).await, Flaky::with(0..1).await);
        let consumer = erring.consumer().on_error(action).on_panic(OnFailure::Stop).until_empty();
        let erred = consumer.run(async |_: Received| Err::<(), _>("no route")).await.unwrap();
        let consumer = panicking.consumer().on_panic(action).on_error(OnFailure::Stop).until_empty();
        let panicked =
            consumer.run(async |text: String| assert!(text.is_empty(), "found {text}")).await.unwrap();
        for stats in [erred, panicked] {
            assert_eq!(
                (stats.handled, stats.acked, stats.dead_lettered),
                (handled, acked, dead),
                "{action:?}"
            );
        }
        assert!(erring.dead().await.iter().all(|(_, cause)| cause == "no route"));
        assert!(panicking.dead().await.iter().all(|(_, cause)| cause == "the handler panicked: found 0"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_can_stop_the_consumer_and_keep_the_message() {
    let (broker, seen) = (Flaky::with(0..3).await, Log::default());
    let consumer = broker.consumer().on_error(OnFailure::Stop);
    let error = consumer.run(async |Json(n): Json<u32>| if n == 1 { Err("disk full") } else { Ok(()) }).await;
    assert_eq!(
        error.unwrap_err().to_string(),
        "group `mailer` of `orders`: message 1 of `orders`: disk full"
    );

    let handler = async |Json(n): Json<u32>, message: Received| seen.push((n, message.attempt()));
    broker.consumer().until_empty().run(handler).await.unwrap();
    assert_eq!(seen.all(), [(1, 2), (2, 1)]);
}

#[tokio::test(start_paused = true)]
async fn a_cause_has_its_sources_and_a_bounded_length() {
    #[derive(Debug)]
    struct Outer(std::fmt::Error);
    impl std::fmt::Display for Outer {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("cannot send")
        }
    }
    impl std::error::Error for Outer {
        fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
            Some(&self.0)
        }
    }
    let broker = Flaky::with(0..2).await;
    let handler = async |Json(n): Json<u32>| match n {
        0 => Err(Outer(std::fmt::Error)),
        _ => Ok(Outcome::reject().because("€".repeat(5000))),
    };
    broker.consumer().on_error(OnFailure::Reject).until_empty().run(handler).await.unwrap();
    let dead = broker.dead().await;
    assert_eq!(dead[0].1, format!("cannot send: {}", std::fmt::Error));
    assert_eq!(dead[1].1, "€".repeat(4096 / 3));
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_takes_too_long_is_dropped() {
    let broker = Flaky::with(0..1).await;
    broker
        .consumer()
        .timeout(secs(5))
        .until_empty()
        .run(async |_: Received| pending::<()>().await)
        .await
        .unwrap();
    assert_eq!(broker.dead().await, [(3, "timed out after 5s".into())]);
}

#[tokio::test(start_paused = true)]
async fn backoff_doubles_and_saturates_by_attempt_70() {
    for order in [Order::Any, Order::Partition] {
        let (broker, times) = (Flaky::with(0..1).await, Log::default());
        let consumer = broker
            .consumer()
            .order(order)
            .retry(Backoff::exponential().between(ms(10), ms(600)).jitter(false).attempts(71));
        let handler = async |_: Received| {
            times.push(Instant::now());
            Outcome::retry()
        };
        consumer.until_empty().run(handler).await.unwrap();
        let waits: Vec<_> = times.all().windows(2).map(|pair| (pair[1] - pair[0]).as_millis()).collect();
        assert_eq!(waits[..7], [10, 20, 40, 80, 160, 320, 600]);
        assert_eq!(waits[7..], [600; 63]);
    }
}

#[tokio::test(start_paused = true)]
async fn endless_times_are_no_overflow() {
    let for_ever = std::time::Duration::MAX;
    for order in [Order::Any, Order::Key] {
        let consumer =
            Flaky::with(0..1).await.consumer().order(order).timeout(for_ever).claim_after(for_ever);
        let stats = (consumer.stop_deadline(for_ever))
            .control(|stats| if stats.retried > 0 { Control::Stop } else { Control::Continue })
            .run_batches(1, for_ever, async |_: Vec<Received>| Outcome::retry_after(for_ever))
            .await;
        assert_eq!(stats.unwrap().retried, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn settling_by_hand_frees_the_handler_and_holds_the_message() {
    let (broker, settlers) = (Flaky::with(0..4).await, Mutex::new(Vec::new()));
    let consumer =
        broker.consumer().retry(Backoff::exponential().attempts(1)).timeout(secs(300)).until_empty();
    let handle = consumer.handle();
    let handler = async |_: Received| {
        let (outcome, settler) = Outcome::later();
        settlers.lock().unwrap().push(settler);
        outcome
    };
    let (stats, forgotten) = tokio::join!(consumer.run(handler), async {
        sleep(secs(100)).await;
        assert_eq!((handle.stats().held, handle.stats().running, handle.stats().handled), (4, 0, 0));
        let [acked, rejected, dropped, forgotten] = settlers.lock().unwrap().split_off(0).try_into().unwrap();
        assert!(acked.settle(Outcome::ack()) && rejected.settle(Outcome::reject().because("no")));
        drop(dropped);
        forgotten
    });
    assert_eq!(stats.unwrap().acked, 1);
    let causes: Vec<_> = broker.dead().await.into_iter().map(|(_, cause)| cause).collect();
    assert_eq!(causes, ["no", "its settler was dropped unused", "timed out after 300s"]);
    assert!(!forgotten.settle(Outcome::ack()));
}

#[tokio::test(start_paused = true)]
async fn a_message_to_be_settled_by_hand_keeps_its_turn() {
    let (broker, start, times) = (Flaky::with(0..2).await, Instant::now(), Log::default());
    let handler = async |_: Received| {
        times.push(start.elapsed().as_secs());
        let (outcome, settler) = Outcome::later();
        tokio::spawn(async {
            sleep(secs(7)).await;
            settler.settle(Outcome::ack())
        });
        outcome
    };
    broker.consumer().order(Order::Partition).concurrency(2).until_empty().run(handler).await.unwrap();
    assert_eq!(times.all(), [0, 7]);
}

#[tokio::test]
async fn blocking_handlers_run_side_by_side_and_may_panic() {
    let (broker, all_four) = (Flaky::with(0..5).await, Barrier::new(4));
    let handler = blocking(move |Json(n): Json<u32>, _: Received| {
        assert!(n < 4, "too large");
        all_four.wait();
    });
    let consumer = broker.consumer().concurrency(4).on_panic(OnFailure::Reject).until_empty();
    assert_eq!(consumer.run(handler).await.unwrap().acked, 4);
    assert_eq!(broker.dead().await, [(1, "the handler panicked: too large".into())]);
}

#[test]
fn a_blocking_call_that_times_out_waiting_for_a_thread_never_starts() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().max_blocking_threads(1).build();
    runtime.unwrap().block_on(async {
        let (free, freed) = std::sync::mpsc::channel::<()>();
        let occupant = tokio::task::spawn_blocking(move || freed.recv());
        let (broker, calls) = (Flaky::with(0..5).await, Arc::new(AtomicU32::new(0)));
        let counter = Arc::clone(&calls);
        let handler = blocking(move |_: Received| _ = counter.fetch_add(1, Ordering::SeqCst));
        let consumer = broker.consumer().timeout(ms(5)).on_error(OnFailure::Reject).until_empty();
        assert_eq!(consumer.run(handler).await.unwrap().dead_lettered, 5);

        free.send(()).unwrap();
        occupant.await.unwrap().unwrap();
        // The pool takes its work in order.
        tokio::task::spawn_blocking(|| ()).await.unwrap();
        assert_eq!(calls.load(Ordering::SeqCst), 0);
    });
}

#[tokio::test(start_paused = true)]
async fn layers_wrap_a_handler() {
    let (broker, start, times) = (Flaky::with(0..5).await, Instant::now(), Log::default());
    let rejections = AtomicU32::new(0);
    let handler = async |Json(n): Json<u32>| {
        times.push(start.elapsed().as_secs());
        sleep(if n == 3 { secs(60) } else { ms(1) }).await;
        if n == 4 { Outcome::reject() } else { Outcome::ack() }
    };
    let service = ServiceBuilder::new()
        .rate_limit(2, secs(10))
        .timeout(secs(1))
        .map_response(|outcome: Outcome| {
            rejections.fetch_add(outcome.is_reject().into(), Ordering::SeqCst);
            outcome
        })
        .service(into_service(handler));
    let consumer = broker.consumer().concurrency(5).on_error(OnFailure::Reject).until_empty();
    assert_eq!(consumer.run(from_service(service)).await.unwrap().acked, 3);
    assert_eq!(times.all(), [0, 0, 10, 10, 20]);
    assert_eq!(broker.dead().await[0].1, "request timed out");
    assert_eq!(rejections.into_inner(), 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_consumer_of_any_kind_of_handler_can_be_spawned() {
    async fn plain(_: String, _: Received) -> Result<(), std::io::Error> {
        Ok(())
    }
    let (broker, total) = (Flaky::with(1..4).await, Arc::new(AtomicU32::new(0)));
    let consumer = |group| redbrook_queue::Consumer::new(broker.clone(), TOPIC, group).until_empty();
    let add = || {
        let total = Arc::clone(&total);
        async move |Json(n): Json<u32>| {
            tokio::task::yield_now().await;
            total.fetch_add(n, Ordering::SeqCst);
        }
    };
    let layered = from_service(ServiceBuilder::new().concurrency_limit(1).service(into_service(add())));
    let decoded = decoding(redbrook_core::Text, plain);
    let (mover, moved) = (consumer("nested"), Arc::clone(&total));
    let tasks = [
        tokio::spawn(consumer("closure").run(add())),
        tokio::spawn(consumer("function").run(plain)),
        tokio::spawn(consumer("layered").run(layered)),
        tokio::spawn(consumer("decoding").run(decoded)),
        tokio::spawn(consumer("blocking").run(blocking(|_: Bytes| ()))),
        tokio::spawn(consumer("batches").run_batches(3, secs(1), async |_: Vec<String>| ())),
        tokio::spawn(async move {
            mover.run(async move |Json(n): Json<u32>| _ = moved.fetch_add(n, Ordering::SeqCst)).await
        }),
    ];
    for task in tasks {
        assert_eq!(task.await.unwrap().unwrap().acked, 3);
    }
    assert_eq!(total.load(Ordering::SeqCst), 18);
}
