//! Watermark alignment: pauses a source that is so far ahead of another that what waits for the other would fill memory.
//!
//! It cannot deadlock. A task waits only for one whose watermark is lower, so the slowest never waits. That one has a
//! backlog and reads on, or is silent and goes idle.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use redbrook_core::source::Extent;
use redbrook_core::{TaskId, Timestamp};

use crate::graph::plan::{Stage, StageId};
use crate::shared::Shared;
use crate::shared::meters::Awaited;
use crate::shared::view::{JobView, TaskView};

/// Less would leave a task idle between two batches of the slowest.
const SMALLEST_LEAD: usize = 256 << 10;
/// News of a task on another worker takes a third of a second, in which a fast source reads this many times its lead.
const REMOTE_LEADS: usize = 8;

/// What has been read beyond the watermark of the slowest split.
#[derive(Default)]
pub(super) struct Lead {
    /// The watermark after each batch, and its size.
    batches: BinaryHeap<Reverse<(Timestamp, usize)>>,
    bytes: usize,
}

impl Lead {
    /// The most that the sources of a worker may be ahead.
    pub(super) fn allowed(shared: &Shared) -> usize {
        shared.settings.memory.bytes() / 4
    }

    pub(super) fn add(&mut self, watermark: Timestamp, bytes: usize) {
        if bytes > 0 {
            self.batches.push(Reverse((watermark, bytes)));
            self.bytes += bytes;
        }
    }

    /// Its size, now that the slowest split has come this far.
    pub(super) fn beyond(&mut self, slowest: Timestamp) -> usize {
        while let Some(&Reverse((_, bytes))) = self.batches.peek().filter(|batch| batch.0.0 <= slowest) {
            self.batches.pop();
            self.bytes -= bytes;
        }
        self.bytes
    }
}

/// One source task's alignment with the others.
#[derive(Default)]
pub(super) struct Alignment {
    lead: Lead,
    /// The size of the last batch, until the watermark after it is known.
    last_batch: usize,
    /// The watermark as of the last commit.
    committed: Option<Timestamp>,
    /// Whether the task waits, while the records of the one that it waits for are held in state for lack of its commit.
    pub(super) owes_a_commit: bool,
}

impl Alignment {
    pub(super) fn has_read(&mut self, bytes: usize) {
        self.last_batch += bytes;
    }

    pub(super) fn has_committed(&mut self) {
        (self.committed, self.owes_a_commit) = (None, false);
    }

    /// Says whether the task may take more records, and notes in the view whom it waits for.
    pub(super) fn may_read(&mut self, shared: &Shared, task: TaskId, view: &mut JobView) -> bool {
        let (stage, awaited) = (shared.stage(task), self.awaited(shared, task, view));
        view.task(task).meters.awaited = awaited;
        awaited.is_none()
            && !view.stages(&stage.peers).any(|peer| peer.waking)
            && !stage.tables.iter().any(|&table| view.is_loading(table))
            && (stage.table_steps.is_empty() || view.has_tables.contains(&(task.stage as StageId)))
    }

    /// The same for a replay, and for the batches that are queued before one. While the job rejects everything, the
    /// tables and splits that the task would wait for are not read, and it takes a replay to end that.
    pub(super) fn may_take(&mut self, shared: &Shared, task: TaskId, view: &mut JobView) -> bool {
        self.may_read(shared, task, view) || view.rejects_everything().is_some()
    }

    fn awaited(&mut self, shared: &Shared, task: TaskId, view: &JobView) -> Option<Awaited> {
        let (stages, own) = (&shared.plan.layout.stages, shared.stage(task));
        let watermark_of = |task: &TaskView| task.frontier.unwrap_or_default().watermark;
        let watermark = watermark_of(&view.tasks[&task]);
        self.lead.add(watermark, std::mem::take(&mut self.last_batch));
        let committed = *self.committed.get_or_insert(watermark);

        let peers = own.peers.iter().filter(|&&peer| !may_wait_for_us(stages, peer, view));
        let peers = peers.flat_map(|&peer| view.stage(peer)).filter(|(id, _)| **id != task);
        // A run that only catches up must end, and no silent split will speak in it.
        let may_speak = |peer: &TaskView| {
            !(peer.is_idle() || peer.at_bound || peer.finished) && shared.extent() != Extent::CatchUp
        };
        let (mut slowest, mut here) = (None::<(Timestamp, TaskId)>, 0);
        for (&id, peer) in peers.filter(|(_, peer)| peer.has_backlog() || may_speak(peer)) {
            // A longer max_delay keeps a live split behind for good, and the job has asked for the state that this takes.
            let slack = shared.stage(id).max_delay.saturating_sub(own.max_delay);
            let time = if peer.has_backlog() { watermark_of(peer) } else { watermark_of(peer) + slack };
            slowest = Some(slowest.map_or((time, id), |slowest| slowest.min((time, id))));
            here += usize::from(peer.here);
        }
        let lead = self.lead.beyond(slowest.map_or(Timestamp::MAX, |(time, _)| time));
        let (time, id) = slowest.filter(|&(time, _)| time < watermark)?;
        let peer = &view.tasks[&id];
        let allowed = (Lead::allowed(shared) / here.max(1)).max(SMALLEST_LEAD);
        let leads = if peer.here || !peer.has_backlog() { 1 } else { REMOTE_LEADS };
        let waits = lead >= allowed.saturating_mul(leads);
        // The splits of one source hold each other back until their next commits in any case.
        self.owes_a_commit |= waits && committed <= time && id.stage != task.stage;
        waits.then_some(Awaited { task: id, is_silent: !peer.has_backlog() })
    }
}

/// Whether a stage waits for a table that may in turn wait for others, whatever their watermarks.
fn may_wait_for_us(stages: &[Stage], stage: StageId, view: &JobView) -> bool {
    let may_wait = |table: &Stage| table.peers.len() > 1 || !table.tables.is_empty();
    stages[stage].tables.iter().any(|&table| may_wait(&stages[table]) && view.is_loading(table))
}
