use std::time::Duration;

use redbrook_client::{ErrorKind, Health, NodeEvent, NodeState, Outcome, Problem, key_slot};
use redbrook_testkit::{Proxy, Server, eventually};

use crate::fake::FakeServer;
use crate::support::*;

#[tokio::test]
async fn an_empty_or_holed_map_is_not_ready_until_it_is_whole() {
    let server = Server::builder().args(["--cluster-enabled", "yes"]).start();
    let (client, mut watch) = launch(config(&server.url()));
    watch.health(Health::NotOk(vec![Problem::SlotsUncovered(16384)])).await;
    let result = client.call::<()>(incr("n").timeout(SHORT / 5)).await;
    assert_says(&assert_fails(result, ErrorKind::NotReady, Outcome::NotSent), "no primary serves 16384");

    server.query::<()>(&["CLUSTER", "ADDSLOTSRANGE", "0", "99", "200", "16383"]);
    watch.health(Health::NotOk(vec![Problem::SlotsUncovered(100)])).await;
    server.query::<()>(&["CLUSTER", "ADDSLOTSRANGE", "100", "199"]);
    watch.health(Health::Ok).await;
    assert_eq!(client.call(incr("n")).await, Ok(1));
}

#[tokio::test]
async fn an_unusable_map_is_not_ready_with_the_reason() {
    let server = FakeServer::start("cluster");
    let port = server.address.port();
    let (client, mut watch) = launch(impatient(&server.url()));
    for (ranges, reason) in [
        (&[(0, 16383, 0)][..], "port 0"),
        (&[(0, 9000, port), (9000, 16383, port)], "slot 9000 has two primaries"),
        (&[(0, 16384, port)], "no range of slots"),
        (&[(-1, 5, port)], "-1 to 5"),
    ] {
        server.claim_slots(ranges);
        while !watch.map_error().await.to_string().contains(reason) {}
        assert!(client.status().health.to_string().contains(reason));
    }
    server.claim_slots(&[(0, 16383, port)]);
    watch.health(Health::Ok).await;
}

#[tokio::test]
async fn a_bad_map_is_retried_with_backoff() {
    let server = FakeServer::start("cluster");
    server.claim_slots(&[(0, 16383, 0)]);
    let began = std::time::Instant::now();
    let (_client, mut watch) = launch(config(&server.url()));
    for _ in 0..6 {
        watch.map_error().await;
    }
    // Pauses of 50, 100, 200, 400 and 800 ms, of which jitter takes up to half.
    assert!(began.elapsed() >= Duration::from_millis(775));
}

#[tokio::test]
async fn the_seeds_are_the_fallback_when_no_known_node_answers() {
    let (seed, old, new) =
        (FakeServer::start("cluster"), FakeServer::whole_cluster(), FakeServer::whole_cluster());
    seed.claim_slots(&[(0, 16383, old.address.port())]);
    let (client, mut watch) = start(config(&seed.url())).await;
    old.on("CLUSTER", "-ERR gone\r\n");
    seed.claim_slots(&[(0, 16383, new.address.port())]);
    client.refresh(None).await.unwrap();
    assert_eq!(watch.map_error().await.node(), Some(&old.address));
    watch.owner(0, &new.address).await;
    watch.health(Health::Ok).await;
    assert_says(&client.refresh(Some(old.address.clone())).await.unwrap_err(), "gone");
}

#[tokio::test]
async fn a_removed_node_hands_back_its_queue_and_closes_after_the_delay() {
    let (old, new) = (FakeServer::whole_cluster(), FakeServer::whole_cluster());
    old.on("GET", "");
    let mut config = config(&old.url());
    (config.limits.max_pending, config.timeouts.close_delay) = (1, SHORT);
    let (client, mut watch) = start(config).await;
    let removal = async {
        eventually("the write", async || old.count("GET") == 1).await;
        client.refresh(Some(new.address.clone())).await.unwrap();
        assert!(client.status().nodes.iter().any(|node| node.state == NodeState::Deactivated));
    };
    let (written, waiting, ()) =
        tokio::join!(biased; client.call::<()>(command("GET @a")), client.call(command("SET @a 1")), removal);
    assert_fails(written, ErrorKind::ConnectionLost, Outcome::Unknown);
    assert_eq!((waiting, old.count("SET"), new.count("SET")), (Ok(()), 0, 1));
    watch.node(&old.address, NodeEvent::Deactivated).await;
    watch.node(&old.address, NodeEvent::Stopped).await;
}

#[tokio::test]
async fn a_removed_node_still_delivers_the_replies_that_it_owes() {
    let (old, new) = (FakeServer::start("cluster"), FakeServer::whole_cluster());
    let proxy = Proxy::start(([127, 0, 0, 1], old.address.port()).into());
    old.claim_slots(&[(0, 16383, proxy.address().port())]);
    old.on("GET", ":7\r\n");
    let (client, mut watch) = start(config(&proxy.url())).await;
    proxy.stall();
    let (owed, ()) = tokio::join!(biased; client.call(command("GET @a")), async {
        client.refresh(Some(new.address.clone())).await.unwrap();
        watch.node(&proxy.address().into(), NodeEvent::Deactivated).await;
        proxy.resume();
    });
    assert_eq!(owed, Ok(7));
}

#[tokio::test]
async fn endless_redirects_stop_at_the_limit() {
    let server = FakeServer::whole_cluster();
    server.on("INCR", format!("-MOVED {} :{}\r\n", key_slot("n"), server.address.port()));
    let mut config = config(&server.url());
    config.retry.max_attempts = 6;
    let (client, _) = start(config).await;
    let error = assert_fails(client.call::<()>(incr("n")).await, ErrorKind::Server, Outcome::NotSent);
    assert_says(&error, "gave up after attempt 6");
    assert_eq!((error.code(), error.is_transient(), server.count("INCR")), (Some("MOVED"), true, 6));
}

#[tokio::test]
async fn a_refused_asking_counts_only_if_its_command_is_sent_back() {
    let (source, target) = (FakeServer::whole_cluster(), FakeServer::start("cluster"));
    source.on("INCR", format!("-ASK {} {}\r\n", key_slot("n"), target.address));
    target.on("ASKING", "-LOADING the dataset\r\n");
    target.on("INCR", ":1\r\n");
    let (client, _) = start(config(&source.url())).await;
    assert_eq!((client.call(incr("n")).await, target.count("INCR")), (Ok(1), 1));

    target.on("ASKING", "-NOPERM no asking\r\n");
    target.on("INCR", format!("-MOVED {} {}\r\n", key_slot("n"), source.address));
    assert_eq!(client.call::<()>(incr("n")).await.unwrap_err().code(), Some("NOPERM"));
}
