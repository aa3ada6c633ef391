use redbrook_client::{Client, ErrorKind, Health, NodeEvent, Outcome, Problem, Result};
use redbrook_testkit::{Server, eventually};
use tokio::sync::mpsc;

use crate::support::*;

/// Queues `count` increments, and returns where their results arrive.
fn flood(client: &Client, count: usize) -> mpsc::UnboundedReceiver<Result<i64>> {
    let (results, received) = mpsc::unbounded_channel();
    for _ in 0..count {
        let results = results.clone();
        client.call_then(incr("n"), move |result| results.send(result).unwrap());
    }
    received
}

#[tokio::test]
async fn a_full_queue_sheds_at_once_and_recovers() {
    let server = Server::start();
    let node = address(&server);
    let mut config = config(&server.url());
    (config.limits.max_pending, config.limits.max_waiting, config.limits.resume_waiting) = (10, 100, 50);
    let (client, mut watch) = start(config).await;
    server.freeze();

    let mut results = flood(&client, 10_000);
    assert_eq!(results.len(), 9_900, "all but the queue's worth fail before the call returns");
    for _ in 0..9_900 {
        assert_fails(results.recv().await.unwrap(), ErrorKind::QueueFull, Outcome::NotSent);
    }
    watch.node(&node, NodeEvent::QueueFull).await;
    watch.problem(Problem::PrimaryQueueFull(node.clone())).await;
    assert!(client.status().nodes[0].queue_full);

    server.thaw();
    watch.node(&node, NodeEvent::QueueOk).await;
    watch.health(Health::Ok).await;
    for _ in 0..100 {
        results.recv().await.unwrap().unwrap();
    }
    assert_eq!(client.call(incr("n")).await, Ok(101));
}

#[tokio::test]
async fn a_full_queue_stays_shut_until_the_lower_level() {
    let server = Server::start();
    let mut config = config(&server.url());
    (config.limits.max_pending, config.limits.max_waiting, config.limits.resume_waiting) = (1, 4, 1);
    let (client, mut watch) = start(config).await;
    server.freeze();
    let patient = |tenths| client.call::<()>(incr("n").timeout(SHORT * tenths / 10));
    assert_fails(patient(2).await, ErrorKind::Timeout, Outcome::Unknown);

    let _stays = flood(&client, 1);
    let shed_after_the_first_leaves = async {
        patient(1).await.unwrap_err();
        assert_fails(patient(1).await, ErrorKind::QueueFull, Outcome::NotSent);
    };
    let _timed_out = tokio::join!(biased; patient(20), patient(20), shed_after_the_first_leaves);
    watch.node(&address(&server), NodeEvent::QueueOk).await;
    server.thaw();
    eventually("the two commands that stayed", async || client.call(command("GET @n")).await == Ok(2)).await;
}

#[tokio::test]
async fn a_slow_reader_of_events_is_told_what_it_missed() {
    let server = Server::start();
    let mut config = config(&server.url());
    (config.limits.max_waiting, config.limits.resume_waiting) = (1, 0);
    let (client, _) = start(config).await;
    let mut events = client.events();
    // With room for one, each call fills the queue and empties it.
    for _ in 0..1000 {
        client.call::<()>(incr("n")).await.unwrap();
    }
    assert!(matches!(next(&mut events).await, redbrook_client::Event::Missed(count) if count > 0));
}

#[tokio::test]
async fn calls_that_wait_for_a_slot_map_are_shed_too() {
    let mut server = Server::start();
    server.kill();
    let mut config = config(&server.url());
    (config.limits.max_waiting, config.limits.resume_waiting) = (100, 50);
    config.retry.max_attempts = u32::MAX;
    let (client, _) = launch(config);

    let mut results = flood(&client, 1000);
    assert_eq!(results.len(), 900);
    for _ in 0..900 {
        let result = results.recv().await.unwrap();
        assert_says(&assert_fails(result, ErrorKind::NotReady, Outcome::NotSent), "limits.max_waiting");
    }
    server.restart();
    for _ in 0..100 {
        results.recv().await.unwrap().unwrap();
    }
}
