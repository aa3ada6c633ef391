use redbrook_client::resp::Cursor;
use redbrook_client::{Client, ErrorKind, Outcome};
use redbrook_testkit::{Proxy, Server, eventually};

use crate::support::*;

async fn until_blocked(server: &Server, clients: u64) {
    eventually("clients to block or leave", async || statistic(server, "blocked_clients:") == clients).await;
}

#[tokio::test]
async fn a_blocking_read_does_not_hold_up_a_publish() {
    let server = Server::start();
    let client = Client::connect(&server.url()).await.unwrap();
    let mut reader = client.dedicated();
    let read = tokio::spawn(async move { reader.call_raw(command("XREAD BLOCK 0 STREAMS @orders $")).await });
    until_blocked(&server, 1).await;
    assert_eq!(client.call(command("PUBLISH news hello")).await, Ok(0));
    client.call::<()>(command("XADD @orders 7-0 data {}")).await.unwrap();

    let reply = read.await.unwrap().unwrap();
    let mut cursor = Cursor::new(&reply);
    assert_eq!((cursor.map(), cursor.bytes()), (Ok(1), Ok(&b"orders"[..])));
    assert_eq!((cursor.array(), cursor.array(), cursor.bytes()), (Ok(1), Ok(2), Ok(&b"7-0"[..])));
}

#[tokio::test]
async fn the_block_time_is_added_to_the_timeouts() {
    let server = Server::start();
    let mut config = impatient(&server.url());
    config.timeouts.call = SHORT;
    let (client, _) = start(config).await;
    assert_eq!(client.dedicated().call(command("BLPOP @list 2")).await, Ok(None::<String>));
}

#[tokio::test]
async fn a_dropped_or_timed_out_call_leaves_no_reply_behind() {
    let server = Server::start();
    let mut reader = Client::connect(&server.url()).await.unwrap().dedicated();
    tokio::select! {
        result = reader.call::<()>(command("BLPOP @list 0")) => panic!("{result:?}"),
        () = until_blocked(&server, 1) => {}
    }
    let result = reader.call::<()>(command("BLPOP @list 0").timeout(SHORT)).await;
    assert_fails(result, ErrorKind::Timeout, Outcome::Unknown);
    until_blocked(&server, 0).await;
    assert_eq!(reader.call(incr("n")).await, Ok(1));
    assert_eq!(reader.connections_opened(), 3);
}

#[tokio::test]
async fn an_endless_block_ends_when_the_node_is_down_or_the_client_closes() {
    let server = Server::start();
    let (client, _) = start(impatient(&server.url())).await;
    let mut reader = client.dedicated();
    let block = command("BLPOP @list 0");
    let (result, ()) = tokio::join!(reader.call::<()>(&block), async {
        until_blocked(&server, 1).await;
        server.freeze();
    });
    assert_fails(result, ErrorKind::NodeDown, Outcome::Unknown);

    server.thaw();
    until_blocked(&server, 0).await;
    client.ready().await.unwrap();
    let (result, ()) = tokio::join!(reader.call::<()>(&block), async {
        until_blocked(&server, 1).await;
        client.close().await;
    });
    assert_fails(result, ErrorKind::Closed, Outcome::Unknown);
}

#[tokio::test]
async fn wait_speaks_only_for_its_own_connection() {
    let server = Server::start();
    let replica = Server::builder().args(["--replicaof", "127.0.0.1", &server.port().to_string()]).start();
    eventually("the replica", async || replica.is_in_sync()).await;
    let proxy = Proxy::start(server.address());
    let mut writer = Client::connect(&proxy.url()).await.unwrap().dedicated();
    let wait = command("WAIT 1 0");
    assert_eq!(writer.call(incr("n")).await, Ok(1));
    assert_eq!(writer.call(&wait).await, Ok(1));

    proxy.cut();
    assert_eq!(writer.call::<i64>(&wait).await.unwrap_err().kind(), ErrorKind::ConnectionLost);
    let error = assert_fails(writer.call::<i64>(&wait).await, ErrorKind::ConnectionLost, Outcome::NotSent);
    assert_says(&error, "in one pipeline");

    proxy.swallow_reply_to("WAIT");
    assert_eq!(writer.pipeline([command("SET @n 7").safe_to_repeat(), wait]).await, Ok(((), 1)));
    assert_eq!((proxy.swallowed(), replica.query(&["GET", "n"])), (1, 7));
}

#[tokio::test]
async fn a_connection_that_closed_while_idle_is_replaced_before_use() {
    let server = Server::start();
    let (client, mut watch) = start(config(&server.url())).await;
    let mut writer = client.dedicated();
    assert_eq!(writer.call(incr("n")).await, Ok(1));
    server.kill_connections();
    watch.node(&address(&server), redbrook_client::NodeEvent::Connected).await;
    assert_eq!(writer.call(incr("n")).await, Ok(2));
    assert_eq!((writer.connections_opened(), writer.node()), (2, Some(&address(&server))));
}

#[tokio::test]
async fn a_server_at_maxclients_is_a_passing_trouble() {
    let server = Server::start();
    let mut config = config(&server.url());
    config.retry.max_attempts = 2;
    let (client, _) = start(config).await;
    let mut writer = client.dedicated();
    client.call::<()>(command("CONFIG SET maxclients 1")).await.unwrap();
    assert_fails(writer.call::<()>(incr("n")).await, ErrorKind::Connect, Outcome::NotSent);
    client.call::<()>(command("CONFIG SET maxclients 100")).await.unwrap();
    assert_eq!(writer.call(incr("n")).await, Ok(1));
}
