//! Keyed `process`, dedupe, running aggregates and async steps.

mod calls;
mod dedupe;
mod hot_keys;
mod model;
mod running;
mod state;

use std::time::Duration;

use proptest::prelude::*;
use redbrook_core::Timestamp;
use redbrook_flow::{Collect, Data, Items, Job, JobHandle, MemoryStore, Stream};

use crate::harness::NOW;

/// A key, a time in seconds, and a number.
type Record = (u8, i64, u8);

const DELAY: i64 = 4;

fn secs(seconds: i64) -> Duration {
    Duration::from_secs(seconds.unsigned_abs())
}

/// Splits whose times drift up from below zero, with ties and disorder. Each key is fed by one split, unless keys
/// are `shared`.
fn splits(shared: bool) -> impl Strategy<Value = Vec<Vec<Record>>> {
    let split = prop::collection::vec((0..3_u8, -4..4_i64, any::<u8>()), 0..40);
    prop::collection::vec(split, 1..4).prop_map(move |splits| {
        let number = |(split, records): (u8, Vec<Record>)| {
            let first_key = if shared { 0 } else { split * 3 };
            (-20..).zip(records).map(|(time, (key, off, n))| (first_key + key, time + off, n)).collect()
        };
        (0..).zip(splits).map(number).collect()
    })
}

/// Each record with its watermark.
fn with_watermarks(split: &[Record]) -> impl Iterator<Item = (Record, i64)> {
    split.iter().scan(i64::MIN, |watermark, &record| {
        Some((record, std::mem::replace(watermark, (record.1 - DELAY).max(*watermark))))
    })
}

fn timed(job: &Job, items: Items<Record>) -> Stream<Record> {
    job.read(items).event_time(|record| Timestamp::from_secs(record.1), secs(DELAY))
}

fn sorted<T: Ord>(mut rows: Vec<T>) -> Vec<T> {
    rows.sort();
    rows
}

/// A job that a test feeds while it runs.
struct Live<U> {
    input: Items<Record>,
    rows: Collect<U>,
    store: MemoryStore,
}

impl<U: Data + Clone> Live<U> {
    fn new(splits: usize) -> Self {
        Self { input: Items::open(splits), rows: Collect::new(), store: MemoryStore::new() }
    }

    async fn start(&self, build: impl FnOnce(Stream<Record>) -> Stream<U>) -> JobHandle {
        self.start_as(Job::new("test"), build).await
    }

    async fn start_as(&self, job: Job, build: impl FnOnce(Stream<Record>) -> Stream<U>) -> JobHandle {
        let job = job.partitions(2).clock_from(NOW);
        build(timed(&job, self.input.clone())).write(self.rows.clone());
        job.start(self.store.clone()).await.unwrap()
    }

    /// Gives the number of fields in keyed tasks once the records have been through the job.
    async fn feed(&self, job: &JobHandle, records: impl IntoIterator<Item = Record>) -> u64 {
        let records = Vec::from_iter(records);
        let goal = job.status().total.read + records.len() as u64;
        self.input.extend(0, records);
        while job.status().total.read < goal {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        job.commit_now().await.unwrap();
        job.status().tasks.iter().filter(|task| task.split.is_none()).map(|task| task.state_fields).sum()
    }
}

/// The error of a job that must not run.
fn mistake<U: Send + 'static>(build: impl FnOnce(Stream<Record>) -> Stream<U>) -> String {
    let job = Job::new("test");
    build(job.read(Items::new([]))).discard();
    job.check().unwrap_err().to_string()
}

fn with_times(records: Stream<Record>) -> Stream<Record> {
    records.event_time(|record| Timestamp::from_secs(record.1), secs(DELAY))
}
