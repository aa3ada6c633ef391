//! Whole jobs: a keyed window from four streams to one, while the servers misbehave.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use redbrook_client::{Command, key_slot};
use redbrook_core::source::Extent;
use redbrook_core::{ErrorKind, Result, Timestamp};
use redbrook_flow::aggregate::sum;
use redbrook_flow::{Job, JobHandle, Summary, Tumbling};
use redbrook_redis::{Durability, Redis};
use redbrook_testkit::{Cluster, PATIENCE, Proxy, SentinelGroup, Server, eventually};
use serde::{Deserialize, Serialize};

use crate::support::*;

const PARTITIONS: usize = 4;

#[derive(Clone, Serialize, Deserialize)]
struct Order {
    shop: u64,
    second: i64,
    cents: u64,
}

/// Each stream's times rise, so none is late.
fn order(number: u64) -> Order {
    Order { shop: number * number % 11, second: number as i64 / 2, cents: number }
}

fn revenue(input: &Redis, output: &Redis) -> Job {
    let job = Job::new("revenue").partitions(3).lease(Duration::from_secs(2)).batch_size(64);
    job.read(input.stream("orders").partitions(PARTITIONS).json::<Order>())
        .event_time(|order| Timestamp::from_secs(order.second), Duration::from_secs(5))
        .key_by(|order| order.shop)
        .window(Tumbling::minutes(1))
        .aggregate(sum(|order: &Order| order.cents))
        .map(|minute| (minute.key, minute.window_start.as_secs(), minute.value))
        .write(output.stream("revenue").json());
    job
}

async fn start(redis: &Redis) -> JobHandle {
    persist(async || revenue(redis, redis).start(redis.store()).await).await
}

async fn feed(redis: &Redis, numbers: Range<u64>) {
    for partition in 0..PARTITIONS as u64 {
        let key = format!("orders:{partition}");
        let add = |number| {
            Command::new("XADD").key(&key).arg(("*", "data", serde_json::to_vec(&order(number)).unwrap()))
        };
        let commands: Vec<_> = numbers.clone().filter(|number| number % 4 == partition).map(add).collect();
        redis.client().await.unwrap().pipeline::<()>(commands).await.unwrap();
    }
}

async fn has_read(job: &JobHandle, records: u64) {
    let reading = eventually("the job to read its input", async || job.status().total.read == records);
    tokio::select! {
        () = reading => {}
        ended = job.wait() => panic!("the job ended: {ended:?}"),
    }
}

async fn waits_for(job: &JobHandle, cause: &str) {
    eventually(cause, async || job.status().waiting.is_some_and(|waiting| waiting.contains(cause))).await;
}

async fn end_of(job: &JobHandle) -> Result<Summary> {
    tokio::time::timeout(PATIENCE, job.wait()).await.expect("the job went on")
}

/// Closes the last windows, and compares the rows with those worked out here.
async fn assert_exact(job: JobHandle, redis: &Redis, records: u64) {
    has_read(&job, records).await;
    job.stop().await.unwrap();
    let draining =
        persist(async || revenue(redis, redis).extent(Extent::Drain).start(redis.store()).await).await;
    let total = end_of(&draining).await.unwrap().total;
    assert_eq!((total.read, total.late, total.rejected), (records, 0, 0));

    let mut sums = BTreeMap::<_, u64>::new();
    for order in (0..records).map(order) {
        *sums.entry((order.shop, order.second / 60 * 60)).or_default() += order.cents;
    }
    let parse = |row: &String| serde_json::from_str(row).unwrap();
    let mut rows: Vec<(u64, i64, u64)> = payloads(redis, "revenue").await.iter().map(parse).collect();
    rows.sort();
    assert_eq!(rows, Vec::from_iter(sums.into_iter().map(|((shop, start), cents)| (shop, start, cents))));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn on_a_cluster_while_slots_migrate_scripts_are_flushed_and_a_primary_changes() {
    let cluster = Cluster::start();
    let redis = Redis::connect(&cluster.url()).await.unwrap();
    let job = start(&redis).await;
    feed(&redis, 0..400).await;
    eventually("the first rows", async || !payloads(&redis, "revenue").await.is_empty()).await;

    let heads: Vec<String> =
        (0..3).flat_map(|node| cluster.node(node).query::<Vec<_>>(&["KEYS", "*:head"])).collect();
    assert_eq!(heads.len(), PARTITIONS + 3);
    let mut fed = 400;
    for key in heads.iter().map(String::as_str).chain(["orders:0", "revenue"]) {
        let slot = key_slot(key);
        let migration = cluster.begin_migration(slot, (cluster.primary_of(slot) + 1) % 3);
        for _ in 0..3 {
            feed(&redis, fed..fed + 120).await;
            fed += 120;
            migration.move_some(2);
            cluster.running().for_each(|node| node.query::<()>(&["SCRIPT", "FLUSH"]));
        }
        migration.finish();
    }
    feed(&redis, fed..fed + 1_000).await;
    cluster.fail_over(cluster.primary_of(key_slot("revenue")));
    feed(&redis, fed + 1_000..fed + 1_400).await;
    assert_exact(job, &redis, fed + 1_400).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn through_a_sentinel_failover() {
    let mut group = SentinelGroup::start();
    let redis = Redis::connect(&group.url()).await.unwrap();
    let job = start(&redis).await;
    feed(&redis, 0..400).await;
    has_read(&job, 400).await;

    // The input is safe on the replicas, and the job is in the middle of it, when the primary dies.
    job.pause();
    feed(&redis, 400..8_000).await;
    let is_safe = |replica: usize| group.server(replica).query::<usize>(&["XLEN", "orders:3"]) == 2_000;
    eventually("the replicas to have the input", async || is_safe(1) && is_safe(2)).await;
    job.resume();
    eventually("the job to read on", async || job.status().total.read > 400).await;
    group.server_mut(0).kill();

    group.await_successor(0);
    waits_for(&job, "only 1 of the 2 replicas").await;
    group.server_mut(0).restart();
    has_read(&job, 8_000).await;
    assert_exact(job, &redis, 8_000).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn through_a_failover_behind_one_address() {
    let (old, new) = Server::builder().start_with_replica();
    let proxy = Proxy::start(old.address());
    let redis = Redis::connect(&proxy.url()).await.unwrap();
    let job = start(&redis).await;
    feed(&redis, 0..400).await;
    has_read(&job, 400).await;

    old.query::<()>(&["FAILOVER"]);
    eventually("the promotion", async || new.is_primary()).await;
    proxy.redirect(new.address());
    feed(&Redis::new(&new.url()).unwrap(), 400..800).await;
    assert_exact(job, &redis, 800).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn at_maxmemory_it_pauses_says_why_and_resumes_unaided() {
    let (server, redis) = started();
    let job = start(&redis).await;
    job.pause();
    feed(&redis, 0..2_000).await;
    server.query::<()>(&["SETRANGE", "ballast", "30000000", "x"]);
    server.query::<()>(&["CONFIG", "SET", "maxmemory", "25mb"]);
    job.resume();
    waits_for(&job, "reached its maxmemory").await;
    assert_eq!(job.status().total.read, 0);

    server.query::<()>(&["DEL", "ballast"]);
    eventually("the job to go on", async || job.status().waiting.is_none()).await;
    assert_exact(job, &redis, 2_000).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn when_replies_to_commits_posts_and_deliveries_are_lost() {
    let (server, direct) = started();
    let proxy = Proxy::start(server.address());
    let job = start(&Redis::new(&proxy.url()).unwrap()).await;
    feed(&direct, 0..400).await;
    eventually("the first rows", async || !payloads(&direct, "revenue").await.is_empty()).await;

    // Only a commit names a blob of the log, only a post has the room, and only a delivery has markers.
    let mut fed = 400;
    for (lost, request) in
        ["\r\nlog/", "\r\n2097152\r\n", ":markers:"].into_iter().cycle().take(6).enumerate()
    {
        proxy.swallow_reply_to(request);
        feed(&direct, fed..fed + 400).await;
        fed += 400;
        eventually("a reply to be lost", async || proxy.swallowed() > lost).await;
    }
    assert_exact(job, &direct, fed).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn through_restarts_of_a_server_that_syncs_every_write() {
    let mut server = Server::builder().durable().start();
    let redis = Redis::new(&server.url()).unwrap().durability(Durability::Disk);
    let job = start(&redis).await;
    for round in 0..3 {
        feed(&Redis::new(&server.url()).unwrap(), round * 2_000..(round + 1) * 2_000).await;
        eventually("the job to be busy", async || job.status().total.read > round * 2_000).await;
        server.restart();
    }
    assert_exact(job, &redis, 6_000).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_store_that_goes_back_in_time_stops_the_job_with_that_cause() {
    let (_streams, streams) = started();
    let (mut server, redis) = started();
    let job = revenue(&streams, &streams).start(redis.durability(Durability::Memory).store()).await.unwrap();
    feed(&streams, 0..400).await;
    has_read(&job, 400).await;
    server.query::<()>(&["SAVE"]);
    feed(&streams, 400..1_200).await;
    has_read(&job, 1_200).await;
    job.commit_now().await.unwrap();
    let rows = payloads(&streams, "revenue").await;

    server.restart();
    feed(&streams, 1_200..1_204).await;
    assert_error(
        end_of(&job).await,
        ErrorKind::Damaged,
        &["the store went back in time", "--durability memory"],
    );
    assert_eq!(payloads(&streams, "revenue").await, rows);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn missing_state_is_an_error_and_a_reset_leaves_no_key_of_the_old_generation() {
    let (server, redis) = started();
    feed(&redis, 0..400).await;
    revenue(&redis, &redis).extent(Extent::CatchUp).run(redis.store()).await.unwrap();
    let state = server.query::<Vec<String>>(&["KEYS", "*:1.?}:blobs"]).remove(0);
    server.query::<()>(&["DEL", &state]);
    assert_error(end_of(&start(&redis).await).await, ErrorKind::Damaged, &[&state, "has 0 blobs"]);

    server.query::<()>(&["DEL", "revenue"]);
    let job = revenue(&redis, &redis).reset(true).start(redis.store()).await.unwrap();
    let generation = state.split(':').nth(2).unwrap();
    assert_eq!(server.query::<Vec<String>>(&["KEYS", &format!("*{generation}*")]), [""; 0]);
    assert_exact(job, &redis, 400).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn two_steps_of_one_task_can_write_to_one_stream() {
    let (_server, redis) = started();
    add(&redis, "in", 1..=2).await;
    let job = Job::new("twice").extent(Extent::Drain);
    let numbers = job.read(redis.stream("in").json::<u64>());
    numbers.clone().map(|number| number * 10).write(redis.stream("out").json());
    numbers.write(redis.stream("out").json());
    job.run(redis.store()).await.unwrap();
    let mut rows = payloads(&redis, "out").await;
    rows.sort();
    assert_eq!(rows, ["1", "10", "2", "20"]);
}
