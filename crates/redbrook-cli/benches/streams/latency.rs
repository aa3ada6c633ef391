//! The time from `XADD` to a visible result, through a shuffle, beside a bare relay.
//!
//! Records are due on a fixed schedule, and time runs from when each was due, so a stall counts for all that it holds up.

use std::collections::HashMap;
use std::thread;
use std::time::{Duration, Instant};

use redbrook_testkit::figures::{about, heading, setting};
use redis::Connection;

use crate::support::{Outcome, Site};

const INTERVAL: Duration = Duration::from_micros(200);
const RECORDS: u32 = if cfg!(debug_assertions) { 2_000 } else { 55_000 };
const WARM_UP: usize = RECORDS as usize / 11;
const JOB: &str = "
name: latest
source:
  stream: {key: in}
  fields: {n: int}
steps:
  - running: {by: [shop], aggregate: {n: max(n)}}
sinks:
  - stream: {key: out}
";

type Entry = (String, HashMap<String, String>);

pub(crate) fn report(run: &str) -> Outcome<()> {
    let site = Site::new()?;
    let connection = site.server.connect()?;
    let relaying = thread::spawn(|| relay(connection));
    let bare = measure(&site)?;
    relaying.join().expect("the relay ends")?;

    let site = Site::new()?;
    site.write_job(JOB)?;
    site.run(&format!("{run} --catch-up"))?;
    let _job = site.start(run)?;
    let ours = measure(&site)?;

    heading("Latency at 5,000 a second | The job, ms | A bare relay, ms | Ratio");
    for (name, rank) in [("Median", 50), ("99th percentile", 99)] {
        let [ours, bare] = [&ours, &bare].map(|delays| delays[delays.len() * rank / 100].as_secs_f64() * 1e3);
        println!("| {name} | {} | {} | {:.1} |", about(ours), about(bare), ours / bare);
    }
    Ok(())
}

/// Each record's delay, in rising order.
fn measure(site: &Site) -> Outcome<Vec<Duration>> {
    let (sender, mut watcher, start) = (site.server.connect()?, site.server.connect()?, Instant::now());
    let sending = thread::spawn(move || send(sender, start));
    let (mut delays, mut after) = (vec![None; RECORDS as usize], "0".to_owned());
    let mut missing = RECORDS;
    while missing > 0 {
        let rows = next_entries(&mut watcher, "out", &mut after)?;
        let now = start.elapsed();
        for (_, row) in rows {
            let n: u32 = row["n"].parse()?;
            assert!(delays[n as usize].replace(now - n * INTERVAL).is_none(), "row {n} came twice");
            missing -= 1;
        }
    }
    sending.join().expect("the sender ends")?;
    let mut delays = Vec::from_iter(delays.into_iter().skip(WARM_UP).flatten());
    delays.sort();
    Ok(delays)
}

fn send(mut connection: Connection, start: Instant) -> Outcome<()> {
    let (mut n, keys) = (0, setting("KEYS", 1_000));
    while n < RECORDS {
        thread::sleep((n * INTERVAL).saturating_sub(start.elapsed()));
        let mut adds = redis::pipe();
        while n < RECORDS && n * INTERVAL <= start.elapsed() {
            adds.cmd("XADD").arg(("in", "*", "shop", n % keys, "n", n));
            n += 1;
        }
        adds.exec(&mut connection)?;
    }
    Ok(())
}

fn relay(mut connection: Connection) -> Outcome<()> {
    let (mut relayed, mut after) = (0, "0".to_owned());
    while relayed < RECORDS {
        let mut adds = redis::pipe();
        for (_, fields) in next_entries(&mut connection, "in", &mut after)? {
            adds.cmd("XADD").arg(("out", "*", fields));
            relayed += 1;
        }
        adds.exec(&mut connection)?;
    }
    Ok(())
}

fn next_entries(connection: &mut Connection, stream: &str, after: &mut String) -> Outcome<Vec<Entry>> {
    let reply: Option<Vec<redis::Value>> =
        redis::cmd("XREAD").arg(("BLOCK", 20_000, "STREAMS", stream, &*after)).query(connection)?;
    let (_, entries): (String, Vec<redis::Value>) =
        redis::from_redis_value(reply.ok_or("nothing came")?.remove(0))?;
    let entries: Vec<Entry> = entries.into_iter().map(redis::from_redis_value).collect::<Result<_, _>>()?;
    after.clone_from(&entries[entries.len() - 1].0);
    Ok(entries)
}
