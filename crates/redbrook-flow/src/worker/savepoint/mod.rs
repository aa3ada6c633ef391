//! Copies of a job's state. A savepoint, a restore and an upgrade all move the same sequence of [`SavepointPart`]s: out
//! of a job or an [`archive`], and into an archive or, through an [`Import`], a new generation of the job.

mod archive;
mod catalogue;
mod copy;
mod import;
mod mapping;
pub(super) mod migration;
mod preview;

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use redbrook_core::store::Store;
use redbrook_core::{JobId, Result, TaskId};
use serde::{Deserialize, Serialize};

use crate::operators::contract::Section;
use crate::shared::progress::Progress;
use crate::shared::try_release;
use crate::state::Segment;

pub(super) use self::archive::ArchiveReader;
pub use self::catalogue::{Savepoint, Savepoints};
pub(super) use self::copy::{HOLD, copy};
pub(super) use self::import::Import;
pub(super) use self::preview::preview;
pub use self::preview::{Fate, StateFate};

#[derive(Serialize, Deserialize)]
pub(super) enum SavepointPart {
    /// The job's manifest, as JSON. It opens an archive.
    Manifest(Bytes),
    /// All of these come before any state.
    Task(TaskId, Box<Progress>),
    /// Names and values of some fields of a task's step, which is named by its place in the stage. There is at least
    /// one, and no name comes twice.
    State(TaskId, usize, Vec<(Bytes, Bytes)>),
    /// The next segments of a task's step.
    Segments(TaskId, usize, Vec<Segment>),
    /// Records that were on their way to a task.
    InFlight(TaskId, Section),
    /// Closes an archive, so that one cut short is noticed.
    End,
}

#[async_trait]
pub(super) trait PartSink: Send {
    async fn put(&mut self, part: SavepointPart) -> Result<()>;
}

/// Does `work` while listed among a job's workers as `name`. Workers act on such names, and a listing runs out by
/// itself, so a process that dies here leaves nothing stuck.
pub(super) async fn listed_as<T>(
    store: &dyn Store,
    job: &JobId,
    name: &str,
    ttl: Duration,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    store.heartbeat(job, name, ttl).await?;
    let stay_listed = async {
        loop {
            tokio::time::sleep(ttl / 4).await;
            if let Err(error) = store.heartbeat(job, name, ttl).await {
                tracing::debug!("{name} missed a heartbeat: {error}");
            }
        }
    };
    let outcome = tokio::select! {
        biased;
        outcome = work => outcome,
        never = stay_listed => never,
    };
    try_release(store.heartbeat(job, name, Duration::ZERO)).await;
    outcome
}
