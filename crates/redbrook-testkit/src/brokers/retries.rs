//! Messages that fail, and come again.

use std::time::{Duration, Instant};

use redbrook_core::Message;
use redbrook_core::broker::Ability;
use redbrook_queue::{Control, Json, Outcome, Received};

use super::rig::{GROUP, Log, Rig, firsts};
use crate::PATIENCE;

/// After its delay, with the same id, key and headers, and the next attempt.
pub async fn a_retry_comes_back_whole_and_to_its_own_group_alone(rig: &Rig) {
    const DELAY: Duration = Duration::from_millis(200);
    let topic = rig.topic(1, &[GROUP, "audit"]).await;
    let sent = Message::new("0").with_key("ann").with_header("lang", "en");
    let id = rig.producer(&topic).send(sent.clone()).await.unwrap().id;

    let seen = Log::default();
    let handler = async |message: Received| {
        seen.push((message.clone(), Instant::now()));
        if message.attempt() < 3 { Outcome::retry_after(DELAY) } else { Outcome::ack() }
    };
    let stats = rig.consumer(&topic, GROUP).until_empty().run(handler).await.unwrap();
    assert_eq!((stats.handled, stats.retried, stats.acked), (3, 2, 1));
    let seen = seen.all();
    for (attempt, (received, _)) in (1..).zip(&seen) {
        let Message { payload, key, headers, .. } = received.message();
        assert_eq!((payload, key, headers), (&sent.payload, &sent.key, &sent.headers));
        assert_eq!((received.id(), received.attempt(), received.redelivered()), (&*id, attempt, attempt > 1));
    }
    // A server's clock may count whole milliseconds.
    assert!(seen.windows(2).all(|pair| pair[1].1 - pair[0].1 >= DELAY - Duration::from_millis(2)));
    assert_eq!(rig.drain(rig.consumer(&topic, "audit")).await, firsts(0..1));
}

/// Nor does the long one come early.
pub async fn a_short_delay_does_not_wait_behind_a_long_one(rig: &Rig) {
    let (topic, seen) = (rig.topic_of(2).await, Log::default());
    let handler = async |Json(number): Json<u32>, message: Received| {
        seen.push((number, message.attempt()));
        match (number, message.attempt()) {
            (0, _) => Outcome::retry_after(10 * PATIENCE),
            (_, 1) => Outcome::retry_after(Duration::from_millis(50)),
            _ => Outcome::ack(),
        }
    };
    let until_an_ack =
        |stats: &redbrook_queue::Stats| if stats.acked > 0 { Control::Stop } else { Control::Continue };
    rig.consumer(&topic, GROUP).control(until_an_ack).run(handler).await.unwrap();
    assert_eq!(seen.all(), [(0, 1), (1, 1), (1, 2)]);
}

/// A consumer that stops takes no count with it.
pub async fn attempts_are_remembered_between_consumers(rig: &Rig) {
    if !rig.can(Ability::Requeue) && !rig.can(Ability::CountCrashes) {
        return;
    }
    let (topic, attempts) = (rig.topic_of(1).await, Log::default());
    for _ in 0..3 {
        let consumer = rig.consumer(&topic, GROUP);
        let handle = consumer.handle();
        let handler = async |message: Received| {
            attempts.push(message.attempt());
            handle.stop();
            Outcome::retry()
        };
        consumer.run(handler).await.unwrap();
    }
    assert_eq!(attempts.all(), [1, 2, 3]);
    assert_eq!(rig.dead(&topic, GROUP).await[0].attempts, 3);
}
