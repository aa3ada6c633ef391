//! What the file source costs for each record, beside a plain loop over a `BufReader` that does less.

use std::fs::{self, File};
use std::hint::black_box;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::time::Instant;

use redbrook_connectors::file::FileSource;
use redbrook_connectors::format::{self, Format};
use redbrook_core::source::{Extent, Flow, Reader, Source, Split};
use redbrook_core::{Cause, Decoder, JobId};
use serde::Deserialize;

const RECORDS: usize = 2_000_000;

#[derive(Deserialize)]
struct Order {
    ts: i64,
    amount: i64,
}

/// Leaves only the source's own work.
struct Length;

impl Decoder<usize> for Length {
    fn decode(&self, line: &[u8]) -> Result<usize, Cause> {
        Ok(line.len())
    }
}

fn plain_loop(path: &Path, each: impl Fn(&str)) -> f64 {
    let (start, mut line) = (Instant::now(), String::new());
    let mut file = BufReader::with_capacity(256 << 10, File::open(path).unwrap());
    while file.read_line(&mut line).unwrap() > 0 {
        each(&line);
        line.clear();
    }
    start.elapsed().as_nanos() as f64 / RECORDS as f64
}

async fn source<T: Send + 'static>(path: &Path, format: impl Into<Format<T>>, each: impl Fn(&T)) -> f64 {
    let start = Instant::now();
    let split = Split::new(JobId { name: "bench".into(), generation: 0 }, "orders", None, Extent::All);
    let (mut reader, mut count) = (FileSource::new(path, format).open(split).await.unwrap(), 0);
    loop {
        let batch = reader.read(4096).await.unwrap();
        batch.records.iter().for_each(&each);
        count += batch.records.len();
        if batch.flow == Flow::Ended {
            assert_eq!(count, RECORDS);
            return start.elapsed().as_nanos() as f64 / RECORDS as f64;
        }
    }
}

fn report(what: &str, source: f64, plain: f64) {
    println!("| {what} | {source:.0} | {plain:.0} | {:.2} |", source / plain);
}

fn keep(order: &Order) {
    black_box(order.ts + order.amount);
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let folder = tempfile::tempdir().unwrap();
    let (json, csv) = (folder.path().join("orders.jsonl"), folder.path().join("orders.csv"));
    let (mut lines, mut rows) = (String::new(), String::from("id,shop,ts,amount,region,note\n"));
    for id in 0..RECORDS {
        let (shop, ts, amount) = (id % 10_000, 1_700_000_000_000 + id, id % 1000);
        lines += &format!(
            r#"{{"id":{id},"shop":"s{shop}","ts":{ts},"amount":{amount},"region":"eu-west","note":"gift wrap, please"}}"#
        );
        lines.push('\n');
        rows += &format!("{id},s{shop},{ts},{amount},eu-west,\"gift wrap, please\"\n");
    }
    fs::write(&json, lines).unwrap();
    fs::write(&csv, rows).unwrap();

    redbrook_testkit::figures::heading("Format | Nanoseconds a record | A plain loop | Ratio");
    let plain = plain_loop(&json, |line| _ = black_box(line.len()));
    report("Lines", source(&json, format::lines(Length), |length| _ = black_box(length)).await, plain);
    let plain = plain_loop(&json, |line| keep(&serde_json::from_str(line).unwrap()));
    report("JSON Lines", source(&json, format::json_lines(), keep).await, plain);
    let plain = plain_loop(&csv, |row| {
        _ = black_box(row.split(',').skip(2).take(2).flat_map(str::parse::<i64>).sum::<i64>())
    });
    report("CSV", source(&csv, format::csv(), keep).await, plain);
}
