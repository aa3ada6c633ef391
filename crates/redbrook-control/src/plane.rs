use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use redbrook_core::store::{IntoStore, Store};
use redbrook_core::{Error, ErrorKind, Result, Timestamp};
use redbrook_flow::{DeadLetterId, Replayed, StoredJob};
use redbrook_job::{Context, JobFile, JobFileError};
use redbrook_redis::Redis;

use crate::changes::place;
use crate::deployment::{Deployment, Wanted};
use crate::{Action, AuditEntry, AuditOutcome, Change, Definition, JobState, Request, Version, advice};

type Hook = Arc<dyn Fn(Request<'_>) -> Result<(), String> + Send + Sync>;

/// Submits, changes and reports on the jobs of one store. Clones are cheap.
#[derive(Clone)]
pub struct ControlPlane {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) actor: Arc<str>,
    pub(crate) patience: Duration,
    hook: Option<Hook>,
}

impl Definition {
    /// The name of the job in a job file, and its definition. `path` is only for errors.
    ///
    /// A file with no variables is checked in full. In any other only the keys can be checked here, and the rest is left
    /// to the workers, which have the values.
    pub fn of_file(text: &str, path: impl AsRef<Path>) -> Result<(String, Self), JobFileError> {
        let survey = JobFile::survey(text, path.as_ref())?;
        if survey.variables.is_empty() {
            // This stands for the store's server, and nothing connects to it.
            let context = Redis::new("redis://localhost").into_iter().fold(Context::new(), Context::redis);
            drop(JobFile::parse(text, path, |_| None)?.build(&context)?);
        }
        Ok((survey.name, Self::File(text.into())))
    }

    pub(crate) fn check(&self, job: &str) -> Result<()> {
        let Self::File(text) = self else { return Ok(()) };
        match JobFile::survey(text, Path::new(job))?.name {
            name if name == job => Ok(()),
            name => Err(Error::invalid(format!("the file is of job {name}, not {job}"))),
        }
    }
}

impl ControlPlane {
    /// For the jobs in `store`.
    pub fn new(store: impl IntoStore) -> Self {
        Self {
            store: store.into_store(),
            actor: "unknown".into(),
            patience: Duration::from_secs(30),
            hook: None,
        }
    }

    /// Who acts, for the audit log and the authorisation hook.
    #[must_use]
    pub fn actor(self, actor: &str) -> Self {
        Self { actor: actor.into(), ..self }
    }

    /// Asks `hook` before each action. Its error refuses the action, and goes into the audit log. It guards this value
    /// alone: whoever can write to the store can do without it.
    #[must_use]
    pub fn authorize(self, hook: impl Fn(Request<'_>) -> Result<(), String> + Send + Sync + 'static) -> Self {
        Self { hook: Some(Arc::new(hook)), ..self }
    }

    /// How long to wait for a worker to take up a change or a replay. The default is 30 s.
    #[must_use]
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Has every worker run a new job, and gives its version. Submitting the same again changes nothing.
    ///
    /// The job goes on from any state that a run has left under its name. If there is a worker to ask, a definition that
    /// does not fit that state is refused: [upgrade](Self::upgrade) to it instead.
    pub async fn submit(&self, job: &str, definition: Definition) -> Result<u64> {
        let submit = async {
            let needs_a_check = self.is_left_by_a_run(job).await? && !self.workers().await?.is_empty();
            let submit = |deployment: &mut Deployment| {
                let (number, detail) = match deployment.current() {
                    Some(current) if current.definition == definition => {
                        (current.number, "it was there already")
                    }
                    Some(_) => {
                        return Err(Error::failed(format!(
                            "job {job} is submitted already; change it with `job upgrade`"
                        )));
                    }
                    None => {
                        definition.check(job)?;
                        let version = self.version(1, definition.clone(), None, Action::Submit);
                        if needs_a_check || deployment.order.is_some() {
                            return Ok((1, Some(place(deployment, job, version, Change::default())?)));
                        }
                        (deployment.wanted, deployment.versions) = (Some(Wanted::Running), vec![version]);
                        (1, "version 1")
                    }
                };
                deployment.audit.push(AuditEntry::new(
                    &self.actor,
                    Action::Submit,
                    AuditOutcome::Done,
                    detail,
                ));
                Ok((number, None))
            };
            Deployment::edit(&*self.store, job, submit).await
        };
        let (number, order) = self.guarded(job, Action::Submit, submit).await?;
        if let Some(order) = order {
            self.answer_to(job, order, Action::Submit).await?;
        }
        Ok(number)
    }

    /// Whether the job has state and is not submitted. It is an error if that run is still going on.
    pub(crate) async fn is_left_by_a_run(&self, job: &str) -> Result<bool> {
        if Deployment::read(&*self.store, job).await?.current().is_some() {
            return Ok(false);
        }
        match self.stored_status(job).await? {
            Some(status) if status.tasks.iter().any(|task| task.leased) => {
                Err(Error::failed(format!("job {job} is being run already; stop its processes first")))
            }
            status => Ok(status.is_some()),
        }
    }

    /// Stops its sources. Its workers keep their tasks and their state, and go on reporting its lag. A job that has
    /// finished cannot be paused.
    pub async fn pause(&self, job: &str) -> Result<()> {
        self.want(job, Action::Pause, Wanted::Paused).await
    }

    /// Has a paused or stopped job go on, unless it has finished.
    pub async fn resume(&self, job: &str) -> Result<()> {
        self.want(job, Action::Resume, Wanted::Running).await
    }

    /// Has its workers deliver what they have read and let go of it. Its state stays in the store.
    pub async fn stop(&self, job: &str) -> Result<()> {
        self.want(job, Action::Stop, Wanted::Stopped).await
    }

    /// Whether the job is submitted and not stopped, so that nobody else should run it.
    #[doc(hidden)]
    pub async fn is_with_workers(&self, job: &str) -> Result<bool> {
        Ok(matches!(
            Deployment::read(&*self.store, job).await?.wanted,
            Some(Wanted::Running | Wanted::Paused)
        ))
    }

    /// Its last 20 versions, oldest first.
    pub async fn history(&self, job: &str) -> Result<Vec<Version>> {
        let deployment = Deployment::read(&*self.store, job).await?;
        deployment.require_current(job)?;
        Ok(deployment.versions)
    }

    /// The last 500 entries of its audit log, oldest first. The log outlives the job.
    pub async fn audit(&self, job: &str) -> Result<Vec<AuditEntry>> {
        Ok(Deployment::read(&*self.store, job).await?.audit)
    }

    /// The job as it is stored, for its dead letters and its output. It need not have been submitted.
    pub async fn stored(&self, job: &str) -> Result<StoredJob> {
        StoredJob::open(Arc::clone(&self.store), job).await
    }

    /// [`StoredJob::replay`], authorised and logged. It does not wait for a job that is paused or that nobody runs.
    pub async fn replay(&self, job: &str, ids: Option<&[DeadLetterId]>) -> Result<Option<Replayed>> {
        let stored = self.stored(job).await?;
        let deployment = Deployment::read(&*self.store, job).await?;
        let is_submitted = deployment.current().is_some();
        let is_read = match deployment.wanted {
            Some(Wanted::Paused) => false,
            // Just after an upgrade no task has an owner, but the workers are about to take them.
            Some(Wanted::Running) => !self.workers().await?.is_empty(),
            _ => stored.status().await?.tasks.iter().any(|task| task.leased),
        };
        let patience = if is_read { self.patience } else { Duration::ZERO };
        let replay = async {
            stored.replay(ids, patience).await.map_err(|error| match error.kind() {
                ErrorKind::Failed if is_submitted => {
                    Error::failed(advice::for_submitted(job, &error.to_string()))
                }
                _ => error,
            })
        };
        let describe = |counts: &Option<Replayed>| {
            counts.map_or("it waits for a worker".into(), |counts| counts.to_string())
        };
        self.logged(job, Action::Replay, replay, describe).await
    }

    /// [`StoredJob::delete_dead_letters`], authorised and logged.
    pub async fn delete_dead_letters(&self, job: &str, ids: Option<&[DeadLetterId]>) -> Result<u64> {
        let stored = self.stored(job).await?;
        let describe = |count: &u64| format!("{count} deleted");
        self.logged(job, Action::DeleteDeadLetters, stored.delete_dead_letters(ids), describe).await
    }

    async fn want(&self, job: &str, action: Action, wanted: Wanted) -> Result<()> {
        let want = async {
            // A job whose state cannot be read must still be possible to pause.
            let has_finished = wanted != Wanted::Stopped
                && self.status(job).await.is_ok_and(|report| report.state == JobState::Finished);
            let want = |deployment: &mut Deployment| {
                let detail = format!("version {}", deployment.require_current(job)?.number);
                if deployment.order.as_ref().is_some_and(|order| order.version.action == Action::Delete) {
                    return Err(Error::failed(format!("job {job} is being deleted")));
                } else if has_finished {
                    let cause = format!(
                        "job {job} has finished, so there is nothing to {action}; run it again with --reset"
                    );
                    return Err(Error::failed(advice::for_submitted(job, &cause)));
                }
                deployment.wanted = Some(wanted);
                deployment.audit.push(AuditEntry::new(&self.actor, action, AuditOutcome::Done, detail));
                Ok(())
            };
            Deployment::edit(&*self.store, job, want).await
        };
        self.guarded(job, action, want).await
    }

    async fn logged<T>(
        &self,
        job: &str,
        action: Action,
        work: impl Future<Output = Result<T>>,
        describe: impl Fn(&T) -> String,
    ) -> Result<T> {
        let value = self.guarded(job, action, work).await?;
        let entry = AuditEntry::new(&self.actor, action, AuditOutcome::Done, describe(&value));
        Deployment::log(&*self.store, job, entry).await.map(|()| value)
    }

    /// Does `work` if the hook allows, and logs a refusal or a failure.
    pub(crate) async fn guarded<T>(
        &self,
        job: &str,
        action: Action,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let verdict =
            self.hook.as_ref().map_or(Ok(()), |hook| hook(Request { actor: &self.actor, action, job }));
        let (outcome, error) = match verdict {
            Err(why) => (
                AuditOutcome::Refused,
                Error::failed(format!("{} may not {action} job {job}: {why}", self.actor)),
            ),
            Ok(()) => match work.await {
                Ok(value) => return Ok(value),
                Err(error) => (AuditOutcome::Failed, error),
            },
        };
        // A mistyped name should leave nothing behind.
        let has_log = async { self.audit(job).await.is_ok_and(|log| !log.is_empty()) };
        if error.kind() != ErrorKind::Unavailable && (outcome == AuditOutcome::Refused || has_log.await) {
            Deployment::log(&*self.store, job, AuditEntry::new(&self.actor, action, outcome, &error)).await?;
        }
        Err(error)
    }

    pub(crate) fn version(
        &self,
        number: u64,
        definition: Definition,
        partitions: Option<usize>,
        action: Action,
    ) -> Version {
        Version {
            number,
            definition,
            partitions,
            action,
            actor: self.actor.to_string(),
            at: Timestamp::now(),
        }
    }
}

impl fmt::Debug for ControlPlane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ControlPlane")
            .field("store", &self.store.name())
            .field("actor", &self.actor)
            .finish_non_exhaustive()
    }
}
