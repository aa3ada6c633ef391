//! How jobs and workers stand.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use redbrook_core::store::Store;
use redbrook_core::{Error, ErrorKind, Result, Timestamp};
use redbrook_flow::{JobStatus, StoredJob, check_job_name};
use redbrook_sql::value::{Key, Value, json};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::deployment::{self, Deployment, Order, Wanted};
use crate::{ControlPlane, Definition, advice};

/// The board on which each worker has a notice, for as long as it lives.
pub(crate) const WORKERS: &str = "workers";
const JOBS_AT_ONCE: usize = 16;

/// How a job stands.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct JobReport {
    /// Its name.
    pub name: String,
    /// In a word.
    pub state: JobState,
    /// What was last asked of a submitted job: to be running, paused or stopped.
    pub desired_state: Option<JobState>,
    /// In a sentence, which says what holds it back.
    pub summary: String,
    /// The version that is deployed, or `None` for a job that was run and not submitted.
    pub version: Option<u64>,
    /// How often its present workers have had to start it again.
    pub restarts: u64,
    /// Its tasks and counts, once it has state.
    #[serde(flatten)]
    pub status: Option<JobStatus>,
}

/// How a job stands, in a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum JobState {
    /// It takes in what comes.
    Running,
    /// It should run, and waits for a worker, a sink or a server.
    Stalled,
    /// It ends with an error on a worker, which keeps starting it again.
    Failing,
    /// It is being upgraded, rolled back or rescaled.
    Changing,
    /// Its sources are paused.
    Paused,
    /// It was stopped or, if it was not submitted, nobody runs it.
    Stopped,
    /// Its sources have ended, and everything is delivered.
    Finished,
}

impl JobState {
    /// Every state.
    pub const ALL: &[Self] = &[
        Self::Running,
        Self::Stalled,
        Self::Failing,
        Self::Changing,
        Self::Paused,
        Self::Stopped,
        Self::Finished,
    ];
}

/// A [`Worker`](crate::Worker) that is alive.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct WorkerReport {
    /// Its host, a `/`, its process id, and what tells it from others in that process.
    pub name: String,
    /// The release of Redbrook that it is.
    pub release: String,
    /// When it started.
    pub since: Timestamp,
    /// The programs that are registered with it.
    pub programs: Vec<String>,
    /// The jobs that it runs or tries to, by name.
    pub jobs: BTreeMap<String, WorkerJob>,
}

/// One job on one worker.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct WorkerJob {
    /// The version.
    pub version: u64,
    /// How often it has failed here.
    pub restarts: u64,
    /// Why it last did, until it has run for some seconds again.
    pub failure: Option<String>,
}

/// One entry of a key's state. Its shape is the step's own, and may change between releases.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct KeyState {
    /// Which of the step's collections it is in.
    pub table: u8,
    /// What tells it from the key's other entries there, such as a window.
    pub entry: Json,
    /// What it holds.
    pub value: Json,
}

pub(crate) async fn workers(store: &dyn Store) -> Result<Vec<WorkerReport>> {
    let notices = store.reports(WORKERS).await?.into_iter().collect::<BTreeMap<_, _>>();
    // A newer worker's notice may be beyond this build, but shows that it is alive.
    let report = |(name, notice): (String, bytes::Bytes)| WorkerReport {
        name,
        ..serde_json::from_slice(&notice).unwrap_or_default()
    };
    Ok(notices.into_iter().map(report).collect())
}

impl ControlPlane {
    /// The workers that are alive, by name.
    pub async fn workers(&self) -> Result<Vec<WorkerReport>> {
        workers(&*self.store).await
    }

    /// How a job stands, whether it was submitted or is simply run.
    pub async fn status(&self, job: &str) -> Result<JobReport> {
        let missing = || {
            Error::failed(format!("there is no job {job} in {}; see `redbrook job list`", self.store.name()))
        };
        self.report(job, &self.workers().await?).await?.ok_or_else(missing)
    }

    /// How every job in the store stands, by name. One that cannot be read is failing, with the cause.
    pub async fn list(&self) -> Result<Vec<JobReport>> {
        let (names, workers) = (self.store.names().await?, self.workers().await?);
        let names = names.iter().map(|name| name.strip_suffix(deployment::SUFFIX).unwrap_or(name).to_owned());
        let names: BTreeSet<_> = names.filter(|name| check_job_name(name).is_ok()).collect();
        let workers = &workers;
        let report = |name: String| async move {
            match self.report(&name, workers).await {
                Err(error) if error.kind() != ErrorKind::Unavailable => {
                    let (state, summary) = (JobState::Failing, format!("It cannot be read: {error}."));
                    Ok(Some(JobReport {
                        name,
                        state,
                        desired_state: None,
                        summary,
                        version: None,
                        restarts: 0,
                        status: None,
                    }))
                }
                report => report,
            }
        };
        let reports: Vec<_> = stream::iter(names).map(report).buffered(JOBS_AT_ONCE).try_collect().await?;
        Ok(reports.into_iter().flatten().collect())
    }

    /// What a keyed step has committed for one key, which has a part for each of the step's `by` fields. A part is taken
    /// for a number, a truth or a time where it reads as one, and also for text.
    pub async fn key_state(&self, job: &str, step: &str, key: &[impl AsRef<str>]) -> Result<Vec<KeyState>> {
        const MOST_PARTS: usize = 6;
        if key.len() > MOST_PARTS {
            return Err(Error::invalid(format!("a key of over {MOST_PARTS} parts cannot be looked up")));
        }
        let mut readings = vec![Vec::new()];
        for part in key.iter().map(AsRef::as_ref) {
            let typed = json::parse(part).ok().or_else(|| part.parse().ok().map(Value::Timestamp));
            let values: Vec<_> = typed.into_iter().chain([Value::string(part)]).collect();
            readings = readings
                .iter()
                .flat_map(|start| values.iter().map(|value| [start, &[value.clone()][..]].concat()))
                .collect();
        }
        let (stored, mut entries) = (self.stored(job).await?, Vec::new());
        for parts in readings {
            entries.extend(stored.state(step, &Key::from_iter(&parts)).await?);
            // A job in Rust has a plain key, where a job file has a list of one.
            if let ([only], true) = (&parts[..], entries.is_empty()) {
                entries.extend(stored.state(step, only).await?);
            }
        }
        let shown = |entry: redbrook_flow::StateEntry| {
            let exact = redbrook_sql::aggregate::summarise(&entry).or_else(|| entry.decode::<Value>().ok());
            let value = exact.and_then(|value| serde_json::to_value(value).ok()).unwrap_or(entry.value);
            KeyState { table: entry.table, entry: entry.entry, value }
        };
        Ok(entries.into_iter().map(shown).collect())
    }

    async fn report(&self, job: &str, workers: &[WorkerReport]) -> Result<Option<JobReport>> {
        let deployment = Deployment::read(&*self.store, job).await?;
        let read = match self.stored_status(job).await {
            // An upgrade removes the old tasks once the new ones are in place.
            Err(error) if error.kind() == ErrorKind::Damaged => self.stored_status(job).await,
            read => read,
        };
        let (mut status, damage) = match read {
            // The way out is to stop and delete it, and both need a report.
            Err(error) if error.kind() == ErrorKind::Damaged && deployment.wanted.is_some() => {
                (None, Some(advice::for_submitted(job, &format!("It cannot be read: {error}."))))
            }
            read => (read?, None),
        };
        if status.is_none() && deployment.wanted.is_none() {
            return Ok(None);
        }
        let on_workers = || workers.iter().filter_map(|worker| Some((&worker.name, worker.jobs.get(job)?)));
        let failure = damage.or_else(|| {
            let (worker, cause) =
                on_workers().find_map(|(worker, job)| Some((worker, job.failure.as_ref()?)))?;
            Some(format!("It fails on {worker}, which will try again: {cause}."))
        });
        let (state, summary) = assess(&deployment, status.as_ref(), failure, workers);
        if let Some(status) = &mut status {
            status.paused = state == JobState::Paused || (status.paused && state != JobState::Finished);
        }
        let desired_state = deployment.wanted.map(|wanted| match wanted {
            Wanted::Running => JobState::Running,
            Wanted::Paused => JobState::Paused,
            Wanted::Stopped => JobState::Stopped,
        });
        let (version, restarts) =
            (deployment.current().map(|it| it.number), on_workers().map(|(_, job)| job.restarts).sum());
        Ok(Some(JobReport { name: job.into(), state, desired_state, summary, version, restarts, status }))
    }

    pub(crate) async fn stored_status(&self, job: &str) -> Result<Option<JobStatus>> {
        let Some(stored) = StoredJob::find(Arc::clone(&self.store), job).await? else { return Ok(None) };
        stored.status().await.map(Some)
    }
}

/// A job's state and its summary.
fn assess(
    deployment: &Deployment,
    status: Option<&JobStatus>,
    failure: Option<String>,
    workers: &[WorkerReport],
) -> (JobState, String) {
    if let Some(Order { version, is_dry_run: false, .. }) = &deployment.order {
        return (
            JobState::Changing,
            format!("A change is under way: {} by {}.", version.action, version.actor),
        );
    }
    let is_leased = status.is_some_and(|status| status.tasks.iter().any(|task| task.leased));
    let found = match (status, failure) {
        (Some(status), _) if status.tasks.iter().all(|task| task.finished) => {
            return (JobState::Finished, status.bottleneck.to_string());
        }
        _ if deployment.wanted == Some(Wanted::Stopped) => {
            return (JobState::Stopped, "It is stopped, until it is resumed.".into());
        }
        (_, Some(failure)) => (JobState::Failing, failure),
        _ if !is_leased && let Some(lack) = lack_of_workers(deployment, workers) => (JobState::Stalled, lack),
        (None, _) => (JobState::Stalled, "It is starting.".into()),
        // A lease outlasts its worker's reports.
        (Some(status), _) if is_leased && status.workers == 0 => {
            (JobState::Stalled, "Its worker is starting, or has fallen silent.".into())
        }
        (Some(status), _) => {
            (state_of(status, is_leased || deployment.wanted.is_some()), status.bottleneck.to_string())
        }
    };
    // While its workers have yet to hear of a pause, it still reads.
    let may_read = is_leased && found.0 != JobState::Failing;
    match deployment.wanted {
        Some(Wanted::Paused) if !may_read && found.0 != JobState::Paused => {
            (JobState::Paused, format!("It is paused, and reads nothing until it is resumed. {}", found.1))
        }
        _ => found,
    }
}

/// Why no worker can run a submitted job, if none can.
fn lack_of_workers(deployment: &Deployment, workers: &[WorkerReport]) -> Option<String> {
    match &deployment.current()?.definition {
        Definition::File(_) => {
            workers.is_empty().then(|| "No worker runs it; start `redbrook worker`.".into())
        }
        Definition::Program(name) => (!workers.iter().any(|worker| worker.programs.contains(name)))
            .then(|| format!("No worker has the program {name}; start one that registers it.")),
    }
}

fn state_of(status: &JobStatus, should_run: bool) -> JobState {
    match status.bottleneck.kind {
        _ if !should_run => JobState::Stopped,
        _ if status.paused => JobState::Paused,
        kind if kind.is_stall() => JobState::Stalled,
        _ => JobState::Running,
    }
}
