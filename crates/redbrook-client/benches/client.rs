//! The client beside the `redis` crate, and its memory while a node is frozen.
//!
//! Contestants take turns in short rounds, so that a noisy machine treats them alike.

use std::hint::black_box;
use std::process;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use redbrook_client::resp::Cursor;
use redbrook_client::{Client, Command};
use redbrook_testkit::Server;
use redbrook_testkit::figures::{about, heading, median, resident_megabytes};
use redis::aio::ConnectionLike;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, IntoConnectionInfo};

const ROUNDS: usize = 15;
const ROUND: Duration = Duration::from_millis(200);

#[tokio::main]
async fn main() {
    heading("Work | A second | The `redis` crate | Ratio");
    throughput().await;
    scan().await;
    frozen_node().await;
}

trait Counter: Clone + Send + 'static {
    fn increment(&mut self, key: &str) -> impl Future<Output = i64> + Send;
}

impl Counter for Client {
    async fn increment(&mut self, key: &str) -> i64 {
        self.call(Command::new("INCR").key(key)).await.unwrap()
    }
}

#[derive(Clone)]
struct RedisCrate<C>(C);

impl<C: ConnectionLike + Clone + Send + 'static> Counter for RedisCrate<C> {
    async fn increment(&mut self, key: &str) -> i64 {
        redis::cmd("INCR").arg(key).query_async(&mut self.0).await.unwrap()
    }
}

/// Calls a second, with one task for each key.
async fn rate(counter: &impl Counter, keys: &[String], span: Duration) -> f64 {
    let start = Instant::now();
    let callers = keys.iter().map(|key| {
        let (mut counter, key) = (counter.clone(), key.clone());
        tokio::spawn(async move {
            let mut calls = 0;
            while start.elapsed() < span {
                counter.increment(&key).await;
                calls += 1;
            }
            calls
        })
    });
    let calls: u32 = futures_util::future::try_join_all(callers).await.unwrap().into_iter().sum();
    f64::from(calls) / start.elapsed().as_secs_f64()
}

async fn compare(name: &str, mut ours: impl AsyncFnMut() -> f64, mut theirs: impl AsyncFnMut() -> f64) {
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        rounds.push((ours().await, theirs().await));
    }
    println!(
        "| {name} | {} | {} | {:.2} |",
        about(median(rounds.iter().map(|round| round.0))),
        about(median(rounds.iter().map(|round| round.1))),
        median(rounds.iter().map(|(ours, theirs)| ours / theirs)),
    );
}

async fn compare_counters(name: &str, ours: Client, theirs: impl Counter) {
    for callers in [1, 32, 512] {
        let keys: Vec<_> = (0..callers).map(|number| format!("key{number}")).collect();
        let name = format!("`INCR` on {name}, {callers} at once");
        compare(&name, async || rate(&ours, &keys, ROUND).await, async || rate(&theirs, &keys, ROUND).await)
            .await;
    }
}

fn no_delay() -> TcpSettings {
    TcpSettings::default().set_nodelay(true)
}

async fn multiplexed(server: &Server) -> redis::aio::MultiplexedConnection {
    let client =
        redis::Client::open(server.url().into_connection_info().unwrap().set_tcp_settings(no_delay()));
    let config = AsyncConnectionConfig::new().set_response_timeout(Some(Duration::from_secs(30)));
    client.unwrap().get_multiplexed_async_connection_with_config(&config).await.unwrap()
}

async fn throughput() {
    let server = Server::start();
    let ours = Client::connect(&server.url()).await.unwrap();
    compare_counters("one server", ours, RedisCrate(multiplexed(&server).await)).await;

    let cluster = Server::builder().start_cluster(3, 0);
    let theirs =
        redis::cluster::ClusterClient::builder([cluster.node(0).url()]).tcp_settings(no_delay()).build();
    let theirs = theirs.unwrap().get_async_connection().await.unwrap();
    compare_counters("a cluster", Client::connect(&cluster.url()).await.unwrap(), RedisCrate(theirs)).await;
}

/// Stream entries a second, scanned in place against parsed into `redis::Value`.
async fn scan() {
    const BATCH: u32 = 2000;
    let server = Server::start();
    let client = Client::connect(&server.url()).await.unwrap();
    let add = Command::new("XADD").key("stream").arg(("*", "data", "x".repeat(100)));
    client.pipeline::<()>(vec![add; BATCH as usize]).await.unwrap();

    let (mut reader, mut connection) = (client.dedicated(), multiplexed(&server).await);
    let ours = async || {
        let start = Instant::now();
        let reply = reader.call_raw(Command::new("XRANGE").key("stream").arg(("-", "+"))).await.unwrap();
        black_box(payload_bytes(Cursor::new(&reply)).unwrap());
        f64::from(BATCH) / start.elapsed().as_secs_f64()
    };
    let theirs = async || {
        let start = Instant::now();
        let reply =
            redis::cmd("XRANGE").arg(("stream", "-", "+")).query_async::<redis::Value>(&mut connection).await;
        drop(black_box(reply.unwrap()));
        f64::from(BATCH) / start.elapsed().as_secs_f64()
    };
    compare("Stream entries, scanned in place", ours, theirs).await;
}

fn payload_bytes(mut cursor: Cursor<'_>) -> redbrook_client::Result<usize> {
    let mut total = 0;
    for _ in 0..cursor.array()? {
        cursor.array()?;
        cursor.skip()?;
        for _ in 0..cursor.map()? {
            cursor.skip()?;
            total += cursor.bytes()?.len();
        }
    }
    Ok(total)
}

/// One of three primaries freezes while callers keep sending to it, without waiting for their replies.
async fn frozen_node() {
    let cluster = Server::builder().args(["--cluster-require-full-coverage", "no"]).start_cluster(3, 0);
    let client = Client::connect(&cluster.url()).await.unwrap();
    let others: Vec<_> =
        (0..32).map(|number| cluster.key_on(1 + number % 2, &format!("{number}:"))).collect();
    let write = Command::new("SET").key(cluster.key_on(0, "key")).arg("x".repeat(100));
    let failed = Arc::new(AtomicU64::new(0));
    tokio::spawn(flood(client.clone(), write, Arc::clone(&failed)));

    heading(
        "One node of three | Calls a second to the others | MB, halfway | MB, at the end | Calls failed so far",
    );
    let observe = async |phase: &str, half: Duration| {
        let (first, halfway) = (rate(&client, &others, half).await, resident_megabytes(process::id()));
        let (second, end) = (rate(&client, &others, half).await, resident_megabytes(process::id()));
        let (rate, failed) = (about(first.midpoint(second)), about(failed.load(Relaxed) as f64));
        println!("| {phase} | {rate} | {halfway:.0} | {end:.0} | {failed} |");
    };
    observe("Healthy", Duration::from_secs(4)).await;
    cluster.node(0).freeze();
    observe("Frozen for 30 s", Duration::from_secs(15)).await;
    cluster.node(0).thaw();
    observe("Thawed", Duration::from_secs(4)).await;
}

/// Sends 20,000 commands a second, come what may.
async fn flood(client: Client, command: Command, failed: Arc<AtomicU64>) {
    let mut ticks = tokio::time::interval(Duration::from_millis(5));
    loop {
        ticks.tick().await;
        for _ in 0..100 {
            let failed = Arc::clone(&failed);
            client.call_then::<()>(command.clone(), move |result| {
                failed.fetch_add(result.is_err().into(), Relaxed);
            });
        }
    }
}
