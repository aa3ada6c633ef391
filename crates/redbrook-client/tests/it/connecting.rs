use futures_util::FutureExt;
use redbrook_client::{Client, Deployment, ErrorKind, Event, Health, NodeEvent, NodeState, Outcome, Role};
use redbrook_testkit::{Server, eventually};

use crate::support::*;

#[tokio::test]
async fn the_url_chooses_user_database_and_name_on_every_connection() {
    let server = Server::builder().password("admin").start();
    server.query::<()>(&["ACL", "SETUSER", "app", "on", ">p@ss", "~*", "+@all"]);
    let url = format!("valkey://app:p%40ss@localhost:{}/3?client_name=mailer", server.port());
    let client = Client::connect(&url).await.unwrap();
    let info = command("CLIENT INFO").safe_to_repeat();
    let first: String = client.call(&info).await.unwrap();
    server.kill_connections();
    for info in [first, client.call(&info).await.unwrap(), client.dedicated().call(&info).await.unwrap()] {
        assert!(["user=app", "db=3", "name=mailer"].iter().all(|part| info.contains(part)), "{info}");
    }
    assert_eq!(client.deployment(), Some(Deployment::Standalone));
}

#[tokio::test]
async fn mistakes_fail_at_once_with_advice() {
    let (server, other) = (Server::start(), Server::start());
    let url = server.url();
    for (url, kind, advice) in [
        (format!("{url}/99"), ErrorKind::Init, "DB index is out of range"),
        (format!("{url},{}", other.address()), ErrorKind::Config, "not in a cluster"),
        (format!("{url}?min_replicas=1"), ErrorKind::Config, "standalone"),
        (format!("redis+sentinel://{}/main", server.address()), ErrorKind::Config, "not a sentinel"),
    ] {
        assert_says(&assert_fails(Client::connect(&url).await, kind, Outcome::NotSent), advice);
    }
}

#[tokio::test]
async fn a_started_client_waits_for_its_server() {
    let mut server = Server::start();
    server.kill();
    let error = assert_fails(Client::connect(&server.url()).await, ErrorKind::Connect, Outcome::NotSent);
    assert_eq!(error.node(), Some(&address(&server)));

    let (client, mut watch) = launch(config(&server.url()));
    watch.node_error(&address(&server), NodeEvent::ConnectError).await;
    watch.map_error().await;
    let early = client.call::<()>(incr("n").timeout(SHORT / 5)).await;
    assert_says(&assert_fails(early, ErrorKind::NotReady, Outcome::NotSent), "cannot connect");

    server.restart();
    assert_eq!(watch.node(&address(&server), NodeEvent::Connected).await.role, Role::Primary);
    client.ready().await.unwrap();
    assert_eq!(client.status().nodes[0].state, NodeState::Connected);
    assert_eq!(client.call(incr("n")).await, Ok(1));
}

#[tokio::test]
async fn closing_finishes_queued_calls_and_refuses_new_ones() {
    let server = Server::start();
    let (client, mut watch) = start(config(&server.url())).await;
    let mut queued = Box::pin(client.call::<i64>(incr("n")));
    assert!(queued.as_mut().now_or_never().is_none());
    client.close().await;
    assert_eq!(queued.await, Ok(1));
    assert_fails(client.call::<()>(incr("n")).await, ErrorKind::Closed, Outcome::NotSent);
    assert_fails(client.refresh(None).await, ErrorKind::Closed, Outcome::NotSent);
    assert_fails(client.ready().await, ErrorKind::Closed, Outcome::NotSent);

    watch.node(&address(&server), NodeEvent::Stopped).await;
    watch.health(Health::Stopped).await;
    assert!(watch.has_ended().await);
    assert_eq!(client.events().recv().await, None::<Event>);
}

#[tokio::test]
async fn closing_does_not_wait_for_ever_on_a_frozen_server() {
    let server = Server::start();
    let mut config = config(&server.url());
    config.timeouts.close_delay = SHORT / 5;
    let (client, _) = start(config).await;
    server.freeze();
    let (result, ()) = tokio::join!(biased; client.call::<()>(incr("n")), client.close());
    assert_fails(result, ErrorKind::ConnectionLost, Outcome::Unknown);
    assert_eq!(client.status().health, Health::Stopped);
}

#[tokio::test]
async fn dropping_the_last_clone_closes_the_connections() {
    let server = Server::start();
    let (client, mut watch) = start(config(&server.url())).await;
    drop(client);
    watch.health(Health::Stopped).await;
    eventually("the connection to close", async || statistic(&server, "connected_clients:") == 1).await;
}
