use redbrook_client::{Address, Client, Command, ErrorKind, Health, NodeEvent, NodeState, Outcome, Problem};
use redbrook_testkit::{Proxy, Server};

use crate::fake::FakeServer;
use crate::support::*;

fn proxied() -> (Server, Proxy, Address) {
    let server = Server::start();
    let proxy = Proxy::start(server.address());
    let address = proxy.address().into();
    (server, proxy, address)
}

#[tokio::test]
async fn a_lost_reply_is_outcome_unknown_and_never_resent() {
    let (_server, proxy, node) = proxied();
    let (client, mut watch) = start(config(&proxy.url())).await;
    proxy.swallow_reply_to("INCR");
    let error =
        assert_fails(client.call::<i64>(incr("n")).await, ErrorKind::ConnectionLost, Outcome::Unknown);
    assert_says(&error, "may have run");
    watch.node_error(&node, NodeEvent::SocketClosed).await;
    watch.node(&node, NodeEvent::Connected).await;
    assert_eq!(client.call(command("GET @n")).await, Ok(1));
}

#[tokio::test]
async fn only_what_is_wholly_safe_to_repeat_is_repeated() {
    let (server, proxy, _) = proxied();
    let client = Client::connect(&proxy.url()).await.unwrap();
    proxy.swallow_reply_to("INCR");
    assert_eq!(client.call(incr("n").safe_to_repeat()).await, Ok(2));

    proxy.swallow_reply_to("INCR");
    let result = client.pipeline::<()>([incr("a").safe_to_repeat(), incr("b")]).await;
    assert_fails(result, ErrorKind::ConnectionLost, Outcome::Unknown);
    assert_eq!(server.query::<Vec<i64>>(&["MGET", "a", "b"]), [1, 1]);
    assert_eq!(proxy.swallowed(), 2);
}

#[tokio::test]
async fn a_repeat_that_is_not_sent_leaves_the_outcome_unknown() {
    let server = Server::start();
    let (client, _) = start(impatient(&server.url())).await;
    server.freeze();
    assert_fails(client.call::<()>(incr("n").safe_to_repeat()).await, ErrorKind::NodeDown, Outcome::Unknown);
}

#[tokio::test]
async fn a_stalled_proxy_is_timed_out_reported_and_reconnected() {
    let (_server, proxy, node) = proxied();
    let (client, mut watch) = start(impatient(&proxy.url())).await;
    proxy.stall();
    assert_fails(client.call::<()>(incr("n")).await, ErrorKind::Timeout, Outcome::Unknown);
    assert_eq!(watch.node_error(&node, NodeEvent::SocketClosed).await.kind(), ErrorKind::Timeout);
    proxy.resume();
    watch.node(&node, NodeEvent::Connected).await;
    assert_eq!(client.call(incr("m")).await, Ok(1));
}

#[tokio::test]
async fn an_idle_client_notices_a_stall_too() {
    let (_server, proxy, node) = proxied();
    let (_client, mut watch) = start(impatient(&proxy.url())).await;
    proxy.stall();
    assert_says(&watch.node_error(&node, NodeEvent::SocketClosed).await, "silent");
}

#[tokio::test]
async fn a_timeout_tells_written_from_unwritten() {
    let server = Server::start();
    let mut config = config(&server.url());
    config.limits.max_pending = 1;
    let (client, _) = start(config).await;
    server.freeze();
    let call = |key| client.call::<()>(incr(key).timeout(SHORT / 3));
    let (written, unwritten) = tokio::join!(biased; call("written"), call("unwritten"));
    assert_fails(written, ErrorKind::Timeout, Outcome::Unknown);
    assert_fails(unwritten, ErrorKind::Timeout, Outcome::NotSent);
    assert!(tokio::time::timeout(SHORT / 10, client.call::<()>(incr("dropped"))).await.is_err());

    server.thaw();
    let values = client.call(command("MGET @written @unwritten @dropped")).await;
    assert_eq!(values, Ok((Some(1), None::<i64>, None::<i64>)));
}

#[tokio::test]
async fn commands_wait_out_a_short_outage() {
    let mut server = Server::start();
    let mut config = config(&server.url());
    config.timeouts.node_down = redbrook_testkit::PATIENCE;
    let (client, mut watch) = start(config).await;
    server.kill();
    watch.node_error(&address(&server), NodeEvent::ConnectError).await;
    assert_eq!(client.status().nodes[0].state, NodeState::Reconnecting);
    let (result, ()) = tokio::join!(biased; client.call(incr("n")), async { server.restart() });
    assert_eq!(result, Ok(1));
}

#[tokio::test]
async fn a_down_node_fails_its_queue_and_refuses_commands_until_it_is_back() {
    let mut server = Server::start();
    let node = address(&server);
    let (client, mut watch) = start(impatient(&server.url())).await;
    server.kill();
    watch.node_error(&node, NodeEvent::SocketClosed).await;
    assert_fails(client.call::<()>(incr("n")).await, ErrorKind::NodeDown, Outcome::NotSent);
    watch.node(&node, NodeEvent::Down).await;
    watch.problem(Problem::PrimaryDown(node.clone())).await;
    let at_once = futures_util::FutureExt::now_or_never(client.call::<()>(incr("n"))).unwrap();
    assert_fails(at_once, ErrorKind::NodeDown, Outcome::NotSent);
    assert_fails(client.dedicated().call::<()>(incr("n")).await, ErrorKind::NodeDown, Outcome::NotSent);

    server.restart();
    watch.node(&node, NodeEvent::Connected).await;
    watch.health(Health::Ok).await;
    assert_eq!(client.call(incr("n")).await, Ok(1));
}

#[tokio::test]
async fn an_oversized_reply_closes_the_connection() {
    let server = Server::start();
    server.query::<()>(&["SETRANGE", "big", "100000", "x"]);
    let mut config = config(&server.url());
    config.limits.max_reply_bytes = 10_000;
    let (client, mut watch) = start(config).await;
    let result = client.call::<()>(command("GET @big").safe_to_repeat()).await;
    assert_says(&assert_fails(result, ErrorKind::Protocol, Outcome::Unknown), "max_reply_bytes");
    assert_eq!(
        watch.node_error(&address(&server), NodeEvent::SocketClosed).await.kind(),
        ErrorKind::Protocol
    );
    assert_eq!(client.call(command("STRLEN @big")).await, Ok(100_001));
    assert_eq!(statistic(&server, "cmdstat_get:calls="), 1);
}

#[tokio::test]
async fn a_malformed_or_unasked_reply_closes_the_connection() {
    let server = FakeServer::start("standalone");
    server.on("GET", "$2\r\ntoo long\r\n");
    server.on("SET", "+OK\r\n+and more\r\n");
    let (client, mut watch) = start(config(&server.url())).await;
    let result = client.call::<()>(command("GET @k")).await;
    assert_says(&assert_fails(result, ErrorKind::Protocol, Outcome::Unknown), "malformed reply");
    watch.node_error(&server.address, NodeEvent::SocketClosed).await;

    client.call::<()>(command("SET @k v")).await.unwrap();
    assert_says(&watch.node_error(&server.address, NodeEvent::SocketClosed).await, "a reply to no command");
    assert_eq!(client.call(Command::new("PING")).await, Ok("OK".to_owned()));
}

#[tokio::test]
async fn a_port_of_another_protocol_is_named_as_such() {
    let server = FakeServer::start("standalone");
    server.on("HELLO", "HTTP/1.1 400 Bad Request\r\n\r\n");
    assert_says(&Client::connect(&server.url()).await.unwrap_err(), "is this a Redis or Valkey port?");
}
