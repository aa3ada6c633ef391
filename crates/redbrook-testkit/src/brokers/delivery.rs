//! From a producer to a handler.

use std::time::Duration;

use redbrook_core::broker::{Ability, Start};
use redbrook_core::{Message, Timestamp};
use redbrook_queue::{Control, Json, Outcome, Received};

use super::rig::{GROUP, Log, Rig, firsts};
use crate::eventually;

/// With any bytes for a payload or a key, and under the id that its producer was given.
pub async fn a_message_arrives_whole(rig: &Rig) {
    let topic = rig.topic(1, &[GROUP]).await;
    let bytes: Vec<u8> = (0..=255).collect();
    let sent = [
        Message::new(bytes.clone())
            .with_key(bytes)
            .with_header("lang", "en")
            .with_header("trace", "a b\r\nc"),
        Message::new(""),
        Message::new(vec![b'x'; 300_000]).with_key("große"),
    ];
    let mut ids = Vec::new();
    for message in &sent {
        ids.push(rig.producer(&topic).send(message.clone()).await.unwrap().id);
    }

    let seen = Log::default();
    let consumer = rig.consumer(&topic, GROUP).name("first").until_empty();
    consumer.run(async |message: Received| seen.push(message)).await.unwrap();
    assert_eq!(seen.all().iter().map(Received::id).collect::<Vec<_>>(), ids);
    for (received, sent) in seen.all().iter().zip(&sent) {
        let Message { payload, key, headers, .. } = received.message();
        assert_eq!((payload, key, headers), (&sent.payload, &sent.key, &sent.headers));
        assert_eq!((received.topic(), received.group(), received.consumer()), (&*topic, GROUP, "first"));
        assert_eq!((received.attempt(), received.redelivered()), (1, false));
    }
}

/// And is not an empty payload.
pub async fn a_tombstone_reaches_the_handler(rig: &Rig) {
    let topic = rig.topic(1, &[GROUP]).await;
    if rig.refuses(Ability::Tombstones, rig.producer(&topic).send(Message::tombstone("ann"))).await {
        return;
    }
    rig.send(&topic, [Message::new("").with_key("ann"), Message::tombstone("ann")]).await;
    let seen = Log::default();
    rig.consumer(&topic, GROUP)
        .until_empty()
        .run(async |text: Option<String>| seen.push(text))
        .await
        .unwrap();
    assert_eq!(seen.all(), [Some(String::new()), None]);
}

/// Once each, and nothing is left for a consumer that comes later.
pub async fn each_group_gets_every_message_and_its_consumers_share_them(rig: &Rig) {
    let topic = rig.topic(4, &[GROUP, "audit"]).await;
    rig.send_numbers(&topic, 0..3000).await;
    let consumer = |group| rig.drain(rig.consumer(&topic, group).concurrency(8));
    let (mut shared, rest, audit) = tokio::join!(consumer(GROUP), consumer(GROUP), consumer("audit"));
    shared.extend(rest);
    shared.sort_unstable();
    assert_eq!(shared, firsts(0..3000));
    assert_eq!(audit, firsts(0..3000));
    assert_eq!(consumer(GROUP).await, []);
}

/// A group that exists goes on from where it is.
pub async fn a_new_group_starts_where_it_is_told(rig: &Rig) {
    let topic = rig.topic(1, &[GROUP]).await;
    let first = rig.producer(&topic).send(Message::new("0")).await.unwrap();
    rig.send_numbers(&topic, 1..3).await;

    let from_the_end = || rig.consumer(&topic, "end").start(Start::End);
    assert_eq!(rig.drain(from_the_end()).await, []);
    rig.send_numbers(&topic, 3..4).await;
    assert_eq!(rig.drain(from_the_end()).await, firsts(3..4));

    for (ability, start, first) in
        [(Ability::History, Start::Beginning, 0), (Ability::StartAfter, Start::After(first.id), 1)]
    {
        let consumer = || rig.consumer(&topic, &format!("from-{first}")).start(start.clone());
        if !rig.refuses_to_run(ability, consumer()).await {
            assert_eq!(rig.drain(consumer()).await, firsts(first..4));
            assert_eq!(rig.drain(consumer()).await, []);
        }
    }
}

/// It holds up neither those sent after it nor those due before it, and each group gets it once.
pub async fn a_delayed_message_waits_for_its_time(rig: &Rig) {
    let topic = rig.topic(1, &[GROUP, "audit"]).await;
    let tomorrow = Message::new("9").after(Duration::from_secs(86_400));
    if rig.refuses(Ability::Delay, rig.producer(&topic).send(tomorrow.clone())).await {
        return;
    }
    let due = Timestamp::now() + Duration::from_millis(400);
    rig.send(&topic, [tomorrow, Message::new("1").at(due), Message::new("0").into()]).await;

    let seen = Log::default();
    rig.consumer(&topic, GROUP)
        .control(|stats| if stats.handled == 2 { Control::Stop } else { Control::Continue })
        .run(async |Json(number): Json<u32>| seen.push((number, Timestamp::now())))
        .await
        .unwrap();
    let [(0, _), (1, handled_at)] = seen.sorted()[..] else { panic!("{seen:?}") };
    assert!(handled_at.as_millis() >= due.as_millis(), "due at {due}, but handled at {handled_at}");
    assert_eq!(rig.drain(rig.consumer(&topic, "audit")).await, firsts(0..2));
}

/// Whether it comes later or in the same batch, with a key or with none.
pub async fn a_resend_with_a_dedupe_id_adds_nothing(rig: &Rig) {
    let topic = rig.topic(4, &[GROUP]).await;
    let keyed = Message::new("0").with_key("ann").dedupe("zero");
    if rig.refuses(Ability::Dedupe, rig.producer(&topic).send(keyed.clone())).await {
        return;
    }
    let first = rig.producer(&topic).send(keyed.clone()).await.unwrap();
    let again = rig.producer(&topic).send(keyed).await.unwrap();
    assert_eq!((first.duplicate, again.duplicate), (false, true));
    assert_eq!((again.id, again.partition), (first.id, first.partition));

    let published = rig.broker.publish(&topic, &vec![Message::new("1").dedupe("one"); 5]).await;
    let duplicates: Vec<_> = published.into_iter().map(|result| result.unwrap().duplicate).collect();
    assert_eq!(duplicates, [false, true, true, true, true]);
    assert_eq!(rig.drain(rig.consumer(&topic, GROUP)).await, firsts(0..2));
}

/// Acks, retries and rejections in one batch each find their own message.
pub async fn batches_take_an_outcome_for_each_message(rig: &Rig) {
    let topic = rig.topic_of(30).await;
    let decide = |(Json(number), message): (Json<u32>, Received)| match number % 3 {
        0 => Outcome::reject().because(number),
        1 if !message.redelivered() => Outcome::retry(),
        _ => Outcome::ack(),
    };
    let stats = (rig.consumer(&topic, GROUP).until_empty())
        .run_batches(8, Duration::from_millis(20), async |batch: Vec<(Json<u32>, Received)>| {
            batch.into_iter().map(decide).collect::<Vec<_>>()
        })
        .await
        .unwrap();
    assert_eq!((stats.acked, stats.retried, stats.dead_lettered), (20, 10, 10));
    for letter in rig.dead(&topic, GROUP).await {
        assert_eq!(letter.message.payload, Some(letter.cause.into()));
    }
}

/// Though others are prefetched.
pub async fn a_new_urgent_message_is_the_next_one_started(rig: &Rig) {
    let (urgent, bulk) = (rig.topic_of(0).await, rig.topic_of(20).await);
    let consumer = rig.consumer(&urgent, GROUP).then(&bulk).prefetch(100).until_empty();
    let (handle, seen) = (consumer.handle(), Log::default());
    let handler = async |Json(number): Json<u32>| {
        seen.push(number);
        if number == 5 {
            eventually("the prefetch", async || handle.stats().received == 20).await;
            rig.send_numbers(&urgent, 100..101).await;
            eventually("the urgent message", async || handle.stats().received == 21).await;
        }
    };
    consumer.run(handler).await.unwrap();
    assert_eq!(seen.all()[4..8], [4, 5, 100, 6]);
}
