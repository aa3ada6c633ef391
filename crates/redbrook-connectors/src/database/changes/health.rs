use std::time::Duration;

use tokio::sync::watch;

/// How a [`Changes`](super::Changes) stands, on the worker that reads it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Health {
    /// What it is doing.
    pub phase: Phase,
    /// How long ago the last change that it read was committed, or zero if it has read all that there are.
    pub lag: Duration,
}

/// What a [`Changes`](super::Changes) is doing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// Nothing yet, on this worker.
    #[default]
    Starting,
    /// Taking a snapshot of this table.
    Copying(String),
    /// Reading the log, which has more.
    CatchingUp,
    /// Waiting for the next change.
    CaughtUp,
    /// Nothing, for this reason.
    Interrupted(String),
}

/// Shows a source's [`Health`] while a job runs it.
#[derive(Clone, Debug)]
pub struct HealthMonitor(pub(super) watch::Receiver<Health>);

impl HealthMonitor {
    /// How it stands now.
    pub fn get(&self) -> Health {
        self.0.borrow().clone()
    }

    /// Waits until its health meets a condition. Gives `None` if the source is dropped first.
    pub async fn wait_for(&mut self, condition: impl FnMut(&Health) -> bool) -> Option<Health> {
        self.0.wait_for(condition).await.ok().map(|health| health.clone())
    }
}
