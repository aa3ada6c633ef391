//! A task's side of its [`StateLog`]: the commits that carry snapshots, and the reading of its blobs.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::FutureExt;
use redbrook_core::source::Extent;
use redbrook_core::store::Commit;
use redbrook_core::{ErrorKind, Marker, Result, TaskId};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::Task;
use super::outbox::OutboxEntry;
use super::publisher::{CommitPermit, Publisher, Sealed};
use crate::data;
use crate::operators::contract::Counts;
use crate::shared::{Shared, went_back_in_time};
use crate::state::log::{Blobs, Garbage, InStore, StateLog};

/// A task's blobs, for its owner, who waits out an outage.
pub(super) struct OwnBlobs {
    pub shared: Arc<Shared>,
    pub task: TaskId,
    /// The commit that it was restored from.
    pub epoch: u64,
}

#[async_trait]
impl Blobs for OwnBlobs {
    async fn page(&self, names: &[String]) -> Result<Vec<Bytes>> {
        let Self { shared, task, .. } = self;
        let blobs = InStore { store: &*shared.store, job: &shared.job, task: *task };
        let page = shared.persist(|| blobs.page(names)).await;
        if page.as_ref().is_err_and(|error| error.kind() == ErrorKind::Damaged) {
            let known = self.epoch.max(shared.view.lock().tasks[task].confirmed);
            require_epoch(shared, *task, shared.head(*task).await?.0.epoch, known)?;
        }
        page
    }

    async fn until_committed(&self, epoch: u64) {
        self.shared.view.until(|view| view.tasks[&self.task].confirmed >= epoch).await;
    }
}

/// Fails if the store has lost a commit that it had confirmed.
pub(super) fn require_epoch(shared: &Shared, task: TaskId, found: u64, confirmed: u64) -> Result<()> {
    if found >= confirmed {
        return Ok(());
    }
    let evidence = format!("task {task} is at commit {found}, and commit {confirmed} had been confirmed");
    Err(went_back_in_time(&*shared.store, &evidence))
}

/// Waits until a snapshot has something to commit, and may. It loses nothing when cancelled.
pub(super) async fn snapshot_permit(log: &mut StateLog, publisher: &Publisher) -> Result<CommitPermit> {
    log.until_work().await?;
    Ok(publisher.permit().await)
}

impl Task {
    /// Commits what a snapshot has ready, if that takes no wait. It waits only while compaction is far behind.
    pub(super) async fn keep_compacting(
        &mut self,
        publisher: &Publisher,
        stop: &CancellationToken,
    ) -> Result<()> {
        if self.log.has_work()?
            && let Some(permit) = publisher.permit().now_or_never()
        {
            self.commit_snapshot(permit)?;
        }
        while self.log.is_behind() && !stop.is_cancelled() {
            let permit = snapshot_permit(&mut self.log, publisher).await?;
            self.commit_snapshot(permit)?;
        }
        Ok(())
    }

    /// Collects the garbage of a task that has finished or caught up, which might otherwise stay for long. After any
    /// other stop, the next owner sees to it.
    pub(super) async fn finish_compacting(
        &mut self,
        publisher: &Publisher,
        stop: &CancellationToken,
    ) -> Result<()> {
        let settings = self.shared.settings.clone();
        let is_caught_up = settings.extent == Extent::CatchUp && !self.shared.view.lock().closing;
        match self.progress.finished {
            true => self.log.wind_up(Garbage::Some),
            false if is_caught_up => self.log.wind_up(Garbage::Most),
            false => return Ok(()),
        }
        let patience = if is_caught_up { settings.stop_timeout / 4 } else { Duration::ZERO };
        let compacting = async {
            while self.log.is_busy() || self.progress.is_compacting {
                if self.log.is_busy() {
                    self.log.until_work().await?;
                }
                self.commit_snapshot(publisher.permit().await)?;
            }
            Ok(())
        };
        tokio::select! {
            biased;
            () = stop.cancelled().then(|()| sleep(patience)) => Ok(()),
            compacted = compacting => compacted,
        }
    }

    /// A commit that changes how the state is stored, and nothing else. What the operators have done since their last
    /// commit stays out of it. It is not [from a source](Commit::from_source), so a store that is short of memory
    /// takes it.
    pub(super) fn commit_snapshot(&mut self, permit: CommitPermit) -> Result<()> {
        let Self { progress, log, epoch, .. } = self;
        progress.settled += u64::from(progress.settled == *epoch);
        *epoch += 1;
        let mut commit = Commit { epoch: *epoch, ..Commit::default() };
        log.compact(&mut commit);
        progress.state.clone_from(log.stored());
        progress.is_compacting = progress.finished && log.is_busy();
        // As with any last commit, others take an empty outbox as proof that it is durable.
        let output = (progress.finished && !progress.is_compacting)
            .then(|| OutboxEntry { marker: Marker { epoch: *epoch, nonce: 0 }, dispatches: Vec::new() });
        commit.output = output.as_ref().map(OutboxEntry::encode).transpose()?.unwrap_or_default();
        progress.delivered = permit.delivered();
        progress.undelivered.retain(|&(epoch, _)| epoch > progress.delivered);
        progress.undelivered.extend(output.is_some().then_some((*epoch, 0)));
        commit.progress = data::encode(progress)?;
        let _charge = permit.charge(commit.added.iter().map(|blob| blob.bytes.len()).sum());
        permit.publish(Sealed {
            commit,
            progress: progress.clone(),
            output,
            counts: Counts::default(),
            dead_letters: Vec::new(),
            at_bound: false,
            _charge,
            is_snapshot: true,
        });
        Ok(())
    }
}
