//! What is trimmed, what is spared, and what an acknowledgement deletes.

use std::time::Duration;

use redbrook_core::broker::{Start, Verdict};
use redbrook_redis::queue::{AfterAck, Retention};
use redbrook_testkit::eventually;

use super::support::*;
use crate::support::LONG;

const DAY: Duration = Duration::from_secs(24 * 3600);

fn last(count: u64) -> Retention {
    Retention::default().keep_last(count)
}

async fn kept(orders: &Orders) -> Vec<u32> {
    orders.topic.peek(None, 10_000).await.unwrap().iter().map(number).collect()
}

/// Entries from 1970.
fn add_old(orders: &Orders, count: u32) {
    for number in 0..count {
        orders.server.query::<()>(&[
            "XADD",
            TOPIC,
            &format!("{}-0", number + 1),
            "data",
            &number.to_string(),
        ]);
    }
}

#[tokio::test]
async fn a_write_trims_to_the_exact_length_or_age() {
    let orders = Orders::new();
    add_old(&orders, 150);
    orders.topic.configure(|settings| settings.retention.max_age = Some(DAY)).await.unwrap();
    orders.send(0..3).await;
    assert_eq!(kept(&orders).await, [0, 1, 2]);

    orders.topic.configure(|settings| settings.retention.max_len = Some(130)).await.unwrap();
    orders.send(3..2500).await;
    assert_eq!(kept(&orders).await, Vec::from_iter(2370..2500));
}

#[tokio::test]
async fn a_group_stopped_for_a_day_keeps_its_unread_entries() {
    let orders = Orders::new();
    orders.topic.group("stopped").create(&Start::Beginning).await.unwrap();
    add_old(&orders, 300);
    orders.topic.configure(|settings| settings.retention = last(10).keep_for(DAY)).await.unwrap();
    orders.send(300..305).await;
    assert_eq!(orders.drain(GROUP).await.len(), 305);
    assert_eq!(orders.drain("stopped").await, Vec::from_iter(0..305));

    // Nothing more is written, so this is a consumer's doing.
    let idle = orders.join(&member("idle")).await;
    idle.extend(&[]).await.unwrap();
    assert_eq!(kept(&orders).await, Vec::from_iter(300..305));
}

#[tokio::test]
async fn a_trim_stops_at_the_oldest_pending_or_unread_entry_unless_it_is_forced() {
    let orders = Orders::with(1000).await;
    let subscription = orders.join(&member("a")).await;
    let held = fetch(&*subscription, 700).await;
    subscription.settle(&all(&held[..250], &Verdict::Ack)).await.unwrap();
    subscription.settle(&all(&held[250..251], &retry_in(LONG))).await.unwrap();
    subscription.settle(&all(&held[251..], &Verdict::Ack)).await.unwrap();
    assert_eq!(orders.topic.trim(last(1)).await.unwrap(), 250);
    assert_eq!(kept(&orders).await[0], 250);

    orders.group.clear_pending(None).await.unwrap();
    assert_eq!(orders.topic.trim(last(1)).await.unwrap(), 450);
    assert_eq!(orders.topic.trim(last(1).forced()).await.unwrap(), 299);
    assert_eq!((kept(&orders).await, orders.group.stats().await.unwrap().lag), (vec![999], 1));
}

#[tokio::test]
async fn an_ack_can_delete_at_once() {
    let orders = Orders::with(3).await;
    orders.topic.configure(|settings| settings.after_ack = AfterAck::Delete).await.unwrap();
    let subscription = orders.join(&member("a")).await;
    let held = fetch(&*subscription, 3).await;
    let batch =
        [all(&held[..1], &retry_in(LONG)), all(&held[1..2], &Verdict::Ack), all(&held[2..], &given_up())];
    subscription.settle(&batch.concat()).await.unwrap();
    assert_eq!((kept(&orders).await, orders.dead().await.len()), (vec![0], 1));
}

#[tokio::test]
async fn an_ack_can_delete_once_every_group_has_had_the_entry() {
    let orders = Orders::with(4).await;
    orders.topic.configure(|settings| settings.after_ack = AfterAck::DeleteWhenAllAcked).await.unwrap();
    let slow = orders.join(&member("slow")).await;
    let held = fetch(&*slow, 3).await;
    slow.settle(&all(&held[1..2], &Verdict::Ack)).await.unwrap();
    assert_eq!(kept(&orders).await, [0, 2, 3], "it is the only group");

    assert_eq!(orders.drain("fast").await, [0, 2, 3]);
    assert_eq!(kept(&orders).await, [0, 2, 3], "two are pending for the slow group, and one is unread");
    slow.settle(&all(&held[2..], &Verdict::Ack)).await.unwrap();
    assert_eq!(kept(&orders).await, [0, 3]);

    slow.close().await.unwrap();
    orders.group.delete().await.unwrap();
    let mut membership = member("idle");
    membership.group = "fast".into();
    let idle = orders.join(&membership).await;
    eventually("the rest to go", async || idle.extend(&[]).await.is_ok() && orders.length() == 0).await;
}
