//! A worker process that is killed, again and again, in the middle of a snapshot.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{env, io, thread};

use redbrook_core::store::Commit;
use redbrook_flow::aggregate::sum;
use redbrook_flow::{Items, Job, Windows};
use redbrook_redis::Redis;
use redbrook_testkit::{FaultyStore, Server};

use crate::support::*;

const KEYS: u64 = 8_000;
const KILLS: usize = 4;
/// The URL, and at which commit in the middle of a snapshot to hang, a line each.
const ORDERS: &str = "REDBROOK_TEST_WORKER";
const HANGS: &str = "it hangs in a snapshot";

/// Each key takes a kilobyte, and stays until its third record comes, a third of the input after the second.
fn job(redis: &Redis) -> Job {
    let job = Job::new("thirds").partitions(1).lease(Duration::from_secs(2)).snapshot_every(500_000);
    job.read(Items::new(0..3 * KEYS))
        .key_by(|number| format!("{:01000}", number % KEYS))
        .window(Windows::count(3))
        .aggregate(sum(|number: &u64| *number))
        .map(|window| window.value)
        .write(redis.stream("sums").json());
    job
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "it is the child process of the test below"]
async fn a_worker_process() {
    let Ok(orders) = env::var(ORDERS) else { return };
    let (url, last) = orders.split_once('\n').unwrap();
    // It must not outlive a parent that is killed.
    thread::spawn(|| std::process::exit(io::stdin().lines().count() as i32));
    let (redis, last, seen) = (Redis::new(url).unwrap(), last.parse::<usize>().unwrap(), AtomicUsize::new(0));
    let hang = move |commit: &Commit| {
        let first = commit.added.first().map_or("", |blob| &blob.name);
        let continues_a_snapshot = first.starts_with("snapshot/") && !first.ends_with("/1");
        if continues_a_snapshot && seen.fetch_add(1, Ordering::Relaxed) == last {
            println!("{HANGS}");
            loop {
                thread::park();
            }
        }
    };
    job(&redis).run(FaultyStore::observing(redis.store(), hang)).await.unwrap();
}

fn blob_names(server: &Server) -> Vec<String> {
    let keys: Vec<String> = server.query(&["KEYS", "*:1.0}:blobs"]);
    keys.iter().flat_map(|key| server.query::<Vec<String>>(&["HKEYS", key])).collect()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn kills_in_the_middle_of_snapshots_lose_nothing_and_leave_nothing() {
    let (server, redis) = started();
    for kill in 0..KILLS {
        let mut worker = Command::new(env::current_exe().unwrap());
        worker.args(["--ignored", "--exact", "snapshots::a_worker_process", "--nocapture"]);
        worker.env(ORDERS, format!("{}\n{}", server.url(), kill * 12));
        let mut worker = worker.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(worker.stdout.take().unwrap()).lines();
        let hangs = lines.any(|line| line.unwrap().ends_with(HANGS));
        worker.kill().and_then(|()| worker.wait()).unwrap();
        assert!(hangs, "worker {kill} ended by itself");

        let names = blob_names(&server);
        let firsts =
            names.iter().filter(|name| name.starts_with("snapshot/")).filter_map(|it| it.strip_suffix("/1"));
        let unfinished = firsts.filter(|snapshot| !names.contains(&format!("{snapshot}/0")));
        assert!(unfinished.count() > 0, "{names:?}");
    }
    assert_eq!(job(&redis).run(redis.store()).await.unwrap().total.read, 3 * KEYS);

    let mut sums: Vec<u64> = payloads(&redis, "sums").await.iter().map(|sum| sum.parse().unwrap()).collect();
    sums.sort_unstable();
    assert!(sums.into_iter().eq((0..KEYS).map(|key| 3 * key + 3 * KEYS)));
    assert_eq!(blob_names(&server), [""; 0]);
}
