//! What sharing a job costs and gains, with real worker processes and a real Valkey server.
//!
//! The program starts its workers by running itself. A debug build uses a tenth of the sizes.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::process::{self, Child, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use redbrook_client::Command;
use redbrook_core::store::{Blob, Commit, IntoStore, Lease, Token};
use redbrook_core::{Cause, JobId, TaskId};
use redbrook_flow::{Calls, Job, JobHandle, aggregate};
use redbrook_redis::Redis;
use redbrook_testkit::figures::{about, heading};
use redbrook_testkit::{Server, eventually, eventually_blocking};
use tokio::sync::Semaphore;
use tokio::time::sleep;

const SHRINK: u64 = if cfg!(debug_assertions) { 10 } else { 1 };
const LEASE: Duration = Duration::from_secs(2);
const PARTITIONS: usize = 8;
/// Each of the two splits has so many keys that give a row for every record. They reach every partition.
const PROBES: u64 = 32;
const PROBE_EVERY: Duration = Duration::from_millis(10);
/// What limits a worker that waits on I/O: its pool of connections to a slow service.
const POOL: usize = 32;
const CALL: Duration = Duration::from_millis(10);

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

#[tokio::main]
async fn main() -> Outcome<()> {
    if let [_, role, url, name, workers] = &std::env::args().collect::<Vec<_>>()[..]
        && role == "worker"
    {
        return work(url, name, workers.parse()?).await;
    }

    let keys = 100_000 / SHRINK;
    let [calm, moved, stayed] = pauses(keys).await?;
    heading(&format!(
        "One of two workers is killed, with {keys} keys and a lease of {LEASE:?} | Longest pause, ms"
    ));
    println!("| Tasks that move | {moved} |\n| The others | {stayed} |\n| Before the kill | {calm} |");

    heading("Keys | Recovery: ms from a worker's start to a row from every task");
    for keys in [10_000, 100_000, 1_000_000].map(|keys| keys / SHRINK) {
        println!("| {} | {} |", about(keys as f64), recovery(keys).await?.as_millis());
    }

    heading("Changed keys, of 16 bytes | The median commit, ms | Confirmed by a replica");
    for fields in [1, 1_000, 10_000] {
        let (memory, replica) = (commit_time(fields, 0).await?, commit_time(fields, 1).await?);
        println!("| {} | {memory:.2} | {replica:.2} |", about(fields as f64));
    }

    heading(&format!("Workers, each with {POOL} calls of {CALL:?} at once | Records a second | Ratio"));
    let mut alone = None;
    for workers in [1, 2, 4] {
        let rate = throughput(workers).await?;
        println!("| {workers} | {} | {:.2} |", about(rate), rate / *alone.get_or_insert(rate));
    }
    Ok(())
}

/// A record of the input is a range of keys. A row is a key, and the process that handled it.
async fn start(url: &str, name: &str) -> Outcome<JobHandle> {
    let (redis, job) = (Redis::connect(url).await?, Job::new(name).partitions(PARTITIONS).lease(LEASE));
    let input = job.read(redis.stream("in").partitions(2).json::<Range<u64>>());
    let keyed = input.flat_map(|keys| keys).key_by(|key| *key);
    let keys = if name == "counts" {
        keyed.running(aggregate::count()).map(|(key, _)| key).filter(|key| *key < 2 * PROBES)
    } else {
        let pool = Arc::new(Semaphore::new(POOL));
        keyed.map_async(Calls::concurrent(POOL), move |key| call(pool.clone(), key))
    };
    keys.map(|key| (key, process::id())).write(redis.stream("out").json());
    Ok(job.start(redis.store()).await?)
}

async fn call(pool: Arc<Semaphore>, key: u64) -> Result<u64, Cause> {
    let _connection = pool.acquire().await?;
    sleep(CALL).await;
    Ok(key)
}

async fn await_share(job: &JobHandle, workers: usize) {
    eventually("a fair share of the partitions", async || {
        let tasks = job.status().tasks;
        tasks.iter().filter(|task| task.here && task.split.is_none()).count() == PARTITIONS / workers
    })
    .await;
}

/// Prints a line once it has its share, and runs until its parent is gone.
async fn work(url: &str, name: &str, workers: usize) -> Outcome<()> {
    std::thread::spawn(|| {
        std::io::stdin().lines().for_each(drop);
        process::exit(0)
    });
    let job = start(url, name).await?;
    await_share(&job, workers).await;
    println!("ready");
    Ok(job.wait().await.map(drop)?)
}

/// It gets SIGKILL when dropped.
struct Worker(Child);

impl Worker {
    fn start(server: &Server, name: &str, workers: usize) -> Outcome<Self> {
        let mut command = process::Command::new(std::env::current_exe()?);
        command.args(["worker", &server.url(), name, &workers.to_string()]);
        Ok(Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?))
    }

    fn await_share(&mut self) -> Outcome<()> {
        let said = self.0.stdout.as_mut().and_then(|stdout| BufReader::new(stdout).lines().next());
        Ok(said.ok_or("a worker ended before it had its share")?.map(drop)?)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).expect("a child can be killed");
    }
}

/// A server, and the job's input and output on it.
struct Streams {
    server: Server,
    redis: Redis,
}

struct Row {
    at_ms: u64,
    key: u64,
    process: u32,
}

impl Streams {
    async fn start() -> Outcome<Self> {
        let server = Server::start();
        Ok(Self { redis: Redis::connect(&server.url()).await?, server })
    }

    /// The splits take the ranges in turn.
    async fn add(&self, keys: Range<u64>, keys_per_entry: u64) -> Outcome<()> {
        let add = |(index, start): (usize, u64)| {
            let range = format!(r#"{{"start":{start},"end":{}}}"#, keys.end.min(start + keys_per_entry));
            Command::new("XADD").key(format!("in:{}", index % 2)).arg(("*", "data", range))
        };
        let adds: Vec<_> = keys.clone().step_by(keys_per_entry as usize).enumerate().map(add).collect();
        Ok(self.redis.client().await?.pipeline(&adds).await?)
    }

    async fn fill_state(&self, job: &JobHandle, keys: u64) -> Outcome<()> {
        self.add(2 * PROBES..2 * PROBES + keys, 100).await?;
        let stored = || job.status().tasks.iter().map(|task| task.state_fields).sum::<u64>();
        eventually("the state to be stored", async || stored() >= keys).await;
        Ok(())
    }

    /// Sends rounds of probes, and waits for their rows.
    async fn probe(&self, time: Duration) -> Outcome<()> {
        let (start, mut expected) = (Instant::now(), self.written());
        loop {
            self.add(0..2 * PROBES, PROBES).await?;
            expected += 2 * PROBES;
            if start.elapsed() >= time {
                eventually("a row for each probe", async || self.written() == expected).await;
                return Ok(());
            }
            sleep(PROBE_EVERY).await;
        }
    }

    fn written(&self) -> u64 {
        self.server.query(&["XLEN", "out"])
    }

    fn rows(&self) -> Outcome<Vec<Row>> {
        let entries: Vec<(String, (String, String))> = self.server.query(&["XRANGE", "out", "-", "+"]);
        let row = |(id, (_, json)): (String, (String, String))| {
            let (key, process) = serde_json::from_str(&json)?;
            Ok(Row { at_ms: id.split_once('-').ok_or("an id has a dash")?.0.parse()?, key, process })
        };
        entries.into_iter().map(row).collect()
    }
}

/// The longest wait between two rows of a probe, in milliseconds: before the kill, for the probes that passed
/// through the killed worker, and for those that did not.
async fn pauses(keys: u64) -> Outcome<[u64; 3]> {
    let streams = Streams::start().await?;
    let mut victim = Worker::start(&streams.server, "counts", 2)?;
    let survivor = start(&streams.server.url(), "counts").await?;
    victim.await_share()?;
    await_share(&survivor, 2).await;
    streams.fill_state(&survivor, 2 * keys).await?;
    streams.probe(2 * LEASE).await?;

    let splits = survivor.status().tasks.into_iter().filter(|task| task.split.is_some());
    let split_stays: Vec<bool> = splits.map(|task| task.here).collect();
    let before_the_kill = streams.written() as usize;
    drop(victim);
    streams.probe(2 * LEASE).await?;

    let (mut calm, mut moved, mut stayed) = (0, None, None);
    let mut probes = BTreeMap::new();
    for (index, Row { at_ms, key, process }) in streams.rows()?.into_iter().enumerate() {
        let stays = process == process::id() && split_stays[(key / PROBES) as usize];
        let (last_ms, stays) = probes.entry(key).or_insert((at_ms, stays));
        let pause = at_ms - std::mem::replace(last_ms, at_ms);
        match (index < before_the_kill, *stays) {
            (true, _) => calm = calm.max(pause),
            (false, true) => stayed = stayed.max(Some(pause)),
            (false, false) => moved = moved.max(Some(pause)),
        }
    }
    Ok([calm, moved.ok_or("no probe moved")?, stayed.ok_or("every probe moved")?])
}

async fn recovery(keys: u64) -> Outcome<Duration> {
    let streams = Streams::start().await?;
    let first = start(&streams.server.url(), "counts").await?;
    streams.fill_state(&first, keys).await?;
    first.stop().await?;

    let started = Instant::now();
    let _second = Worker::start(&streams.server, "counts", 1)?;
    streams.probe(Duration::ZERO).await?;
    Ok(started.elapsed())
}

/// In milliseconds, until the commit is durable.
async fn commit_time(fields: u64, replicas: usize) -> Outcome<f64> {
    let primary = Server::start();
    let replica = Server::builder().config_line(&format!("replicaof 127.0.0.1 {}", primary.port()));
    let replicas: Vec<_> = (0..replicas).map(|_| replica.clone().start()).collect();
    eventually_blocking("the replica to sync", || replicas.iter().all(Server::is_in_sync));
    let store = Redis::connect(&primary.url()).await?.replicas(replicas.len()).store().into_store();
    let job = JobId { name: "commits".into(), generation: 0 };
    let lease = Lease { job, task: TaskId { stage: 0, index: 0 }, token: Token(1) };
    store.create_task(&lease.job, lease.task).await?;
    assert!(store.acquire(&lease, LEASE).await?);

    let (log, mut times) = (vec![0; fields as usize * 28], Vec::new());
    for epoch in 1..=101 {
        let added = vec![Blob { name: format!("log/{epoch}"), bytes: log.clone().into() }];
        let commit = Commit { epoch, added, ..Commit::default() };
        let start = Instant::now();
        store.commit(&lease, &commit).await?;
        times.push(start.elapsed());
    }
    times.sort();
    Ok(times[times.len() / 2].as_secs_f64() * 1e3)
}

async fn throughput(workers: usize) -> Outcome<f64> {
    let (streams, records) = (Streams::start().await?, 30_000 / SHRINK);
    let team = (0..workers).map(|_| Worker::start(&streams.server, "calls", workers));
    let mut team = team.collect::<Outcome<Vec<_>>>()?;
    team.iter_mut().try_for_each(Worker::await_share)?;

    let start = Instant::now();
    streams.add(0..records, 10).await?;
    eventually("a row for each record", async || streams.written() == records).await;
    Ok(records as f64 / start.elapsed().as_secs_f64())
}
