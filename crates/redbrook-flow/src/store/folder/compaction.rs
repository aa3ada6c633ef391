//! Keeps a folder within about twice what is live.
//!
//! A *checkpoint* writes the whole catalog to the journal. The segments before it are then needed only for
//! the payloads in them, and those without any are deleted. Where a few payloads keep a segment alive, they are first
//! copied forward, a little between any two calls. Until the checkpoint, the journal still knows them by their old places.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use redbrook_core::Result;

use super::disk::{Disk, Stored};
use super::frame::Extent;
use crate::store::catalog::{Change, Key, Task};

/// The longest between two looks at a journal that has changed.
const SURVEY_EVERY: Duration = Duration::from_secs(1);
/// Under load most payloads are gone within moments, so this many segments may wait for that before any is copied.
const SEGMENTS_UNDER_LOAD: u64 = 4;

/// Its sizes are fractions of a segment's.
pub(super) struct Compactor {
    /// Less waste than this is left alone.
    slack_bytes: u64,
    /// How much is copied between two calls.
    step_bytes: u64,
    surveyed_at: Instant,
    /// How much had been appended at the last survey.
    surveyed_bytes: u64,
    /// Whether a survey is needed even if nothing more is appended.
    is_unsettled: bool,
    /// As of the last survey.
    is_under_load: bool,
    evacuation: Option<Evacuation>,
}

struct Evacuation {
    segments: BTreeSet<u64>,
    /// Those that may still have payloads in them.
    tasks: Vec<Key>,
}

impl Compactor {
    pub(super) fn new(disk: &Disk) -> Self {
        Self {
            slack_bytes: disk.journal.segment_bytes / 128,
            step_bytes: disk.journal.segment_bytes / 16,
            surveyed_at: Instant::now(),
            surveyed_bytes: 0,
            is_unsettled: true,
            is_under_load: false,
            evacuation: None,
        }
    }

    /// How long until it wants to take a step, if no call comes first.
    pub(super) fn pause(&self) -> Duration {
        if self.evacuation.is_some() { Duration::ZERO } else { SURVEY_EVERY }
    }

    pub(super) fn step(&mut self, disk: &mut Disk) {
        let appended = disk.journal.appended_bytes - self.surveyed_bytes;
        if self.evacuation.is_some() {
            self.go_on(disk);
        } else if appended >= disk.journal.segment_bytes {
            self.survey(disk, true);
        } else if (appended > 0 || self.is_unsettled) && self.surveyed_at.elapsed() >= SURVEY_EVERY {
            self.survey(disk, false);
        }
    }

    /// Does as much as a store that is being closed has time for.
    pub(super) fn finish(mut self, disk: &mut Disk) {
        self.survey(disk, false);
        let limit = disk.journal.appended_bytes + 2 * disk.journal.segment_bytes;
        while let Some(evacuation) = &mut self.evacuation {
            if disk.journal.appended_bytes >= limit {
                evacuation.tasks.clear();
            }
            self.go_on(disk);
        }
        if let Err(error) = disk.journal.syncer.wait(disk.journal.end()) {
            tracing::warn!("the store was not closed cleanly: {error}");
        }
    }

    /// Begins a round if more than half of the folder is waste. What it copies is then less than what it frees.
    pub(super) fn survey(&mut self, disk: &mut Disk, is_under_load: bool) {
        (self.surveyed_at, self.surveyed_bytes) = (Instant::now(), disk.journal.appended_bytes);
        (self.is_unsettled, self.is_under_load) = (is_under_load, is_under_load);
        if !is_under_load {
            self.note(disk.journal.release_spares());
        }
        let Usage { payloads, catalog } = Usage::of(disk);
        let live = payloads.values().sum::<u64>() + catalog;
        let total: u64 = disk.journal.segments().map(|(_, size)| size).sum();
        self.evacuation = None;
        if total <= 2 * live + self.slack_bytes {
            return;
        }
        let used = disk
            .journal
            .segments()
            .filter_map(|(number, size)| Some((number, size, *payloads.get(&number)?)));
        let mut used = Vec::from_iter(used);
        used.sort_by_key(|&(_, size, live)| live * 1_000 / size);

        let spare = if is_under_load { SEGMENTS_UNDER_LOAD * disk.journal.segment_bytes } else { 0 };
        let (mut kept, mut segments) = (used.iter().map(|(_, size, _)| size).sum::<u64>(), BTreeSet::new());
        for (number, size, live_in_it) in used {
            if kept + catalog <= live + live / 2 + spare || live_in_it >= size {
                break;
            }
            kept -= size - live_in_it;
            segments.insert(number);
        }
        if total - kept > catalog + self.slack_bytes {
            let tasks = disk.catalog.tasks.keys().filter(|_| !segments.is_empty()).cloned().collect();
            self.evacuation = Some(Evacuation { segments, tasks });
        }
    }

    pub(super) fn go_on(&mut self, disk: &mut Disk) {
        let Some(mut evacuation) = self.evacuation.take() else { return };
        let outcome = disk.journal.syncer.check().and_then(|()| {
            if evacuation.tasks.is_empty() {
                return self.end_round(disk);
            }
            evacuation.copy_some(disk, self.step_bytes).map(|()| self.evacuation = Some(evacuation))
        });
        self.note(outcome);
    }

    fn end_round(&self, disk: &mut Disk) -> Result<()> {
        if self.is_under_load {
            return checkpoint(disk);
        }
        // So that the last segment can go too.
        disk.journal.seal()?;
        checkpoint(disk)?;
        disk.journal.release_spares()
    }

    /// On a full disk the calls fail too, and say so. The work is tried again later.
    fn note(&mut self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.is_unsettled = true;
            tracing::debug!("the store cannot be compacted: {error}");
        }
    }
}

impl Evacuation {
    fn copy_some(&mut self, Disk { catalog, journal, .. }: &mut Disk, max_bytes: u64) -> Result<()> {
        if self.segments.contains(&journal.end().segment) {
            journal.seal()?;
        }
        let mut copied = 0;
        while let Some(key) = self.tasks.last() {
            let payloads = catalog.tasks.get_mut(key).into_iter().flat_map(Task::payloads);
            let extents = payloads.flat_map(|payload| &mut payload.extents);
            for extent in extents.filter(|extent| self.segments.contains(&extent.segment)) {
                if copied >= max_bytes {
                    return Ok(());
                }
                // Damage moves along with the old checksum, for the payload's reader to find.
                let mut bytes = Vec::with_capacity(extent.len as usize);
                journal.read_unchecked(extent, &mut bytes)?;
                let copy = journal.stage(bytes.into());
                Disk::flush(journal)?;
                *extent = Extent { checksum: extent.checksum, ..copy };
                copied += extent.len + ENTRY_BYTES;
            }
            self.tasks.pop();
        }
        Ok(())
    }
}

/// Its changes set each manifest and task to what it is, so one that a crash cuts short does no harm.
pub(super) fn checkpoint(disk: &mut Disk) -> Result<()> {
    const CHANGES_IN_A_FRAME: usize = 256;

    let needed = Usage::of(disk).payloads;
    let Disk { catalog, journal, .. } = disk;
    let start = journal.end();
    let manifests = catalog.manifests.iter().map(|(job, it)| Change::Manifest(job.clone(), Some(it.clone())));
    let tasks = catalog.tasks.iter().map(|(key, task)| Change::<Stored>::Put(key.clone(), task.clone()));
    let mut changes = manifests.chain(tasks);
    loop {
        let some = Vec::from_iter(changes.by_ref().take(CHANGES_IN_A_FRAME));
        journal.append(&some)?;
        if some.len() < CHANGES_IN_A_FRAME {
            journal.begin_at(start, |segment| needed.contains_key(&segment));
            return Ok(());
        }
    }
}

/// No less than what a task, an extent or a producer takes in a checkpoint and in a frame of its own, beside names.
const ENTRY_BYTES: u64 = 96;

/// What is live, in bytes.
#[derive(Default)]
struct Usage {
    /// By segment. Bytes that payloads share count for each.
    payloads: BTreeMap<u64, u64>,
    /// About the size of a checkpoint.
    catalog: u64,
}

impl Usage {
    fn of(disk: &mut Disk) -> Self {
        let mut usage = Self::default();
        usage.catalog +=
            disk.catalog.manifests.iter().map(|(job, it)| (job.len() + it.len()) as u64).sum::<u64>();
        for task in disk.catalog.tasks.values_mut() {
            let texts = task.progress.len() + task.blobs.keys().map(String::len).sum::<usize>();
            usage.catalog += texts as u64 + ENTRY_BYTES * (1 + task.producers.len() as u64);
            for extent in task.payloads().flat_map(|payload| &payload.extents) {
                *usage.payloads.entry(extent.segment).or_default() += extent.len;
                usage.catalog += ENTRY_BYTES;
            }
        }
        usage
    }
}
