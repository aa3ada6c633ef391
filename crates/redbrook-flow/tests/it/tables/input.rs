//! Records for joins and tables: few keys, close times on both sides of 1970, and some of them late.

use std::time::Duration;

use proptest::prelude::*;
use redbrook_core::Timestamp;
use redbrook_flow::{Items, Job, JobHandle, MemoryStore, Stream, Table};
use serde::{Deserialize, Serialize};

use crate::harness::NOW;

pub(crate) const MAX_DELAY: i64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Record {
    pub second: i64,
    /// Its split, and its position there.
    pub id: (usize, usize),
    pub key: Option<u8>,
    /// In a table, `None` deletes the row.
    pub value: Option<u8>,
}

pub(crate) type Splits = Vec<Vec<Record>>;

pub(crate) fn record(second: i64, key: u8, value: impl Into<Option<u8>>) -> Record {
    Record { second, id: (0, 0), key: Some(key), value: value.into() }
}

pub(crate) fn splits() -> impl Strategy<Value = Splits> {
    let part = || prop::option::weighted(0.8, 0..4_u8);
    let split = prop::collection::vec((-3..4_i64, part(), part()), 0..16);
    prop::collection::vec(split, 1..=3).prop_map(|splits| {
        let records = |(split, parts): (usize, Vec<_>)| {
            let record = |(position, (jitter, key, value))| Record {
                second: position as i64 - 8 + jitter,
                id: (split, position),
                key,
                value,
            };
            parts.into_iter().enumerate().map(record).collect()
        };
        splits.into_iter().enumerate().map(records).collect()
    })
}

/// The records that are not late, in the order of event time, and the number of the others.
pub(crate) fn on_time(splits: &Splits) -> (Vec<Record>, u64) {
    let is_on_time = |record: &Record| {
        let (split, position) = record.id;
        splits[split][..position].iter().all(|earlier| record.second >= earlier.second - MAX_DELAY)
    };
    let (mut records, late): (Vec<_>, Vec<_>) = splits.concat().into_iter().partition(is_on_time);
    records.sort();
    (records, late.len() as u64)
}

pub(crate) fn timed(job: &Job, items: &Items<Record>) -> Stream<Record> {
    job.read(items.clone())
        .event_time(|record| Timestamp::from_secs(record.second), Duration::from_secs(MAX_DELAY as u64))
}

pub(crate) fn read(job: &Job, splits: &Splits) -> Stream<Record> {
    timed(job, &Items::in_splits(splits.clone()))
}

/// Here a missing key is key 4.
pub(crate) fn row_key(record: &Record) -> u8 {
    record.key.unwrap_or(4)
}

pub(crate) fn table(records: Stream<Record>) -> Table<u8, u8> {
    records.key_by(row_key).into_table_with(|record| record.value)
}

pub(crate) async fn start(build: impl FnOnce(&Job)) -> JobHandle {
    let job = Job::new("test").partitions(4).clock_from(NOW);
    build(&job);
    job.start(MemoryStore::new()).await.unwrap()
}

/// Lets the job do all that it can, on paused time, and gives the number of fields in its keyed tasks' state.
pub(crate) async fn settle(job: &JobHandle) -> u64 {
    tokio::time::sleep(Duration::from_secs(1)).await;
    job.commit_now().await.unwrap();
    job.status().tasks.iter().filter(|task| task.split.is_none()).map(|task| task.state_fields).sum()
}

pub(crate) fn sorted<T: Ord>(mut rows: Vec<T>) -> Vec<T> {
    rows.sort();
    rows
}
