use redbrook_core::store::{Coordination, Store, TaskLog};
use redbrook_core::{ErrorKind, Sink};
use redbrook_redis::{Durability, Redis};
use redbrook_testkit::{Flavour, Server};

use crate::support::*;

#[tokio::test]
async fn an_evicting_server_is_refused_unless_allowed_even_without_config() {
    let settings = Server::builder().args(["--maxmemory-policy", "allkeys-lru"]);
    let server = settings.config_line("rename-command CONFIG \"\"").start();
    let redis = Redis::connect(&server.url()).await.unwrap();
    let advice = ["allkeys-lru", "noeviction", "--allow-eviction"];
    assert_error(redis.store().manifest("job").await, ErrorKind::Invalid, &advice);
    assert_error(
        Sink::open(&redis.stream("out").json::<u64>(), &opening()).await,
        ErrorKind::Invalid,
        &advice,
    );

    // A source keeps nothing there.
    add(&redis, "in", [1]).await;
    assert_eq!(Reading::from(&redis.stream("in").json::<u64>(), None).await.rest().await.unwrap(), [1]);
    assert_eq!(redis.allow_eviction().store().manifest("job").await, Ok(None));
}

#[tokio::test]
async fn an_old_server_is_refused_by_name() {
    let server = Server::builder().flavour(Flavour::Redis6).start();
    let redis = Redis::connect(&server.url()).await.unwrap();
    let advice = ["is Redis 6.2.", "Redis 7.0 or later, or Valkey"];
    assert_error(redis.store().manifest("job").await, ErrorKind::Invalid, &advice);
    let source = redis.stream("in").json::<u64>();
    assert_error(Reading::open(&source, None, Default::default()).await, ErrorKind::Invalid, &advice);
}

#[tokio::test]
async fn settings_that_cannot_be_met_are_refused() {
    let (_server, redis) = started();
    for (redis, advice) in [
        (redis.clone().prefix("{rb}"), "holds a brace"),
        (redis.clone().prefix(""), "is empty"),
        (redis.clone().durability(Durability::Memory).replicas(1), "leave out one of the two"),
        (redis.clone().durability(Durability::Replica), "has no replica"),
        (redis.clone().durability(Durability::Disk), "appendonly yes"),
    ] {
        assert_error(redis.store().create_task(&job(), TASK).await, ErrorKind::Invalid, &[advice]);
    }
    assert_error("ram".parse::<Durability>(), ErrorKind::Invalid, &["memory, replica or disk"]);
}

#[tokio::test]
async fn it_connects_on_first_use_and_names_no_password() {
    let mut server = Server::builder().password("secret").start();
    let url = |password| format!("redis://:{password}@{}/2", server.address());
    let (right, wrong) = (url("secret"), url("guess"));
    assert_error(Redis::connect(&wrong).await, ErrorKind::Invalid, &["WRONGPASS"]);
    assert_error(Redis::new("localhost"), ErrorKind::Invalid, &["redis://"]);

    server.kill();
    let redis = Redis::new(&right).unwrap();
    let store = redis.store();
    assert_eq!(store.name(), format!("redis://{}/2", server.address()));
    assert!(!format!("{redis:?} {store:?} {:?}", redis.stream("in")).contains("secret"));
    assert_error(store.manifest("job").await, ErrorKind::Unavailable, &[&server.address().to_string()]);
    server.restart();
    assert_eq!(store.manifest("job").await, Ok(None));
}
