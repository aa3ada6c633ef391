use std::collections::BTreeSet;

use futures_util::future::join_all;
use redbrook_services::registry::Balancer;

use super::*;
use crate::support::{Place, everywhere};

everywhere!(
    a_subscriber_is_notified_of_each_kind_of_change,
    a_view_and_a_slow_subscriber_follow_random_churn
);

async fn a_subscriber_is_notified_of_each_kind_of_change(place: &Place) {
    let (registry, reader) = (place.services().await.registry(), place.services().await);
    add(&registry, "a").await;
    let stable = reader.registry().discover("orders").filter("track != canary".parse().unwrap());
    let view = stable.poll(NEVER).view().await.unwrap();
    let (mut changes, balancer) = (view.changes(), Balancer::round_robin(view.clone()));
    assert_eq!(next(&mut changes).await, "added a");

    let b = registry.instance("orders", 1).id("b").register().await.unwrap();
    assert_eq!(next(&mut changes).await, "added b");
    b.set_weight(3).await.unwrap();
    assert_eq!(next(&mut changes).await, "updated b");
    assert_eq!((0..4).map(|_| balancer.pick().unwrap().id.clone()).collect::<String>(), "babb");
    b.set_metadata("track", "canary").await.unwrap();
    assert_eq!(next(&mut changes).await, "removed b");
    b.remove_metadata("track").await.unwrap();
    assert_eq!(next(&mut changes).await, "added b");
    b.deregister().await.unwrap();
    assert_eq!(next(&mut changes).await, "removed b");

    reader.client().close().await;
    assert_eq!(soon(changes.next()).await, None);
    assert!(view.problem().unwrap().to_string().contains("closed"));
}

async fn a_view_and_a_slow_subscriber_follow_random_churn(place: &Place) {
    let registry = place.services().await.registry();
    let view = view_of(&registry, NEVER).await;
    let mut changes = view.changes();
    let (mut random, mut expected, mut told) =
        (fastrand::Rng::with_seed(9), BTreeSet::new(), BTreeSet::new());
    for _ in 0..3 {
        // More than a page of instances stay, and more go than tombstones are kept.
        let chosen: BTreeSet<_> = (0..2500).map(|_| format!("{:04}", random.u32(..2500))).collect();
        let calls = chosen.into_iter().map(|id| {
            let (registry, is_new) = (&registry, !expected.remove(&id) && expected.insert(id.clone()));
            async move {
                if is_new {
                    add(registry, &id).await
                } else {
                    assert!(registry.deregister("orders", &id).await.unwrap())
                }
            }
        });
        join_all(calls.collect::<Vec<_>>()).await;
        await_ids(&view, &expected.iter().map(String::as_str).collect::<Vec<_>>()).await;
        assert_eq!(view.all(), registry.discover("orders").all().await.unwrap());
        while told != expected {
            match soon(changes.next()).await.unwrap() {
                Change::Added(instance) => assert!(told.insert(instance.id.clone())),
                Change::Removed(instance) => assert!(told.remove(&instance.id)),
                other => panic!("{other:?}"),
            }
        }
    }
}

#[cfg(feature = "tower")]
#[tokio::test]
async fn tower_balances_over_the_instances_that_take_calls() {
    use tower::balance::p2c::Balance;
    use tower::load::Constant;
    use tower::{Service, ServiceExt, service_fn};

    let place = Place::standalone();
    let registry = place.services().await.registry();
    let first = registry.instance("orders", 1).id("a").register().await.unwrap();
    let discover = view_of(&registry, NEVER).await.discover(|instance| {
        let port = instance.port;
        Constant::new(service_fn(move |()| async move { Ok::<_, std::convert::Infallible>(port) }), 0)
    });
    let mut balance = Balance::new(discover);
    let mut await_ports = async |expected: &[u16]| {
        eventually("calls to reach these ports", async || {
            let mut ports = BTreeSet::new();
            for _ in 0..50 {
                ports.insert(balance.ready().await.unwrap().call(()).await.unwrap());
            }
            ports.iter().eq(expected)
        })
        .await;
    };
    await_ports(&[1]).await;
    let _second = registry.instance("orders", 2).id("b").register().await.unwrap();
    await_ports(&[1, 2]).await;
    first.set_weight(0).await.unwrap();
    await_ports(&[2]).await;
    let _moved = registry.instance("orders", 3).id("b").register().await.unwrap();
    await_ports(&[3]).await;
    first.set_weight(1).await.unwrap();
    await_ports(&[1, 3]).await;
    first.deregister().await.unwrap();
    await_ports(&[3]).await;
}
