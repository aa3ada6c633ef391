//! Entries that are removed before their group has handled them.

use std::time::Duration;

use redbrook_core::broker::{Notice, Start, Subscription, Verdict};
use redbrook_queue::{Json, Received};
use redbrook_redis::queue::Retention;
use redbrook_testkit::brokers::{Log, patiently};
use redbrook_testkit::{Flavour, Server};

use super::support::*;
use crate::support::LONG;

#[tokio::test]
async fn pending_entries_that_are_trimmed_away_are_reported_and_cleared() {
    let orders = Orders::with(10).await;
    let dying = orders.join(&mortal("dying")).await;
    let held = fetch(&*dying, 10).await;
    dying.settle(&all(&held[..1], &retry_in(SHORT))).await.unwrap();
    drop(dying);
    orders.server.query::<()>(&["XTRIM", TOPIC, "MAXLEN", "6"]);

    let seen = Log::default();
    let running = orders.consumer(GROUP).until_empty().run(async |Json(number): Json<u32>| seen.push(number));
    assert_eq!(patiently(running).await.unwrap().lost, 4);
    assert_eq!(seen.sorted(), [4, 5, 6, 7, 8, 9]);
    let base = "rb:{orders}:queue:orders:group:workers";
    assert_eq!(
        orders.server.query::<u64>(&["EXISTS", &format!("{base}:tallies"), &format!("{base}:waiting")]),
        0
    );
}

#[tokio::test]
async fn a_retry_of_an_entry_trimmed_in_its_handler_is_reported_lost() {
    let orders = Orders::with(1).await;
    let subscription = orders.join(&mortal("a")).await;
    let held = fetch(&*subscription, 1).await;
    orders.server.query::<()>(&["XTRIM", TOPIC, "MAXLEN", "0"]);
    // Old enough to be renewed, which must not drop it unnoticed.
    tokio::time::sleep(SHORT / 5).await;
    assert_eq!(subscription.extend(&held).await.unwrap(), []);
    subscription.settle(&all(&held, &retry_in(LONG))).await.unwrap();
    assert!(matches!(subscription.extend(&[]).await.unwrap()[..], [Notice::Lost { count: 1, .. }]));
    assert!(subscription.is_empty().await.unwrap());
}

#[tokio::test]
async fn a_loss_that_comes_to_light_during_a_stop_is_logged() {
    let (orders, (log, _guard)) = (Orders::with(1).await, crate::support::Log::capture());
    let subscription = orders.join(&member("a")).await;
    let held = fetch(&*subscription, 1).await;
    orders.server.query::<()>(&["XTRIM", TOPIC, "MAXLEN", "0"]);
    subscription.settle(&all(&held, &retry_in(LONG))).await.unwrap();
    subscription.close().await.unwrap();
    assert_eq!(log.count(&held[0].id), 1);
}

/// Acknowledges all that is at hand. Gives the numbers, and how many were reported lost.
async fn take_all(subscription: &dyn Subscription) -> (Vec<u32>, u64) {
    let (mut taken, mut lost) = (Vec::new(), 0);
    loop {
        let fetched = subscription.fetch(3, Duration::ZERO).await.unwrap();
        if fetched.deliveries.is_empty() && fetched.notices.is_empty() {
            return (taken, lost);
        }
        for notice in fetched.notices {
            let Notice::Lost { count, .. } = notice else { panic!("{notice:?}") };
            lost += count;
        }
        let held: Held = fetched.deliveries;
        subscription.settle(&all(&held, &Verdict::Ack)).await.unwrap();
        taken.extend(numbers(&held));
    }
}

#[tokio::test]
async fn unread_entries_that_are_trimmed_under_a_running_consumer_are_reported_once() {
    for flavour in [Flavour::Valkey, Flavour::Redis8] {
        for membership in [member("a"), ordered(member("a"))] {
            let orders = Orders::on(Server::builder().flavour(flavour).start());
            let trim = |length| orders.server.query::<()>(&["XTRIM", TOPIC, "MAXLEN", length]);
            orders.send(0..10).await;
            let subscription = orders.join(&membership).await;
            subscription.settle(&all(&fetch(&*subscription, 2).await, &Verdict::Ack)).await.unwrap();
            trim("3");
            assert_eq!(take_all(&*subscription).await, (vec![7, 8, 9], 5));

            orders.send(10..12).await;
            trim("2");
            assert_eq!(take_all(&*subscription).await, (vec![10, 11], 0), "only handled ones went");
            orders.send(12..16).await;
            trim("0");
            assert_eq!(take_all(&*subscription).await, (vec![], 4));
            assert_eq!(orders.info::<u64>(&["GROUPS", TOPIC], "lag"), [0]);
        }
    }
}

#[tokio::test]
async fn a_stopped_group_learns_what_a_forced_trim_took_since_it_was_made() {
    let orders = Orders::with(10).await;
    let keep = async |count| orders.topic.trim(Retention::default().keep_last(count).forced()).await.unwrap();
    keep(6).await;
    orders.topic.group("from-the-beginning").create(&Start::Beginning).await.unwrap();
    orders.topic.group("from-the-end").create(&Start::End).await.unwrap();
    orders.send(10..15).await;
    keep(2).await;
    for (group, lost) in [("from-the-beginning", 9), ("from-the-end", 3), ("new", 0)] {
        let running = orders.consumer(group).until_empty().run(async |_: Received| ());
        let stats = patiently(running).await.unwrap();
        assert_eq!((stats.acked, stats.lost), (2, lost), "{group}");
    }
}
