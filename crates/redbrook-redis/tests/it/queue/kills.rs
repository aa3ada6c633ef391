//! Four consumer processes, killed at random, on a server that is killed too.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, io, thread};

use redbrook_core::{Backoff, Message};
use redbrook_queue::{Consumer, Json, Order, Outcome, Producer, Received};
use redbrook_testkit::{Server, eventually};

use super::support::*;
use crate::support::persist;

const ROUND: u32 = 10_000;
const PARTITIONS: u32 = 4;
const KEYS: u32 = 97;
/// The URL, the consumer's name, the path of the log and whether to keep order, a line each.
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
    fn start(url: &str, name: String, log: &Path, is_ordered: bool) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--ignored", "--exact", "queue::kills::a_consumer_process", "--nocapture"]);
        command
            .env(ORDERS, format!("{url}\n{name}\n{}\n{is_ordered}", log.display()))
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
#[ignore = "it is the child process of the tests below"]
async fn a_consumer_process() {
    let Ok(orders) = env::var(ORDERS) else { return };
    let [url, name, log, is_ordered] = orders.lines().collect::<Vec<_>>()[..] else { panic!("{orders}") };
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
    let order = if is_ordered == "true" { Order::Key } else { Order::Any };
    consumer.order(order).retry(retry).claim_after(Duration::from_secs(5)).run(handler).await.unwrap();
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
    run_through_kills(100_000, false).await;
}

/// After a fault a key may go back some way, but then it repeats all that followed.
#[tokio::test(flavor = "multi_thread")]
async fn keys_keep_their_order() {
    let messages = if redbrook_testkit::soak() { 100_000 } else { 30_000 };
    let handled = run_through_kills(messages, true).await;
    for key in 0..KEYS {
        let sent: Vec<_> = (key..messages).step_by(KEYS as usize).filter(|number| !is_bad(*number)).collect();
        let mut next = 0;
        for number in handled.iter().filter(|number| *number % KEYS == key) {
            let place = sent.binary_search(number).unwrap();
            assert!(place <= next, "{number} was handled before {}", sent[next]);
            next = place + 1;
        }
        assert_eq!(next, sent.len(), "an old message of key {key} had the last word");
    }
}

/// Checks that each message is handled or given up, and each repeat excused. Gives the numbers as they were handled.
async fn run_through_kills(messages: u32, is_ordered: bool) -> Vec<u32> {
    let seed = if redbrook_testkit::soak() { fastrand::u64(..) } else { 6 };
    println!("seed {seed}");
    let mut dice = fastrand::Rng::with_seed(seed);
    let (mut orders, log) =
        (Orders::on(Server::builder().durable().start()), tempfile::NamedTempFile::new().unwrap());
    orders.partition(PARTITIONS).await;
    orders.group.create(&redbrook_core::broker::Start::Beginning).await.unwrap();
    let url = orders.server.url();
    let start = |name| Process::start(&url, name, log.path(), is_ordered);
    let mut processes: Vec<_> = (0..4).map(|index| start(format!("first-{index}"))).collect();

    let mut excuses = HashMap::<String, usize>::new();
    let mut excuse =
        |entries: Vec<String>| entries.into_iter().for_each(|entry| *excuses.entry(entry).or_default() += 1);
    let (producer, rounds) = (Producer::new(orders.broker.clone(), TOPIC), messages / ROUND);
    for round in 0..rounds {
        persist(async || orders.group.stats().await).await;
        for number in round * ROUND..(round + 1) * ROUND {
            let message = Message::new(number.to_string()).with_key((number % KEYS).to_string());
            producer.enqueue(message).await.unwrap();
        }
        producer.flush().await.unwrap();
        let left = dice.u64(2000..ROUND.into());
        eventually("progress", async || orders.group.stats().await.unwrap().lag <= left).await;

        let victim = processes.swap_remove(dice.usize(..4));
        let name = victim.name.clone();
        drop(victim);
        excuse(in_flight(&orders.server, Some(&name)));
        processes.push(start(if dice.bool() { name } else { format!("later-{round}") }));
        if round == rounds / 2 {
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
        runs.len() == handled.len() && handled == (0..messages).filter(|number| !is_bad(*number)).collect()
    );
    let dead = orders
        .dead()
        .await
        .into_iter()
        .map(|letter| serde_json::from_slice(&letter.message.payload.unwrap()).unwrap());
    let mut dead: Vec<u32> = dead.collect();
    dead.sort_unstable();
    assert_eq!(dead, (0..messages).filter(|number| is_bad(*number)).collect::<Vec<_>>());
    assert!(!excuses.is_empty(), "no fault met a message in flight");
    println!("{} in flight at a fault, {} repeats", excuses.len(), log.lines().count() - runs.len());
    log.lines().map(|line| line.split_once(' ').unwrap().0.parse().unwrap()).collect()
}
