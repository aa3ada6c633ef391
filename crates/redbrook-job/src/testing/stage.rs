//! What stands in for a job's sources and its sink in a test.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use redbrook_core::source::{Batch, KnownOrigins, Reader, Source, Split};
use redbrook_core::{Origin, Result};
use redbrook_flow::{Collect, Items, Job, ManualClock, Stream, Weighted};
use redbrook_sql::decode::RecordReader;
use redbrook_sql::lower::Rows;
use redbrook_sql::value::{Record, Value};
use smol_str::SmolStr;

use crate::yaml::JsonText;

/// A source's name under `sources`, or the `as` of its join or lookup. The job's `source` has none.
pub(crate) type Side = Option<SmolStr>;

pub(crate) struct Stage {
    pub(super) clock: ManualClock,
    /// The JSON of each source. One that is not here has no records.
    sources: BTreeMap<Side, Items<String>>,
    /// What the sink would be given.
    rows: Collect<Weighted<Record>>,
    rows_change: AtomicBool,
}

impl Stage {
    /// Its sources stay open until they are closed.
    pub(super) fn new(clock: ManualClock, sources: impl Iterator<Item = Side>) -> Self {
        let sources = sources.map(|side| (side, Items::open(1))).collect();
        Self { clock, sources, rows: Collect::new(), rows_change: AtomicBool::new(false) }
    }

    pub(super) fn give(&self, lists: &[(Side, &[JsonText])]) {
        for (side, records) in lists {
            self.sources[side].extend(0, records.iter().map(|record| record.0.clone()));
        }
    }

    pub(super) fn close(&self, is_meant: impl Fn(&Side) -> bool) {
        self.sources.iter().filter(|(side, _)| is_meant(side)).for_each(|(_, lines)| lines.close());
    }

    pub(crate) fn read(&self, job: &Job, side: Option<&str>, reader: RecordReader) -> Stream<Record> {
        let lines = self.sources.get(&side.map(SmolStr::new)).cloned().unwrap_or_else(|| Items::new([]));
        let name = side.unwrap_or("input").into();
        job.read(StandIn { name, lines, reader: Arc::new(reader), clock: self.clock.clone() })
    }

    pub(crate) fn write(&self, rows: Rows) {
        self.rows_change.store(matches!(rows, Rows::Changes(_)), Ordering::Relaxed);
        match rows {
            Rows::Appends(records) => records.map(Weighted::added).write(self.rows.clone()),
            Rows::Changes(changes) => changes.write(self.rows.clone()),
        }
    }

    /// The JSON of the rows that have come since the first `seen`, or, if they can be taken back, of all that are left.
    pub(super) fn rows(&self, seen: &mut usize) -> Vec<String> {
        let changes = self.rows.records();
        let first =
            if self.rows_change.load(Ordering::Relaxed) { 0 } else { std::mem::replace(seen, changes.len()) };
        let (mut rows, mut copies) = (Vec::new(), HashMap::<String, i64>::new());
        for Weighted { row, weight } in changes.into_iter().skip(first) {
            let row = Value::object(row).to_string();
            *copies.entry(row.clone()).or_default() += weight;
            rows.push(row);
        }
        let mut left = |row: &String| copies.remove(row).unwrap_or(0).try_into().unwrap_or(0);
        rows.iter().flat_map(|row| std::iter::repeat_n(row.clone(), left(row))).collect()
    }
}

#[derive(Clone)]
struct StandIn {
    name: String,
    lines: Items<String>,
    reader: Arc<RecordReader>,
    clock: ManualClock,
}

struct StandInReader(StandIn, <Items<String> as Source>::Reader);

impl Source for StandIn {
    type Item = Record;
    type Position = usize;
    type Reader = StandInReader;

    fn name(&self) -> String {
        self.name.clone()
    }

    async fn splits(&self) -> Result<Vec<String>> {
        self.lines.splits().await
    }

    async fn open(&self, split: Split<usize>) -> Result<StandInReader> {
        Ok(StandInReader(self.clone(), self.lines.open(split).await?))
    }

    fn has_message_times(&self) -> bool {
        true
    }
}

impl Reader<Record, usize> for StandInReader {
    async fn read(&mut self, limit: usize) -> Result<Batch<Record, usize>> {
        let Batch { records: lines, position, flow, .. } = self.1.read(limit).await?;
        let (mut batch, mut origins) = (Batch::new(Vec::new(), position, flow), KnownOrigins::default());
        for (number, line) in (position - lines.len() + 1..).zip(lines) {
            let record = self.0.reader.json(line.as_bytes()).map_err(Into::into);
            origins.add(
                &mut batch,
                Origin { place: format!("{}:{number}", self.0.name), raw: line.into() },
                record,
            );
        }
        batch.times = vec![self.0.clock.now(); batch.records.len()];
        batch.origins = Some(Box::new(origins));
        Ok(batch)
    }
}
