//! `departures.yaml` in Rust: hourly delay figures for New York's three airports.
//!
//! ```sh
//! cargo run -p redbrook --example departures             # in memory
//! cargo run -p redbrook --example departures -- ./state  # or any other store
//! ```

use std::time::Duration;

use redbrook::aggregate::{avg, count, filtered, max};
use redbrook::prelude::*;
use serde::{Deserialize, Serialize};

const FLIGHTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../cases/data/flights.csv");

#[derive(Deserialize, Serialize)]
struct Flight {
    scheduled: Timestamp,
    origin: String,
    /// In minutes. A cancelled flight has none.
    dep_delay: Option<i64>,
}

#[derive(Serialize)]
pub(crate) struct Hour {
    origin: String,
    window_start: Timestamp,
    window_end: Timestamp,
    flights: u64,
    delayed: u64,
    mean_delay: Option<f64>,
    worst_delay: Option<i64>,
}

pub(crate) fn departures(sink: impl Sink<Item = Hour>) -> Job {
    let job = Job::new("departures-in-rust");
    job.read(FileSource::new(FLIGHTS, format::csv::<Flight>().nulls(["NA"])))
        .event_time(|flight| flight.scheduled, Duration::from_hours(24))
        .filter(|flight| flight.dep_delay.is_some())
        .key_by(|flight| flight.origin.clone())
        .window(Tumbling::hours(1))
        .aggregate((
            count(),
            filtered(count(), |flight: &Flight| flight.dep_delay > Some(15)),
            avg(|flight: &Flight| flight.dep_delay),
            max(|flight: &Flight| flight.dep_delay),
        ))
        .map(|Windowed { key: origin, window_start, window_end, value, .. }| {
            let (flights, delayed, mean_delay, worst_delay) = value;
            Hour { origin, window_start, window_end, flights, delayed, mean_delay, worst_delay }
        })
        .write(sink);
    job
}

#[cfg(not(test))]
#[tokio::main]
async fn main() -> redbrook::Result<()> {
    let location: StoreLocation = std::env::args().nth(1).as_deref().unwrap_or("memory").parse()?;
    let counts = departures(StdoutSink::json_lines()).run(location.open().await?).await?.run;
    eprintln!(
        "{} read, {} written, {} late, {} rejected",
        counts.read, counts.written, counts.late, counts.rejected
    );
    Ok(())
}
