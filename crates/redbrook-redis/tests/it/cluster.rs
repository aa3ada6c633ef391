use std::time::Duration;

use redbrook_client::{Config, key_slot};
use redbrook_core::sink::Receipt;
use redbrook_core::store::{Coordination, Posted, TaskLog};
use redbrook_core::{ErrorKind, Sink};
use redbrook_redis::Redis;
use redbrook_testkit::{Cluster, Server};

use crate::support::*;

fn two_primaries() -> (Cluster, Redis) {
    let cluster = Server::builder().start_cluster(2, 0);
    let mut config = Config::from_url(&cluster.url()).unwrap();
    config.retry.max_attempts = 6;
    (cluster, config.into())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_task_is_whole_at_each_stage_of_a_migration() {
    let (cluster, redis) = two_primaries();
    let store = redis.store();
    let lease = owned(&store).await;
    store.commit(&lease, &commit(1, 0..5_000, 0..0)).await.unwrap();
    let slot = key_slot(TASK_KEYS);
    let source = cluster.primary_of(slot);

    let migration = cluster.begin_migration(slot, 1 - source);
    store.commit(&lease, &commit(2, 5_000..5_001, 0..0)).await.unwrap();
    assert_eq!(migration.move_some(2), 2);
    assert_error(
        store.commit(&lease, &commit(3, 5_001..5_002, 0..0)).await,
        ErrorKind::Unavailable,
        &["TRYAGAIN"],
    );
    assert_eq!(migration.move_some(10), 3);
    assert_eq!(blobs(&store).await.len(), 5_001);
    store.commit(&lease, &commit(3, 5_001..5_002, 0..0)).await.unwrap();
    migration.finish();
    assert_eq!(sizes(&store).await, [3, 3, 5_002, 3]);

    // The commit removes a key while its slot is on the move.
    let migration = cluster.begin_migration(slot, source);
    store.commit(&lease, &commit(4, 0..0, 0..9_000)).await.unwrap();
    migration.finish();
    assert_eq!(sizes(&store).await, [4, 4, 0, 4]);

    store.heartbeat(&job(), "worker", LONG).await.unwrap();
    let slot = key_slot(job().to_string());
    let _migration = cluster.begin_migration(slot, 1 - cluster.primary_of(slot));
    assert_eq!(store.heartbeat(&job(), "worker", Duration::ZERO).await, Ok(vec![]));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn any_key_is_written_exactly_once_and_read_back() {
    let (cluster, redis) = two_primaries();
    let keys =
        ["plain", "a:b", "{tag}:x", "x:{tag}", "{", "}", "{}", "a}b{c}", "{}{a}", "{{a}}", "", "é \r\n"];
    for key in keys {
        let stream = redis.stream(key).json::<u64>();
        let delivery = delivery(&stream, 1, &[1, 2]);
        Sink::open(&stream, &opening()).await.unwrap();
        assert_eq!(stream.deliver(&delivery).await, Ok(Receipt::Taken), "{key:?}");
        assert_eq!(stream.deliver(&delivery).await, Ok(Receipt::Holds(marker(1))), "{key:?}");
        assert_eq!(Reading::from(&stream, None).await.rest().await.unwrap(), [1, 2], "{key:?}");
    }
    for key in keys {
        redis.stream(key).json::<u64>().forget(&job()).await.unwrap();
    }
    assert_eq!(cluster.running().map(|node| node.query::<usize>(&["DBSIZE"])).sum::<usize>(), keys.len());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_waiting_reader_follows_its_stream_to_another_node() {
    let (cluster, redis) = two_primaries();
    add(&redis, "in", 1..=2).await;
    let mut reading = Reading::from(&redis.stream("in").json::<u64>(), None).await;
    assert_eq!(reading.rest().await.unwrap(), [1, 2]);
    let slot = key_slot("in");
    let migration = cluster.begin_migration(slot, 1 - cluster.primary_of(slot));
    migration.move_some(1);
    add(&redis, "in", [3]).await;
    assert_eq!(reading.at_least(1).await.unwrap(), [3]);
    migration.finish();
    add(&redis, "in", [4]).await;
    assert_eq!(reading.at_least(1).await.unwrap(), [4]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn what_was_confirmed_survives_the_death_of_the_primary() {
    let mut cluster = Cluster::start();
    let store = Redis::new(&cluster.url()).unwrap().store();
    let lease = owned(&store).await;
    persist(async || store.commit(&lease, &commit(1, 0..100, 0..0)).await).await;
    persist(async || store.post(&job(), TASK, &batch(1), ROOMY).await).await;
    let mut inbox = store.inbox(&job(), TASK).await.unwrap();
    let batches = inbox.next(ROOMY).await.unwrap();

    let primary = cluster.primary_of(key_slot(TASK_KEYS));
    cluster.configure("cluster-node-timeout", "2000");
    cluster.node_mut(primary).kill();
    assert_eq!(sizes(&store).await, [1, 1, 100, 1]);
    assert_error(inbox.next(ROOMY).await, ErrorKind::Unavailable, &[]);
    assert_eq!(store.inbox(&job(), TASK).await.unwrap().next(ROOMY).await.unwrap(), batches);

    // The new primary has no replica until the old one is back.
    let next = commit(2, 100..101, 0..0);
    assert_error(store.commit(&lease, &next).await, ErrorKind::Unavailable, &["only 0 of the 1 replicas"]);
    cluster.node_mut(primary).restart();
    persist(async || store.commit(&lease, &next).await).await;
    assert_eq!(store.post(&job(), TASK, &batch(1), ROOMY).await, Ok(Posted::Holds(marker(1))));
    assert_eq!(sizes(&store).await, [2, 2, 101, 2]);
}
