//! A subscription, called by hand.

use std::sync::Arc;
use std::time::Duration;

use redbrook_core::broker::{Ability, Delivery, Membership, Settlement, Suspicion, Tally, Verdict};

use super::rig::{CLAIM_AFTER, GROUP, Rig, fetch};
use crate::{PATIENCE, eventually};

fn verdict(delivery: &Arc<Delivery>, verdict: Verdict) -> Settlement {
    Settlement { delivery: Arc::clone(delivery), verdict }
}

/// And one partition's messages come in order, each at its first attempt.
pub async fn a_fetch_takes_no_more_than_its_limit(rig: &Rig) {
    let subscription = rig.subscribe(&rig.topic_of(10).await).await;
    let mut deliveries = fetch(&*subscription, 3).await;
    deliveries.extend(fetch(&*subscription, 7).await);
    for (number, delivery) in deliveries.iter().enumerate() {
        assert_eq!(delivery.message.payload, Some(number.to_string().into()));
        assert_eq!(delivery.tally, Tally::FIRST);
    }
}

/// Meanwhile it holds up neither a publish nor an extension.
pub async fn a_waiting_fetch_wakes_for_a_message_and_for_an_interrupt(rig: &Rig) {
    let topic = rig.topic_of(0).await;
    let subscription = rig.subscribe(&topic).await;
    let for_ever = 10 * PATIENCE;
    let waiting = async { while subscription.fetch(1, for_ever).await.unwrap().deliveries.is_empty() {} };
    tokio::join!(waiting, async {
        subscription.extend(&[]).await.unwrap();
        rig.send_numbers(&topic, 0..1).await;
    });

    let (fetched, ()) = tokio::join!(subscription.fetch(1, for_ever), subscription.interrupt());
    assert!(fetched.unwrap().deliveries.is_empty());
}

/// As after a reply that was lost.
pub async fn a_repeated_settlement_changes_nothing(rig: &Rig) {
    let topic = rig.topic_of(3).await;
    let subscription = rig.subscribe(&topic).await;
    let held = fetch(&*subscription, 3).await;
    let retry = Verdict::Retry { attempt: 2, delay: Duration::ZERO, cause: "busy".into() };
    let batch = [
        verdict(&held[0], Verdict::Ack),
        verdict(&held[1], Verdict::DeadLetter { attempts: 1, cause: "bad".into() }),
        verdict(&held[2], if rig.can(Ability::Requeue) { retry } else { Verdict::Ack }),
    ];
    subscription.settle(&batch).await.unwrap();
    subscription.settle(&batch).await.unwrap();
    subscription.extend(&held).await.unwrap();
    subscription.close().await.unwrap();

    let retried = if rig.can(Ability::Requeue) { vec![(2, 2)] } else { vec![] };
    assert_eq!(rig.drain(rig.consumer(&topic, GROUP)).await, retried);
    assert_eq!(rig.dead(&topic, GROUP).await.len(), 1);
}

/// What `until_empty` relies on.
pub async fn a_group_is_empty_only_when_nothing_is_unread_held_or_waiting(rig: &Rig) {
    let topic = rig.topic_of(1).await;
    let subscription = rig.subscribe(&topic).await;
    assert!(!subscription.is_empty().await.unwrap(), "one is unread");
    let held = fetch(&*subscription, 1).await;
    assert!(!subscription.is_empty().await.unwrap(), "one is held");
    subscription.settle(&[verdict(&held[0], Verdict::Ack)]).await.unwrap();
    eventually("an empty group", async || subscription.is_empty().await.unwrap()).await;

    if rig.can(Ability::Requeue) {
        rig.send_numbers(&topic, 1..2).await;
        let held = fetch(&*subscription, 1).await;
        let retry = Verdict::Retry { attempt: 2, delay: 10 * PATIENCE, cause: "busy".into() };
        subscription.settle(&[verdict(&held[0], retry)]).await.unwrap();
        assert!(!subscription.is_empty().await.unwrap(), "one waits for a retry");
    }
}

/// And only a verdict changes its attempt, however often holders die.
pub async fn a_recorded_tally_outlives_its_holder(rig: &Rig) {
    if !rig.can(Ability::CountCrashes) {
        return;
    }
    let mut membership = Membership::new(rig.topic_of(3).await, GROUP, "phoenix");
    membership.claim_after = rig.can(Ability::ClaimAfter).then_some(CLAIM_AFTER);
    let subscription = rig.broker.subscribe(&membership).await.unwrap();
    let held = fetch(&*subscription, 3).await;
    let alone = Tally { attempt: 7, suspicion: Suspicion::Alone };
    let batch = [verdict(&held[1], Verdict::Hold(alone)), verdict(&held[2], Verdict::Hold(Tally::at(4)))];
    subscription.settle(&batch).await.unwrap();
    drop(subscription);

    for _ in 0..2 {
        let subscription = rig.broker.subscribe(&membership).await.unwrap();
        let mut held = fetch(&*subscription, 3).await;
        held.sort_by_key(|delivery| delivery.message.payload.clone());
        let tallies: Vec<_> = held.iter().map(|delivery| delivery.tally).collect();
        assert_eq!(tallies, [Tally::FIRST.abandoned(), alone, Tally::at(4).abandoned()]);
    }
}
