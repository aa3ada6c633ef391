//! The leases of ordered groups.

use redbrook_core::ErrorKind;
use redbrook_core::broker::{Broker, Membership, Notice, Tally, Verdict};
use redbrook_testkit::{Proxy, eventually};

use super::support::*;
use crate::support::assert_error;

fn ordered(mut membership: Membership) -> Membership {
    membership.ordered = true;
    membership
}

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
