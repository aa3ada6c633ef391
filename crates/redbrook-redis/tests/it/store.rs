use std::collections::BTreeMap;
use std::time::Duration;

use redbrook_client::{Client, Config};
use redbrook_core::ErrorKind;
use redbrook_core::store::{Commit, Consumed, Coordination, Format1, Lease, Posted, TaskLog, Token};
use redbrook_redis::Redis;
use redbrook_testkit::{Flavour, Proxy, Server, eventually};

use crate::support::*;

#[tokio::test]
async fn every_key_is_under_the_prefix_and_goes_with_the_job() {
    let (server, redis) = started();
    let store = redis.prefix("app:rb").store();
    let lease = owned(&store).await;
    store.commit(&lease, &commit(1, 0..3, 0..0)).await.unwrap();
    store.heartbeat(&job(), "worker", LONG).await.unwrap();
    store.swap_manifest("job", None, Some("plan".into())).await.unwrap();

    let mut keys: Vec<String> = server.query(&["KEYS", "*"]);
    keys.sort();
    let of_task = ["blobs", "dead", "head", "inbox", "outbox"].map(|kind| format!("app:{TASK_KEYS}:{kind}"));
    assert_eq!(keys[..5], of_task);
    assert_eq!(
        keys[5..],
        ["app:rb:{job:0000000000000007}:workers", "app:rb:{job}:manifest", "app:rb:{manifests}:names"]
    );

    store.delete_job(&job(), &[TASK]).await.unwrap();
    store.swap_manifest("job", Some("plan".into()), None).await.unwrap();
    assert_eq!(server.query::<usize>(&["DBSIZE"]), 0);
}

/// With two attempts, both go on the script's digest and its source, so the caller repeats the call. With more, the
/// client does.
#[tokio::test]
async fn a_lost_reply_to_any_write_does_no_harm() {
    for attempts in [2, 50] {
        let server = Server::start();
        let proxy = Proxy::start(server.address());
        let mut config = Config::from_url(&proxy.url()).unwrap();
        config.retry.max_attempts = attempts;
        let store = Redis::from(Client::connect_with(config).await.unwrap()).store();
        let (job, lease) = (job(), Lease { job: job(), task: TASK, token: Token(1) });
        macro_rules! with_lost_reply {
            ($call:expr) => {{
                // With the script sent by its source, the swallowed reply is that of a run, not a NOSCRIPT.
                server.query::<()>(&["SCRIPT", "FLUSH"]);
                let before = proxy.swallowed();
                proxy.swallow_reply_to("#!lua");
                let reply = persist(async || $call.await).await;
                assert_eq!(proxy.swallowed(), before + 1);
                reply
            }};
        }
        assert!(with_lost_reply!(store.swap_manifest("job", None, Some("plan".into()))));
        with_lost_reply!(store.create_task(&job, TASK));
        assert_eq!(with_lost_reply!(store.heartbeat(&job, "worker", LONG)), ["worker"]);
        assert!(with_lost_reply!(store.acquire(&lease, LONG)));
        with_lost_reply!(store.renew(&lease, LONG));
        with_lost_reply!(store.commit(&lease, &commit(1, 0..5, 0..0)));
        assert_eq!(sizes(&store).await, [1, 1, 5, 1]);
        assert_eq!(with_lost_reply!(store.post(&job, TASK, &batch(1), ROOMY)), Posted::Holds(marker(1)));
        assert_eq!(store.head(&job, TASK).await.unwrap().inbox, 1);
        with_lost_reply!(store.forget(&lease, 1));
        with_lost_reply!(store.release(&lease));
        let head = persist(async || store.head(&job, TASK).await).await;
        assert_eq!((head.outbox, head.leased), (0, false));
        with_lost_reply!(store.delete_job(&job, &[TASK]));
        assert!(with_lost_reply!(store.swap_manifest("job", Some("plan".into()), None)));
        assert_eq!(server.query::<usize>(&["DBSIZE"]), 0);
    }
}

#[tokio::test]
async fn at_maxmemory_only_a_source_commit_is_refused_and_whole() {
    for flavour in [Flavour::Valkey, Flavour::Redis8] {
        let server = Server::builder().flavour(flavour).start();
        let store = Redis::new(&server.url()).unwrap().store();
        server.query::<()>(&["CONFIG", "SET", "maxmemory", "1"]);

        assert_eq!(store.swap_manifest("job", None, Some("plan".into())).await, Ok(true));
        let lease = owned(&store).await;
        store.renew(&lease, LONG).await.unwrap();
        store.heartbeat(&job(), "worker", LONG).await.unwrap();
        assert_eq!(store.post(&job(), TASK, &batch(1), ROOMY).await, Ok(Posted::Taken));
        assert_eq!(store.inbox(&job(), TASK).await.unwrap().next(ROOMY).await.unwrap().len(), 1);
        store.commit(&lease, &commit(1, 0..10, 0..0)).await.unwrap();
        store.forget(&lease, 1).await.unwrap();

        let from_source = Commit { from_source: true, ..commit(2, 10..30, 0..5) };
        let refused = store.commit(&lease, &from_source).await;
        assert_error(refused, ErrorKind::Unavailable, &["reached its maxmemory", "raise maxmemory"]);
        assert_eq!(sizes(&store).await, [1, 0, 10, 1]);

        server.query::<()>(&["CONFIG", "SET", "maxmemory", "0"]);
        store.commit(&lease, &from_source).await.unwrap();
        assert_eq!(sizes(&store).await, [2, 1, 25, 2]);
    }
}

#[tokio::test]
async fn a_commit_that_crosses_maxmemory_is_applied_whole() {
    let (server, redis) = started();
    let store = redis.store();
    let lease = owned(&store).await;
    let large =
        Commit { from_source: true, output: vec![vec![b'x'; 4 << 20].into()], ..commit(1, 0..100, 0..0) };
    // The first limit with room for the request, which the server holds while the script runs, has none for a copy.
    for megabytes in 1..100 {
        server.query::<()>(&["CONFIG", "SET", "maxmemory", &format!("{megabytes}mb")]);
        let Err(refusal) = store.commit(&lease, &large).await else { break };
        assert_eq!((refusal.kind(), sizes(&store).await), (ErrorKind::Unavailable, [0; 4]));
    }
    assert_eq!(sizes(&store).await, [1, 1, 100, 1]);
}

#[tokio::test]
async fn a_payload_is_not_sent_again_while_its_inbox_is_full() {
    let (server, redis) = started();
    let store = redis.store();
    let lease = owned(&store).await;
    store.post(&job(), TASK, &batch(1), 1).await.unwrap();
    let mut large = batch(2);
    large.payload = vec![7; 1 << 20].into();
    for _ in 0..10 {
        assert_eq!(store.post(&job(), TASK, &large, 1).await, Ok(Posted::Full));
    }
    assert!(info(&server, "total_net_input_bytes").parse::<usize>().unwrap() < 2 << 20);

    let (id, first) = store.inbox(&job(), TASK).await.unwrap().next(ROOMY).await.unwrap().remove(0);
    let consumed = vec![Consumed { id, producer: first.producer, size: first.payload.len() }];
    store.commit(&lease, &Commit { epoch: 1, consumed, ..Commit::default() }).await.unwrap();
    assert_eq!(store.post(&job(), TASK, &large, 1).await, Ok(Posted::Taken));
}

#[tokio::test]
async fn a_missing_or_overwritten_key_is_damage_and_nothing_is_written() {
    for kind in ["head", "outbox", "inbox", "dead", "blobs"] {
        for harm in ["DEL", "SET"] {
            let (server, redis) = started();
            let store = redis.store();
            let lease = owned(&store).await;
            store.commit(&lease, &commit(1, 0..3, 0..0)).await.unwrap();
            let key = format!("{TASK_KEYS}:{kind}");
            server.query::<()>(&[harm, &key, "other"]);

            let changes = || info(&server, "rdb_changes_since_last_save");
            let before = changes();
            assert_error(
                store.commit(&lease, &commit(2, 3..6, 0..0)).await,
                ErrorKind::Damaged,
                &[&key, "--reset"],
            );
            assert_error(store.list_blobs(&job(), TASK).await, ErrorKind::Damaged, &[&key]);
            assert_error(
                store.read_blobs(&job(), TASK, &["blob-0".into()]).await,
                ErrorKind::Damaged,
                &[&key],
            );
            assert_eq!(changes(), before);

            store.delete_job(&job(), &[TASK]).await.unwrap();
            assert!(!server.query::<bool>(&["EXISTS", &key]));
        }
    }
}

#[tokio::test]
async fn a_server_that_refuses_writes_for_now_is_unavailable() {
    let (server, redis) = started();
    let store = redis.store();
    let lease = owned(&store).await;
    let other = Server::start();
    let port = other.port().to_string();
    let limit = ["CONFIG", "SET", "min-replicas-to-write"];

    server.query::<()>(&[&limit[..], &["1"]].concat());
    assert_error(store.commit(&lease, &commit(1, 0..1, 0..0)).await, ErrorKind::Unavailable, &["NOREPLICAS"]);
    server.query::<()>(&[&limit[..], &["0"]].concat());

    // A folder in the snapshot's place makes saving fail.
    let folder = server.query::<Vec<String>>(&["CONFIG", "GET", "dir"]).remove(1);
    std::fs::create_dir(format!("{folder}/dump.rdb")).unwrap();
    server.query::<()>(&["CONFIG", "SET", "save", "3600 1"]);
    server.query::<()>(&["BGSAVE"]);
    eventually("saving to fail", async || info(&server, "rdb_last_bgsave_status") == "err").await;
    assert_error(store.commit(&lease, &commit(1, 0..1, 0..0)).await, ErrorKind::Unavailable, &["MISCONF"]);
    server.query::<()>(&["CONFIG", "SET", "save", ""]);

    // Frozen, it never sends the data that would replace ours.
    other.freeze();
    server.query::<()>(&["REPLICAOF", "127.0.0.1", &port]);
    assert_error(store.commit(&lease, &commit(1, 0..1, 0..0)).await, ErrorKind::Unavailable, &["READONLY"]);
    server.query::<()>(&["REPLICAOF", "NO", "ONE"]);

    store.commit(&lease, &commit(1, 0..1, 0..0)).await.unwrap();
    assert_eq!(sizes(&store).await, [1, 1, 1, 1]);
}

#[tokio::test]
async fn after_a_rollback_no_id_names_another_batch() {
    let (mut server, redis) = started();
    let store = redis.store();
    let lease = owned(&store).await;
    server.query::<()>(&["SAVE"]);
    store.post(&job(), TASK, &batch(1), ROOMY).await.unwrap();
    let mut inbox = store.inbox(&job(), TASK).await.unwrap();
    let (lost_id, lost) = inbox.next(ROOMY).await.unwrap().remove(0);

    server.restart();
    let mut other = batch(1);
    other.producer.index = 1;
    assert_eq!(persist(async || store.post(&job(), TASK, &other, ROOMY).await).await, Posted::Taken);
    assert_error(inbox.next(ROOMY).await, ErrorKind::Unavailable, &[]);

    let consumed = vec![Consumed { id: lost_id, producer: lost.producer, size: lost.payload.len() }];
    persist(async || {
        store.commit(&lease, &Commit { epoch: 1, consumed: consumed.clone(), ..Commit::default() }).await
    })
    .await;
    let mut inbox = persist(async || store.inbox(&job(), TASK).await).await;
    let (id, batch) = inbox.next(ROOMY).await.unwrap().remove(0);
    assert_eq!((id.0, batch), (lost_id.0, other));
}

#[tokio::test]
async fn an_inbox_reader_gives_up_when_its_connection_is_replaced() {
    let (server, redis) = started();
    let store = redis.store();
    owned(&store).await;
    store.post(&job(), TASK, &batch(1), ROOMY).await.unwrap();
    let mut inbox = store.inbox(&job(), TASK).await.unwrap();
    assert_eq!(inbox.next(ROOMY).await.unwrap().len(), 1);
    server.kill_connections();
    persist(async || store.post(&job(), TASK, &batch(2), ROOMY).await).await;
    assert_error(inbox.next(ROOMY).await, ErrorKind::Unavailable, &[]);
}

#[tokio::test]
async fn a_scan_of_state_in_format_1_that_outlives_the_server_misses_no_field() {
    let (mut server, redis) = started();
    let store = redis.store();
    owned(&store).await;
    let fill = "for n = 1, 6000 do redis.call('HSET', KEYS[1], n, n) end";
    server.query::<()>(&["EVAL", fill, "1", &format!("{TASK_KEYS}:state:sum")]);
    server.query::<()>(&["HSET", &format!("{TASK_KEYS}:head"), "format", "1", "step:sum", "6000"]);
    server.query::<()>(&["SAVE"]);
    let mut page = store.fields(&job(), TASK, "sum", None).await.unwrap();
    assert!(page.cursor.is_some());
    server.restart();
    let mut fields = BTreeMap::from_iter(page.items);
    while page.cursor.is_some() {
        let cursor = page.cursor;
        page = persist(async || store.fields(&job(), TASK, "sum", cursor.clone()).await).await;
        fields.extend(page.items);
    }
    assert_eq!(fields.len(), 6_000);

    store.delete_job(&job(), &[TASK]).await.unwrap();
    assert_eq!(server.query::<usize>(&["DBSIZE"]), 0);
}

#[tokio::test]
async fn the_list_of_workers_goes_when_the_last_one_dies() {
    let (server, redis) = started();
    redis.store().heartbeat(&job(), "worker", Duration::from_millis(50)).await.unwrap();
    eventually("the list to expire", async || server.query::<Vec<String>>(&["KEYS", "*"]).is_empty()).await;
}
