use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use redbrook_client::{Client, Command, ErrorKind, Health, NodeEvent, Outcome, Problem, Script, key_slot};
use redbrook_testkit::{Cluster, Server, eventually, eventually_blocking, soak};

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_half_moved_slot_is_served_by_ask_and_tryagain() {
    let cluster = Server::builder().start_cluster(3, 0);
    let mut config = config(&cluster.url());
    config.retry.max_attempts = 1000;
    let (client, mut watch) = start(config).await;
    let (slot, source, target) = (key_slot("b"), cluster.node(0), cluster.node(1));
    client.call::<()>(command("MSET @{b}here 10 @{b}gone 20")).await.unwrap();
    let migration = cluster.begin_migration(slot, 1);
    migration.move_keys(&["{b}gone"]);

    let pipeline = [incr("{b}here"), incr("{b}gone"), incr("{b}here"), incr("{b}gone")];
    assert_eq!(client.pipeline(pipeline).await, Ok((11, 21, 12, 22)));
    assert_eq!([source, target].map(|node| statistic(node, "cmdstat_incr:calls=")), [2, 2]);
    let script = Script::new("return redis.call('INCR', KEYS[1])");
    assert_eq!(client.call(script.command().key("{b}gone")).await, Ok(23));
    assert_eq!(client.call(Command::transaction([incr("{b}gone"), incr("{b}gone")])).await, Ok((24, 25)));
    assert_eq!(client.slot_map().range_of(slot).unwrap().primary.address, address(source));

    let both = command("MGET @{b}here @{b}gone");
    let mut few_attempts = client.config().clone();
    few_attempts.retry.max_attempts = 3;
    let hasty = Client::connect_with(few_attempts).await.unwrap();
    let refused = hasty.call::<()>(&both).await;
    assert_eq!(assert_fails(refused, ErrorKind::Server, Outcome::NotSent).code(), Some("TRYAGAIN"));
    let mixed = hasty.pipeline::<()>([incr("{b}here"), both.clone()]).await;
    assert_fails(mixed, ErrorKind::Server, Outcome::Unknown);

    let refusals = statistic(source, "errorstat_TRYAGAIN:count=");
    let (values, ()) = tokio::join!(client.call(&both), async {
        eventually("TRYAGAIN", async || statistic(source, "errorstat_TRYAGAIN:count=") > refusals).await;
        migration.finish();
    });
    assert_eq!(values, Ok((13, 25)));
    watch.problem(Problem::Pending).await;
    watch.owner(slot, &address(target)).await;
    watch.health(Health::Ok).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn dedicated_connections_follow_a_slot_and_wait_follows_its_write() {
    let cluster = Cluster::start();
    let client = Client::connect(&cluster.url()).await.unwrap();
    let (mut reader, mut writer) = (client.dedicated(), client.dedicated());
    let add = Script::new("return redis.call('XADD', KEYS[1], '*', 'n', 1)").command().key("b");
    let read = tokio::spawn(async move { reader.call_raw(command("XREAD BLOCK 0 STREAMS @b 0")).await });
    eventually("the read", async || statistic(cluster.node(0), "blocked_clients:") == 1).await;

    let migration = cluster.begin_migration(key_slot("b"), 1);
    assert_eq!(writer.pipeline([add.clone(), command("WAIT 1 0")]).await, Ok(((), 1)));
    assert_eq!(statistic(cluster.node(1), "cmdstat_wait:calls="), 1);
    migration.finish();
    assert!(read.await.unwrap().unwrap().starts_with(b"%1\r\n$1\r\nb"));

    cluster.migrate_slot(key_slot("b"), 2);
    writer.call::<()>(add).await.unwrap();
    assert_eq!(writer.call(command("WAIT 1 0")).await, Ok(1));
    assert_eq!(writer.node(), Some(&address(cluster.node(2))));
    assert_eq!(statistic(cluster.node(2), "cmdstat_wait:calls="), 1);
}

#[derive(Default)]
struct Tally {
    confirmed: u64,
    unknown: u64,
}

/// Increments one key, in pipelines of `depth`, until `sent` reaches `goal`.
async fn count_up(
    client: Client,
    key: String,
    depth: usize,
    sent: Arc<AtomicU64>,
    goal: Arc<AtomicU64>,
) -> Tally {
    let (mut tally, commands) = (Tally::default(), vec![incr(&key); depth]);
    while sent.load(Relaxed) < goal.load(Relaxed) {
        let before = tally.confirmed + tally.unknown;
        for result in client.pipeline_raw(&commands).await {
            match result.map_err(|error| (error.outcome(), error)) {
                Ok(_) => tally.confirmed += 1,
                Err((Outcome::Unknown, _)) => tally.unknown += 1,
                Err((Outcome::NotSent, _)) => {}
                Err((Outcome::Answered, error)) => panic!("{error}"),
            }
        }
        sent.fetch_add(tally.confirmed + tally.unknown - before, Relaxed);
    }
    tally
}

#[tokio::test(flavor = "multi_thread")]
async fn a_million_increments_survive_resharding_and_killed_connections() {
    const ROUNDS: u64 = 12;
    let total: u64 = if soak() { 10_000_000 } else { 1_000_000 };
    let cluster = Cluster::start();
    let (client, mut watch) = start(config(&cluster.url())).await;
    let keys: Vec<_> = (0..24).map(|number| format!("{{tag{}}}{number}", number % 6)).collect();
    let (sent, goal) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicU64::new(u64::MAX)));
    let depths = [1, 10, 100, 200].into_iter().flat_map(|depth| [depth; 6]);
    let counters = keys.iter().zip(depths).map(|(key, depth)| {
        tokio::spawn(count_up(client.clone(), key.clone(), depth, Arc::clone(&sent), Arc::clone(&goal)))
    });
    let counters: Vec<_> = counters.collect();

    // Each fault is followed by its share of the load, however fast the machine is.
    let run_a_while = || {
        let until = sent.load(Relaxed) + total / ROUNDS / 4;
        eventually_blocking("progress", || sent.load(Relaxed) >= until);
    };
    for round in 0..ROUNDS as usize {
        let slot = key_slot(&keys[round]);
        let (source, target) = (cluster.primary_of(slot), (cluster.primary_of(slot) + 1) % 3);
        let migration = cluster.begin_migration(slot, target);
        migration.move_some(2);
        run_a_while();
        cluster.node([source, target][round % 2]).kill_connections();
        run_a_while();
        migration.finish();
        watch.owner(slot, &address(cluster.node(target))).await;
        cluster.node(round % 3).kill_connections();
        watch.node_error(&address(cluster.node(round % 3)), NodeEvent::SocketClosed).await;
    }
    goal.store(total, Relaxed);

    let mut all = Tally::default();
    for (key, counter) in keys.iter().zip(counters) {
        let Tally { confirmed, unknown } = counter.await.unwrap();
        let value: u64 = cluster.query(key, &["GET", key]);
        assert!(
            (confirmed..=confirmed + unknown).contains(&value),
            "{key}: {value}, {confirmed} + {unknown}"
        );
        all = Tally { confirmed: all.confirmed + confirmed, unknown: all.unknown + unknown };
    }
    println!("{} confirmed, {} unknown", all.confirmed, all.unknown);
    assert!(all.confirmed + all.unknown >= total && all.unknown > 0 && all.unknown < all.confirmed / 10);
    client.ready().await.unwrap();
}
