//! A keyed window over a backlog in four streams, beside a loop of `XREAD` that does nothing with the entries.

use std::time::{Duration, Instant};

use redbrook::client::resp::{Cursor, Token};
use redbrook::client::{Client, Command};
use redbrook_testkit::Server;
use redbrook_testkit::figures::{about, heading, median, setting};

use crate::support::{Outcome, Site};

const STREAMS: u64 = 4;
const ROUNDS: usize = 3;
/// One window holds every record, so that every key stays live to the end.
const JOB: &str = "
name: totals
source:
  stream: {key: orders, partitions: 4, format: json}
  time: {field: ts, unit: ms, max_delay: 5s}
steps:
  - window: {tumble: 1d, by: [shop], aggregate: {orders: count(*), total: sum(amount)}}
sinks:
  - stream: {key: totals}
";

pub(crate) async fn report(run: &str) -> Outcome<()> {
    let records = setting("RECORDS", if cfg!(debug_assertions) { 20_000 } else { 4_000_000 });
    heading(
        "Live keys | Records a second | A bare `XREAD` loop | Ratio | To the first row | Longest call, ms",
    );
    let mut first = None;
    for keys in [setting("KEYS", 1_000), 1_000_000] {
        let site = Site::new()?;
        let client = Client::connect(&site.server.url()).await?;
        site.write_job(JOB)?;
        let expected = fill(&client, records, keys).await?;
        let (mut ours, mut bare, mut longest_call) = (Vec::new(), Vec::new(), Duration::ZERO);
        for _ in 0..ROUNDS {
            let start = Instant::now();
            assert_eq!(read_all(&client).await?, records);
            bare.push(records as f64 / start.elapsed().as_secs_f64());

            log_slow_calls(&site.server);
            let start = Instant::now();
            site.run(&format!("{run} --drain"))?;
            ours.push(records as f64 / start.elapsed().as_secs_f64());
            longest_call = longest_call.max(slowest_call(&site.server));
            assert!(take_totals(&client, keys).await? == expected, "the job's rows are wrong");
            site.run("job delete totals")?;
        }
        let (ours, bare) = (median(ours), median(bare));
        let [keys, rate, theirs] = [keys as f64, ours, bare].map(about);
        let longest_call =
            if longest_call.is_zero() { "under 1".into() } else { about(longest_call.as_secs_f64() * 1e3) };
        println!(
            "| {keys} | {rate} | {theirs} | {:.2} | {:.2} | {longest_call} |",
            ours / bare,
            ours / *first.get_or_insert(ours)
        );
    }
    Ok(())
}

/// Starts a new log of the calls that take a millisecond or more.
fn log_slow_calls(server: &Server) {
    server.query::<()>(&["CONFIG", "SET", "slowlog-log-slower-than", "1000", "slowlog-max-len", "1000000"]);
    server.query::<()>(&["SLOWLOG", "RESET"]);
}

fn slowest_call(server: &Server) -> Duration {
    let log: Vec<Vec<redis::Value>> = server.query(&["SLOWLOG", "GET", "-1"]);
    let micros = log.iter().map(|entry| redis::from_redis_value(entry[2].clone()).expect("it is a number"));
    Duration::from_micros(micros.max().unwrap_or(0))
}

/// Gives each key's orders and total.
async fn fill(client: &Client, records: u64, keys: usize) -> Outcome<Vec<(u64, u64)>> {
    let note = "x".repeat(setting("PAYLOAD", 104_usize).saturating_sub(68));
    let (mut random, mut expected) = (fastrand::Rng::with_seed(1), vec![(0, 0); keys]);
    for first in (0..records).step_by(2_000) {
        let adds = (first..records.min(first + 2_000)).map(|id| {
            let (shop, amount, ts) = (random.usize(..keys), random.u64(..1_000), 1_700_000_000_000 + id / 10);
            expected[shop] = (expected[shop].0 + 1, expected[shop].1 + amount);
            let data =
                format!(r#"{{"id":{id},"shop":"s{shop}","ts":{ts},"amount":{amount},"note":"{note}"}}"#);
            Command::new("XADD").key(format!("orders:{}", id % STREAMS)).arg(("*", "data", data))
        });
        client.pipeline::<()>(Vec::from_iter(adds)).await?;
    }
    Ok(expected)
}

/// As fast as such a loop gets: it scans each reply in place, for the last id alone.
async fn read_all(client: &Client) -> Outcome<u64> {
    let mut entries = 0;
    for stream in 0..STREAMS {
        let mut after = b"0".to_vec();
        loop {
            let read = Command::new("XREAD").arg(("COUNT", 2_000, "STREAMS")).key(format!("orders:{stream}"));
            let reply = client.call_raw(read.arg(&after[..])).await?;
            let (mut cursor, mut last) = (Cursor::new(&reply), &[][..]);
            if cursor.token()? == Token::Null {
                break;
            }
            cursor.skip()?;
            for _ in 0..cursor.array()? {
                cursor.array()?;
                last = cursor.bytes()?;
                cursor.skip()?;
                entries += 1;
            }
            after = last.to_vec();
        }
    }
    Ok(entries)
}

async fn take_totals(client: &Client, keys: usize) -> Outcome<Vec<(u64, u64)>> {
    type Rows = Vec<(String, std::collections::HashMap<String, String>)>;
    let (mut totals, mut from) = (vec![(0, 0); keys], "-".to_owned());
    loop {
        let rows: Rows =
            client.call(Command::new("XRANGE").key("totals").arg((&from, "+", "COUNT", 5_000))).await?;
        let Some((last, _)) = rows.last() else { break };
        from = format!("({last}");
        for (_, row) in rows {
            let total = &mut totals[row["shop"][1..].parse::<usize>()?];
            assert_eq!(*total, (0, 0), "a row came twice");
            *total = (row["orders"].parse()?, row["total"].parse()?);
        }
    }
    client.call::<()>(Command::new("DEL").key("totals")).await?;
    Ok(totals)
}
