use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared as SharedFuture};
use redbrook_core::store::Store;
use redbrook_core::{Error, Result};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::board::{Board, Standing};
use super::feed::panicked;
use super::flush::flush;
use super::life::Lives;
use super::shared::Shared;
use super::worker::{Worker, observe};
use super::{JobStatus, Settings, Summary};
use crate::plan::Plan;
use crate::watched::Watched;

/// A running job. Clones control the same one.
///
/// Dropping the last clone ends the job as a crash would: nothing is lost, but its leases have to run out before
/// another worker can go on. [`stop`](Self::stop) hands them over at once.
#[derive(Clone)]
#[must_use = "the job ends when its handle is dropped"]
pub struct JobHandle {
    shared: Arc<Shared>,
    stop: CancellationToken,
    ended: SharedFuture<BoxFuture<'static, Result<Summary>>>,
}

pub(crate) async fn start(plan: Plan, settings: Settings, store: Arc<dyn Store>) -> Result<JobHandle> {
    let manifest = Lives { plan: &plan, settings: &settings, store: &*store }.open().await?;
    let board =
        Board { tasks: manifest.tasks().map(|id| (id, Standing::default())).collect(), ..Board::default() };
    let shared = Arc::new(Shared {
        job: manifest.job(&settings.name),
        plan,
        settings,
        store,
        manifest,
        board: Watched::new(board),
        flushes: Watched::new(0),
    });
    observe(&shared).await?;
    let stop = CancellationToken::new();
    let running = AbortOnDropHandle::new(tokio::spawn(Worker::new(shared.clone()).run(stop.clone())));
    let of_worker = shared.clone();
    let ended = async move {
        let outcome = running.await.map_err(panicked)??;
        let board = of_worker.board.lock();
        Ok(Summary { outcome, run: board.run, total: board.total() })
    };
    Ok(JobHandle { shared, stop, ended: ended.boxed().shared() })
}

impl JobHandle {
    /// Waits for the run to end.
    pub async fn wait(&self) -> Result<Summary> {
        self.ended.clone().await
    }

    /// Waits for the run to end, and [stops](Self::stop) it on SIGINT or SIGTERM. From the first call on, those
    /// signals no longer end the process.
    pub async fn wait_or_stop_on_signal(&self) -> Result<Summary> {
        tokio::select! {
            summary = self.wait() => summary,
            signal = termination() => {
                signal.map_err(|cause| Error::failed(format!("cannot listen for signals: {cause}")))?;
                self.stop().await
            }
        }
    }

    /// Stops reading, delivers what has been read, and hands this worker's tasks over. Windows stay open.
    pub async fn stop(&self) -> Result<Summary> {
        self.stop.cancel();
        self.wait().await
    }

    /// Stops this worker's sources from taking more records. Those already taken go on through the job.
    pub fn pause(&self) {
        self.shared.board.change(|board| board.paused = true);
    }

    /// Ends a [`pause`](Self::pause).
    pub fn resume(&self) {
        self.shared.board.change(|board| board.paused = false);
    }

    /// Commits now, and returns when every record taken so far has been through every step, and the results are
    /// delivered.
    pub async fn commit_now(&self) -> Result<()> {
        tokio::select! {
            flushed = flush(&self.shared) => flushed,
            summary = self.wait() => summary.map(drop),
        }
    }

    /// How the job stands.
    pub fn status(&self) -> JobStatus {
        self.shared.board.lock().status(&self.shared)
    }
}

#[cfg(unix)]
async fn termination() -> std::io::Result<()> {
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    tokio::select! {
        interrupted = tokio::signal::ctrl_c() => interrupted,
        _ = terminate.recv() => Ok(()),
    }
}

#[cfg(not(unix))]
async fn termination() -> std::io::Result<()> {
    tokio::signal::ctrl_c().await
}
