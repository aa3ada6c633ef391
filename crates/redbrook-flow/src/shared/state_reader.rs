//! Reads what a task has committed, while another process may be running it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use redbrook_core::store::Store;
use redbrook_core::{Error, ErrorKind, JobId, Result, TaskId};
use tokio::time::Instant;

use super::progress::Progress;
use crate::state::log::{InStore, Lookup};

/// How long to keep up with a task that replaces its blobs.
const PATIENCE: Duration = Duration::from_secs(30);

/// For the tasks of one generation of a job. It keeps what makes the next read cheap.
#[derive(Default)]
pub(crate) struct StateReader {
    lookups: Mutex<BTreeMap<TaskId, Arc<Lookup>>>,
}

/// A read of one task's state, as of one commit.
pub(crate) struct Reading<'a> {
    pub lookup: Arc<Lookup>,
    pub blobs: InStore<'a>,
    pub progress: Progress,
    epoch: u64,
    began: Instant,
}

impl StateReader {
    pub(crate) async fn begin<'a>(
        &self,
        store: &'a dyn Store,
        job: &'a JobId,
        task: TaskId,
    ) -> Result<Reading<'a>> {
        let (began, head) = (Instant::now(), store.head(job, task).await?);
        let lookup = self.lookups.lock().entry(task).or_default().clone();
        let (blobs, progress) = (InStore { store, job, task }, Progress::of(&head)?);
        Ok(Reading { lookup, blobs, progress, epoch: head.epoch, began })
    }

    /// The last committed value of a field of the step in this place of the task's stage.
    pub(crate) async fn field(
        &self,
        store: &dyn Store,
        job: &JobId,
        task: TaskId,
        step: usize,
        name: &[u8],
    ) -> Result<Option<Bytes>> {
        let mut reading = self.begin(store, job, task).await?;
        loop {
            match reading.lookup.field(&reading.blobs, &reading.progress.state, step, name).await {
                Ok(value) => return value.map(|value| reading.expand(&value)).transpose(),
                Err(error) => reading.retry_after(error).await?,
            }
        }
    }
}

impl Reading<'_> {
    /// A field's value, with its names in place.
    pub(crate) fn expand(&self, value: &[u8]) -> Result<Bytes> {
        let mut plain = Vec::new();
        self.progress.state.expand(value, &mut plain).map(|()| plain.into())
    }

    /// Moves on to the task's last commit, which may have removed a blob. Gives the error back if there is no other.
    pub(crate) async fn retry_after(&mut self, error: Error) -> Result<()> {
        let InStore { store, job, task } = self.blobs;
        if error.kind() != ErrorKind::Damaged {
            return Err(error);
        }
        let head = store.head(job, task).await?;
        if head.epoch == self.epoch {
            return Err(error);
        } else if self.began.elapsed() > PATIENCE {
            return Err(Error::unavailable(format!(
                "the state of task {task} has changed faster than it could be read ({error}); try again"
            )));
        }
        (self.epoch, self.progress) = (head.epoch, Progress::of(&head)?);
        Ok(())
    }
}
