//! Carries positions into and out of [pools](redbrook_core::Source::is_pooled). A split of the same name goes on from
//! where it was, whether it had a task of its own or gets one.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use redbrook_core::source::{Extent, Split};
use redbrook_core::{Result, TaskId, Timestamp};
use serde::de::IgnoredAny;

use super::{Import, not_by_key};
use crate::codec::Layouts;
use crate::data;
use crate::graph::Role;
use crate::operators::event_time::SPLITS_TABLE;
use crate::operators::source::AnySource;
use crate::shared::progress::{Progress, SplitProgress};
use crate::state::{Catalog, Field, SplitEntry, field_name};
use crate::worker::savepoint::mapping::Successor;

#[derive(Default)]
pub(super) struct Pools {
    /// For each new pool that takes over from another source: the splits that it has.
    listed: BTreeMap<TaskId, BTreeSet<String>>,
    /// The index, in its new pool, of each old task's split, if its watermark is still needed.
    indexes: BTreeMap<TaskId, u32>,
    /// The new task of each split that leaves a pool, by its old task and index.
    readers: BTreeMap<(TaskId, u32), TaskId>,
    /// The records that waited in steps of several old tasks: by new task and step.
    waiting: BTreeMap<(TaskId, usize), BTreeMap<Arrival, Bytes>>,
}

/// The watermark at which a waiting record came, its old task, and its number there. A step holds its watermark back
/// only for the first.
type Arrival = (Timestamp, TaskId, u64);

impl<'a> Import<'a> {
    /// Whether an old task or its successor reads a pool.
    pub(super) fn concerns_a_pool(&self, from: TaskId, to: TaskId) -> bool {
        self.mapping.old.is_pooled(from) || self.mapping.new.is_pooled(to)
    }

    fn source_of(&self, task: TaskId) -> Option<&'a dyn AnySource> {
        match &self.plan.nodes[self.mapping.new.stages[task.stage as usize].steps[0]].role {
            Role::Source(source) => Some(&**source),
            _ => None,
        }
    }

    /// Finds out which old splits the pools have, where they read something else than their predecessors.
    pub(super) async fn list_changed_pools(&mut self) -> Result<()> {
        for from in self.mapping.old.tasks() {
            let Successor::Task(to) = self.mapping.successor(from)? else { continue };
            let old_name = self.mapping.old_step(from, 0).map(|step| step.detail.as_str());
            if let Some(source) = self.source_of(to)
                && self.mapping.new.is_pooled(to)
                && old_name != self.mapping.new.split(to)
                && !self.pools.listed.contains_key(&to)
            {
                self.pools.listed.insert(to, source.splits().await?.into_iter().collect());
            }
        }
        Ok(())
    }

    /// Whether a pool keeps a split. If not, the user is told, once for the old source.
    fn keeps(&mut self, from: TaskId, to: TaskId, split: &str) -> bool {
        let is_kept = self.pools.listed.get(&to).is_none_or(|listed| listed.contains(split));
        if !is_kept {
            self.drop_split(from, split);
        }
        is_kept
    }

    fn drop_split(&mut self, from: TaskId, split: &str) {
        self.dropped.insert(
            match self.mapping.old.split(from).filter(|_| self.mapping.old.is_pooled(from)) {
                Some(pool) => format!("some splits of {pool}, or their positions"),
                None => format!("{split}, or its position"),
            },
        );
    }

    /// Takes the place of copying an old task's position.
    pub(super) fn put_pool_progress(&mut self, from: TaskId, to: TaskId, old: &Progress) -> Result<()> {
        // An upgrade is leave to read more, as it is for any source.
        let is_upgrade = self.settings.upgrade;
        let (is_from_pool, is_to_pool) = (self.mapping.old.is_pooled(from), self.mapping.new.is_pooled(to));
        let name = self.mapping.old.split(from).unwrap_or_default().to_owned();
        let is_kept = is_from_pool || self.keeps(from, to, &name);
        let new = &mut self.task(to).progress.split;
        new.replayed += old.split.replayed;
        if !is_to_pool {
            return Ok(());
        }
        new.records += old.split.records;
        let pool = new.pool.get_or_insert_default();
        if is_from_pool {
            *pool = old.split.pool.clone().unwrap_or_default();
            pool.is_sealed &= !is_upgrade;
        } else if is_kept {
            let SplitProgress { position, records, ended, is_added, caught_up, share, .. } =
                old.split.clone();
            let ((read, size), index) = (share.unwrap_or_default(), pool.next_index);
            pool.next_index += 1;
            pool.has_listed = true;
            pool.is_sealed |= ended && !is_upgrade;
            let unread = if caught_up || ended { 0 } else { size.saturating_sub(read).max(1) };
            let entry = SplitEntry {
                name: name.into(),
                position,
                records,
                ended,
                is_added,
                version: None,
                size,
                unread,
            };
            self.task(to).state.put_field(0, &field_name(0, &index, &())?, &data::encode(&entry)?);
            self.pools.indexes.extend((!old.finished).then_some((from, index)));
        }
        Ok(())
    }

    /// Takes the place of copying a field of an old task's step. `places` are the step's, in the old stage and the new.
    pub(super) fn put_pool_field(
        &mut self,
        (from, to): (TaskId, TaskId),
        places: (usize, usize),
        name: &[u8],
        value: Bytes,
    ) -> Result<()> {
        let step = self.mapping.old_step(from, places.0).ok_or_else(|| data::unreadable("no such step"))?;
        let (field, is_time) = (Field::parse(name, &value, Layouts::NONE)?, step.kind == "event_time");
        let is_merged = self.mapping.old.stages[from.stage as usize].tasks > 1;
        let moved = match (self.mapping.old.is_pooled(from), self.mapping.new.is_pooled(to)) {
            (true, true) if places.0 == 0 => {
                let entry: SplitEntry = field.value()?;
                self.keeps(from, to, &entry.name).then(|| (to, Bytes::copy_from_slice(name)))
            }
            (true, false) if places.0 == 0 => {
                self.leave_pool(from, to, field.name::<u32, ()>()?.0, field.value()?);
                None
            }
            (true, false) if is_time && field.table == SPLITS_TABLE => {
                let reader = self.pools.readers.get(&(from, field.name::<u32, ()>()?.0));
                reader.copied().zip(Some(field_name(0, &(), &())?))
            }
            (true, false) if is_time => None,
            (false, _) if is_time => match self.pools.indexes.get(&from) {
                Some(index) => Some((to, field_name(SPLITS_TABLE, index, &())?)),
                None => None,
            },
            (false, _) if is_merged => {
                // Any other state of a source's stage is records that wait, each under its number.
                let number = field.name::<(), u64>().ok().filter(|_| field.table == 0);
                let ((), number) = number.ok_or_else(|| not_by_key(&step.id))?;
                let (_, _, arrived_at, _): (IgnoredAny, IgnoredAny, _, IgnoredAny) = field.value()?;
                self.pools
                    .waiting
                    .entry((to, places.1))
                    .or_default()
                    .insert((arrived_at, from, number), value);
                return Ok(());
            }
            _ => Some((to, Bytes::copy_from_slice(name))),
        };
        if let Some((task, name)) = moved {
            self.task(task).state.put_field(places.1, &name, &value);
        }
        Ok(())
    }

    fn leave_pool(&mut self, from: TaskId, to: TaskId, index: u32, entry: SplitEntry) {
        let splits = &self.mapping.new.stages[to.stage as usize].splits;
        let Some(place) = splits.iter().position(|split| **split == *entry.name) else {
            return self.drop_split(from, &entry.name);
        };
        let reader = TaskId { index: place as u32, ..to };
        self.pools.readers.insert((from, index), reader);
        let SplitEntry { position, records, ended, is_added, .. } = entry;
        let task = self.task(reader);
        task.progress.split =
            SplitProgress { position, records, ended, is_added, ..task.progress.split.clone() };
        task.has_inherited = true;
    }

    /// Called once all old state is put.
    pub(super) fn finish_pools(&mut self, has_finished: bool) -> Result<()> {
        for ((task, place), waiting) in std::mem::take(&mut self.pools.waiting) {
            for (number, record) in (0u64..).zip(waiting.into_values()) {
                self.task(task).state.put_field(place, &field_name(0, &(), &number)?, &record);
            }
        }
        // A source that has ended may have more to read now, in other splits.
        for from in self.mapping.old.tasks() {
            if let Successor::Task(to) = self.mapping.successor(from)?
                && self.concerns_a_pool(from, to)
            {
                let progress = &mut self.task(to).progress;
                progress.nodes[0].watermark = Timestamp::MIN;
                progress.split.ended |= has_finished;
            }
        }
        Ok(())
    }

    /// Asks a pool's source whether it can go on from where the new generation has each of its splits.
    pub(super) async fn check_pool(&self, task: TaskId, catalog: &Catalog) -> Result<()> {
        let Some(source) = self.source_of(task) else { return Ok(()) };
        let mut entries =
            BTreeMap::from_iter(catalog.pick(|_, entry| Some((entry.name.clone(), entry.clone()))));
        for listed in source.list().await? {
            let SplitEntry { position, ended, .. } = entries.remove(listed.name.as_str()).unwrap_or_default();
            if !ended {
                let mut split =
                    Split::new(self.tasks[&task].lease.job.clone(), listed.name, position, Extent::All);
                split.is_lasting = self.store.is_lasting();
                source.check(split).await?;
            }
        }
        Ok(())
    }
}
