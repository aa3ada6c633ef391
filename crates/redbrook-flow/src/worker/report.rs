//! Once a second a worker measures its tasks and puts a report in the store, for everyone who asks
//! how the job is doing. It also reads there what is asked of it. Nothing in the protocol depends on any of this.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::join_all;
use redbrook_core::store::Store;
use redbrook_core::{Error, JobId, Result, TaskId};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::graph::Role;
use crate::shared::meters::{Activity, Alignment, Awaited, Backpressure};
use crate::shared::progress::Destination;
use crate::shared::tail::{self, REPORT_TTL, reports_topic};
use crate::shared::view::{JobView, TaskView};
use crate::shared::{Shared, replay};

const REPORT_EVERY: Duration = Duration::from_secs(1);
const ASK_LAG_EVERY: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
pub(super) struct Report {
    #[serde(rename = "life")]
    generation: u64,
    pub paused: bool,
    pub waiting: Option<String>,
    tasks: Vec<(TaskId, Activity)>,
}

/// The reports of a job's workers, and whether someone is watching its output.
pub(super) async fn read(store: &dyn Store, job: &JobId) -> Result<(Vec<Report>, bool)> {
    let stored = store.reports(&reports_topic(job)).await?;
    // A newer worker's report may be beyond this build, and the job's status is still worth having.
    let reports = stored.iter().filter_map(|(_, json)| serde_json::from_slice::<Report>(json).ok());
    let is_watched = stored.iter().any(|(name, _)| name == tail::REQUEST);
    Ok((reports.filter(|report| report.generation == job.generation).collect(), is_watched))
}

impl JobView {
    /// Takes what other workers say of their tasks.
    pub(super) fn hear(&mut self, reports: Vec<Report>) {
        let mut heard: BTreeMap<_, _> = reports.into_iter().flat_map(|report| report.tasks).collect();
        for (id, task) in self.tasks.iter_mut().filter(|(_, task)| !task.here) {
            task.activity = heard.remove(id);
        }
    }
}

pub(super) async fn keep_reporting(shared: &Shared, worker: &str) -> Infallible {
    let reporting = async {
        let mut measured_at = Instant::now();
        // The first comes early, so that a job that has just started has owners.
        sleep(REPORT_EVERY / 4).await;
        loop {
            let report =
                measure(shared, worker, std::mem::replace(&mut measured_at, Instant::now()).elapsed());
            if let Err(error) = exchange(shared, worker, &report).await {
                tracing::debug!(
                    "a report on job {} was not made: {}",
                    shared.job.name,
                    shared.settings.mask.hide(error)
                );
            }
            sleep(REPORT_EVERY).await;
        }
    };
    // A source that is slow to answer must not hold up the reports.
    let asking = async {
        loop {
            sleep(ASK_LAG_EVERY / 4).await;
            join_all(shared.manifest.tasks().map(|task| ask_lag(shared, task))).await;
            sleep(ASK_LAG_EVERY * 3 / 4).await;
        }
    };
    tokio::select! {
        biased;
        never = reporting => never,
        never = asking => never,
    }
}

async fn exchange(shared: &Shared, worker: &str, report: &Report) -> Result<()> {
    let Shared { store, job, .. } = shared;
    let json = serde_json::to_vec(report).map_err(Error::failed)?;
    store.put_report(&reports_topic(job), worker, json.into(), REPORT_TTL).await?;
    let (reports, is_watched) = read(&**store, job).await?;
    shared.view.lock().hear(reports);
    tail::publish(shared, worker, is_watched).await?;
    replay::look(shared).await
}

fn measure(shared: &Shared, worker: &str, elapsed: Duration) -> Report {
    let (mut view, seconds) = (shared.view.lock(), elapsed.as_secs_f64().max(1e-3));
    let alignment = |task: &TaskView| {
        let Awaited { task: id, is_silent } = task.meters.awaited.filter(|_| !task.at_bound)?;
        let split = view.tasks[&id].slowest.as_deref().or(shared.split(id))?.to_owned();
        Some(Alignment { split, is_silent })
    };
    let mut alignments: BTreeMap<_, _> =
        view.tasks.iter().filter_map(|(&id, task)| Some((id, alignment(task)?))).collect();
    let mut tasks = Vec::new();
    for (&id, task) in view.tasks.iter_mut().filter(|(_, task)| task.here) {
        let meters = &mut task.meters;
        let oldest =
            meters.deliveries.iter().min_by_key(|(to, began)| (matches!(to, Destination::Inbox(_)), **began));
        let blocked =
            oldest.filter(|(_, began)| began.elapsed() > REPORT_EVERY).map(|(to, began)| Backpressure {
                on: match to {
                    Destination::Inbox(task) => format!("task {task}"),
                    Destination::Sink { node, .. } => shared.plan.nodes[*node].detail.clone(),
                },
                is_sink: matches!(to, Destination::Sink { .. }),
                seconds: began.elapsed().as_secs_f64(),
            });
        let stuck =
            meters.batch_began.map(|began| began.elapsed()).filter(|&took| took > shared.settings.lease);
        if stuck.is_some() && task.activity.as_ref().is_none_or(|before| before.stuck_seconds.is_none()) {
            let (job, lease) = (&shared.job.name, shared.settings.lease);
            tracing::warn!("task {id} of job {job} has been at work on one batch for over {lease:?}");
        }
        let activity = Activity {
            owner: worker.to_owned(),
            per_second: std::mem::take(&mut meters.records) as f64 / seconds,
            busy: (std::mem::take(&mut meters.busy).as_secs_f64() / seconds).min(1.0),
            commit_seconds: meters.commit.map(|took| took.as_secs_f64()),
            lag: meters.lag,
            blocked,
            aligned_to: alignments.remove(&id),
            limited_by: meters.full.map(|node| shared.plan.layout.ids[node].clone()),
            stuck_seconds: stuck.map(|took| took.as_secs_f64()),
        };
        meters.full = meters.full.filter(|_| meters.is_full);
        tasks.push((id, task.activity.insert(activity).clone()));
    }
    Report {
        generation: shared.job.generation,
        paused: view.paused,
        waiting: view.outages.values().next().cloned(),
        tasks,
    }
}

async fn ask_lag(shared: &Shared, task: TaskId) {
    let Role::Source(source) = &shared.plan.nodes[shared.stage(task).head()].role else { return };
    let position = Some(&shared.view.lock().tasks[&task]).filter(|it| it.here).map(|it| it.position.clone());
    // A pool works out its own.
    let Some(position) = position.filter(|_| !shared.manifest.is_pooled(task)) else { return };
    // A source that cannot be reached is reported by its reader, and its lag is unknown meanwhile.
    let lag = source.lag(shared.split_at(task, position)).await.unwrap_or_default();
    shared.view.lock().task(task).meters.lag = lag;
}
