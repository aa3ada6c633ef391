//! Graceful stops.

use std::future::pending;
use std::time::Duration;

use redbrook_core::broker::Ability;
use redbrook_queue::{Json, Received};

use super::rig::{GROUP, Rig, firsts};
use crate::{PATIENCE, eventually};

/// Another consumer gets them at once, however long `claim_after` is, and at their first attempt.
pub async fn a_stop_finishes_what_runs_and_gives_back_the_rest(rig: &Rig) {
    let topic = rig.topic_of(20).await;
    let patient = || {
        let consumer = rig.consumer(&topic, GROUP).stop_deadline(10 * PATIENCE);
        if rig.can(Ability::ClaimAfter) { consumer.claim_after(10 * PATIENCE) } else { consumer }
    };
    let consumer = patient().concurrency(2).prefetch(100);
    let handle = consumer.handle();
    let (stats, ()) = tokio::join!(consumer.run(async |_: Received| handle.stopping().await), async {
        eventually("the prefetch", async || handle.stats().held == 20).await;
        handle.stop();
    });
    let stats = stats.unwrap();
    assert_eq!((stats.acked, stats.released, stats.held), (2, 18, 0));
    assert_eq!(rig.drain(patient()).await, firsts(2..20));
}

/// Its message comes again, and what was done after it may.
pub async fn a_stuck_handler_is_dropped_at_the_deadline(rig: &Rig) {
    let topic = rig.topic_of(3).await;
    let consumer = rig.consumer(&topic, GROUP).concurrency(3).stop_deadline(Duration::from_secs(5));
    let handle = consumer.handle();
    let handler = async |Json(number): Json<u32>| {
        if number == 1 {
            pending::<()>().await;
        }
    };
    let (stats, ()) = tokio::join!(consumer.run(handler), async {
        eventually("the other two", async || handle.stats().acked == 2).await;
        handle.stop();
    });
    assert_eq!(stats.unwrap().interrupted, 1);
    let again = rig.drain(rig.consumer(&topic, GROUP)).await;
    assert_eq!(again[0].0, 1);
    if rig.can(Ability::Requeue) {
        assert_eq!(again, [(1, 2)]);
    }
}

/// Only those that match, and none that joins later.
pub async fn consumers_are_stopped_from_outside_by_name_and_by_group(rig: &Rig) {
    let topic = rig.topic(1, &[GROUP, "audit"]).await;
    let stop = |group, pattern| rig.broker.stop_consumers(&topic, group, pattern);
    if rig.refuses(Ability::RemoteStop, stop(None, "*")).await {
        return;
    }
    let consumers = [(GROUP, "blue-1"), (GROUP, "green-1"), ("audit", "blue-2")];
    let [blue, green, audit] = consumers.map(|(group, name)| rig.consumer(&topic, group).name(name));
    let handles = [blue.handle(), green.handle(), audit.handle()];
    let control = async {
        // A consumer that has received something has joined.
        eventually("all to join", async || {
            rig.send_numbers(&topic, 0..10).await;
            handles.iter().all(|handle| handle.stats().received > 0)
        })
        .await;
        assert_eq!(stop(None, "red-*").await.unwrap(), 0);
        assert_eq!(stop(Some(GROUP), "blue-?").await.unwrap(), 1);
        handles[0].stopping().await;

        let before = [&handles[1], &handles[2]].map(|handle| (handle, handle.stats().handled));
        eventually("the others to go on", async || {
            rig.send_numbers(&topic, 0..10).await;
            before.iter().all(|(handle, handled)| handle.stats().handled > *handled)
        })
        .await;
        assert_eq!(stop(None, "*-2").await.unwrap(), 1);
        assert!(stop(Some(GROUP), "*").await.unwrap() >= 1);
    };
    let handler = async |_: Received| ();
    let (blue, green, audit, ()) =
        tokio::join!(blue.run(handler), green.run(handler), audit.run(handler), control);
    blue.and(green).and(audit).unwrap();

    rig.send_numbers(&topic, 100..101).await;
    assert_eq!(rig.drain(rig.consumer(&topic, GROUP).name("blue-1")).await.last(), Some(&(100, 1)));
}
