use redbrook_client::{Client, Config, ErrorKind, Identity, Outcome, Tls, Topic};
use redbrook_testkit::{Certificates, Server};

use crate::support::*;

async fn connect(url: &str, change: impl FnOnce(&mut Tls)) -> redbrook_client::Result<Client> {
    let mut config = config(url);
    change(config.tls.as_mut().unwrap());
    Client::connect_with(config).await
}

#[tokio::test]
async fn every_kind_of_connection_uses_the_ca_and_the_client_certificate() {
    let certificates = Certificates::generate();
    let server = Server::builder().tls(&certificates).start();
    let (client, mut watch) = start(config(&server.url())).await;
    let large = "x".repeat(3_000_000);
    assert!(client.call(command("ECHO").arg(&large)).await == Ok(large.clone()));
    assert!(client.dedicated().call(command("ECHO").arg(&large)).await == Ok(large));
    let mut feed = client.subscribe([Topic::channel("news")]).await.unwrap();

    server.kill_connections();
    watch.node(&address(&server), redbrook_client::NodeEvent::Connected).await;
    resubscription(&mut feed).await;
    assert_eq!(client.call(command("PUBLISH news hello")).await, Ok(1));
    assert!(!format!("{:?}", client.config()).contains("PRIVATE KEY"));
}

#[tokio::test]
async fn an_untrusted_peer_is_refused_either_way() {
    let certificates = Certificates::generate();
    let server = Server::builder().tls(&certificates).start();
    let url = server.url();
    let other_ca = std::fs::read_to_string(Certificates::generate().path("ca.crt")).unwrap();
    let untrusted = connect(&url, |tls| tls.ca_pem = Some(other_ca)).await;
    assert_says(&assert_fails(untrusted, ErrorKind::Init, Outcome::NotSent), "invalid peer certificate");
    let misnamed = connect(&url, |tls| tls.server_name = Some("other.test".into())).await;
    assert_says(&assert_fails(misnamed, ErrorKind::Init, Outcome::NotSent), "other.test");
    assert_says(&connect(&url, |tls| tls.identity = None).await.unwrap_err(), "client certificate");
    assert_says(&Client::connect_with(Config::new([address(&server)])).await.unwrap_err(), "TLS");
    connect(&url, |tls| tls.server_name = Some(Certificates::SERVER_NAME.into())).await.unwrap();
}

#[tokio::test]
async fn pem_files_may_come_from_windows_and_bad_ones_are_named() {
    let certificates = Certificates::generate();
    let server = Server::builder().tls(&certificates).start();
    let url = server.url();
    let from_windows = |pem: &String| format!("\u{feff}{}", pem.replace('\n', "\r\n"));
    connect(&url, |tls| tls.ca_pem = tls.ca_pem.as_ref().map(from_windows)).await.unwrap();
    assert_says(&connect(&url, |tls| tls.ca_pem = Some("text".into())).await.unwrap_err(), "the CA is not");
    let without_key =
        |tls: &mut Tls| tls.identity = tls.identity.take().map(|it| Identity::new(it.certificate_pem, ""));
    assert_says(&connect(&url, without_key).await.unwrap_err(), "the client key is not");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_is_followed_over_tls() {
    let certificates = Certificates::generate();
    let cluster = Server::builder().tls(&certificates).start_cluster(3, 0);
    let client = Client::connect(&cluster.node(0).url()).await.unwrap();
    assert_eq!(client.call(incr("a")).await, Ok(1));
    cluster.migrate_slot(cluster.slot_of("a"), 0);
    assert_eq!(client.call(incr("a")).await, Ok(2));
}

#[tokio::test(flavor = "multi_thread")]
async fn sentinels_are_asked_over_tls() {
    let certificates = Certificates::generate();
    let group = Server::builder().tls(&certificates).start_sentinel_group(1);
    assert_eq!(Client::connect(&group.url()).await.unwrap().call(incr("a")).await, Ok(1));
}
