//! One job on one worker: keeps the deployed version running, and carries out the orders that it can claim.

use std::sync::Arc;
use std::time::Duration;

use redbrook_core::{Backoff, Error, Result};
use redbrook_flow::{Fate, Outcome, StateFate, StoredJob};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::deployment::{Deployment, Order, Wanted};
use crate::worker::Shared;
use crate::{
    Action, AuditEntry, AuditOutcome, Changed, Version, WorkerJob, advice, replication_slots, report,
};

const RESTART: Backoff =
    Backoff::exponential().between(Duration::from_secs(1), Duration::from_secs(60)).forever();
/// A job that has run for this long no longer counts as failing, and its backoff starts over.
const HEALTHY_AFTER: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub(crate) struct Supervisor {
    pub shared: Arc<Shared>,
    pub job: String,
    pub deployment: watch::Receiver<Deployment>,
}

impl Deployment {
    fn to_run(&self) -> Option<&Version> {
        self.current().filter(|_| self.wanted != Some(Wanted::Stopped))
    }
}

impl Supervisor {
    pub(crate) async fn run(self) {
        let mut orders = self.clone();
        tokio::select! {
            biased;
            () = self.keep_running() => {}
            () = async { orders.take_orders().await; std::future::pending().await } => {}
        }
    }

    /// Returns when the worker stops, or the job is deleted.
    async fn keep_running(mut self) {
        while !self.shared.stop.is_cancelled() && self.deployment.has_changed().is_ok() {
            let version = self.deployment.borrow_and_update().to_run().cloned();
            if let Some(version) = version.as_ref().filter(|version| self.shared.host.can_build(version)) {
                self.run_version(version).await;
            }
            self.superseded(version.as_ref()).await;
            self.shared.report().jobs.remove(&self.job);
        }
    }

    /// Waits until something other than `version` should run here.
    async fn superseded(&self, version: Option<&Version>) {
        let mut deployment = self.deployment.clone();
        let other = async { drop(deployment.wait_for(|deployment| deployment.to_run() != version).await) };
        self.shared.stop.run_until_cancelled(other).await;
    }

    /// Returns when the job has finished or is superseded.
    async fn run_version(&self, version: &Version) {
        let note = WorkerJob { version: version.number, ..WorkerJob::default() };
        self.shared.report().jobs.insert(self.job.clone(), note);
        let mut failures = 0;
        loop {
            let began = Instant::now();
            let wait = match self.run_once(version).await {
                Ok(Some(Outcome::Replaced) | None) => POLL,
                Ok(Some(_)) => return self.note(|note| note.failure = None),
                // Between an upgrade of the state and the word of it, the old version is refused.
                Err(_) if self.is_changing(version).await => POLL,
                Err(error) => {
                    failures = if began.elapsed() > HEALTHY_AFTER { 1 } else { failures + 1 };
                    let wait = RESTART.after(failures).unwrap_or_default();
                    self.fail(&self.explain(error), wait).await;
                    wait
                }
            };
            tokio::select! {
                () = sleep(wait) => {}
                () = self.superseded(Some(version)) => return,
            }
        }
    }

    /// Gives `None` if the store no longer asks for this version, which the worker has yet to hear.
    async fn run_once(&self, version: &Version) -> Result<Option<Outcome>> {
        let Shared { store, host, .. } = &*self.shared;
        let start = async {
            let deployment = Deployment::read(&**store, &self.job).await?;
            if deployment.to_run() != Some(version) {
                return Ok(None);
            }
            let job = host.build(&self.job, version).await?.paused(deployment.wanted == Some(Wanted::Paused));
            job.start(Arc::clone(store)).await.map(Some)
        };
        let handle = tokio::select! {
            handle = start => handle?,
            () = self.superseded(Some(version)) => return Ok(Some(Outcome::Stopped)),
        };
        let Some(handle) = handle else { return Ok(None) };
        tracing::info!("job {} runs version {}", self.job, version.number);
        let (mut deployment, healthy_at) = (self.deployment.clone(), Instant::now() + HEALTHY_AFTER);
        let mut is_healthy = false;
        loop {
            tokio::select! {
                biased;
                summary = handle.wait() => return summary.map(|summary| Some(summary.outcome)),
                () = self.superseded(Some(version)) => return handle.stop().await.map(|_| Some(Outcome::Stopped)),
                Ok(()) = deployment.changed() => match deployment.borrow().wanted {
                    Some(Wanted::Paused) => handle.pause(),
                    _ => handle.resume(),
                },
                () = tokio::time::sleep_until(healthy_at), if !is_healthy => {
                    is_healthy = true;
                    self.note(|note| note.failure = None);
                }
            }
        }
    }

    async fn is_changing(&self, version: &Version) -> bool {
        let deployment = Deployment::read(&*self.shared.store, &self.job).await;
        deployment.is_ok_and(|now| {
            now.order.as_ref().is_some_and(|it| !it.is_dry_run) || now.to_run() != Some(version)
        })
    }

    async fn fail(&self, cause: &str, wait: Duration) {
        tracing::error!("job {} has failed, and starts again in {wait:.0?}: {cause}", self.job);
        let mut is_news = false;
        self.note(|note| {
            note.restarts += 1;
            is_news = note.failure.replace(cause.into()).is_none();
        });
        let entry = AuditEntry::new(&self.shared.name, Action::Run, AuditOutcome::Failed, cause);
        let log = |deployment: &mut Deployment| {
            if deployment.audit.last().is_none_or(|last| last.detail != entry.detail) {
                deployment.audit.push(entry.clone());
            }
            Ok(())
        };
        if is_news && let Err(error) = Deployment::edit(&*self.shared.store, &self.job, log).await {
            tracing::warn!("the failure of job {} is missing from its audit log: {error}", self.job);
        }
    }

    fn explain(&self, error: Error) -> String {
        advice::for_submitted(&self.job, &self.shared.host.mask.hide(error))
    }

    fn note(&self, change: impl FnOnce(&mut WorkerJob)) {
        self.shared.report().jobs.get_mut(&self.job).map(change);
    }

    async fn take_orders(&mut self) {
        while self.deployment.wait_for(|deployment| deployment.order.is_some()).await.is_ok() {
            if let Err(error) = self.take_order().await {
                tracing::warn!("a change to job {} waits: {}", self.job, self.shared.host.mask.hide(error));
            }
            sleep(POLL).await;
        }
    }

    async fn take_order(&self) -> Result<()> {
        let Shared { store, host, name, .. } = &*self.shared;
        let Some(seen) = Deployment::read(&**store, &self.job).await?.order else { return Ok(()) };
        let workers = report::workers(&**store).await?;
        let is_taken =
            workers.iter().any(|other| other.name != *name && seen.claimed_by.as_ref() == Some(&other.name));
        if is_taken || !(host.can_build(&seen.version) || seen.version.action == Action::Delete) {
            return Ok(());
        }
        let claim = |deployment: &mut Deployment| {
            let order = deployment.order.as_mut().filter(|order| **order == seen);
            Ok(order.map(|order| order.claimed_by = Some(name.clone())).is_some())
        };
        if !Deployment::edit(&**store, &self.job, claim).await? {
            return Ok(());
        }
        let outcome = match seen.version.action {
            Action::Delete => {
                self.delete(&seen.version).await.map(|left| Changed { left, ..Changed::default() })
            }
            Action::Submit => self.adopt(&seen.version).await,
            _ => self.deploy(&seen).await,
        };
        let outcome = outcome.map_err(|error| self.explain(error));
        let answer = |deployment: &mut Deployment| {
            deployment.answer(&seen, &outcome);
            Ok(())
        };
        Deployment::edit(&**store, &self.job, answer).await
    }

    /// Sees that a first version can go on from the state that a run has left.
    async fn adopt(&self, version: &Version) -> Result<Changed> {
        let Shared { store, host, .. } = &*self.shared;
        host.build(&self.job, version).await?.prepare(Arc::clone(store)).await?;
        Ok(Changed { version: version.number, ..Changed::default() })
    }

    async fn deploy(&self, order: &Order) -> Result<Changed> {
        let Shared { store, host, .. } = &*self.shared;
        let (version, build) = (order.version.number, || host.build(&self.job, &order.version));
        let deploy = async {
            let state = build().await?.preview_upgrade(Arc::clone(store)).await?;
            if !order.is_dry_run {
                refuse_to_drop(if order.drops_state { &[] } else { &state })?;
                build().await?.upgrade(true).prepare(Arc::clone(store)).await?;
            }
            Ok(Changed { version, state, ..Changed::default() })
        };
        let error: Error = match deploy.await {
            Err(error) if !order.is_dry_run => error,
            outcome => return outcome,
        };
        // A worker before this one may have changed the state, and died before it could say so.
        let stored = StoredJob::find(Arc::clone(store), &self.job).await;
        match stored {
            Ok(Some(stored)) if stored.revision() == Some(version) => {
                Ok(Changed { version, ..Changed::default() })
            }
            _ => Err(error),
        }
    }

    /// Gives the advice for the slots that may have stayed.
    async fn delete(&self, version: &Version) -> Result<Vec<String>> {
        let Shared { store, host, .. } = &*self.shared;
        let advice = replication_slots::advice(store, &self.job).await?;
        let whole = async { host.build(&self.job, version).await?.delete(Arc::clone(store)).await };
        // A job that cannot be built, or whose sink is gone, must still be possible to remove.
        let Err(error) = whole.await else { return Ok(Vec::new()) };
        StoredJob::delete(Arc::clone(store), &self.job).await?;
        tracing::warn!(
            "job {} is deleted, but its markers in sinks or its slots may stay: {}",
            self.job,
            host.mask.hide(error)
        );
        Ok(advice)
    }
}

fn refuse_to_drop(state: &[StateFate]) -> Result<()> {
    let describe = |it: &StateFate| {
        it.split
            .as_ref()
            .map_or_else(|| format!("the state of {}", it.step), |split| format!("the position in {split}"))
    };
    let dropped: Vec<_> = state.iter().filter(|it| it.fate == Fate::Dropped).map(describe).collect();
    if dropped.is_empty() {
        return Ok(());
    }
    Err(Error::failed(format!(
        "that would drop {}; keep the step's id, or allow it with --drop-state",
        dropped.join(", ")
    )))
}

impl Deployment {
    /// A worker that was taken for dead may still have changed the state, and then the document must follow.
    fn answer(&mut self, order: &Order, outcome: &Result<Changed, String>) {
        let Order { id, version, is_dry_run, .. } = order;
        let was_open = self.order.take_if(|open| open.id == *id).is_some();
        let is_next =
            self.current().map_or(was_open && version.number == 1, |it| it.number + 1 == version.number);
        let entry = |outcome, detail: &str| AuditEntry::new(&version.actor, version.action, outcome, detail);
        match outcome {
            _ if *is_dry_run => {}
            Ok(Changed { left, .. }) if version.action == Action::Delete && was_open => {
                self.clear();
                self.audit
                    .push(entry(AuditOutcome::Done, &replication_slots::audited("with its state", left)));
            }
            Ok(_) if is_next => {
                self.wanted.get_or_insert(Wanted::Running);
                self.versions.push(version.clone());
                self.audit.push(entry(AuditOutcome::Done, &format!("version {}", version.number)));
            }
            Err(cause) if was_open => self.audit.push(entry(AuditOutcome::Failed, cause)),
            _ => {}
        }
        self.answers.extend(was_open.then(|| (*id, outcome.clone())));
    }
}
