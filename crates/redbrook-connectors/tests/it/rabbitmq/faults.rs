use std::time::Duration;

use redbrook_connectors::rabbitmq::lapin::options::QueueDeleteOptions;
use redbrook_connectors::rabbitmq::lapin::types::FieldTable;
use redbrook_connectors::rabbitmq::{Exchange, Queue};
use redbrook_core::broker::{Broker, Membership, Notice, Settlement, Subscription, Verdict};
use redbrook_core::{ErrorKind, Message, Outgoing};
use redbrook_queue::{Json, Outcome, Producer, Received};
use redbrook_testkit::brokers::{Log, patiently};
use redbrook_testkit::eventually;

use super::support::*;

/// The next message, to be settled with `verdict`, and the notices that came before it.
async fn next(subscription: &dyn Subscription, verdict: Verdict) -> ([Settlement; 1], Vec<Notice>) {
    let mut notices = Vec::new();
    loop {
        let mut fetched = subscription.fetch(1, Duration::from_secs(1)).await.unwrap();
        notices.append(&mut fetched.notices);
        if let Some(delivery) = fetched.deliveries.pop() {
            return ([Settlement { delivery, verdict }], notices);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_handler_that_outlasts_the_ack_timeout_gets_a_new_channel() {
    let rabbit = rabbit().queue(Queue::classic().argument("x-consumer-timeout", 2000));
    let (topic, seen) = (topic_of(&rabbit, 1).await, Log::default());
    let handler = async |_: Received| {
        seen.push(());
        if seen.all().len() > 1 {
            return Outcome::ack();
        }
        // The message has the same tag on the new channel.
        seen.reaches(2).await;
        Outcome::reject()
    };
    let stats = patiently(consumer(&rabbit, &topic).concurrency(2).until_empty().run(handler)).await.unwrap();
    assert_eq!((stats.received, stats.acked, stats.dead_lettered), (2, 1, 0));
    assert!(dead(&rabbit, &topic).await.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tag_of_a_closed_channel_settles_nothing() {
    let rabbit = rabbit().queue(Queue::classic().argument("x-consumer-timeout", 2000));
    let topic = topic_of(&rabbit, 1).await;
    let subscription = rabbit.subscribe(&Membership::new(&topic, GROUP, "slow")).await.unwrap();
    let (stale, _) = patiently(next(&*subscription, Verdict::Ack)).await;
    let (again, notices) = patiently(next(&*subscription, Verdict::Ack)).await;
    assert_eq!(notices, [Notice::Revoked { partition: 0, epoch: stale[0].delivery.epoch }]);
    assert_eq!(stale[0].delivery.receipt, again[0].delivery.receipt);
    subscription.settle(&stale).await.unwrap();
    subscription.close().await.unwrap();
    assert_eq!(drain(consumer(&rabbit, &topic)).await, [0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dead_letter_that_is_returned_leaves_the_original_unacknowledged() {
    let rabbit = rabbit();
    let topic = topic_of(&rabbit, 1).await;
    let name = format!("{topic}.{GROUP}:dead");
    let give_up = Verdict::DeadLetter { attempts: 1, cause: "bad".into() };
    for repeats in [false, true] {
        let subscription = rabbit.subscribe(&Membership::new(&topic, GROUP, "one")).await.unwrap();
        let (batch, _) = patiently(next(&*subscription, give_up.clone())).await;
        let channel = rabbit.channel().await.unwrap();
        channel
            .queue_unbind((&*name).into(), (&*name).into(), "".into(), FieldTable::default())
            .await
            .unwrap();
        assert_fails(subscription.settle(&batch).await, ErrorKind::Unavailable, "unbound");
        if repeats {
            subscription.settle(&batch).await.unwrap();
        }
        subscription.close().await.unwrap();
        assert_eq!(dead(&rabbit, &topic).await.len(), usize::from(repeats));
    }
    assert_eq!(drain(consumer(&rabbit, &topic)).await, Vec::<u32>::new());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deleted_queue_is_declared_again() {
    let (rabbit, seen) = (rabbit(), Log::default());
    let topic = topic_of(&rabbit, 1).await;
    let queue = format!("{topic}.{GROUP}");
    beside(consumer(&rabbit, &topic).run(async |Json(number): Json<u32>| seen.push(number)), async {
        seen.reaches(1).await;
        rabbit
            .channel()
            .await
            .unwrap()
            .queue_delete((&*queue).into(), QueueDeleteOptions::default())
            .await
            .unwrap();
        eventually("a new queue", async || counts(&rabbit, &queue).await == Some((0, 1))).await;
        send(&rabbit, &topic, 1..2).await;
        seen.reaches(2).await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn each_return_is_an_error_of_its_own_message() {
    let rabbit = rabbit().exchange(Exchange::direct()).queue(Queue::quorum().bind("good"));
    let topic = topic_of(&rabbit, 0).await;
    let message =
        |number: u32| Message::new(number.to_string()).with_key(if number % 7 == 3 { "bad" } else { "good" });
    let messages: Vec<Outgoing> = (0..500).map(|number| message(number).into()).collect();
    for (number, result) in (0..).zip(rabbit.publish(&topic, &messages).await) {
        match number % 7 {
            3 => assert_fails(result, ErrorKind::Failed, "routing key `bad`"),
            _ => drop(result.unwrap()),
        }
    }
    assert_eq!(
        drain(consumer(&rabbit, &topic)).await,
        Vec::from_iter((0..500).filter(|number| number % 7 != 3))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn what_the_broker_would_refuse_fails_alone() {
    let full = Queue::classic().argument("x-max-length", 2).argument("x-overflow", text("reject-publish"));
    let rabbit = rabbit().queue(full);
    let topic = topic_of(&rabbit, 0).await;
    let cases = [
        (Message::new(vec![0; 17 << 20]), "max_message_size"),
        (Message::new("").with_header("big", vec![b'x'; 200_000]), "frame_max"),
        (Message::new("").with_header("n".repeat(256), ""), "255 bytes"),
        (Message::new("").with_header("CC", "elsewhere"), "rename"),
        (Message::new("").with_extension(7), "extension"),
    ];
    let messages = [Message::new("0")].into_iter().chain(cases.iter().map(|case| case.0.clone()));
    let messages: Vec<_> = messages.chain([Message::new("1")]).map(Outgoing::from).collect();
    let results = rabbit.publish(&topic, &messages).await;
    assert!(results[0].is_ok() && results[6].is_ok(), "{results:?}");
    for (result, (_, advice)) in results[1..].iter().zip(cases) {
        assert_fails(result.clone(), ErrorKind::Invalid, advice);
    }
    assert_fails(
        Producer::new(rabbit.clone(), &*topic).send(Message::new("2")).await,
        ErrorKind::Unavailable,
        "full",
    );
    assert_eq!(drain(consumer(&rabbit, &topic)).await, [0, 1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stuck_consumer_leaves_the_backlog_to_others() {
    let rabbit = rabbit();
    let topic = topic_of(&rabbit, 5000).await;
    let (stuck, queue) = (consumer(&rabbit, &topic), format!("{topic}.{GROUP}"));
    let handle = stuck.handle();
    beside(stuck.run(async |_: Received| std::future::pending::<()>().await), async {
        eventually("the handler", async || handle.stats().running == 1).await;
        let (ready, _) = counts(&rabbit, &queue).await.unwrap();
        assert!(ready > 4990, "only {ready} are left for others");
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_paused_consumer_gives_its_prefetch_back() {
    let (rabbit, seen) = (rabbit(), Log::default());
    let topic = topic_of(&rabbit, 0).await;
    let (paused, queue) = (consumer(&rabbit, &topic).prefetch(50), format!("{topic}.{GROUP}"));
    let handle = paused.handle();
    beside(paused.run(async |Json(number): Json<u32>| seen.push(number)), async {
        eventually("the consumer", async || counts(&rabbit, &queue).await == Some((0, 1))).await;
        handle.pause();
        send(&rabbit, &topic, 0..100).await;
        eventually("all to be ready", async || counts(&rabbit, &queue).await == Some((100, 0))).await;
        handle.resume();
        seen.reaches(100).await;
    })
    .await;
    assert_eq!(seen.sorted(), Vec::from_iter(0..100));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_group_is_not_empty_while_another_consumer_holds_a_message() {
    let rabbit = rabbit();
    let topic = topic_of(&rabbit, 1).await;
    let holder = rabbit.subscribe(&Membership::new(&topic, GROUP, "holder")).await.unwrap();
    let (batch, _) = patiently(next(&*holder, Verdict::Ack)).await;
    let other = super::support::rabbit().subscribe(&Membership::new(&topic, GROUP, "other")).await.unwrap();
    assert!(!other.is_empty().await.unwrap());
    holder.settle(&batch).await.unwrap();
    holder.extend(&[]).await.unwrap();
    assert!(other.is_empty().await.unwrap());
}
