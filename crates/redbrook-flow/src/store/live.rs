//! What ends with the process: leases, heartbeats, bookings, reports, and the readers that wait on inboxes.
//!
//! One process at a time has an embedded store, so none of this is stored, and its successor waits for nothing.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use redbrook_core::store::{Lease, Token};
use redbrook_core::{JobId, TaskId};
use tokio::sync::watch;
use tokio::time::Instant;

use super::state::LogIndex;

/// Locks a mutex whose holders leave nothing half done when they panic.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A start and a length rather than an end, which could overflow.
struct Term(Instant, Duration);

impl Term {
    fn starting_now(ttl: Duration) -> Self {
        Self(Instant::now(), ttl)
    }

    fn is_running(&self) -> bool {
        self.0.elapsed() < self.1
    }

    fn left(&self) -> Duration {
        self.1.saturating_sub(self.0.elapsed())
    }
}

#[derive(Default)]
pub(super) struct LiveTask {
    owner: Option<(Token, Term)>,
    /// Changes with each post, and closes when the task is deleted.
    pub posts: watch::Sender<()>,
    pub log_index: LogIndex,
}

impl LiveTask {
    pub(super) fn is_leased(&self) -> bool {
        self.owner.as_ref().is_some_and(|(_, term)| term.is_running())
    }

    pub(super) fn is_owned_by(&self, token: Token) -> bool {
        self.owner.as_ref().is_some_and(|(owner, _)| *owner == token)
    }

    pub(super) fn acquire(&mut self, token: Token, ttl: Duration) -> bool {
        let free = self.is_owned_by(token) || !self.is_leased();
        if free {
            self.owner = Some((token, Term::starting_now(ttl)));
        }
        free
    }

    pub(super) fn release(&mut self, token: Token) {
        self.owner.take_if(|(owner, _)| *owner == token);
    }
}

#[derive(Default)]
pub(super) struct Live {
    tasks: Mutex<HashMap<(JobId, TaskId), LiveTask>>,
    workers: Mutex<HashMap<(JobId, String), Term>>,
    bookings: Mutex<HashMap<(JobId, String), Term>>,
    /// By topic and name.
    reports: Mutex<BTreeMap<(String, String), (Bytes, Term)>>,
}

impl Live {
    /// The task must exist in the storage.
    pub(super) fn task<R>(&self, job: &JobId, task: TaskId, work: impl FnOnce(&mut LiveTask) -> R) -> R {
        work(lock(&self.tasks).entry((job.clone(), task)).or_default())
    }

    /// Says whether the lease is the task's. It needs no transaction, so a slow disk cannot hold it up.
    pub(super) fn renew(&self, lease: &Lease, ttl: Duration) -> bool {
        let mut tasks = lock(&self.tasks);
        let task = tasks.get_mut(&(lease.job.clone(), lease.task));
        task.is_some_and(|task| task.is_owned_by(lease.token) && task.acquire(lease.token, ttl))
    }

    pub(super) fn remove_task(&self, job: &JobId, task: TaskId) {
        lock(&self.tasks).remove(&(job.clone(), task));
    }

    pub(super) fn heartbeat(&self, job: &JobId, worker: &str, ttl: Duration) -> Vec<String> {
        let mut workers = lock(&self.workers);
        workers.insert((job.clone(), worker.to_owned()), Term::starting_now(ttl));
        workers.retain(|_, term| term.is_running());
        workers.keys().filter(|(of, _)| of == job).map(|(_, worker)| worker.clone()).collect()
    }

    pub(super) fn book(&self, job: &JobId, step: &str, span: Duration) -> Duration {
        let (mut bookings, step) = (lock(&self.bookings), (job.clone(), step.to_owned()));
        bookings.retain(|_, term| term.is_running());
        let wait = bookings.get(&step).map_or(Duration::ZERO, Term::left);
        bookings.insert(step, Term::starting_now(wait.saturating_add(span)));
        wait
    }

    pub(super) fn put_report(&self, topic: &str, name: &str, report: Bytes, ttl: Duration) {
        let mut reports = lock(&self.reports);
        reports.insert((topic.to_owned(), name.to_owned()), (report, Term::starting_now(ttl)));
        reports.retain(|_, (_, term)| term.is_running());
    }

    pub(super) fn reports(&self, topic: &str) -> Vec<(String, Bytes)> {
        let reports = lock(&self.reports);
        let running = reports.iter().filter(|((of, _), (_, term))| of == topic && term.is_running());
        running.map(|((_, name), (report, _))| (name.clone(), report.clone())).collect()
    }

    pub(super) fn remove_workers(&self, job: &JobId) {
        lock(&self.workers).retain(|(of, _), _| of != job);
    }
}
