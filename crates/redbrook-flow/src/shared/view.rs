//! What a worker knows of every task of its job. Its own tasks write here as they go, and it reads the others'
//! from the store, so workers need never talk to each other.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use redbrook_core::store::Head;
use redbrook_core::{TaskId, Timestamp};

use super::meters::{Activity, Meters};
use super::progress::Progress;
use super::rejecting::Streak;
use super::replay::Request;
use super::tail::OutputSample;
use crate::frontier::Frontier;
use crate::graph::plan::StageId;
use crate::operators::contract::Counts;

#[derive(Default)]
pub(crate) struct JobView {
    pub tasks: BTreeMap<TaskId, TaskView>,
    pub paused: bool,
    /// Whether the worker is stopping, so that its sources take what they have read and no more.
    pub closing: bool,
    /// Whether that ran out of time, with records or results left in the store.
    pub has_undelivered: bool,
    /// Whether a savepoint is being taken, so that no commit may be made.
    pub on_hold: bool,
    /// The source stages for which, since this worker started, the backlog of their tables has come through its keyed steps.
    pub has_tables: BTreeSet<StageId>,
    /// What this worker has committed.
    pub run: Counts,
    pub workers: usize,
    /// The causes of the calls that are being repeated, each under a number of its own.
    pub outages: BTreeMap<u64, String>,
    /// The replays that are asked for and not yet done.
    pub replays: Vec<Request>,
    /// The latest output, while someone watches it.
    pub output: Option<OutputSample>,
}

#[derive(Clone, Default)]
pub(crate) struct TaskView {
    /// Whether this worker runs it.
    pub here: bool,
    pub leased: bool,
    /// It was resting when its last owner left, and its readers have not yet been told otherwise. It may have a
    /// backlog by now, which would all be late if its peers went ahead, or be missed by lookups.
    pub waking: bool,
    /// It has read and committed all that it is going to in this run.
    pub at_bound: bool,
    /// The highest epoch that this worker has seen confirmed.
    pub confirmed: u64,
    /// The number of records that it has taken on, committed or not.
    pub admitted: u64,
    pub frontier: Option<Frontier>,
    pub caught_up: bool,
    pub finished: bool,
    pub epoch: u64,
    /// The last epoch that is delivered.
    pub delivered: u64,
    /// These three are as in [`Progress`].
    pub counts: Counts,
    pub undelivered: Vec<(u64, u64)>,
    pub refused: u64,
    pub state_fields: u64,
    pub share: Option<(u64, u64)>,
    pub lease: Duration,
    pub position: Option<Bytes>,
    /// The split of its pool that holds the watermark.
    pub slowest: Option<Arc<str>>,
    pub dead_letters: u64,
    pub streak: Option<Streak>,
    /// How many dead letters this worker's commits have replayed.
    pub replayed: u64,
    /// How many dead letters those records have made again.
    pub rejected_again: u64,
    pub meters: Meters,
    pub activity: Option<Activity>,
}

impl TaskView {
    /// Takes what a commit says.
    pub(crate) fn committed(&mut self, epoch: u64, progress: &Progress) {
        self.epoch = epoch;
        (self.counts, self.refused) = (progress.counts, progress.refused);
        self.undelivered.clone_from(&progress.undelivered);
        self.state_fields = progress.state.sizes.iter().map(|size| size.shown()).fold(0, u64::saturating_add);
        self.share = progress.split.share;
        self.lease = progress.lease;
        self.streak.clone_from(&progress.streak);
        self.position.clone_from(&progress.split.position);
        self.slowest.clone_from(&progress.split.slowest);
    }

    /// Takes what the store says of a task that is not running here.
    pub(crate) fn observed(&mut self, head: &Head, progress: &Progress) {
        self.committed(head.epoch, progress);
        (self.leased, self.dead_letters) = (head.leased, head.dead_letters);
        self.delivered = progress.delivered_by(head);
        self.frontier = progress.frontier;
        self.caught_up = progress.split.caught_up;
        self.finished = progress.finished && !progress.is_compacting && head.outbox == 0;
        self.waking = !head.leased && self.is_resting();
    }

    /// How many results it has committed in the epochs after the last delivered one, up to `epoch`.
    fn results_waiting(&self, epoch: u64) -> u64 {
        let waiting = self.undelivered.iter().filter(|(at, _)| *at > self.delivered && *at <= epoch);
        waiting.fold(0, |sum, (_, results)| sum.saturating_add(*results))
    }

    pub(crate) fn delivered_counts(&self) -> Counts {
        self.counts - Counts { written: self.results_waiting(u64::MAX), ..Counts::default() }
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.frontier.is_some_and(|frontier| frontier.idle)
    }

    /// Whether its readers go on without it: it is idle or, with no event times, has no backlog.
    pub(crate) fn is_resting(&self) -> bool {
        self.frontier.map_or(self.caught_up, |frontier| frontier.idle)
    }

    pub(crate) fn has_backlog(&self) -> bool {
        !(self.caught_up || self.at_bound || self.finished)
    }

    pub(crate) fn watermark(&self) -> Option<Timestamp> {
        self.frontier
            .map(|frontier| frontier.watermark)
            .filter(|&time| time > Timestamp::MIN && time < Timestamp::MAX)
    }
}

impl JobView {
    pub(crate) fn task(&mut self, task: TaskId) -> &mut TaskView {
        self.tasks.entry(task).or_default()
    }

    pub(crate) fn stage(&self, stage: StageId) -> impl Iterator<Item = (&TaskId, &TaskView)> {
        let stage = stage as u32;
        self.tasks.range(TaskId { stage, index: 0 }..=TaskId { stage, index: u32::MAX })
    }

    pub(crate) fn stages<'a>(&'a self, stages: &'a [StageId]) -> impl Iterator<Item = &'a TaskView> {
        stages.iter().flat_map(|&stage| self.stage(stage)).map(|(_, task_view)| task_view)
    }

    /// Whether the records that are looked up in this source stage's table must wait for it.
    pub(crate) fn is_loading(&self, table: StageId) -> bool {
        self.stage(table).any(|(_, task)| task.has_backlog() || (task.waking && !task.finished))
    }

    /// Notes that the sinks have taken a task's results up to `epoch`, but for `refused` of them.
    pub(crate) fn delivered(&mut self, task: TaskId, epoch: u64, refused: u64) {
        let task_view = self.tasks.entry(task).or_default();
        self.run.written += task_view.results_waiting(epoch).saturating_sub(refused);
        task_view.delivered = task_view.delivered.max(epoch);
    }

    pub(crate) fn total(&self) -> Counts {
        let (mut total, mut refused) = (Counts::default(), Counts::default());
        for task_view in self.tasks.values() {
            total += task_view.delivered_counts();
            refused.written += task_view.refused;
        }
        total - refused
    }
}
