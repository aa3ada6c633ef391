//! The size of commits on a real Valkey, beside a long list and when many windows close at once.

use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use redbrook_core::Timestamp;
use redbrook_core::store::Commit;
use redbrook_flow::aggregate::count;
use redbrook_flow::process::Declarations;
use redbrook_flow::{Collect, Items, Job, JobHandle, Tumbling};
use redbrook_redis::Redis;
use redbrook_testkit::figures::{about, heading};
use redbrook_testkit::{FaultyStore, Server, eventually};

use crate::Outcome;

const PUSHES: usize = 101;

pub(crate) async fn report_long_list(items: u32) -> Outcome<()> {
    heading("Items in a key's list | Bytes in the commit of one more | Median ms to its delivered result");
    push_to_list_of(items / 1_000).await?;
    push_to_list_of(items).await
}

async fn push_to_list_of(items: u32) -> Outcome<()> {
    let server = Server::start();
    let (job, input, lengths) = (Job::new("list").partitions(1), Items::open(1), Collect::new());
    let mut declare = Declarations::new();
    let list = declare.list::<u32>("items");
    job.read(input.clone())
        .key_by(|_| ())
        .process(declare)
        .each(move |&item: &u32, cx| {
            list.push(cx, &item);
            if item == items {
                cx.emit(list.len(cx));
            }
            Ok(())
        })
        .write(lengths.clone());
    let (job, commits) = start_filled(job, &Redis::connect(&server.url()).await?, &input, items).await?;

    let mut times = Vec::new();
    for pushed in 1..=PUSHES {
        let start = Instant::now();
        input.extend(0, [items]);
        assert_eq!(lengths.wait_for(pushed).await.last(), Some(&(items as usize + pushed)));
        times.push(start.elapsed());
    }
    job.stop().await?;
    times.sort();
    let (Sizes { bytes, .. }, median) = (Sizes::largest(&commits), times[PUSHES / 2]);
    println!("| {} | {bytes} | {:.2} |", about(items.into()), median.as_secs_f64() * 1e3);
    Ok(())
}

pub(crate) async fn report_closing_windows(windows: u32) -> Outcome<()> {
    let server =
        Server::builder().args(["--slowlog-log-slower-than", "100", "--slowlog-max-len", "100000"]).start();
    let redis = Redis::connect(&server.url()).await?;
    let (job, input) = (Job::new("closing").partitions(1), Items::open(1));
    // Each record has a key of its own in the first minute, until one from the next closes them all.
    job.read(input.clone())
        .event_time(move |&key| Timestamp::from_secs(if key < windows { 0 } else { 60 }), Duration::ZERO)
        .key_by(|&key| key)
        .window(Tumbling::minutes(1))
        .aggregate(count())
        .map(|minute| (minute.key, minute.value))
        .write(redis.stream("rows").json());
    let (job, commits) = start_filled(job, &redis, &input, windows).await?;
    let written = || server.query::<u32>(&["XLEN", "rows"]);
    assert_eq!(written(), 0);
    server.query::<()>(&["SLOWLOG", "RESET"]);

    let start = Instant::now();
    input.extend(0, [windows]);
    eventually("every window to close", async || job.status().run.written == u64::from(windows)).await;
    job.commit_now().await?;
    let took = start.elapsed();
    job.stop().await?;
    assert_eq!(written(), windows);

    let Sizes { commits, bytes } = Sizes::largest(&commits);
    heading("Windows that close at once | Seconds | Commits | Most bytes in one | Longest call, ms");
    let [windows, bytes] = [windows.into(), bytes as f64].map(about);
    let [seconds, slowest] = [took.as_secs_f64(), slowest_call(&server).as_secs_f64() * 1e3].map(about);
    println!("| {windows} | {seconds} | {commits} | {bytes} | {slowest} |");
    Ok(())
}

/// Starts a job and takes it through the records `0..records`. Gives the sizes of its commits from then on.
async fn start_filled(
    job: Job,
    redis: &Redis,
    input: &Items<u32>,
    records: u32,
) -> Outcome<(JobHandle, Receiver<Sizes>)> {
    let (sizes, commits) = mpsc::channel();
    // Sending fails only once the sizes have been reported.
    let job = job
        .start(FaultyStore::observing(redis.store(), move |commit| _ = sizes.send(Sizes::of(commit))))
        .await?;
    input.extend(0, 0..records);
    eventually("the records to be read", async || job.status().run.read == u64::from(records)).await;
    job.commit_now().await?;
    commits.try_iter().for_each(drop);
    Ok((job, commits))
}

fn slowest_call(server: &Server) -> Duration {
    type Entry = (u64, u64, u64, Vec<Vec<u8>>, String, String);
    let entries: Vec<Entry> = server.query(&["SLOWLOG", "GET", "-1"]);
    Duration::from_micros(entries.iter().map(|(_, _, micros, ..)| *micros).max().unwrap_or(0))
}

#[derive(Default)]
struct Sizes {
    commits: usize,
    /// Of state, output and progress.
    bytes: usize,
}

impl Sizes {
    fn of(commit: &Commit) -> Self {
        let payloads =
            commit.added.iter().map(|blob| &blob.bytes).chain(&commit.output).chain([&commit.progress]);
        Self { commits: 1, bytes: payloads.map(|payload| payload.len()).sum() }
    }

    fn largest(commits: &Receiver<Self>) -> Self {
        commits.try_iter().fold(Self::default(), |a, b| Self {
            commits: a.commits + b.commits,
            bytes: a.bytes.max(b.bytes),
        })
    }
}
