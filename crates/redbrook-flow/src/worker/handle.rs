use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared as SharedFuture, try_join_all};
use redbrook_core::store::Store;
use redbrook_core::{Error, Result, TaskId};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::flush::flush;
use super::generation::{Generations, growth};
use super::leases::{Worker, observe};
use super::{JobStatus, Outcome, Summary};
use crate::graph::plan::Plan;
use crate::shared::compute::Compute;
use crate::shared::manifest::Manifest;
use crate::shared::view::{JobView, TaskView};
use crate::shared::{POOL_READERS, Settings, Shared, panicked, replay};
use crate::state::log::compaction_threads;
use crate::watched::Watched;

/// A running job. Clones control the same one.
///
/// Dropping the last clone ends the job as a crash would: nothing is lost, but its leases have to run out before
/// another worker can go on. [`stop`](Self::stop) hands them over at once.
#[derive(Clone)]
#[must_use = "the job ends when its handle is dropped"]
pub struct JobHandle {
    current: Arc<Watched<Current>>,
    stop: CancellationToken,
    ended: SharedFuture<BoxFuture<'static, Result<Summary>>>,
}

/// The generation that the worker is in. It changes when a source [gains splits](growth), and when a drained job reads on.
struct Current {
    shared: Arc<Shared>,
    /// Whether the worker has left it, and may be on its way to another.
    is_left: bool,
}

pub(crate) async fn start(plan: Plan, settings: Settings, store: Arc<dyn Store>) -> Result<JobHandle> {
    let (mask, span) = (settings.mask.clone(), tracing::info_span!("job", job = %settings.name));
    let generations = Generations { plan: &plan, settings: &settings, store: &*store };
    let manifest = generations.open().instrument(span.clone()).await.map_err(|error| mask.hide_in(error))?;
    let shared = enter(Arc::new(plan), Arc::new(settings), store, manifest).await?;
    let current = Arc::new(Watched::new(Current { shared, is_left: false }));
    let stop = CancellationToken::new();
    let running = AbortOnDropHandle::new(tokio::spawn(run(current.clone(), stop.clone()).instrument(span)));
    let ended = async move { running.await.map_err(panicked).flatten().map_err(|error| mask.hide_in(error)) };
    Ok(JobHandle { current, stop, ended: ended.boxed().shared() })
}

async fn enter(
    plan: Arc<Plan>,
    settings: Arc<Settings>,
    store: Arc<dyn Store>,
    manifest: Manifest,
) -> Result<Arc<Shared>> {
    let tasks = manifest.tasks().map(|id| (id, TaskView::default())).collect();
    let view = JobView { tasks, paused: settings.paused, ..JobView::default() };
    let pools = manifest.stages.iter().filter(|stage| stage.is_pooled).count();
    let mut shared = Shared {
        job: manifest.job(&settings.name),
        compute: Compute::start(manifest.tasks().count() + pools * POOL_READERS)?,
        plan,
        settings,
        store,
        manifest,
        view: Watched::new(view),
        names: Default::default(),
        flushes: Watched::new(0),
        compactions: compaction_threads(),
        is_drained: false,
    };
    shared.is_drained = shared.settings.reads_on && has_drained_a_queue(&shared).await?;
    let shared = Arc::new(shared);
    observe(&shared).await?;
    shared.persist(|| replay::look(&shared)).await?;
    Ok(shared)
}

async fn has_drained_a_queue(shared: &Shared) -> Result<bool> {
    let reads_a_queue = |task: &TaskId| shared.plan.nodes[shared.stage(*task).head()].is_consumed();
    let heads =
        try_join_all(shared.manifest.tasks().filter(reads_a_queue).map(|task| shared.head(task))).await?;
    Ok(heads.iter().any(|(_, progress)| progress.split.ended))
}

async fn run(current: Arc<Watched<Current>>, stop: CancellationToken) -> Result<Summary> {
    let summary = run_generations(&current, stop).await;
    let shared = current.lock().shared.clone();
    if !shared.store.is_lasting()
        && let Err(error) = shared.plan.forget_sources(&shared.job.name, false).await
    {
        tracing::warn!("{}", shared.settings.mask.hide(error));
    }
    summary
}

async fn run_generations(current: &Watched<Current>, stop: CancellationToken) -> Result<Summary> {
    loop {
        let (shared, leave, mut found) = (current.lock().shared.clone(), stop.child_token(), None);
        let watch = async {
            found = Some(growth::watch(&shared).await);
            leave.cancel();
            std::future::pending().await
        };
        let outcome = tokio::select! {
            biased;
            outcome = Worker::new(shared.clone()).run(leave.clone()) => outcome?,
            never = watch => never,
        };
        let summary = |outcome| {
            let view = shared.view.lock();
            Ok(Summary { outcome, run: view.run, total: view.total(), has_undelivered: view.has_undelivered })
        };
        let reads_on = shared.is_drained && matches!(outcome, Outcome::Finished | Outcome::AlreadyFinished);
        if stop.is_cancelled() || !(reads_on || matches!(outcome, Outcome::Stopped | Outcome::Replaced)) {
            return summary(outcome);
        }
        current.change(|current| current.is_left = true);
        let moving = async {
            let manifest = match reads_on {
                true => Some(shared.generations().read_on_after(shared.job.generation).await?),
                false => growth::next_generation(&shared, found).await?,
            };
            let Some(manifest) = manifest else { return Ok(None) };
            enter(shared.plan.clone(), shared.settings.clone(), shared.store.clone(), manifest)
                .await
                .map(Some)
        };
        let next = match stop.run_until_cancelled(moving).await.transpose()? {
            Some(Some(next)) => next,
            Some(None) => return summary(Outcome::Replaced),
            None => return summary(Outcome::Stopped),
        };
        current.change(|current| {
            let (old, mut new) = (shared.view.lock(), next.view.lock());
            (new.paused, new.run) = (old.paused, old.run);
            *current = Current { shared: next.clone(), is_left: false };
        });
    }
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
        self.current.lock().shared.view.change(|view| view.paused = true);
    }

    /// Ends a [`pause`](Self::pause).
    pub fn resume(&self) {
        self.current.lock().shared.view.change(|view| view.paused = false);
    }

    /// Commits now, and returns when every record taken so far has been through every step, and the results are
    /// delivered.
    pub async fn commit_now(&self) -> Result<()> {
        let flushing = async {
            loop {
                self.current.until(|current| !current.is_left).await;
                let shared = self.current.lock().shared.clone();
                let is_over = |current: &Current| current.is_left || !Arc::ptr_eq(&current.shared, &shared);
                tokio::select! {
                    biased;
                    () = self.current.until(is_over) => {}
                    flushed = flush(&shared) => return flushed,
                }
            }
        };
        tokio::select! {
            flushed = flushing => flushed,
            summary = self.wait() => summary.map(drop),
        }
    }

    /// How the job stands.
    pub fn status(&self) -> JobStatus {
        let shared = self.current.lock().shared.clone();
        shared.view.lock().status(&shared.manifest)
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
