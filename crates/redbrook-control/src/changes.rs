//! Changes that a worker must make: the control plane orders one, and waits for the answer.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use redbrook_core::{Error, Result};
use redbrook_flow::{StateFate, StoredJob};
use redbrook_job::JobFile;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::deployment::{Deployment, Order, Wanted};
use crate::{
    Action, AuditEntry, AuditOutcome, ControlPlane, Definition, JobState, Version, replication_slots,
};

const POLL: Duration = Duration::from_millis(100);

/// The terms of an upgrade, a rollback or a rescale.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Change {
    from: Option<u64>,
    drops_state: bool,
    is_dry_run: bool,
}

impl Change {
    /// Refuses the change unless this is the version that runs.
    pub fn from_version(self, version: u64) -> Self {
        Self { from: Some(version), ..self }
    }

    /// Whether state that has no place in the new version may be dropped. By default the change is refused.
    pub fn drop_state(self, drops_state: bool) -> Self {
        Self { drops_state, ..self }
    }

    /// Whether only to say what would become of the state.
    pub fn dry_run(self, is_dry_run: bool) -> Self {
        Self { is_dry_run, ..self }
    }
}

/// What a change did, or would do.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Changed {
    /// The new version.
    pub version: u64,
    /// What becomes of each source's position and each step's state.
    pub state: Vec<StateFate>,
    /// After a deletion: what could not be removed, and how to remove it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left: Vec<String>,
}

impl ControlPlane {
    /// Moves a job to a new definition, and keeps its state by step id. If the new one cannot start, the old one goes on.
    /// Like every change it needs a worker, and is refused while another is under way. A job whose state was left by a run
    /// becomes a submitted one, at version 1.
    pub async fn upgrade(&self, job: &str, definition: Definition, change: Change) -> Result<Changed> {
        let next = |deployment: &Deployment| {
            definition.check(job)?;
            let has_own = matches!(&definition, Definition::File(text) if JobFile::survey(text, Path::new(job))?.has_partitions);
            Ok((definition.clone(), deployment.current().and_then(|it| it.partitions).filter(|_| !has_own)))
        };
        self.change(job, Action::Upgrade, change, next).await
    }

    /// Upgrades to the definition of an earlier version or, with `None`, of the one before. That makes a new version, which
    /// goes on from where the job is now: to go back in the input, restore a savepoint.
    pub async fn rollback(&self, job: &str, to: Option<u64>, change: Change) -> Result<Changed> {
        let next = |deployment: &Deployment| {
            let wanted = match (to, deployment.require_current(job)?.number) {
                (None, 1) => return Err(Error::failed(format!("job {job} has only its first version"))),
                (to, current) => to.unwrap_or(current - 1),
            };
            let found = deployment.versions.iter().find(|version| version.number == wanted);
            let missing =
                || Error::failed(format!("job {job} has no version {wanted}; see `redbrook job history`"));
            found.map(|old| (old.definition.clone(), old.partitions)).ok_or_else(missing)
        };
        self.change(job, Action::Rollback, change, next).await
    }

    /// Moves a job's keyed state to another number of partitions, from 1 to 256.
    pub async fn rescale(&self, job: &str, partitions: usize, change: Change) -> Result<Changed> {
        if !(1..=256).contains(&partitions) {
            return Err(Error::invalid(format!("there can be from 1 to 256 partitions, not {partitions}")));
        }
        let next = |deployment: &Deployment| {
            Ok((deployment.require_current(job)?.definition.clone(), Some(partitions)))
        };
        self.change(job, Action::Rescale, change, next).await
    }

    /// Removes a job that is stopped or has finished, with its state and dead letters. Its savepoints and its audit log
    /// stay. So do the few markers in its sinks, unless it was submitted and there is a worker to reach them.
    ///
    /// That worker also drops its replication slots. For each that stays, this gives a line that says how to drop it.
    pub async fn delete(&self, job: &str) -> Result<Vec<String>> {
        let order = async {
            self.wait_until_it_rests(job).await?;
            let has_workers = !self.workers().await?.is_empty();
            let order = |deployment: &mut Deployment| {
                let Some(current) = deployment.current().cloned() else { return Ok(None) };
                deployment.wanted = Some(Wanted::Stopped);
                let version =
                    self.version(current.number, current.definition, current.partitions, Action::Delete);
                has_workers.then(|| place(deployment, job, version, Change::default())).transpose()
            };
            Deployment::edit(&*self.store, job, order).await
        };
        if let Some(order) = self.guarded(job, Action::Delete, order).await? {
            return self.answer_to(job, order, Action::Delete).await.map(|changed| changed.left);
        }
        let left = replication_slots::advice(&self.store, job).await?;
        StoredJob::delete(Arc::clone(&self.store), job).await?;
        let forget = |deployment: &mut Deployment| {
            deployment.clear();
            deployment.order = None;
            deployment.audit.push(AuditEntry::new(
                &self.actor,
                Action::Delete,
                AuditOutcome::Done,
                replication_slots::audited("without a worker", &left),
            ));
            Ok(())
        };
        Deployment::edit(&*self.store, job, forget).await.map(|()| left)
    }

    async fn wait_until_it_rests(&self, job: &str) -> Result<()> {
        let deadline = Instant::now() + self.patience;
        loop {
            let report = self.status(job).await?;
            let is_resting = matches!(report.state, JobState::Stopped | JobState::Finished);
            if is_resting && report.status.is_none_or(|status| status.workers == 0) {
                return Ok(());
            } else if !is_resting || Instant::now() > deadline {
                return Err(Error::failed(format!(
                    "job {job} has not stopped; stop it with `redbrook job stop {job}`, or end its `run`, before deleting it"
                )));
            }
            sleep(POLL).await;
        }
    }

    async fn change(
        &self,
        job: &str,
        action: Action,
        change: Change,
        next: impl Fn(&Deployment) -> Result<(Definition, Option<usize>)>,
    ) -> Result<Changed> {
        let order = async {
            let has_workers = !self.workers().await?.is_empty();
            let adopts = action == Action::Upgrade && self.is_left_by_a_run(job).await?;
            let order = |deployment: &mut Deployment| {
                let current = match deployment.current() {
                    None if adopts => 0,
                    _ => deployment.require_current(job)?.number,
                };
                if let Some(from) = change.from.filter(|&from| from != current) {
                    return Err(Error::failed(format!(
                        "job {job} is at version {current}, not {from}; see what has changed"
                    )));
                }
                let (definition, partitions) = next(deployment)?;
                if !has_workers {
                    return Err(Error::failed(format!(
                        "a worker must make the change to job {job}; start `redbrook worker`"
                    )));
                }
                place(deployment, job, self.version(current + 1, definition, partitions, action), change)
            };
            Deployment::edit(&*self.store, job, order).await
        };
        let change = async { self.answer_to(job, self.guarded(job, action, order).await?, action).await };
        self.warning_of_slots(job, change).await
    }

    /// Makes `change` to a stored job, and says how to drop each replication slot that the job reads no more. It stays for
    /// a rollback or a restore.
    #[doc(hidden)]
    pub async fn warning_of_slots<T>(&self, job: &str, change: impl Future<Output = Result<T>>) -> Result<T> {
        // The change itself reports a store that cannot be read, or waits for it.
        let before = replication_slots::advice(&self.store, job).await.unwrap_or_default();
        let outcome = change.await?;
        if !before.is_empty()
            && let Ok(now) = replication_slots::advice(&self.store, job).await
        {
            for advice in before.iter().filter(|advice| !now.contains(advice)) {
                tracing::warn!("job {job} has left a slot behind: {advice}");
            }
        }
        Ok(outcome)
    }

    /// Waits for as long as a live worker is at it.
    pub(crate) async fn answer_to(&self, job: &str, id: u64, action: Action) -> Result<Changed> {
        let mut deadline = Instant::now() + self.patience;
        loop {
            sleep(POLL).await;
            let Deployment { order, answers, .. } = Deployment::read(&*self.store, job).await?;
            if let Some((_, answer)) = answers.into_iter().find(|(to, _)| *to == id) {
                return answer.map_err(|cause| Error::failed(format!("job {job} is unchanged: {cause}")));
            }
            let gone =
                || Error::failed(format!("the change to job {job} was overtaken; see `redbrook job audit`"));
            match order.filter(|order| order.id == id).ok_or_else(gone)?.claimed_by {
                Some(worker) if self.workers().await?.iter().any(|alive| alive.name == worker) => {
                    deadline = Instant::now() + self.patience;
                }
                _ if Instant::now() < deadline => {}
                Some(_) => {
                    let cause = format!(
                        "the worker that was changing job {job} is gone; the next one will finish that"
                    );
                    return Err(Error::failed(cause));
                }
                None => self.withdraw(job, id, action).await?,
            }
        }
    }

    async fn withdraw(&self, job: &str, id: u64, action: Action) -> Result<()> {
        let withdraw = |deployment: &mut Deployment| {
            if deployment.order.take_if(|order| order.id == id && order.claimed_by.is_none()).is_some() {
                let cause = "no worker took the change up; see that one is running and, for a job in Rust, has its program";
                deployment.answers.push((id, Err(cause.into())));
                deployment.audit.push(AuditEntry::new(&self.actor, action, AuditOutcome::Failed, cause));
            }
            Ok(())
        };
        Deployment::edit(&*self.store, job, withdraw).await
    }
}

/// Gives the order's id.
pub(crate) fn place(deployment: &mut Deployment, job: &str, version: Version, change: Change) -> Result<u64> {
    if let Some(Order { version: Version { action, actor, .. }, .. }) = &deployment.order {
        return Err(Error::failed(format!(
            "job {job} is in the middle of a change ({action} by {actor}); wait for that"
        )));
    }
    let Change { drops_state, is_dry_run, .. } = change;
    Ok(deployment
        .order
        .insert(Order { id: fastrand::u64(..), version, drops_state, is_dry_run, claimed_by: None })
        .id)
}
