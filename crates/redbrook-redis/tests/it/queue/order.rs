//! The leases of ordered groups.

use redbrook_core::ErrorKind;
use redbrook_core::broker::{Broker, Notice, Tally, Verdict};
use redbrook_testkit::{Proxy, eventually};

use super::support::*;
use crate::support::assert_error;

#[tokio::test]
async fn a_partition_moves_to_a_newcomer_only_once_it_is_settled() {
    let orders = Orders::new();
    orders.partition(2).await;
    for number in ["0", "1", "2"] {
        orders.server.query::<()>(&["XADD", "orders:1", "*", "data", number]);
    }
    let first = orders.join(&ordered(member("first"))).await;
    let held = fetch(&*first, 2).await;
    let second = orders.join(&ordered(member("second"))).await;
    assert_eq!(first.extend(&held).await.unwrap(), [Notice::Yield { partition: 1, epoch: held[0].epoch }]);

    first.settle(&all(&held[1..], &Verdict::Release(Tally::FIRST))).await.unwrap();
    assert!(first.fetch(5, SHORT).await.unwrap().deliveries.is_empty());
    assert!(second.fetch(5, SHORT).await.unwrap().deliveries.is_empty());
    first.settle(&all(&held[..1], &Verdict::Ack)).await.unwrap();
    let moved = fetch(&*second, 2).await;
    assert_eq!((numbers(&moved), moved[0].tally), (vec![1, 2], Tally::FIRST));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_owner_that_is_cut_off_gives_its_partition_up_by_itself_and_reads_no_more() {
    let orders = Orders::with(4).await;
    let proxy = Proxy::start(orders.server.address());
    let owner = broker(&proxy.url()).subscribe(&ordered(mortal("owner"))).await.unwrap();
    let stale = fetch(&*owner, 2).await;
    proxy.stall();
    let revoked = Notice::Revoked { partition: 0, epoch: stale[0].epoch };
    eventually("the lease to end", async || {
        owner.extend(&stale).await.is_ok_and(|told| told.contains(&revoked))
    })
    .await;

    let heir = orders.join(&ordered(member("heir"))).await;
    assert_eq!(numbers(&fetch(&*heir, 3).await), [0, 1, 2]);
    proxy.resume();
    assert!(owner.fetch(5, SHORT).await.unwrap().deliveries.is_empty());
}

#[tokio::test]
async fn entries_that_another_program_read_keep_their_place() {
    let orders = Orders::with(4).await;
    let owner = orders.join(&ordered(member("owner"))).await;
    assert_eq!(numbers(&fetch(&*owner, 1).await), [0]);
    orders.server.query::<()>(&[
        "XREADGROUP",
        "GROUP",
        GROUP,
        "foreign",
        "COUNT",
        "1",
        "STREAMS",
        TOPIC,
        ">",
    ]);
    assert_eq!(numbers(&fetch(&*owner, 3).await), [1, 2, 3]);
}

#[tokio::test]
async fn ordered_and_unordered_consumers_do_not_mix() {
    let orders = Orders::new();
    let unordered = orders.join(&member("old")).await;
    let refused = orders.broker.subscribe(&ordered(member("new"))).await;
    assert_error(refused, ErrorKind::Invalid, &["consumer old does not keep order"]);
    unordered.close().await.unwrap();
    orders.join(&ordered(member("new"))).await;
}

/// If a later message were acknowledged and an earlier one came again, the earlier would have the last word.
#[tokio::test]
async fn no_ack_overtakes_a_dead_letter() {
    let orders = Orders::with(2).await;
    let owner = orders.join(&ordered(member("owner"))).await;
    let held = fetch(&*owner, 2).await;
    orders.server.query::<()>(&["SET", &orders.group.dead_letter_stream(), "in the way"]);
    let batch = [all(&held[..1], &given_up()), all(&held[1..], &Verdict::Ack)].concat();
    assert_error(owner.settle(&batch).await, ErrorKind::Failed, &["holds a string"]);
    assert_eq!(orders.info::<u64>(&["GROUPS", TOPIC], "pending"), [2]);
}

#[tokio::test]
async fn no_ack_overtakes_that_of_a_message_which_was_retried() {
    let orders = Orders::with(2).await;
    let owner = orders.join(&ordered(member("owner"))).await;
    let held = fetch(&*owner, 2).await;
    owner.settle(&all(&held[..1], &Verdict::Hold(Tally::at(2)))).await.unwrap();
    // Only a plain XACK gets past this.
    orders.server.query::<()>(&["SET", "rb:{orders}:queue:orders:group:workers:waiting", "in the way"]);
    assert_error(owner.settle(&all(&held, &Verdict::Ack)).await, ErrorKind::Failed, &["holds a string"]);
    assert_eq!(orders.info::<u64>(&["GROUPS", TOPIC], "pending"), [2]);
}

/// The heir has begun the first again, so the second must follow it.
#[tokio::test]
async fn the_late_acks_of_an_earlier_owner_are_passed_over() {
    let orders = Orders::with(2).await;
    let sleeper = orders.join(&ordered(member("sleeper"))).await;
    let stale = fetch(&*sleeper, 2).await;
    orders.expire("sleeper");
    let heir = orders.join(&ordered(member("heir"))).await;
    assert_eq!(numbers(&fetch(&*heir, 1).await), [0]);
    sleeper.settle(&all(&stale, &Verdict::Ack)).await.unwrap();
    assert_eq!(orders.info::<u64>(&["GROUPS", TOPIC], "pending"), [2]);
    assert_eq!(numbers(&fetch(&*heir, 1).await), [1]);
}

#[tokio::test]
async fn an_entry_whose_ack_the_server_has_lost_does_not_stay_pending() {
    let orders = Orders::with(1).await;
    let owner = orders.join(&ordered(member("owner"))).await;
    let held = fetch(&*owner, 1).await;
    owner.settle(&all(&held, &Verdict::Ack)).await.unwrap();
    assert!(owner.fetch(1, SHORT).await.unwrap().deliveries.is_empty());
    // As a replica would have it that was promoted an hour ago.
    let unack = ["XCLAIM", TOPIC, GROUP, "owner", "0", &held[0].id, "FORCE", "IDLE", "3600000", "JUSTID"];
    orders.server.query::<()>(&unack);
    assert_eq!(numbers(&fetch(&*owner, 1).await), [0]);
}
