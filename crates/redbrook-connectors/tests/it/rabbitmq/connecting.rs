use redbrook_connectors::rabbitmq::RabbitMq;
use redbrook_core::ErrorKind;
use redbrook_queue::Json;
use redbrook_testkit::brokers::Log;
use redbrook_testkit::{Certificates, Proxy, RabbitMqServer, eventually};

use super::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_user_reaches_its_own_vhost_and_is_told_what_is_wrong() {
    let (server, name) = (RabbitMqServer::shared(), fresh_name());
    server.control(&["add_vhost", &name]);
    server.control(&["add_user", &name, "se/cret@"]);
    server.control(&["set_permissions", "-p", &name, &name, "^name-", ".*", ".*"]);
    let url = |password, vhost| format!("amqp://{name}:{password}@{}/{vhost}", server.address());

    let tenant = RabbitMq::connect(&url("se%2Fcret%40", &*name)).await.unwrap();
    assert!(!format!("{} {tenant:?}", redbrook_core::broker::Broker::name(&tenant)).contains("cret"));
    let topic = topic_of(&tenant, 2).await;
    assert_eq!(counts(&rabbit(), &format!("{topic}.{GROUP}")).await, None);
    assert_eq!(drain(consumer(&tenant, &topic)).await, [0, 1]);

    assert_fails(RabbitMq::connect(&url("wrong", &*name)).await, ErrorKind::Invalid, "password");
    assert_fails(RabbitMq::connect(&url("se%2Fcret%40", "elsewhere")).await, ErrorKind::Invalid, "vhost");
    let forbidden = consumer(&tenant, "other").run(async |_: String| ()).await;
    assert_fails(forbidden, ErrorKind::Invalid, "permissions");
}

#[tokio::test(flavor = "multi_thread")]
async fn tls_checks_both_sides() {
    let url = RabbitMqServer::shared().tls_url();
    let rabbit = RabbitMq::connect(&url).await.unwrap();
    assert_eq!(drain(consumer(&rabbit, &topic_of(&rabbit, 300).await)).await, Vec::from_iter(0..300));

    let stranger = Certificates::generate();
    for wrong in
        [format!("tls_ca={}", stranger.path("ca.crt").display()), "tls_server_name=other.test".into()]
    {
        assert_fails(RabbitMq::connect(&format!("{url}&{wrong}")).await, ErrorKind::Invalid, "certificate");
    }
    let (anonymous, _) = url.split_once("&tls_cert").unwrap();
    assert_fails(RabbitMq::connect(anonymous).await, ErrorKind::Invalid, "tls_cert");
}

#[tokio::test(flavor = "multi_thread")]
async fn heartbeats_find_a_silent_host_and_the_next_one_takes_over() {
    let hosts = [(); 2].map(|()| Proxy::start(RabbitMqServer::shared().address()));
    let url =
        format!("amqp://{},{}?heartbeat=2&connection_timeout=3000", hosts[0].address(), hosts[1].address());
    let (direct, seen) = (rabbit(), Log::default());
    let topic = topic_of(&direct, 1).await;
    hosts[1].stall();
    let consumer = consumer(&RabbitMq::new(&url).unwrap(), &topic);
    beside(consumer.run(async |Json(number): Json<u32>| seen.push(number)), async {
        seen.reaches(1).await;
        hosts[0].stall();
        hosts[1].resume();
        send(&direct, &topic, 1..2).await;
        eventually("the second message", async || seen.all().contains(&1)).await;
    })
    .await;
}
