use std::time::{Duration, Instant};

use redbrook_core::ErrorKind::{Fenced, Invalid};
use redbrook_services::registry::Load;
use redbrook_testkit::eventually;

use super::*;
use crate::support::{Place, assert_error, everywhere};

everywhere!(
    an_instance_is_found_as_it_was_described,
    heartbeats_keep_an_instance_and_their_end_removes_it,
    the_later_of_two_registrations_holds_the_id,
    services_are_listed_while_they_have_instances,
);

async fn an_instance_is_found_as_it_was_described(place: &Place) {
    let registry = place.services().await.registry();
    let plain = registry.instance("orders", 8080).register().await.unwrap();
    let full = registry.instance("orders", 9).id("z \"é\" {1}").host("::1").protocol("GRPC").weight(7);
    let full = full.zone("eu").metadata("build", "9007199254740993").register().await.unwrap();
    assert_eq!((plain.id(), full.address().to_string().as_str()), ("127.0.0.1:8080", "[::1]:9"));

    let all = registry.discover("orders").all().await.unwrap();
    assert_eq!(ids(&all), [plain.id(), full.id()]);
    assert_eq!(
        (&*all[0].host, all[0].port, &*all[0].protocol, all[0].weight),
        ("127.0.0.1", 8080, "http", 1)
    );
    assert_eq!(
        (&*all[1].protocol, all[1].weight, all[1].zone(), all[1].permanent),
        ("grpc", 7, Some("eu"), false)
    );
    let newer = registry.discover("orders").filter("build > 9007199254740992".parse().unwrap());
    assert_eq!(ids(&newer.healthy().await.unwrap()), [full.id()]);

    let elsewhere = place.services().await.prefix("another").unwrap().registry();
    assert!(elsewhere.discover("orders").all().await.unwrap().is_empty());

    full.deregister().await.unwrap();
    assert_eq!(ids(&registry.discover("orders").all().await.unwrap()), [plain.id()]);
    drop(plain);
    await_ids(&view_of(&registry, NEVER).await, &[]).await;
}

async fn heartbeats_keep_an_instance_and_their_end_removes_it(place: &Place) {
    let (registry, doomed) = (place.services().await.registry(), place.services().await);
    let ttl = Duration::from_millis(1500);
    add(&registry, "permanent").await;
    let _alive = registry.instance("orders", 1).id("alive").ttl(ttl).register().await.unwrap();
    let before_last_beat = Instant::now();
    let _dead = doomed.registry().instance("orders", 2).id("dead").ttl(ttl).register().await.unwrap();
    let view = view_of(&registry, OFTEN).await;
    doomed.client().close().await;

    let mut changes = view.changes();
    while next(&mut changes).await != "dead is silent" {}
    assert!(before_last_beat.elapsed() >= ttl);
    assert!(!ids(&registry.discover("orders").healthy().await.unwrap()).contains(&"dead"));
    while next(&mut changes).await != "removed dead" {}
    assert!(before_last_beat.elapsed() >= 2 * ttl);
    eventually("the others to stay", async || ids(&view.healthy()) == ["alive", "permanent"]).await;
}

async fn the_later_of_two_registrations_holds_the_id(place: &Place) {
    let registry = place.services().await.registry();
    let old = registry.instance("orders", 1).id("a").ttl(3 * OFTEN).register().await.unwrap();
    let _new = registry.instance("orders", 2).id("a").ttl(NEVER).register().await.unwrap();
    eventually("the old one to notice", async || old.problem().is_some()).await;
    assert_error(old.set_weight(5).await, Fenced, &["has taken the id a"]);
    old.deregister().await.unwrap();
    let all = registry.discover("orders").all().await.unwrap();
    assert_eq!((all.len(), all[0].port, all[0].weight), (1, 2, 1));
}

async fn services_are_listed_while_they_have_instances(place: &Place) {
    let registry = place.services().await.registry();
    let _users = registry.instance("users", 1).register().await.unwrap();
    add(&registry, "a").await;
    assert_eq!(registry.services().await.unwrap(), ["orders", "users"]);
    assert!(registry.deregister("orders", "a").await.unwrap());
    assert!(!registry.deregister("orders", "a").await.unwrap());
    assert_eq!(registry.services().await.unwrap(), ["users"]);
}

#[tokio::test]
async fn load_reaches_views_and_is_no_change() {
    let place = Place::standalone();
    let registry = place.services().await.registry();
    let (mut process, mut calls) = (Load::of_process(), 0.0);
    let collect = move || {
        calls += 1.0;
        process().figure("calls", calls).figure("broken", f64::NAN)
    };
    let busy = registry.instance("orders", 1).id("a").ttl(Duration::from_secs(3)).load(collect);
    let _busy = busy.register().await.unwrap();
    let view = view_of(&registry, OFTEN).await;
    let mut changes = view.changes();
    eventually("a CPU figure", async || view.all()[0].load.cpu.is_some()).await;
    assert_eq!(view.all()[0].load.figures.keys().collect::<Vec<_>>(), ["calls"]);
    add(&registry, "b").await;
    assert_eq!([next(&mut changes).await, next(&mut changes).await], ["added a", "added b"]);
}

#[tokio::test]
async fn what_cannot_be_meant_is_refused() {
    let place = Place::standalone();
    let registry = place.services().await.registry();
    let instance = || registry.instance("orders", 80);
    let mistakes = [
        (registry.instance("", 80), "a service's name"),
        (registry.instance("orders", 0), "port is 0"),
        (instance().id("a\nb"), "an instance's id"),
        (instance().host("0.0.0.0"), "cannot connect"),
        (instance().host("localhost:80/x"), "cannot connect"),
        (instance().ttl(Duration::ZERO), "time to live"),
        (instance().metadata("big", "x".repeat(20_000)), "shorten its metadata"),
    ];
    for (mistake, expected) in mistakes {
        assert_error(mistake.register().await, Invalid, &[expected]);
    }
    assert_error(instance().ttl(NEVER).register_permanent().await, Invalid, &["sends no heartbeats"]);
    assert_error(registry.discover("orders").poll(Duration::ZERO).view().await, Invalid, &["poll interval"]);
    assert_error(registry.deregister("", "a").await, Invalid, &["a service's name"]);
    assert!(registry.services().await.unwrap().is_empty());

    let registration = instance().register().await.unwrap();
    assert_error(registration.set_metadata("big", "x".repeat(20_000)).await, Invalid, &["shorten"]);
    registration.set_weight(2).await.unwrap();
}
