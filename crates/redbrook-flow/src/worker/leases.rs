//! Leases a fair share of a job's tasks, and runs them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use redbrook_core::source::Extent;
use redbrook_core::store::{Lease, Reach, Token};
use redbrook_core::{Error, ErrorKind, Result, TaskId};
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::flush::{flush, load_tables};
use super::generation::call_off_if_abandoned;
use super::savepoint::HOLD;
use super::{Outcome, report};
use crate::graph::plan::StageId;
use crate::shared::manifest::{Manifest, Phase};
use crate::shared::tail::reports_topic;
use crate::shared::view::{JobView, TaskView};
use crate::shared::{Shared, panicked, try_release, went_back_in_time};
use crate::task;

/// How often a worker looks at the others, and how often while it is owed a task.
const LOOK_EVERY: Duration = Duration::from_millis(250);
const LOOK_EAGERLY_EVERY: Duration = Duration::from_millis(50);

pub(super) struct Worker {
    shared: Arc<Shared>,
    /// The host, a `/`, and what tells it from the host's other workers.
    name: String,
    /// Every lease that this worker may hold, with the way to stop its task.
    claims: BTreeMap<TaskId, (Lease, CancellationToken)>,
    running: JoinSet<(TaskId, Result<()>)>,
    has_said_it_waits: bool,
}

impl Worker {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        let name = format!("{}/{}-{:08x}", shared.settings.host, std::process::id(), fastrand::u32(..));
        Self { shared, name, claims: BTreeMap::new(), running: JoinSet::new(), has_said_it_waits: false }
    }

    pub(super) async fn run(mut self, stop: CancellationToken) -> Result<Outcome> {
        let shared = self.shared.clone();
        if shared.view.lock().tasks.values().all(|task| task.finished) {
            return Ok(Outcome::AlreadyFinished);
        }
        let (name, mut stopped_at) = (self.name.clone(), None);
        let stopping = async {
            stop.cancelled().await;
            stopped_at = Some(Instant::now());
            let closed = timeout(shared.settings.stop_timeout, close(&shared)).await;
            shared.view.lock().has_undelivered = closed.is_err();
            closed.unwrap_or(Ok(()))
        };
        let mut outcome = tokio::select! {
            biased;
            finished = self.manage() => finished.map(|()| Outcome::Finished),
            stopped = stopping => stopped.map(|()| Outcome::Stopped),
            caught_up = catch_up(&shared), if shared.extent() == Extent::CatchUp => {
                caught_up.map(|()| if stop.is_cancelled() { Outcome::Stopped } else { Outcome::CaughtUp })
            }
            failed = load_tables(&shared) => failed.map(|never| match never {}),
            never = report::keep_reporting(&shared, &name) => match never {},
        };
        if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Damaged) && self.is_replaced().await
        {
            outcome = Ok(Outcome::Replaced);
        } else if outcome.is_ok() {
            let patience = shared.settings.stop_timeout.min(Duration::from_secs(86_400));
            let ended = self.end_tasks(stopped_at.unwrap_or_else(Instant::now) + patience).await;
            outcome = ended.and(outcome);
        }
        if shared.view.lock().has_undelivered && shared.store.is_lasting() {
            let job = &shared.job.name;
            tracing::warn!(
                "job {job} stopped with results undelivered; the next run on this store delivers them"
            );
        }
        self.running.shutdown().await;
        self.leave().await;
        outcome
    }

    /// Returns when every task of the job has finished.
    async fn manage(&mut self) -> Result<()> {
        let shared = self.shared.clone();
        let mut outage = shared.outage();
        loop {
            while let Some(ended) = self.running.try_join_next() {
                self.task_ended(ended).await?;
            }
            if self.running.is_empty() && shared.view.lock().tasks.values().all(|task| task.finished) {
                return Ok(());
            }
            let is_owed = match self.look().await {
                Ok(is_owed) => outage.over(is_owed),
                Err(error) => outage.endure(error).await.map(|()| true)?,
            };
            let pause = if is_owed { LOOK_EAGERLY_EVERY } else { LOOK_EVERY };
            tokio::select! {
                biased;
                Some(ended) = self.running.join_next() => self.task_ended(ended).await?,
                () = sleep(pause.min(shared.settings.lease / 4)) => {}
            }
        }
    }

    /// Sheds and claims tasks until this worker has its share. Says whether it still has too few.
    async fn look(&mut self) -> Result<bool> {
        let shared = self.shared.clone();
        let mut workers = shared.store.heartbeat(&shared.job, &self.name, shared.settings.lease).await?;
        let on_hold = workers.iter().any(|name| name.starts_with(HOLD));
        workers.retain(|name| name.contains('/'));
        workers.sort();
        shared.view.change(|view| (view.workers, view.on_hold) = (workers.len(), on_hold));
        if !self.is_ready().await? {
            // Stage by stage, so that no task is left with a full inbox to deliver to.
            let first = self.claims.keys().find(|id| shared.view.lock().tasks[id].here).map(|id| id.stage);
            self.claims
                .iter()
                .filter(|(id, _)| Some(id.stage) == first)
                .for_each(|(_, (_, stop))| stop.cancel());
            return Ok(true);
        }
        observe(&shared).await?;
        require_ends_of_input(&shared).await?;
        let mut is_owed = false;
        let mut earlier_tasks = 0;
        // Later stages first, so that no task starts to send before its readers are there.
        for (stage, of) in shared.manifest.stages.iter().enumerate().rev() {
            let open: Vec<(TaskId, TaskView)> = {
                let view = shared.view.lock();
                view.stage(stage)
                    .filter(|(_, task)| !task.finished)
                    .map(|(&id, task)| (id, task.clone()))
                    .collect()
            };
            let share = self.share(stage, open.len(), earlier_tasks, &workers)?;
            earlier_tasks += of.tasks;
            let mine = open.iter().filter(|(_, task)| task.here).filter_map(|(id, _)| self.claims.get(id));
            let mine: Vec<_> = mine.map(|(_, stop)| stop).filter(|stop| !stop.is_cancelled()).collect();
            mine.iter().skip(share).for_each(|stop| stop.cancel());
            let mut owed = share.saturating_sub(mine.len());
            for (id, task) in open.iter().filter(|(_, task)| !task.here) {
                // A claim whose answer was lost may be what holds the lease.
                if owed > 0 && (!task.leased || self.claims.contains_key(id)) && self.claim(*id).await? {
                    owed -= 1;
                }
            }
            is_owed |= owed > 0;
        }
        if self.running.is_empty() && is_owed && !std::mem::replace(&mut self.has_said_it_waits, true) {
            let job = &shared.job.name;
            tracing::info!(
                "another worker has job {job}; waiting for it to hand tasks over, or for its lease to end"
            );
        }
        Ok(is_owed)
    }

    /// Whether tasks may run, as they may not during an upgrade or a restore.
    async fn is_ready(&self) -> Result<bool> {
        let Shared { store, job, .. } = &*self.shared;
        match Manifest::read(&**store, &job.name).await? {
            // This worker saw it ready, so its tasks exist, and a failover has taken back only that last step.
            Some((stored, found)) if found.generation == job.generation && found.phase == Phase::Creating => {
                store
                    .swap_manifest(&job.name, Some(stored), Some(found.in_phase(Phase::Ready).encode()?))
                    .await
            }
            Some((stored, found)) if found.generation == job.generation => {
                call_off_if_abandoned(&**store, &job.name, stored, &found).await?;
                Ok(found.phase == Phase::Ready)
            }
            _ => {
                Err(Error::damaged(format!("job {} is gone from {}; start it again", job.name, store.name())))
            }
        }
    }

    async fn is_replaced(&self) -> bool {
        let Shared { store, job, .. } = &*self.shared;
        let found = Manifest::read(&**store, &job.name).await;
        matches!(found, Ok(Some((_, found))) if found.generation != job.generation || found.phase == Phase::Deleting)
    }

    /// How many of a stage's unfinished tasks are this worker's. Every worker works out the same division, and
    /// `offset` spreads the remainders of different stages over different workers.
    fn share(&self, stage: StageId, tasks: usize, offset: usize, workers: &[String]) -> Result<usize> {
        let Shared { plan, store, manifest, job, .. } = &*self.shared;
        let is_pinned = plan.is_local(stage) && store.reach() == Reach::Network;
        let may_run = |worker: &&String| {
            !is_pinned || worker.rsplit_once('/').is_some_and(|(host, _)| host == manifest.host)
        };
        let eligible: Vec<_> = workers.iter().filter(may_run).collect();
        if eligible.is_empty() && is_pinned && tasks > 0 && self.running.is_empty() && workers.len() == 1 {
            return Err(Error::failed(format!(
                "step {} of job {} uses files of the host {}, and no worker runs there. Start one there first, give \
                 this worker that host name if the files are here too, or reset the job",
                manifest.stages[stage].head, job.name, manifest.host
            )));
        }
        let Some(rank) = eligible.iter().position(|worker| **worker == self.name) else { return Ok(0) };
        let count = eligible.len();
        Ok(tasks / count + usize::from((rank + count - offset % count) % count < tasks % count))
    }

    async fn claim(&mut self, id: TaskId) -> Result<bool> {
        let shared = self.shared.clone();
        let fresh = || {
            (Lease { job: shared.job.clone(), task: id, token: Token(fastrand::u64(..)) }, Default::default())
        };
        let (lease, stop) = self.claims.entry(id).or_insert_with(fresh).clone();
        if !shared.store.acquire(&lease, shared.settings.lease).await? {
            self.claims.remove(&id);
            return Ok(false);
        }
        // An upgrade may have begun since the last look, and passed this task.
        if !self.is_ready().await? {
            self.give_back(id).await;
            return Ok(false);
        }
        shared.view.change(|view| {
            let task = view.task(id);
            task.waking = task.is_resting() && shared.split(id).is_some();
            (task.here, task.leased, task.caught_up, task.admitted) = (true, true, false, 0);
        });
        let span = tracing::info_span!("task", task = %id);
        self.running.spawn(async move { (id, task::run(shared, lease, stop).await) }.instrument(span));
        Ok(true)
    }

    async fn task_ended(&mut self, ended: Result<(TaskId, Result<()>), JoinError>) -> Result<()> {
        let (id, outcome) = ended.map_err(panicked)?;
        match outcome {
            Err(error) if error.kind() == ErrorKind::Fenced => {
                tracing::warn!("this worker lost task {id}: {error}")
            }
            outcome => outcome?,
        }
        self.shared.view.change(|view| (view.task(id).here, view.task(id).at_bound) = (false, false));
        self.give_back(id).await;
        Ok(())
    }

    async fn give_back(&mut self, id: TaskId) {
        if let Some((lease, _)) = self.claims.get(&id) {
            try_release(self.shared.store.release(lease)).await;
        }
        self.claims.remove(&id);
    }

    async fn end_tasks(&mut self, deadline: Instant) -> Result<()> {
        self.claims.values().for_each(|(_, stop)| stop.cancel());
        loop {
            match timeout_at(deadline, self.running.join_next()).await {
                Ok(Some(ended)) => self.task_ended(ended).await?,
                Ok(None) => return Ok(()),
                Err(_) => {
                    self.shared.view.lock().has_undelivered = true;
                    return Ok(());
                }
            }
        }
    }

    async fn leave(&self) {
        let Shared { store, job, .. } = &*self.shared;
        let releases = join_all(self.claims.values().map(|(lease, _)| try_release(store.release(lease))));
        let topic = reports_topic(job);
        let withdraw = store.put_report(&topic, &self.name, Default::default(), Duration::ZERO);
        tokio::join!(
            releases,
            try_release(store.heartbeat(job, &self.name, Duration::ZERO)),
            try_release(withdraw)
        );
    }
}

/// Brings the view up to date on the tasks that are not running here.
pub(super) async fn observe(shared: &Shared) -> Result<()> {
    // A failover can bring back a finished task's outbox. Workers that disagree on which tasks are open would each
    // leave them to the other, so one that has nothing to do looks at them all again.
    let is_idle = !shared.view.lock().tasks.values().any(|task| task.here);
    let is_elsewhere =
        |(&id, task): (&TaskId, &TaskView)| (!task.here && (is_idle || !task.finished)).then_some(id);
    let elsewhere: Vec<TaskId> = shared.view.lock().tasks.iter().filter_map(is_elsewhere).collect();
    let heads = try_join_all(elsewhere.iter().map(|&id| shared.head(id))).await?;
    shared.view.change_if(|view| {
        elsewhere
            .iter()
            .zip(&heads)
            .for_each(|(&id, (head, progress))| view.task(id).observed(head, progress));
        !heads.is_empty()
    });
    Ok(())
}

/// A batch that the store has lost shows as a gap before the next one. After a task's last batch there is none,
/// and its reader would wait for ever.
async fn require_ends_of_input(shared: &Shared) -> Result<()> {
    let stages = &shared.plan.layout.stages;
    let all_sent: Vec<TaskId> = {
        let view = shared.view.lock();
        let has_all = |&stage: &StageId| {
            let feeders =
                (0..stage).filter(|&earlier| stages[earlier].feeds.values().any(|&fed| fed == stage));
            let feeders: Vec<_> = feeders.collect();
            !feeders.is_empty() && view.stages(&feeders).all(|task| task.finished)
        };
        let tasks = (0..stages.len()).filter(has_all).flat_map(|stage| view.stage(stage));
        tasks.filter(|(_, task)| !task.finished).map(|(&id, _)| id).collect()
    };
    let require = async |id| {
        let (head, progress) = shared.head(id).await?;
        let mut told = progress.producers.values().flat_map(|producer| producer.frontiers.values());
        if head.inbox == 0 && (head.epoch == 0 || told.any(|frontier| !frontier.has_ended())) {
            let evidence = format!("the inbox of task {id} lacks the last batches that were delivered to it");
            return Err(went_back_in_time(&*shared.store, &evidence));
        }
        Ok(())
    };
    try_join_all(all_sent.into_iter().map(require)).await.map(drop)
}

/// Returns when all input that there was at the start is processed and delivered.
async fn catch_up(shared: &Shared) -> Result<()> {
    let started = Instant::now();
    // What another worker last committed counts only once its lease shows that it is still alive.
    let is_done = |task: &TaskView| {
        task.at_bound
            || (!task.here && task.leased && task.caught_up && started.elapsed() > task.lease + LOOK_EVERY)
    };
    until_splits(shared, is_done).await;
    flush(shared).await
}

/// Stops the reading. A worker that has the job to itself then lets what was read reach the sinks.
async fn close(shared: &Shared) -> Result<()> {
    shared.view.change(|view| view.closing = true);
    until_splits(shared, |task| task.at_bound || !task.here).await;
    let is_alone = shared.view.lock().tasks.values().all(|task| task.here || task.finished);
    if is_alone { flush(shared).await } else { Ok(()) }
}

async fn until_splits(shared: &Shared, is_done: impl Fn(&TaskView) -> bool) {
    let all_done = |view: &JobView| {
        view.tasks.iter().all(|(&id, task)| shared.split(id).is_none() || task.finished || is_done(task))
    };
    shared.view.until(all_done).await;
}
