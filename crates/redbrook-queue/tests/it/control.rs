use std::future::pending;

use redbrook_core::Error;
use redbrook_queue::{Consumer, Control, Json, MemoryBroker, Order, Outcome, Received};
use redbrook_testkit::brokers::Log;
use tokio::time::{Instant, sleep};

use crate::support::{Flaky, GROUP, TOPIC, ms, secs};

#[tokio::test(start_paused = true)]
async fn a_pause_starts_nothing_and_leaves_the_prefetch_to_others() {
    for (order, held) in [(Order::Any, 0), (Order::Partition, 7)] {
        let (broker, seen) = (Flaky::with(0..10).await, Log::default());
        let consumer = broker.consumer().order(order).prefetch(20).until_empty();
        let handle = consumer.handle();
        let handler = async |Json(n): Json<u32>, message: Received| {
            seen.push((n, message.attempt()));
            if n == 2 {
                handle.pause();
            }
        };
        let (stats, ()) = tokio::join!(consumer.run(handler), async {
            sleep(secs(100)).await;
            assert_eq!((handle.is_paused(), handle.stats().acked, handle.stats().held), (true, 3, held));
            handle.resume();
        });
        assert_eq!(stats.unwrap().acked, 10);
        assert!(seen.all().into_iter().eq((0..10).map(|n| (n, 1))));
    }
}

#[tokio::test(start_paused = true)]
async fn calls_that_end_at_once_and_calls_that_wait_may_be_mixed() {
    for concurrency in [1, 4] {
        let seen = Log::default();
        let handler = async |Json(n): Json<u32>| {
            if n % 150 == 7 {
                sleep(secs(1)).await;
            }
            seen.push(n);
        };
        let consumer = Flaky::with(0..1000).await.consumer().concurrency(concurrency).until_empty();
        assert_eq!(consumer.run(handler).await.unwrap().acked, 1000);
        let mut seen = seen.all();
        assert_eq!(seen.is_sorted(), concurrency == 1);
        seen.sort();
        assert!(seen.into_iter().eq(0..1000));
    }
}

#[tokio::test(start_paused = true)]
async fn calls_that_end_at_once_overtake_none_that_has_begun() {
    let seen = Log::default();
    let consumer = Flaky::with(0..1000).await.consumer().concurrency(16).until_empty();
    consumer.run(async |Json(n): Json<u32>| seen.push(n)).await.unwrap();
    assert!(seen.all().into_iter().eq(0..1000));
}

#[tokio::test(start_paused = true)]
async fn the_hook_stops_it_after_exactly_so_many() {
    for count in [0, 1, 7] {
        let consumer = Flaky::with(0..100).await.consumer();
        let hook = move |stats: &redbrook_queue::Stats| match stats.handled < count {
            true => Control::Continue,
            false => Control::Stop,
        };
        assert_eq!(consumer.control(hook).run(async |_: Received| ()).await.unwrap().acked, count);
    }
}

#[tokio::test(start_paused = true)]
async fn the_hook_is_asked_while_nothing_comes() {
    let start = Instant::now();
    let hook = move |_: &_| if start.elapsed() < secs(3) { Control::Continue } else { Control::Stop };
    Flaky::default().consumer().control(hook).run(async |_: Received| ()).await.unwrap();
    assert!(start.elapsed() < ms(3200));
}

#[tokio::test(start_paused = true)]
async fn a_stop_interrupts_a_waiting_fetch() {
    let start = Instant::now();
    let consumer = Consumer::new(MemoryBroker::new(), TOPIC, GROUP).stop_when(sleep(ms(1250)));
    consumer.run(async |_: Received| ()).await.unwrap();
    assert_eq!(start.elapsed(), ms(1250));
}

#[tokio::test(start_paused = true)]
async fn what_a_fetch_brings_during_a_stop_is_given_back() {
    let broker = Flaky::with(0..2).await;
    broker.faults().latency = ms(100);
    let stats = broker.consumer().stop_when(sleep(ms(150))).run(async |_: Received| ()).await.unwrap();
    assert_eq!((stats.received, stats.released, stats.handled), (2, 2, 0));
}

#[tokio::test(start_paused = true)]
async fn a_stop_meets_its_deadline_whatever_is_stuck() {
    let (broker, start) = (Flaky::with(0..2).await, Instant::now());
    let consumer = || broker.consumer().concurrency(2).stop_deadline(secs(10)).stop_when(sleep(secs(1)));
    let settlers = Log::default();
    let handler = async |Json(n): Json<u32>| {
        let (outcome, settler) = Outcome::later();
        settlers.push(std::sync::Arc::new(settler));
        if n == 0 { outcome } else { pending().await }
    };
    let stats = consumer().run(&handler).await.unwrap();
    assert_eq!((stats.interrupted, stats.released, start.elapsed()), (2, 2, secs(10)));

    let start = Instant::now();
    let (result, ()) = tokio::join!(consumer().run(&handler), async {
        sleep(ms(500)).await;
        broker.faults().latency = secs(3600);
    });
    assert_eq!(start.elapsed(), secs(11));
    assert!(result.unwrap_err().to_string().contains("had not settled 2 messages"));
}

#[tokio::test(start_paused = true)]
async fn it_can_be_stopped_while_it_waits_for_its_broker() {
    let (broker, start) = (Flaky::default(), Instant::now());
    broker.faults().outage = Some(Error::unavailable("refused"));
    broker.consumer().stop_when(sleep(secs(60))).run(async |_: Received| ()).await.unwrap();
    assert_eq!(start.elapsed(), secs(60));
}

#[tokio::test(start_paused = true)]
async fn until_empty_sees_what_a_handler_adds_to_another_topic() {
    let (broker, seen) = (Flaky::default(), Log::default());
    broker.add("low", 0..1).await;
    broker.faults().latency = ms(30);
    let handler = async |Json(n): Json<u32>| {
        seen.push(n);
        if n < 5 {
            broker.add(if n % 2 == 0 { TOPIC } else { "low" }, n + 1..n + 2).await;
        }
    };
    broker.consumer().then("low").until_empty().run(handler).await.unwrap();
    assert_eq!(seen.all(), [0, 1, 2, 3, 4, 5]);
}
