use redbrook_client::{Client, Command, ErrorKind, Notice, Outcome, Topic, key_slot};
use redbrook_testkit::{Proxy, Server, eventually};

use crate::support::*;

#[tokio::test]
async fn every_kind_of_topic_delivers_and_comes_back_after_a_kill() {
    let server = Server::start();
    for protocol in [2, 3] {
        let client = Client::connect(&format!("{}?protocol={protocol}", server.url())).await.unwrap();
        let topics = [Topic::channel("news"), Topic::pattern("sport.*"), Topic::shard("orders")];
        let mut feed = client.subscribe(topics.clone()).await.unwrap();
        for _ in 0..2 {
            let publishes =
                [["PUBLISH", "news", "a"], ["PUBLISH", "sport.golf", "b"], ["SPUBLISH", "orders", "c"]];
            for (topic, publish @ [_, channel, payload]) in topics.iter().zip(publishes) {
                server.query::<()>(&publish);
                let Notice::Message(message) = next(&mut feed).await else { panic!("expected a message") };
                assert_eq!(
                    (&message.topic, message.channel, message.payload),
                    (topic, channel.into(), payload.into())
                );
            }
            server.kill_connections();
            assert_eq!(resubscription(&mut feed).await.kind(), ErrorKind::ConnectionLost);
        }
        client.close().await;
        assert_eq!(feed.recv().await, None);
    }
}

#[tokio::test]
async fn a_slow_reader_loses_nothing_and_delays_no_command() {
    let server = Server::start();
    let client = Client::connect(&server.url()).await.unwrap();
    let mut feed = client.subscribe([Topic::channel("news")]).await.unwrap();
    let publishes: Vec<_> = (0..3000).map(|number| Command::new("PUBLISH").arg(("news", number))).collect();
    client.pipeline::<()>(publishes).await.unwrap();
    for number in 0..3000 {
        assert_eq!(next_payload(&mut feed).await, number.to_string());
    }
    drop(feed);
    eventually("the subscription to end", async || server.query::<i64>(&["PUBLISH", "news", "x"]) == 0).await;
}

#[tokio::test]
async fn a_quiet_subscription_is_kept_and_a_stalled_one_is_noticed() {
    let server = Server::start();
    let proxy = Proxy::start(server.address());
    let (client, _) = start(impatient(&format!("{}?protocol=2", proxy.url()))).await;
    let mut feed = client.subscribe([Topic::channel("news")]).await.unwrap();
    let subscriber = || server.query::<String>(&["CLIENT", "LIST", "TYPE", "pubsub"]);
    eventually("a ping", async || subscriber().contains("cmd=ping")).await;
    server.query::<()>(&["PUBLISH", "news", "still here"]);
    assert_eq!(next_payload(&mut feed).await, "still here");

    proxy.stall();
    assert!(
        matches!(next(&mut feed).await, Notice::Interrupted(_, cause) if cause.kind() == ErrorKind::Timeout)
    );
    proxy.resume();
    assert_eq!(next(&mut feed).await, Notice::Resubscribed(vec![Topic::channel("news")]));
}

#[tokio::test]
async fn a_forbidden_topic_is_an_error() {
    let server = Server::start();
    let client = Client::connect(&server.url()).await.unwrap();
    let mut feed = client.subscribe([Topic::channel("secret")]).await.unwrap();
    server.query::<()>(&["ACL", "SETUSER", "default", "resetchannels"]);
    assert!(matches!(next(&mut feed).await, Notice::Interrupted(..)));
    assert!(matches!(next(&mut feed).await, Notice::Interrupted(_, cause) if cause.code() == Some("NOPERM")));
    assert_eq!(client.subscribe([Topic::channel("secret")]).await.unwrap_err().code(), Some("NOPERM"));
    assert_fails(client.subscribe([]).await, ErrorKind::InvalidCommand, Outcome::NotSent);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shard_subscription_follows_its_slot() {
    let cluster = Server::builder().start_cluster(3, 0);
    let client = Client::connect(&cluster.url()).await.unwrap();
    let (moving, staying) = (cluster.key_on(0, "a"), cluster.key_on(2, "b"));
    let mut feed = client.subscribe([&moving, &staying].map(Topic::shard)).await.unwrap();
    cluster.migrate_slot(key_slot(&moving), 1);
    assert_eq!(resubscription(&mut feed).await.kind(), ErrorKind::NodeRemoved);
    for channel in [&moving, &staying] {
        assert_eq!(client.call(Command::new("SPUBLISH").key(channel).arg(channel)).await, Ok(1));
        assert_eq!(&next_payload(&mut feed).await, channel);
    }
}
