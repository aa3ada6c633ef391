//! What stands in for a job's sources and its sink in a test.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};

use redbrook_core::source::{Batch, KnownOrigins, Reader, Source, Split};
use redbrook_core::{Origin, Result};
use redbrook_flow::{Collect, Items, Job, ManualClock, Stream};
use redbrook_sql::decode::RecordReader;
use redbrook_sql::value::Record;

pub(crate) struct Stage {
    pub(super) clock: ManualClock,
    /// The JSON of the job's own source.
    pub(super) input: Items<String>,
    /// That of each join and lookup, by its `as`.
    pub(super) sides: BTreeMap<String, Vec<String>>,
    pub(super) sides_read: Mutex<BTreeSet<String>>,
    /// What the sink would be given.
    pub(super) rows: Collect<Record>,
}

impl Stage {
    pub(crate) fn read(&self, job: &Job, side: Option<&str>, reader: RecordReader) -> Stream<Record> {
        self.sides_read.lock().unwrap_or_else(PoisonError::into_inner).extend(side.map(str::to_owned));
        let lines = match side {
            Some(side) => Items::new(self.sides.get(side).cloned().unwrap_or_default()),
            None => self.input.clone(),
        };
        let name = side.unwrap_or("input").into();
        job.read(StandIn { name, lines, reader: Arc::new(reader), clock: self.clock.clone() })
    }

    pub(crate) fn write(&self, records: Stream<Record>) {
        records.write(self.rows.clone());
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
