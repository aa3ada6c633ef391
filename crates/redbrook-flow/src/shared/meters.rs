//! What is measured of a running task.

use std::collections::BTreeMap;
use std::time::Duration;

use redbrook_core::TaskId;
use redbrook_core::source::Lag;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::Shared;
use super::progress::Destination;
use crate::graph::NodeId;

/// What a task notes as it goes, on the worker that runs it.
#[derive(Clone, Default)]
pub(crate) struct Meters {
    /// Since the last report.
    pub records: u64,
    pub busy: Duration,
    /// The last step that was full.
    pub full: Option<NodeId>,
    /// Whether one still is.
    pub is_full: bool,
    pub commit: Option<Duration>,
    pub lag: Lag,
    /// Whom it is paused for, by watermark alignment.
    pub awaited: Option<Awaited>,
    /// When the steps were given the batch that they are working on.
    pub batch_began: Option<Instant>,
    /// When each delivery that is under way began.
    pub deliveries: BTreeMap<Destination, Instant>,
}

#[derive(Clone, Copy)]
pub(crate) struct Awaited {
    pub task: TaskId,
    /// Whether that task has nothing to read, rather than a backlog.
    pub is_silent: bool,
}

/// What a task is doing, as its worker last measured it. That happens once a second.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Activity {
    /// The worker: its host, a `/`, its process id, and what tells it from others in that process.
    pub owner: String,
    /// The records that it takes in each second. After a shuffle, a record may stand for many.
    pub per_second: f64,
    /// The share of the time that its steps are at work, from 0 to 1.
    pub busy: f64,
    /// How long its last commit took to become durable.
    pub commit_seconds: Option<f64>,
    /// How far it is behind its split.
    pub lag: Lag,
    /// The delivery that it has been waiting on for over a second.
    pub blocked: Option<Backpressure>,
    /// The step that has no room for more records, such as a rate limit.
    pub limited_by: Option<String>,
    /// The split that it is so far ahead of that it is paused.
    #[serde(default)]
    pub aligned_to: Option<Alignment>,
    /// How long its steps have been at work on one batch, if that is longer than a lease.
    #[serde(default)]
    pub stuck_seconds: Option<f64>,
}

/// A pause by watermark alignment.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Alignment {
    /// The split whose watermark is lowest.
    pub split: String,
    /// Whether it has nothing to read, rather than a backlog.
    pub is_silent: bool,
}

/// A delivery that is taking long.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Backpressure {
    /// The sink's name, or else the task whose inbox is full.
    pub on: String,
    /// Whether that is a sink.
    pub is_sink: bool,
    /// For how long so far.
    pub seconds: f64,
}

/// While one exists, the view shows that a task is delivering to a destination.
pub(crate) struct Delivering<'a>(&'a Shared, TaskId, Destination);

impl<'a> Delivering<'a> {
    pub(crate) fn begin(shared: &'a Shared, task: TaskId, to: Destination) -> Self {
        shared.view.lock().task(task).meters.deliveries.insert(to, Instant::now());
        Self(shared, task, to)
    }
}

impl Drop for Delivering<'_> {
    fn drop(&mut self) {
        self.0.view.lock().task(self.1).meters.deliveries.remove(&self.2);
    }
}
