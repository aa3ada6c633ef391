use std::time::Duration;

use redbrook_core::broker::{DeadLetterPolicy, Start};
use redbrook_core::{Backoff, ErrorKind, Result};
use redbrook_queue::{Consumer, MemoryBroker, Order, Received, Stats, Topic, blocking};

use crate::support::{GROUP, TOPIC, secs};

fn consumer() -> Consumer {
    Consumer::new(MemoryBroker::new(), TOPIC, GROUP).until_empty()
}

#[track_caller]
fn assert_refused(result: Result<Stats>, expected: &str) {
    let error = result.expect_err(expected);
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert!(error.to_string().starts_with("group `") && error.to_string().contains(expected), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_setting_that_cannot_be_meant_is_named() {
    let (zero, policy) = (Duration::ZERO, DeadLetterPolicy::default);
    let weighted = |weight| Topic::new("urgent").weight(weight);
    for (consumer, expected) in [
        (consumer().concurrency(0), "the concurrency is 0"),
        (consumer().prefetch(0), "the prefetch is 0"),
        (consumer().timeout(zero), "the timeout is 0"),
        (consumer().claim_after(zero), "claim_after is 0"),
        (consumer().stop_deadline(zero), "the stop deadline is 0"),
        (consumer().retry(Backoff::exponential().attempts(0)), "0 attempts"),
        (consumer().retry(Backoff::fixed(zero)), "above zero"),
        (consumer().dead_letters(policy().keep_last(0)), "dead letters to keep is 0"),
        (consumer().dead_letters(policy().keep_for(zero)), "keep dead letters is 0"),
        (consumer().dead_letters(policy().to(TOPIC)), "its own dead letters"),
        (consumer().concurrency(8).prefetch(4), "the prefetch is 4, but 8"),
        (consumer().name(""), "the consumer has an empty name"),
        (consumer().then(""), "a topic has an empty name"),
        (consumer().then(TOPIC), "named twice"),
        (consumer().then(weighted(0)).then("low"), "weight is 0"),
        (consumer().then(weighted(1)), "no topic follows it"),
        (consumer().start(Start::After("x".into())), "`x` is not an id"),
        (consumer().then("low").start(Start::After("1".into())), "one topic only"),
    ] {
        assert_refused(consumer.run(async |_: Received| ()).await, expected);
    }
    let batches = async |_: Vec<Received>| ();
    assert_refused(consumer().run_batches(0, zero, batches).await, "the batch size is 0");
    assert_refused(consumer().prefetch(9).run_batches(10, zero, batches).await, "but 10");
    let ordered = consumer().order(Order::Key).timeout(secs(1));
    assert_refused(ordered.run(blocking(|_: Received| ())).await, "would break the order");
}

#[tokio::test(start_paused = true)]
async fn a_group_is_ordered_or_not() {
    let broker = MemoryBroker::new();
    let consumer = || Consumer::new(broker.clone(), TOPIC, GROUP).stop_when(tokio::time::sleep(secs(1)));
    let handler = async |_: Received| ();
    let (first, second) = tokio::join!(consumer().run(handler), consumer().order(Order::Key).run(handler));
    assert_refused(first.and(second), "make them agree");
}
