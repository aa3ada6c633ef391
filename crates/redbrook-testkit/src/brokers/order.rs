//! Ordered groups.

use std::collections::{BTreeMap, HashSet};
use std::future::pending;
use std::sync::Mutex;
use std::time::Duration;

use redbrook_core::Message;
use redbrook_core::broker::Ability;
use redbrook_queue::{Json, Order, Outcome};
use tokio::sync::Notify;

use super::rig::{GROUP, Log, Rig, crash};

/// No two messages of a key ever run at once, none overtakes another, and none repeats.
pub async fn keys_keep_their_order_through_retries_as_consumers_come_and_go(rig: &Rig) {
    const KEYS: u32 = 12;
    const COUNT: u32 = 1200;
    let topic = rig.topic(4, &[GROUP]).await;
    let consumer = || rig.consumer(&topic, GROUP).order(Order::Key).concurrency(4).prefetch(60);
    if rig.refuses_to_run(Ability::Order, consumer()).await {
        return;
    }
    let message = |number: u32| Message::new(number.to_string()).with_key(format!("key-{}", number % KEYS));
    rig.send(&topic, (0..COUNT).map(message)).await;

    let (running, failed, done) = (Mutex::new(HashSet::new()), Mutex::new(HashSet::new()), Log::default());
    let overlaps = Log::default();
    let handler = async |Json(number): Json<u32>| {
        if !running.lock().unwrap().insert(number % KEYS) {
            overlaps.push(number);
        }
        tokio::time::sleep(Duration::from_millis(u64::from(number % 7))).await;
        running.lock().unwrap().remove(&(number % KEYS));
        if number % 11 == 0 && failed.lock().unwrap().insert(number) {
            return Outcome::retry();
        }
        done.push(number);
        Outcome::ack()
    };
    let first = consumer();
    let handle = first.handle();
    let join_at = async |count| {
        done.reaches(count).await;
        consumer().until_empty().run(&handler).await.unwrap();
    };
    let leave = async {
        done.reaches(700).await;
        handle.stop();
    };
    tokio::join!(first.run(&handler), join_at(100), join_at(300), leave).0.unwrap();

    assert!(overlaps.all().is_empty(), "{overlaps:?} ran beside another of their key");
    let mut by_key: BTreeMap<u32, Vec<u32>> = BTreeMap::new();
    done.all().into_iter().for_each(|number| by_key.entry(number % KEYS).or_default().push(number));
    let expected = (0..KEYS).map(|key| (key, (key..COUNT).step_by(KEYS as usize).collect()));
    assert_eq!(by_key, expected.collect());
}

/// The next owner starts no later than the message that was running, and goes on in order.
pub async fn a_partition_keeps_its_order_through_a_crash(rig: &Rig) {
    let topic = rig.topic_of(40).await;
    let consumer = || rig.mortal(&topic).order(Order::Partition).concurrency(8).prefetch(20);
    if rig.refuses_to_run(Ability::Order, consumer()).await {
        return;
    }
    let killed = Notify::new();
    let dying = async |Json(number): Json<u32>| {
        if number == 10 {
            killed.notify_one();
            pending::<()>().await;
        }
    };
    crash(consumer().run(dying), killed.notified()).await;

    let seen = Log::default();
    let handler = async |Json(number): Json<u32>| {
        tokio::time::sleep(Duration::from_millis(u64::from(number % 3))).await;
        seen.push(number);
    };
    consumer().until_empty().run(handler).await.unwrap();
    let seen = seen.all();
    assert!(seen[0] <= 10 && seen.iter().copied().eq(seen[0]..40), "{seen:?}");
}
