//! How a task's state is stored: as a log-structured merge tree whose files are the task's blobs.
//!
//! Each commit appends its [entries](entry) to the *log*, as one blob. In the background, the [`StateLog`] sorts the
//! log and [merges](merge) it into [*snapshots*](snapshot), which are sorted and never change. Of two entries with one
//! name, the newer counts. A [segment] is a blob of its own, and an entry says that it exists.

mod blobs;
pub(super) mod entry;
mod loader;
mod lookup;
mod merge;
mod policy;
mod scan;
pub(super) mod segment;
mod snapshot;
#[cfg(test)]
mod tests;
mod writer;

use std::collections::BTreeMap;
use std::ops::Range;

use redbrook_core::Result;
use redbrook_core::store::Commit;
use serde::{Deserialize, Serialize};

pub(crate) use self::blobs::{Blobs, InStore};
pub(crate) use self::loader::Loader;
pub(crate) use self::lookup::{Lookup, RecordSearch};
pub(crate) use self::policy::{Garbage, Limits};
pub(crate) use self::scan::Scan;
use self::snapshot::Snapshot;
pub(crate) use self::snapshot::compaction_threads;
pub(crate) use self::writer::StateLog;
use crate::codec::Layouts;
use crate::data;

/// The most blocks that one commit removes, so that no call on the server is long.
const REMOVALS_PER_COMMIT: u32 = 256;

/// Which blobs hold a task's state. It is part of the task's progress, so it changes atomically with them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct StoredState {
    /// For each step of the stage, in order. By these a restore notices that something is missing.
    pub sizes: Vec<Size>,
    /// The lists of field names that the fields' values refer to.
    pub layouts: Layouts,
    /// Oldest first, which is also the order of their numbers.
    snapshots: Vec<Snapshot>,
    /// The numbers of the log's blobs. They are newer than every snapshot.
    log: Range<u64>,
    /// How many blocks each snapshot that is still being written has so far.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    unfinished: BTreeMap<u64, u32>,
    /// The number of the last block that is left of each snapshot that is no longer needed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    obsolete: BTreeMap<u64, u32>,
    next_snapshot: u64,
    pub(super) next_segment: u64,
    /// Random, and new for each owner. After a failover, another may use a number of the log for other bytes.
    writer: u64,
}

/// How much state a step has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Size {
    pub fields: u64,
    pub segments: u64,
    /// The live ones in those segments.
    pub records: u64,
}

impl Size {
    pub(crate) fn entries(&self) -> u64 {
        self.fields.saturating_add(self.segments)
    }

    /// What users are shown as the number of fields. A record that is held counts as one.
    pub(crate) fn shown(&self) -> u64 {
        self.fields.saturating_add(self.records)
    }
}

impl StoredState {
    /// The number of fields and segments of all steps.
    pub(crate) fn live_entries(&self) -> u64 {
        self.sizes.iter().map(Size::entries).fold(0, u64::saturating_add)
    }

    /// Appends a field's value with its names in place, for those who do not have this task's layouts.
    pub(crate) fn expand(&self, value: &[u8], out: &mut Vec<u8>) -> Result<()> {
        data::append_expanded(data::without_format(value)?, &self.layouts, out)
    }

    /// Numbers a snapshot that is to replace those from the place `from` on. Gives their numbers, which end at its own.
    fn begin_snapshot(&mut self, from: usize) -> Range<u64> {
        let number = self.next_snapshot;
        self.next_snapshot += 1;
        self.snapshots.get(from).map_or(number, |oldest| oldest.number)..number
    }

    /// Puts a snapshot, unless it came out empty, in the place of those with these numbers.
    fn replace(&mut self, numbers: Range<u64>, with: Option<Snapshot>) {
        let place = |number| self.snapshots.partition_point(|snapshot| snapshot.number < number);
        let places = place(numbers.start)..place(numbers.end);
        self.obsolete.extend(self.snapshots.splice(places, with).map(|old| (old.number, old.blocks)));
        self.unfinished.remove(&numbers.end);
    }

    fn drop_log_before(&mut self, number: u64, commit: &mut Commit) {
        commit.removed.extend((self.log.start..number).map(blobs::log_name));
        self.log.start = number;
    }

    /// Has a commit remove some obsolete blocks.
    fn sweep(&mut self, commit: &mut Commit) {
        let mut room = REMOVALS_PER_COMMIT;
        while room > 0
            && let Some((snapshot, last)) = self.obsolete.pop_first()
        {
            let first = last.saturating_sub(room - 1);
            commit.removed.extend((first..=last).map(|block| blobs::block_name(snapshot, block)));
            room -= last - first + 1;
            self.obsolete.extend(first.checked_sub(1).map(|last| (snapshot, last)));
        }
    }
}
