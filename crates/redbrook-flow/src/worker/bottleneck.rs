//! The one sentence that says what holds a job back.

use std::fmt;

use jiff::SignedDuration;
use redbrook_core::source::Lag;
use serde::Serialize;

use super::{JobStatus, TaskStatus};
use crate::shared::meters::{Activity, Alignment};

/// A task whose steps work for more than this share of the time is the limit of its job.
const BUSY: f64 = 0.8;

/// What holds a job back most.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Bottleneck {
    /// What kind of thing it is.
    pub kind: BottleneckKind,
    /// It, in words. They may change between releases.
    pub sentence: String,
}

/// The kinds of [`Bottleneck`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum BottleneckKind {
    /// The job is up to date, or has finished.
    #[default]
    Nothing,
    /// A task has no worker.
    NoWorker,
    /// It was told to pause.
    Paused,
    /// A sink does not take what it is given.
    Sink,
    /// A source or the store cannot be reached.
    Outage,
    /// A task has been at work on one batch for longer than a lease.
    Stuck,
    /// A step is at its limit.
    Step,
    /// It is working through a backlog.
    Backlog,
    /// A split keeps event time from moving on, while others are ahead.
    Watermark,
}

impl BottleneckKind {
    /// Whether the job stands still until something outside it changes.
    pub fn is_stall(self) -> bool {
        matches!(self, Self::NoWorker | Self::Sink | Self::Outage | Self::Stuck)
    }
}

impl fmt::Display for Bottleneck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.sentence)
    }
}

type Found = Option<(BottleneckKind, String)>;

impl Bottleneck {
    /// Each cause comes before those that it would bring about: a blocked sink makes a backlog.
    pub(super) fn of(status: &JobStatus) -> Self {
        let causes: [fn(&JobStatus) -> Found; 9] =
            [ended, unowned, stuck, blocked, waiting, limited, aligned, behind, watermark];
        let found = causes.iter().find_map(|cause| cause(status));
        let (kind, mut sentence) = found.unwrap_or((BottleneckKind::Nothing, "It is up to date.".into()));
        if status.total.rejected > 0 && matches!(kind, BottleneckKind::Nothing | BottleneckKind::Watermark) {
            // The count of rejections has a record again for each replay that failed, and keeps those that are mended.
            sentence += &match status.dead_letters {
                0 => " It has rejected records, and the store keeps none of them.".into(),
                kept => format!(" It has given up {kept} of its records, and their dead letters say why."),
            };
        }
        Self { kind, sentence }
    }
}

fn active(status: &JobStatus) -> impl Iterator<Item = (&TaskStatus, &Activity)> {
    status.tasks.iter().filter_map(|task| Some((task, task.activity.as_ref()?)))
}

fn ended(status: &JobStatus) -> Found {
    let sentence = "It has finished: its sources have ended, and everything is delivered.";
    status.tasks.iter().all(|task| task.finished).then(|| (BottleneckKind::Nothing, sentence.into()))
}

fn unowned(status: &JobStatus) -> Found {
    let mut unowned = status.tasks.iter().filter(|task| !task.finished && !task.leased);
    let first = unowned.next()?;
    let sentence = match status.workers {
        0 => "No worker runs it.".into(),
        _ => format!(
            "Task {} ({}) and {} more wait for a worker to take them.",
            first.id,
            first.step,
            unowned.count()
        ),
    };
    Some((BottleneckKind::NoWorker, sentence))
}

fn stuck(status: &JobStatus) -> Found {
    let stuck = active(status).filter_map(|(task, activity)| Some((task, activity.stuck_seconds?)));
    let (TaskStatus { id, step, .. }, seconds) = stuck.max_by(|a, b| a.1.total_cmp(&b.1))?;
    let sentence = format!("Task {id} ({step}) has been at work on one batch for {}.", span(seconds));
    Some((BottleneckKind::Stuck, sentence))
}

fn blocked(status: &JobStatus) -> Found {
    let sinks = active(status).filter_map(|(_, activity)| activity.blocked.as_ref()).filter(|it| it.is_sink);
    let longest = sinks.max_by(|a, b| a.seconds.total_cmp(&b.seconds))?;
    let cause = status.waiting.as_ref().map_or_else(String::new, |cause| format!(": {cause}"));
    Some((
        BottleneckKind::Sink,
        format!("The sink {} has been blocked for {}{cause}.", longest.on, span(longest.seconds)),
    ))
}

fn waiting(status: &JobStatus) -> Found {
    match &status.waiting {
        Some(cause) => {
            Some((BottleneckKind::Outage, format!("It waits, and will go on by itself: {cause}.")))
        }
        None => status
            .paused
            .then(|| (BottleneckKind::Paused, "It is paused, and reads nothing until it is resumed.".into())),
    }
}

fn limited(status: &JobStatus) -> Found {
    let step = active(status).filter_map(|(_, activity)| activity.limited_by.as_ref()).last()?;
    Some((
        BottleneckKind::Step,
        format!("The step {step} is at its limit, so the sources are read more slowly."),
    ))
}

/// A task that waits for one with a backlog is told of with that backlog.
fn aligned(status: &JobStatus) -> Found {
    let (paused, awaited) = paused(status).find(|(_, awaited)| awaited.is_silent)?;
    Some((
        BottleneckKind::Watermark,
        format!(
            "Watermark alignment has paused {paused}, which is far ahead of {}. It reads on when that split has newer \
             records or counts as idle.",
            awaited.split
        ),
    ))
}

fn paused(status: &JobStatus) -> impl Iterator<Item = (&String, &Alignment)> {
    active(status).filter_map(|(task, activity)| task.split.as_ref().zip(activity.aligned_to.as_ref()))
}

fn behind(status: &JobStatus) -> Found {
    let sources =
        active(status).filter(|(task, _)| task.split.is_some() && !task.caught_up && !task.finished);
    let (task, activity) =
        sources.max_by_key(|(_, it)| (it.aligned_to.is_none(), it.lag.records, it.lag.bytes))?;
    let by = match activity.lag {
        Lag { records: Some(records), .. } => format!(", {records} records behind"),
        Lag { bytes: Some(bytes), .. } => format!(", {bytes} bytes behind"),
        Lag { seconds: Some(seconds), .. } => format!(", {} behind", span(seconds)),
        _ => String::new(),
    };
    let busiest =
        active(status).max_by(|(_, a), (_, b)| a.busy.total_cmp(&b.busy)).filter(|(_, it)| it.busy > BUSY);
    let limit = busiest.map_or_else(String::new, |(task, activity)| {
        format!("; task {} ({}) is busy {:.0}% of the time", task.id, task.step, activity.busy * 100.0)
    });
    let pause = paused(status).next().map_or_else(String::new, |(paused, awaited)| {
        format!(" Watermark alignment has paused {paused} until {} is nearer.", awaited.split)
    });
    Some((
        BottleneckKind::Backlog,
        format!("It is catching up on {}{by}{limit}.{pause}", task.split.as_ref()?),
    ))
}

fn watermark(status: &JobStatus) -> Found {
    let split = status.held_by.as_ref()?;
    let newest =
        status.tasks.iter().filter(|task| task.split.is_some()).filter_map(|task| task.watermark).max();
    let ahead = newest.zip(status.watermark).map(|(newest, held)| newest.since(held).as_secs_f64());
    // A split that no task is named after is one of a pool, and is there because it was listed.
    let has_read = status.tasks.iter().all(|task| task.split.as_ref() != Some(split) || task.counts.read > 0)
        && status.total.read > 0;
    let lack = if has_read { "no record with a usable time" } else { "no record" };
    Some(match (status.watermark, ahead) {
        (None, _) if newest.is_none() && !has_read => {
            (BottleneckKind::Nothing, format!("It waits for the first record of {split}."))
        }
        (None, _) => (
            BottleneckKind::Watermark,
            format!(
                "The split {split} has given {lack}, so no window closes until it does or counts as idle."
            ),
        ),
        (Some(time), Some(ahead @ 10.0..)) => (
            BottleneckKind::Watermark,
            format!(
                "The split {split} holds the watermark at {time}, {} behind the newest split.",
                span(ahead)
            ),
        ),
        (Some(time), _) => (
            BottleneckKind::Nothing,
            format!("It is up to date; {split} holds the watermark at {time} until newer records come."),
        ),
    })
}

fn span(seconds: f64) -> String {
    format!("{:#}", SignedDuration::from_secs(seconds as i64))
}
