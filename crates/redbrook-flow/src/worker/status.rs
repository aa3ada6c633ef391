//! What a job tells its owner.

use redbrook_core::source::Lag;
use redbrook_core::{TaskId, Timestamp};
use serde::Serialize;

use super::Bottleneck;
use crate::frontier::Frontier;
use crate::operators::contract::Counts;
use crate::shared::manifest::{Manifest, StageManifest};
use crate::shared::meters::Activity;
use crate::shared::view::{JobView, TaskView};

/// Why a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// The sources ended, every window closed, and everything is delivered.
    Finished,
    /// An earlier run had finished the job, so this one did nothing.
    AlreadyFinished,
    /// All input so far is processed and delivered. Windows stay open for the next run.
    CaughtUp,
    /// It was told to stop. The next run goes on from here.
    Stopped,
    /// Another worker upgraded, restored or reset the job, so this one's plan or state is no longer the job's.
    Replaced,
}

/// What a run did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// Why it ended.
    pub outcome: Outcome,
    /// What this worker committed in this run.
    pub run: Counts,
    /// What all workers have committed since the job's state was made.
    pub total: Counts,
    /// Whether a stop ran out of time before all that was read had come out. The rest waits in the store.
    pub has_undelivered: bool,
}

/// How a job stands, as one of its [workers](crate::JobHandle::status) or its [store](crate::StoredJob::status) sees it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct JobStatus {
    /// What holds the job back most.
    #[serde(rename = "holdup")]
    pub bottleneck: Bottleneck,
    /// What this worker has committed in this run, or nothing if the status is the store's.
    #[serde(skip)]
    pub run: Counts,
    /// What all workers have committed since the job's state was made.
    pub total: Counts,
    /// How much of the input is read, from 0 to 1, if every split knows its size.
    pub share: Option<f64>,
    /// Whether the sources are [paused](crate::JobHandle::pause): this worker's or, in the store's status, all.
    pub paused: bool,
    /// What the job is waiting for, such as a server that is down.
    pub waiting: Option<String>,
    /// The lowest watermark of the splits that are not idle, once there is one.
    pub watermark: Option<Timestamp>,
    /// The split that holds the watermark there.
    pub held_by: Option<String>,
    /// The number of workers that share the job.
    pub workers: usize,
    /// The records that the sources give each second.
    pub per_second: f64,
    /// The records that the sources have yet to give, as far as they can tell.
    pub lag: Lag,
    /// The number of dead letters in the store.
    pub dead_letters: u64,
    /// Its stages, each after those that feed it.
    pub stages: Vec<StageStatus>,
    /// Every task, whoever runs it.
    pub tasks: Vec<TaskStatus>,
}

/// Steps that run together, with no shuffle between them.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StageStatus {
    /// The ids of its steps, in order.
    pub steps: Vec<String>,
    /// What it reads, if it is a source's stage.
    pub source: Option<String>,
    /// What it writes to.
    pub sinks: Vec<String>,
    /// The numbers of the stages that feed it.
    pub inputs: Vec<usize>,
}

/// How one task stands.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TaskStatus {
    /// Its stage and its number there.
    pub id: TaskId,
    /// The id of its first step.
    pub step: String,
    /// The split that it reads, if it is a source's task.
    pub split: Option<String>,
    /// Whether this worker runs it.
    #[serde(skip)]
    pub here: bool,
    /// Whether it has come to the end of its input, and delivered everything.
    pub finished: bool,
    /// Whether it has been silent for so long that it holds no one back.
    pub idle: bool,
    /// Its watermark, once it has one and until its input ends.
    pub watermark: Option<Timestamp>,
    /// The number of commits that it has made.
    pub commits: u64,
    /// The number of fields and held records in its stored state.
    pub state_fields: u64,
    /// What it has committed.
    pub counts: Counts,
    /// Whether a worker has a lease on it.
    pub leased: bool,
    /// Whether it has read its split to the present end.
    pub caught_up: bool,
    /// What it is doing, while a worker runs it.
    pub activity: Option<Activity>,
}

impl JobView {
    pub(super) fn status(&self, manifest: &Manifest) -> JobStatus {
        let splits =
            || self.tasks.iter().filter_map(|(&id, task_view)| Some((manifest.split(id)?, task_view)));
        let shares: Option<Vec<_>> = splits().map(|(_, task_view)| task_view.share).collect();
        let share =
            shares.map(|shares| shares.iter().fold((0, 0), |sum, (read, size)| (sum.0 + read, sum.1 + size)));
        let frontier = Frontier::of(splits().filter_map(|(_, task_view)| task_view.frontier));
        let holder =
            splits().find(|(_, task_view)| task_view.frontier == Some(frontier) && !frontier.has_ended());
        let task = |(&id, task_view): (&TaskId, &TaskView)| TaskStatus {
            id,
            step: manifest.stages[id.stage as usize].head.clone(),
            split: manifest.split(id).map(str::to_owned),
            here: task_view.here,
            finished: task_view.finished,
            idle: task_view.is_idle(),
            watermark: task_view.watermark(),
            commits: task_view.epoch,
            state_fields: task_view.state_fields,
            counts: task_view.delivered_counts(),
            leased: task_view.leased,
            caught_up: task_view.caught_up,
            activity: task_view.activity.clone().filter(|_| task_view.leased && !task_view.finished),
        };
        let tasks: Vec<_> = self.tasks.iter().map(task).collect();
        let sources =
            || tasks.iter().filter(|task| task.split.is_some()).filter_map(|task| task.activity.as_ref());
        let mut lag = Lag::of_records(sources().filter_map(|it| it.lag.records).reduce(u64::saturating_add));
        lag.bytes = sources().filter_map(|it| it.lag.bytes).reduce(u64::saturating_add);
        lag.seconds = sources().filter_map(|it| it.lag.seconds).reduce(f64::max);
        let status = JobStatus {
            bottleneck: Bottleneck::default(),
            run: self.run,
            total: self.total(),
            share: share
                .filter(|&(_, size)| size > 0)
                .map(|(read, size)| (read as f64 / size as f64).min(1.0)),
            paused: self.paused,
            waiting: self.outages.values().next().cloned(),
            watermark: holder.and_then(|(_, task_view)| task_view.watermark()),
            held_by: holder.map(|(split, task)| task.slowest.as_deref().unwrap_or(split).to_owned()),
            workers: self.workers,
            per_second: sources().fold(0.0, |sum, it| sum + it.per_second),
            lag,
            dead_letters: self.tasks.values().map(|task_view| task_view.dead_letters).sum(),
            stages: manifest.stages.iter().map(|stage| describe(stage, manifest)).collect(),
            tasks,
        };
        JobStatus { bottleneck: Bottleneck::of(&status), ..status }
    }
}

fn describe(stage: &StageManifest, manifest: &Manifest) -> StageStatus {
    let steps = || stage.steps.iter().map(|&step| &manifest.steps[step]);
    let details = |kind| steps().filter(move |step| step.kind == kind).map(|step| step.detail.clone());
    // A step that assists another has that one's id, and may be in the stage before it.
    let is_own = |id: &&String| {
        manifest.steps.iter().rposition(|step| step.id == **id).is_some_and(|at| stage.steps.contains(&at))
    };
    let mut ids: Vec<_> = steps().map(|step| &step.id).filter(is_own).cloned().collect();
    ids.dedup();
    let exchanges = &manifest.steps[stage.steps[0]].inputs;
    let feeds =
        |earlier: &StageManifest| exchanges.iter().any(|(exchange, _)| earlier.steps.contains(exchange));
    StageStatus {
        steps: ids,
        source: details("source").next(),
        sinks: details("sink").collect(),
        inputs: (0..manifest.stages.len()).filter(|&at| feeds(&manifest.stages[at])).collect(),
    }
}
