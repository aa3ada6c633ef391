//! Four consumer processes, killed at random, on a server that is killed too.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, io, thread};

use redbrook_core::Backoff;
use redbrook_queue::{Consumer, Json, Outcome, Received};
use redbrook_testkit::{Server, eventually};

use super::support::*;
use crate::support::persist;

const MESSAGES: u32 = 100_000;
const ROUNDS: u32 = 10;
const PARTITIONS: u32 = 4;
/// The URL, the consumer's name and the path of the log, a line each.
const ORDERS: &str = "REDBROOK_TEST_CONSUMER";

fn is_bad(number: u32) -> bool {
    number % 1000 == 7
}

/// This test binary, running [`a_consumer_process`].
struct Process {
    name: String,
    child: Child,
}

impl Process {
    fn start(url: &str, name: String, log: &Path) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--ignored", "--exact", "queue::kills::a_consumer_process", "--nocapture"]);
        command
            .env(ORDERS, format!("{url}\n{name}\n{}", log.display()))
            .stdin(Stdio::piped())
            .stdout(Stdio::null());
        Self { name, child: command.spawn().unwrap() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}

#[tokio::test]
#[ignore = "it is the child process of the test below"]
async fn a_consumer_process() {
    let Ok(orders) = env::var(ORDERS) else { return };
    let [url, name, log] = orders.lines().collect::<Vec<_>>()[..] else { panic!("{orders}") };
    // It must not outlive a parent that is killed.
    thread::spawn(|| std::process::exit(io::stdin().lines().count() as i32));
    let log = File::options().append(true).open(log).unwrap();
    let handler = async |Json(number): Json<u32>, message: Received| {
        if is_bad(number) {
            return Outcome::reject();
        } else if number % 100 == 3 && message.attempt() == 1 {
            return Outcome::retry();
        }
        (&log).write_all(format!("{number} {} {}\n", message.partition(), message.id()).as_bytes()).unwrap();
        Outcome::ack()
    };
    let consumer = Consumer::new(broker(url), TOPIC, GROUP).name(name).concurrency(16).prefetch(200);
    let retry = Backoff::fixed(Duration::from_millis(20));
    consumer.retry(retry).claim_after(Duration::from_secs(5)).run(handler).await.unwrap();
}

/// The partition and id of each pending entry, of one consumer or of all.
fn in_flight(server: &Server, consumer: Option<&str>) -> Vec<String> {
    let of_partition = |partition| {
        let stream = format!("{TOPIC}:{partition}");
        let command = [&["XPENDING", &stream, GROUP, "-", "+", "100000"], consumer.as_slice()].concat();
        let pending: Vec<(String, String, u64, u64)> = server.query(&command);
        pending.into_iter().map(move |(id, ..)| format!("{partition} {id}"))
    };
    (0..PARTITIONS).flat_map(of_partition).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn none_of_100_000_is_lost_and_only_those_in_flight_at_a_fault_repeat() {
    let seed = if redbrook_testkit::soak() { fastrand::u64(..) } else { 6 };
    println!("seed {seed}");
    let mut dice = fastrand::Rng::with_seed(seed);
    let (mut orders, log) =
        (Orders::on(Server::builder().durable().start()), tempfile::NamedTempFile::new().unwrap());
    orders.partition(PARTITIONS).await;
    orders.group.create(&redbrook_core::broker::Start::Beginning).await.unwrap();
    let url = orders.server.url();
    let start = |name| Process::start(&url, name, log.path());
    let mut processes: Vec<_> = (0..4).map(|index| start(format!("first-{index}"))).collect();

    let mut excuses = HashMap::<String, usize>::new();
    let mut excuse =
        |entries: Vec<String>| entries.into_iter().for_each(|entry| *excuses.entry(entry).or_default() += 1);
    for round in 0..ROUNDS {
        let size = MESSAGES / ROUNDS;
        persist(async || orders.group.stats().await).await;
        orders.send(round * size..(round + 1) * size).await;
        let left = dice.u64(2000..size.into());
        eventually("progress", async || orders.group.stats().await.unwrap().lag <= left).await;

        let victim = processes.swap_remove(dice.usize(..4));
        let name = victim.name.clone();
        drop(victim);
        excuse(in_flight(&orders.server, Some(&name)));
        processes.push(start(if dice.bool() { name } else { format!("later-{round}") }));
        if round == ROUNDS / 2 {
            // Nothing changes between the listing and the kill.
            orders.server.query::<()>(&["CLIENT", "PAUSE", "60000", "WRITE"]);
            excuse(in_flight(&orders.server, None));
            orders.server.kill();
            orders.server.restart();
        }
    }
    eventually("the end", async || {
        orders.group.stats().await.is_ok_and(|stats| stats.lag + stats.pending == 0)
    })
    .await;
    assert!(
        processes.iter_mut().all(|process| process.child.try_wait().unwrap().is_none()),
        "a consumer failed"
    );

    let (log, mut runs) = (fs::read_to_string(log.path()).unwrap(), HashMap::<_, usize>::new());
    log.lines().for_each(|line| *runs.entry(line.split_once(' ').unwrap()).or_default() += 1);
    for ((number, entry), count) in &runs {
        assert!(
            *count <= 1 + excuses.get(*entry).unwrap_or(&0),
            "message {number} was handled {count} times"
        );
    }
    let handled: HashSet<u32> = runs.keys().map(|(number, _)| number.parse().unwrap()).collect();
    assert!(
        runs.len() == handled.len() && handled == (0..MESSAGES).filter(|number| !is_bad(*number)).collect()
    );
    let dead = orders
        .dead()
        .await
        .into_iter()
        .map(|letter| serde_json::from_slice(&letter.message.payload.unwrap()).unwrap());
    let mut dead: Vec<u32> = dead.collect();
    dead.sort_unstable();
    assert_eq!(dead, (0..MESSAGES).filter(|number| is_bad(*number)).collect::<Vec<_>>());
    assert!(!excuses.is_empty(), "no fault met a message in flight");
    println!("{} in flight at a fault, {} repeats", excuses.len(), log.lines().count() - runs.len());
}
