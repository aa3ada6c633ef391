//! One pass over the main paths on the oldest and the newest Redis.

use redbrook_client::{Client, Command, Health, NodeEvent, Script, Topic, key_slot};
use redbrook_testkit::{Flavour, Server};

use crate::support::*;

/// Uses each kind of call, and adds 4 to `key`.
async fn exercise(client: &Client, key: &str) {
    let script = Script::new("return redis.call('INCR', KEYS[1])").command().key(key);
    let first: i64 = client.call(&script).await.unwrap();
    assert_eq!(client.pipeline([incr(key), script]).await, Ok((first + 1, first + 2)));
    assert_eq!(client.call(Command::transaction([incr(key)])).await, Ok((first + 3,)));
    let pop = Command::new("BLPOP").key(format!("{{{key}}}list")).arg(0.01);
    assert_eq!(client.dedicated().call(pop).await, Ok(None::<String>));
    let mut feed = client.subscribe([Topic::channel("news")]).await.unwrap();
    client.call::<()>(command("PUBLISH news hello")).await.unwrap();
    assert_eq!(next_payload(&mut feed).await, "hello");
}

async fn pass(flavour: Flavour) {
    let servers = Server::builder().flavour(flavour).password("secret");
    let login = |url: String| url.replace("://", "://:secret@");

    let server = servers.clone().start();
    assert_says(&Client::connect(&server.url()).await.unwrap_err(), "needs a password");
    for protocol in [2, 3] {
        let (client, mut watch) =
            start(config(&format!("{}/1?protocol={protocol}", login(server.url())))).await;
        server.kill_connections();
        watch.node(&address(&server), NodeEvent::Connected).await;
        exercise(&client, "n").await;
    }

    let cluster = servers.clone().start_cluster(3, 1);
    let (client, mut watch) = start(config(&login(cluster.node(0).url()))).await;
    let key = cluster.key_on(0, "k");
    exercise(&client, &key).await;
    let migration = cluster.begin_migration(key_slot(&key), 1);
    migration.move_some(1);
    assert_eq!(client.call(incr(&key)).await, Ok(5));
    migration.finish();
    let successor = cluster.fail_over(1);
    exercise(&client, &key).await;
    watch.owner(key_slot(&key), &address(cluster.node(successor))).await;
    watch.health(Health::Ok).await;
    assert_eq!(client.call(incr(&key)).await, Ok(10));
    drop((client, cluster));

    let group = servers.start_sentinel_group(1);
    let (client, mut watch) = start(config(&login(group.url()))).await;
    exercise(&client, "n").await;
    watch.owner(0, &address(group.server(group.fail_over()))).await;
    assert_eq!(client.call(command("GET @n").safe_to_repeat()).await, Ok(4));
}

#[tokio::test(flavor = "multi_thread")]
async fn redis_6_2() {
    pass(Flavour::Redis6).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn redis_8() {
    pass(Flavour::Redis8).await;
}
