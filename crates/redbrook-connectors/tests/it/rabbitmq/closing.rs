//! A channel holds back its acks while a quorum queue is busy with earlier ones, and forgets them when it closes.

use std::time::Duration;

use redbrook_connectors::rabbitmq::{Queue, RabbitMq};
use redbrook_core::broker::{Broker, DeadLetterPolicy, Membership, Settlement, Verdict};
use redbrook_queue::{Outcome, Received};
use redbrook_testkit::brokers::{Rig, order, patiently};

use super::support::*;

const MANY: u32 = 300;

#[tokio::test(flavor = "multi_thread")]
async fn a_trim_just_before_a_close_is_whole() {
    let rabbit = rabbit().queue(Queue::quorum());
    let topic = topic_of(&rabbit, MANY).await;
    let rejecting = consumer(&rabbit, &topic).until_empty().run(async |_: Received| Outcome::reject());
    patiently(rejecting).await.unwrap();

    let mut membership = Membership::new(&topic, GROUP, "trimmer");
    membership.dead_letters = DeadLetterPolicy::default().keep_last(10);
    rabbit.subscribe(&membership).await.unwrap().close().await.unwrap();
    assert_eq!(dead(&rabbit, &topic).await.len(), 10);
}

#[tokio::test(flavor = "multi_thread")]
async fn acks_just_before_a_close_count() {
    for rabbit in [rabbit(), rabbit().on_one_channel()] {
        let rabbit = rabbit.queue(Queue::quorum());
        for (is_ordered, is_interrupted) in [(false, false), (false, true), (true, true)] {
            assert_eq!(left_after_acks(&rabbit, is_ordered, is_interrupted).await, [0]);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_close_on_a_shared_channel_keeps_the_order() {
    let rig = Rig::new(rabbit().on_one_channel().queue(Queue::quorum()));
    order::keys_keep_their_order_through_retries_as_consumers_come_and_go(&rig).await;
}

/// The first is left open, so that no ack can stand for several.
async fn left_after_acks(rabbit: &RabbitMq, is_ordered: bool, is_interrupted: bool) -> Vec<u32> {
    let topic = topic_of(rabbit, MANY).await;
    let mut membership = Membership::new(&topic, GROUP, "acker");
    membership.ordered = is_ordered;
    let member = rabbit.subscribe(&membership).await.unwrap();
    let mut held = Vec::new();
    patiently(async {
        while held.len() < MANY as usize {
            held.extend(member.fetch(MANY as usize, Duration::from_secs(1)).await.unwrap().deliveries);
        }
    })
    .await;
    if is_interrupted {
        member.interrupt().await;
    }
    let acks = held.into_iter().skip(1).map(|delivery| Settlement { delivery, verdict: Verdict::Ack });
    member.settle(&Vec::from_iter(acks)).await.unwrap();
    member.close().await.unwrap();
    drain(consumer(rabbit, &topic)).await
}
