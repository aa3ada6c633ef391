use std::io::Write;

use redbrook_core::sink::Receipt;
use redbrook_core::store::{Coordination, Lease, Posted, TaskLog, Token};
use redbrook_core::{ErrorKind, Sink};
use redbrook_redis::{Durability, Redis};
use redbrook_testkit::{Flavour, Server, eventually};

use crate::support::*;

const SHORTFALL: [&str; 2] = ["only 0 of the 1 replicas", "--replicas 0"];

#[tokio::test]
async fn with_a_frozen_replica_no_write_and_no_repeat_returns_but_leases_go_on() {
    let (primary, replica) = Server::builder().start_with_replica();
    let redis = Redis::new(&primary.url()).unwrap();
    let (store, sink, job) = (redis.store(), redis.stream("out").json::<u64>(), job());
    let lease = owned(&store).await;
    let (commit, batch, delivery) = (commit(1, 0..1, 0..0), batch(1), delivery(&sink, 1, &[5]));
    let writes = async || {
        let (committed, posted, delivered, acquired, made, swapped) = tokio::join!(
            store.commit(&lease, &commit),
            store.post(&job, TASK, &batch, ROOMY),
            sink.deliver(&delivery),
            store.acquire(&lease, LONG),
            store.create_task(&job, TASK),
            store.swap_manifest("job", None, Some("plan".into())),
        );
        [committed, posted.map(drop), delivered.map(drop), acquired.map(drop), made, swapped.map(drop)]
    };
    let leases = async || {
        eventually("the writes to wait", async || info(&primary, "blocked_clients") == "6").await;
        store.renew(&lease, LONG).await.unwrap();
        store.heartbeat(&job, "worker", LONG).await.unwrap();
        assert_eq!(info(&primary, "blocked_clients"), "6");
    };

    replica.freeze();
    for _first_and_repeat in 0..2 {
        // On a new connection, WAIT has nothing to wait for unless the repeat writes.
        primary.kill_connections();
        let (results, ()) = tokio::join!(writes(), leases());
        results.into_iter().for_each(|result| assert_error(result, ErrorKind::Unavailable, &SHORTFALL));
    }

    replica.thaw();
    persist(async || store.commit(&lease, &commit).await).await;
    assert_eq!(store.post(&job, TASK, &batch, ROOMY).await, Ok(Posted::Holds(marker(1))));
    assert_eq!(sink.deliver(&delivery).await, Ok(Receipt::Holds(marker(1))));
    assert_eq!(replica.query::<u64>(&["HGET", &format!("{TASK_KEYS}:head"), "epoch"]), 1);
    assert_eq!(replica.query::<u64>(&["XLEN", "out"]), 1);
}

#[tokio::test]
async fn the_replica_count_stays_with_the_job_until_the_user_lowers_it() {
    let (primary, mut replica) = Server::builder().start_with_replica();
    let worker = || Redis::new(&primary.url()).unwrap();
    let first = worker().store();
    let lease = owned(&first).await;
    replica.kill();
    let has_no_replica = async || info(&primary, "connected_slaves") == "0";
    eventually("the primary to miss its replica", has_no_replica).await;

    let commit = commit(1, 0..1, 0..0);
    assert_error(worker().store().commit(&lease, &commit).await, ErrorKind::Unavailable, &SHORTFALL);
    worker().durability(Durability::Memory).store().commit(&lease, &commit).await.unwrap();
    assert_eq!(primary.query::<usize>(&["GET", "rb:{job:0000000000000007}:replicas"]), 1);

    // The paused worker keeps its tasks, so the new one may never write.
    worker().replicas(0).store().heartbeat(&job(), "new", LONG).await.unwrap();
    worker().store().commit(&lease, &commit).await.unwrap();
    persist(async || first.commit(&lease, &commit).await).await;
}

#[tokio::test]
async fn disk_durability_survives_a_kill_of_servers_that_sync_once_a_second() {
    for flavour in [Flavour::Valkey, Flavour::Redis8] {
        let settings =
            Server::builder().flavour(flavour).args(["--appendonly", "yes", "--appendfsync", "everysec"]);
        let mut server = settings.start();
        let store = Redis::new(&server.url()).unwrap().durability(Durability::Disk).store();
        let lease = owned(&store).await;
        persist(async || store.commit(&lease, &commit(1, 0..3, 0..0)).await).await;
        assert!(server.query::<String>(&["INFO", "commandstats"]).contains("cmdstat_waitaof:calls="));
        server.restart();
        assert_eq!(sizes(&store).await, [1, 1, 3, 1]);
    }
}

#[tokio::test]
async fn disk_durability_waits_for_the_files_of_replicas_too() {
    let (primary, replica) = Server::builder().durable().start_with_replica();
    let store = Redis::new(&primary.url()).unwrap().durability(Durability::Disk).store();
    let lease = owned(&store).await;
    store.release(&lease).await.unwrap();
    replica.query::<()>(&["CONFIG", "SET", "appendonly", "no"]);
    let taken = store.acquire(&Lease { token: Token(2), ..lease }, LONG).await;
    assert_error(taken, ErrorKind::Unavailable, &[SHORTFALL[0], "append-only files"]);
}

#[tokio::test]
async fn a_backup_is_no_replica() {
    for flavour in [Flavour::Valkey, Flavour::Redis8] {
        let server = Server::builder().flavour(flavour).args(["--repl-diskless-sync-delay", "600"]).start();
        // What `valkey-cli --rdb` sends. The server takes SYNC only once it has answered all else.
        let mut backup = std::net::TcpStream::connect(server.address()).unwrap();
        backup.write_all(b"REPLCONF rdb-only 1\r\n").unwrap();
        backup.peek(&mut [0]).unwrap();
        backup.write_all(b"SYNC\r\n").unwrap();
        eventually("the backup to begin", async || info(&server, "connected_slaves") == "1").await;

        let store = Redis::new(&server.url()).unwrap().store();
        let lease = owned(&store).await;
        store.commit(&lease, &commit(1, 0..1, 0..0)).await.unwrap();
        assert_eq!(server.query::<Vec<String>>(&["KEYS", "*:replicas"]), [""; 0]);
    }
}
