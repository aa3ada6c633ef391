use redbrook_client::{Client, Deployment, ErrorKind, Health, NodeEvent, Outcome, Problem, Role, Topic};
use redbrook_testkit::{PATIENCE, SentinelGroup, Server, eventually};

use crate::fake::FakeServer;
use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_killed_primary_is_replaced_even_with_a_sentinel_lost() {
    let mut group = SentinelGroup::start();
    let old = address(group.server(0));
    let (client, mut watch) = start(impatient(&format!("{}?min_replicas=2", group.url()))).await;
    assert_eq!(client.deployment(), Some(Deployment::Sentinel));
    assert_eq!(
        client.nodes().iter().filter(|node| node.role == Role::Replica && node.id.is_some()).count(),
        2
    );
    let mut feed = client.subscribe([Topic::channel("news")]).await.unwrap();
    let mut writer = client.dedicated();
    assert_eq!(writer.pipeline([incr("n"), command("WAIT 2 0")]).await, Ok((1, 2)));

    group.sentinel_mut(0).kill();
    group.server_mut(0).kill();
    watch.node_error(&old, NodeEvent::SocketClosed).await;
    let new = address(group.server(group.await_successor(0)));
    watch.owner(0, &new).await;
    watch.health(Health::NotOk(vec![Problem::TooFewReplicas(new)])).await;
    eventually("the new primary", async || writer.call(command("SET @m 1").safe_to_repeat()).await == Ok(()))
        .await;
    assert_eq!(client.call(command("GET @n").safe_to_repeat()).await, Ok(1));
    resubscription(&mut feed).await;

    group.server_mut(0).restart();
    watch.health(Health::Ok).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_manual_failover_is_followed_while_the_old_primary_still_takes_writes() {
    let group = Server::builder().password("secret").start_sentinel_group(1);
    let mut config = config(&group.url().replace("://", "://:secret@"));
    config.retry.refresh_interval = PATIENCE * 2;
    let (client, mut watch) = start(config).await;
    let mut writer = client.dedicated();
    writer.call::<()>(command("PING")).await.unwrap();

    let new = group.server(group.fail_over());
    watch.owner(0, &address(new)).await;
    assert!(group.server(0).is_primary(), "the client should not need the old primary to step down");
    client.call::<()>(command("SET @a 1").safe_to_repeat()).await.unwrap();
    writer.call::<()>(command("SET b 2").safe_to_repeat()).await.unwrap();
    assert_eq!(new.query::<Vec<i64>>(&["MGET", "a", "b"]), [1, 2]);
    assert_eq!(client.status().health, Health::Ok);
}

#[tokio::test(flavor = "multi_thread")]
async fn mistakes_about_sentinels_are_explained() {
    let group = Server::builder().start_sentinel_group(1);
    let refusal = async |url: String, kind| assert_fails(Client::connect(&url).await, kind, Outcome::NotSent);
    assert_says(&refusal(group.sentinel(0).url(), ErrorKind::Config).await, "redis+sentinel://");
    assert_says(&refusal(group.url().replace("/main", "/mian"), ErrorKind::Config).await, "\"mian\"");

    for index in 0..3 {
        group.sentinel(index).query::<()>(&["ACL", "SETUSER", "default", ">watch"]);
    }
    assert_says(&refusal(group.url(), ErrorKind::Init).await, "sentinel_password");
    let client =
        Client::connect(&format!("{}/2?sentinel_password=watch&protocol=2", group.url())).await.unwrap();
    assert_eq!(client.call(incr("n")).await, Ok(1));
}

#[tokio::test]
async fn an_older_view_counts_only_once_the_primary_has_stepped_down() {
    let (sentinel, old, new) = (FakeServer::start("sentinel"), Server::start(), Server::start());
    let announce = |epoch: u64, primary: &Server| {
        sentinel.on("SENTINEL MASTER", format!("%1\r\n+config-epoch\r\n+{epoch}\r\n"));
        sentinel.on("SENTINEL GET-MASTER", format!("*2\r\n+127.0.0.1\r\n+{}\r\n", primary.port()));
    };
    sentinel.on("SENTINEL REPLICAS", "*0\r\n");
    announce(2, &new);
    let client = Client::connect(&format!("redis+sentinel://{}/main", sentinel.address)).await.unwrap();
    let primary_after_refresh =
        async || client.refresh(None).await.map(|()| client.nodes().remove(0).address);

    announce(1, &old);
    assert_eq!(primary_after_refresh().await, Ok(address(&new)));
    new.query::<()>(&["REPLICAOF", "127.0.0.1", &old.port().to_string()]);
    assert_eq!(primary_after_refresh().await, Ok(address(&old)));
    announce(3, &new);
    assert_says(&primary_after_refresh().await.unwrap_err(), "it is a replica");
}
