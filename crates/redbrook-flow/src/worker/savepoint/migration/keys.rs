//! Encodes the keys of joins and lookups anew, which takes their types and so the plan.
//!
//! In a job file, text that spells a number now has that number's key. That can put it in another key group, so the
//! state is dealt out again among the old tasks. The import does the same for the records in flight, of any format.

use std::collections::BTreeMap;

use async_trait::async_trait;
use redbrook_core::store::Field;
use redbrook_core::{Result, TaskId};
use xxhash_rust::xxh3::xxh3_128;

use super::msgpack::{Name, take};
use crate::batch;
use crate::data::{self, unreadable, unstorable};
use crate::graph::Reencode;
use crate::graph::plan::Plan;
use crate::shared::manifest::Manifest;
use crate::shared::progress::Progress;
use crate::state::Segment;
use crate::worker::savepoint::{PartSink, SavepointPart};

/// Stands before an import. For a generation of the newest format it changes nothing.
pub(in crate::worker) struct Rekey<'a> {
    import: &'a mut dyn PartSink,
    stages: BTreeMap<u32, Stage>,
    /// The progress of those stages' tasks, until all of it is known.
    tasks: Vec<(TaskId, Box<Progress>)>,
    /// The stage at hand, and the hashes of its fields' new names. Two can have become one.
    names: (u32, foldhash::HashSet<u128>),
}

#[derive(Clone, Copy)]
struct Stage {
    reencode: Reencode,
    tasks: usize,
}

impl<'a> Rekey<'a> {
    pub(in crate::worker) fn new(old: &Manifest, plan: &Plan, import: &'a mut dyn PartSink) -> Self {
        let stages = (0..).zip(&old.stages).filter(|_| super::is_due(old)).filter_map(|(number, stage)| {
            let mut steps = plan.nodes.iter().zip(&plan.layout.ids);
            let (step, _) = steps.find(|(step, id)| (step.kind, *id) == (&stage.kind, &stage.head))?;
            Some((number, Stage { reencode: step.reencode?, tasks: stage.tasks }))
        });
        Self { import, stages: stages.collect(), tasks: Vec::new(), names: Default::default() }
    }

    /// Passes on the tasks that it has held back. Each gets the lowest watermark of its stage, so that no record is
    /// late for having moved.
    pub(in crate::worker) async fn flush(&mut self) -> Result<()> {
        for stage in self.tasks.chunk_by_mut(|(one, _), (other, _)| one.stage == other.stage) {
            let watermarks = stage.iter().map(|(_, progress)| progress.nodes.first().copied());
            let lowest = watermarks.min_by_key(|node| node.map(|node| node.watermark)).flatten();
            stage.iter_mut().for_each(|(_, progress)| progress.nodes = Vec::from_iter(lowest));
        }
        for (task, progress) in std::mem::take(&mut self.tasks) {
            self.import.put(SavepointPart::Task(task, progress)).await?;
        }
        Ok(())
    }

    async fn put_fields(&mut self, stage: u32, fields: Vec<Field>) -> Result<()> {
        if self.names.0 != stage {
            self.names = (stage, Default::default());
        }
        let mut shares = BTreeMap::<_, Vec<_>>::new();
        for (name, value) in fields {
            let name = Name::parse(&name)?;
            let (index, key) = self.stages[&stage].rekey(name.key)?;
            let name = Name { key: &key, ..name }.encode();
            if self.names.1.insert(xxh3_128(&name)) {
                shares.entry(index).or_default().push((name, value));
            }
        }
        for (index, fields) in shares {
            self.import.put(SavepointPart::State(TaskId { stage, index }, 0, fields)).await?;
        }
        Ok(())
    }

    /// Each record is a short array that starts with its key.
    async fn put_segment(&mut self, stage: u32, Segment { table, bytes, trimmed }: Segment) -> Result<()> {
        let mut shares = BTreeMap::<_, batch::Writer>::new();
        let records = batch::Reader::new(&bytes).map_err(unreadable)?;
        for record in records.encoded().map_err(unreadable)?.into_iter().skip(trimmed) {
            let (header, mut rest) = record.value.split_at(1);
            let (index, key) = self.stages[&stage].rekey(take(&mut rest)?)?;
            shares.entry(index).or_default().push_encoded(
                record.stamp,
                record.watermark,
                &[header, &key, rest].concat(),
            );
        }
        for (index, mut share) in shares {
            let segment = Segment { table, bytes: share.finish().map_err(unstorable)?, trimmed: 0 };
            self.import.put(SavepointPart::Segments(TaskId { stage, index }, 0, vec![segment])).await?;
        }
        Ok(())
    }
}

impl Stage {
    /// The key as it is encoded now, and the task that owns it.
    fn rekey(self, key: &[u8]) -> Result<(u32, Vec<u8>)> {
        let key = (self.reencode)(key)?;
        Ok((data::partition_of(data::key_group(&key), self.tasks) as u32, key))
    }
}

#[async_trait]
impl PartSink for Rekey<'_> {
    async fn put(&mut self, part: SavepointPart) -> Result<()> {
        if !matches!(part, SavepointPart::Task(..)) {
            self.flush().await?;
        }
        match part {
            SavepointPart::Task(task, progress) if self.stages.contains_key(&task.stage) => {
                self.tasks.push((task, progress));
            }
            SavepointPart::State(task, 0, fields) if self.stages.contains_key(&task.stage) => {
                self.put_fields(task.stage, fields).await?;
            }
            SavepointPart::Segments(task, 0, segments) if self.stages.contains_key(&task.stage) => {
                for segment in segments {
                    self.put_segment(task.stage, segment).await?;
                }
            }
            part => self.import.put(part).await?,
        }
        Ok(())
    }
}
