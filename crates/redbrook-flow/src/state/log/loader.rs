//! Fills a new task with state that comes in any order. It writes snapshots straight away, and no log.

use std::ops::Range;

use redbrook_core::Result;
use redbrook_core::store::Commit;

use super::segment::Segment;
use super::snapshot::{Compaction, compaction_threads};
use super::{Blobs, Limits, StoredState};
use crate::state::Changes;

pub(crate) struct Loader {
    stored: StoredState,
    limits: Limits,
    changes: Changes,
    /// With the numbers of the snapshots that it replaces.
    compaction: Option<(Compaction, Range<u64>)>,
}

impl Loader {
    pub(crate) fn new(limits: Limits) -> Self {
        Self { stored: StoredState::default(), limits, changes: Changes::default(), compaction: None }
    }

    /// Adds a field to the step in this place. No name may come twice, and the value must refer to no layouts.
    pub(crate) fn put_field(&mut self, step: usize, name: &[u8], value: &[u8]) {
        self.changes.copy_field(step, name, value);
    }

    /// Adds a segment, after those that its table has.
    pub(crate) fn put_segment(&mut self, step: usize, segment: Segment) {
        self.changes.copy_segment(step, segment);
    }

    /// The next commit to make, if enough has gathered for one. If nothing more is to come, anything is enough.
    pub(crate) async fn next_commit(&mut self, blobs: &dyn Blobs, is_end: bool) -> Result<Option<Commit>> {
        let mut commit = Commit::default();
        let enough = if is_end { 1 } else { self.limits.log_bytes };
        if self.changes.segment_bytes >= enough.min(self.limits.instalment_bytes) {
            self.changes.move_segments_to(&mut commit);
            return Ok(Some(commit));
        }
        if self.compaction.is_none() && self.changes.encoded.len() >= enough {
            self.changes.move_segments_to(&mut commit);
            let from = self.limits.tier_of_log(&self.stored.snapshots, self.changes.encoded.len());
            let (replaces, log) =
                (self.stored.begin_snapshot(from), std::mem::take(&mut self.changes.encoded));
            let compaction =
                Compaction::new(replaces.end, &self.stored.snapshots, from, vec![log.into()], self.limits);
            self.compaction = Some((compaction, replaces));
        }
        if let Some((compaction, replaces)) = self.compaction.take() {
            let (rest, mut instalment) = compaction.next(blobs, &compaction_threads()).await?;
            commit.added.append(&mut instalment.blobs);
            match instalment.is_last {
                true => self.stored.replace(replaces, instalment.result()),
                false => self.compaction = Some((rest, replaces)),
            }
        } else if self.stored.obsolete.is_empty() {
            return Ok(None);
        }
        self.stored.sweep(&mut commit);
        Ok(Some(commit))
    }

    /// For the task's progress, once the last commit is made.
    pub(crate) fn stored(&self) -> StoredState {
        let mut stored = self.stored.clone();
        self.changes.update(&mut stored);
        stored
    }
}
