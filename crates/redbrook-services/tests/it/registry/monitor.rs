use redbrook_core::Cause;
use redbrook_core::ErrorKind::Invalid;
use redbrook_services::registry::{Health, HealthCheck, Instance};
use redbrook_testkit::Server;
use tokio::sync::{mpsc, oneshot};

use super::*;
use crate::support::{Place, assert_error, everywhere};

everywhere!(a_verdict_takes_several_checks_in_a_row);

/// Has the test answer each check.
struct Asking(mpsc::Sender<oneshot::Sender<bool>>);

#[async_trait::async_trait]
impl HealthCheck for Asking {
    async fn check(&self, _: &Instance) -> Result<(), Cause> {
        let (answer, answered) = oneshot::channel();
        self.0.send(answer).await?;
        if answered.await? { Ok(()) } else { Err("out of\ndisk".into()) }
    }
}

async fn a_verdict_takes_several_checks_in_a_row(place: &Place) {
    let registry = place.services().await.registry();
    let registration = registry.instance("orders", 1).id("a").register().await.unwrap();
    let (ask, mut asked) = mpsc::channel(1);
    tokio::spawn(registry.monitor("orders", Asking(ask)).interval(OFTEN).timeout(NEVER).run());

    let mut question = soon(asked.recv()).await.unwrap();
    let mut healthy = String::new();
    for answer in "nnynnnynyy".chars() {
        question.send(answer == 'y').unwrap();
        question = soon(asked.recv()).await.unwrap();
        // A heartbeat clears no verdict.
        registration.set_weight(1).await.unwrap();
        let health = &registry.discover("orders").all().await.unwrap()[0].health;
        assert!([Health::Healthy, Health::Failing("out of disk".into())].contains(health));
        healthy.push(if *health == Health::Healthy { 'y' } else { 'n' });
    }
    assert_eq!(healthy, "yyyyynnnny");
}

#[tokio::test]
async fn a_verdict_on_an_earlier_registration_is_ignored() {
    let place = Place::standalone();
    let registry = place.services().await.registry();
    add(&registry, "a").await;
    let (ask, mut asked) = mpsc::channel(1);
    tokio::spawn(registry.monitor("orders", Asking(ask)).interval(OFTEN).timeout(NEVER).fail_after(1).run());
    let question = soon(asked.recv()).await.unwrap();
    add(&registry, "a").await;
    question.send(false).unwrap();
    let _next = soon(asked.recv()).await.unwrap();
    assert!(registry.discover("orders").all().await.unwrap()[0].is_healthy());
}

struct ById;

#[async_trait::async_trait]
impl HealthCheck for ById {
    async fn check(&self, instance: &Instance) -> Result<(), Cause> {
        match instance.id.as_str() {
            "hangs" => std::future::pending().await,
            "panics" => panic!("a faulty check"),
            _ => Ok(()),
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_check_that_hangs_or_panics_has_failed_and_a_monitor_outlives_a_restart() {
    let mut server = Server::start();
    let registry = registry_at(&server.url()).await;
    let monitor = registry.monitor("orders", ById).interval(OFTEN).timeout(OFTEN);
    tokio::spawn(monitor.clone().filter("checked != no".parse().unwrap()).run());
    let mut changes = view_of(&registry, NEVER).await.changes();
    add(&registry, "hangs").await;
    while !matches!(soon(changes.next()).await.unwrap().instance().health, Health::Failing(ref cause) if cause == "no answer within 20ms")
    {
    }

    server.restart();
    for id in ["panics", "works"] {
        add(&registry, id).await;
    }
    registry.instance("orders", 1).id("hangs").metadata("checked", "no").register_permanent().await.unwrap();
    eventually("the verdicts", async || {
        ids(&registry.discover("orders").healthy().await.unwrap()) == ["hangs", "works"]
    })
    .await;

    assert_error(monitor.clone().concurrency(0).run().await, Invalid, &["concurrency is 0"]);
    assert_error(monitor.interval(Duration::ZERO).run().await, Invalid, &["interval"]);
}
