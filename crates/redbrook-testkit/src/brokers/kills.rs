//! 20,000 messages through consumer processes that are killed, on a broker that goes away.
//!
//! The processes are the test binary itself, running the same test, which therefore starts with
//! `if let Some(url) = kills::child_url() { return kills::consume(connect(&url)).await }`.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use redbrook_core::Backoff;
use redbrook_core::broker::{Broker, DeadLetterQueue};
use redbrook_queue::{Consumer, Json, Outcome, Received};

use super::rig::{GROUP, Rig};
use crate::eventually;
use crate::process::Process;

const MESSAGES: u32 = 20_000;
const ROUNDS: u32 = 4;
const PROCESSES: usize = 3;

const URL: &str = "REDBROOK_CHILD_BROKER";
const TOPIC: &str = "REDBROOK_CHILD_TOPIC";
const LOG: &str = "REDBROOK_CHILD_LOG";
const PLACE: &str = "REDBROOK_CHILD_PLACE";

fn is_bad(number: u32) -> bool {
    number % 1000 == 7
}

/// The broker's URL, if this is one of the processes that [`none_is_lost`] starts.
pub fn child_url() -> Option<String> {
    std::env::var(URL).ok()
}

/// What such a process does until it is killed.
pub async fn consume(broker: impl Broker) {
    let [topic, log, place] = [TOPIC, LOG, PLACE].map(|name| std::env::var(name).unwrap());
    let log = File::options().append(true).open(log).unwrap();
    let handler = async |Json(number): Json<u32>, message: Received| {
        // Uneven, so that a kill finds later messages done and earlier ones running.
        tokio::time::sleep(Duration::from_millis(u64::from(number % 13))).await;
        if is_bad(number) {
            return Outcome::reject();
        } else if number % 100 == 3 && message.attempt() == 1 {
            return Outcome::retry();
        }
        (&log).write_all(format!("{number:05} {place}\n").as_bytes()).unwrap();
        Outcome::ack()
    };
    let consumer = Consumer::new(broker, topic, GROUP).concurrency(16).prefetch(200);
    consumer.retry(Backoff::fixed(Duration::from_millis(50))).run(handler).await.unwrap();
}

/// Each number that was handled, with the place of the process that did it.
fn handled(log: &Path) -> Vec<(u32, usize)> {
    let log = fs::read_to_string(log).unwrap();
    let whole_lines = log[..log.rfind('\n').unwrap_or(0)].lines();
    whole_lines.map(|line| (line[..5].parse().unwrap(), line[6..].parse().unwrap())).collect()
}

/// Kills a busy consumer in each round, and calls `outage` in the middle of one. Every message must end up handled or
/// among the dead letters. `test` is the full name of the calling test.
pub async fn none_is_lost(rig: &Rig, test: &str, url: &str, outage: impl AsyncFnOnce()) {
    let (topic, scratch) = (rig.topic(6, &[GROUP]).await, tempfile::tempdir().unwrap());
    let log = scratch.path().join("handled");
    File::create(&log).unwrap();
    let start = |place: usize| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", test, "--nocapture"]).stdout(Stdio::null());
        command.env(URL, url).env(TOPIC, &topic).env(LOG, &log).env(PLACE, place.to_string());
        Process::spawn(&mut command, scratch.path())
    };
    let mut processes: Vec<_> = (0..PROCESSES).map(start).collect();
    let reach = async |processes: &mut [Process], count: u32| {
        eventually(&format!("{count} messages to be handled"), async || {
            assert!(!processes.iter_mut().any(Process::has_exited), "a consumer ended by itself");
            tokio::time::sleep(Duration::from_millis(40)).await;
            handled(&log).iter().map(|line| line.0).collect::<BTreeSet<_>>().len() >= count as usize
        })
        .await;
    };

    let (size, mut outage) = (MESSAGES / ROUNDS, Some(outage));
    for round in 0..ROUNDS {
        rig.send_numbers(&topic, round * size..(round + 1) * size).await;
        reach(&mut processes, round * size + size / 4).await;
        let (_, busy) = handled(&log).pop().unwrap();
        // Dropping a process sends it SIGKILL.
        drop(processes.remove(busy));
        processes.insert(busy, start(busy));
        if let Some(outage) = outage.take_if(|_| round == ROUNDS / 2) {
            outage().await;
        }
    }

    let (bad, good): (BTreeSet<u32>, BTreeSet<u32>) = (0..MESSAGES).partition(|&number| is_bad(number));
    reach(&mut processes, good.len() as u32).await;
    let lines = handled(&log);
    assert_eq!(lines.iter().map(|line| line.0).collect::<BTreeSet<_>>(), good);
    let queue = DeadLetterQueue::new(&topic, GROUP);
    eventually("each rejected message to be a dead letter", async || {
        let letters = rig.broker.dead_letters(&queue, None, 1000).await.unwrap_or_default();
        let payloads = letters.into_iter().map(|letter| letter.message.payload.unwrap());
        payloads.map(|text| str::from_utf8(&text).unwrap().parse().unwrap()).collect::<BTreeSet<u32>>() == bad
    })
    .await;
    println!("{} of {MESSAGES} messages were handled again", lines.len() - good.len());
}
