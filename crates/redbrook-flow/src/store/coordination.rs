//! [`Coordination`] in an embedded store.
//!
//! One process at a time has the store, so only manifests are kept. All else ends with the process, and its successor
//! waits for no lease.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use redbrook_core::store::{Coordination, Lease, Token};
use redbrook_core::{Error, JobId, Result};
use tokio::time::Instant;

use super::catalog::{Change, Key};
use super::embedded::Embedded;
use super::medium::Durable::{Later, Now};
use super::medium::{Backend, Medium};

#[derive(Default)]
pub(super) struct Ephemeral {
    /// Only of tasks that exist.
    leases: Mutex<HashMap<Key, (Token, Term)>>,
    workers: Mutex<HashMap<(JobId, String), Term>>,
    bookings: Mutex<HashMap<(JobId, String), Term>>,
    /// By topic and name.
    reports: Mutex<BTreeMap<(String, String), (Bytes, Term)>>,
}

/// A start and a length rather than an end, which could overflow.
struct Term(Instant, Duration);

impl Term {
    fn starting_now(ttl: Duration) -> Self {
        Self(Instant::now(), ttl)
    }

    fn left(&self) -> Duration {
        self.1.saturating_sub(self.0.elapsed())
    }

    fn is_running(&self) -> bool {
        !self.left().is_zero()
    }
}

impl Ephemeral {
    pub(super) fn is_leased(&self, key: &Key) -> bool {
        self.leases.lock().get(key).is_some_and(|(_, term)| term.is_running())
    }

    pub(super) fn check_owner(&self, key: &Key, token: Token) -> Result<()> {
        match self.leases.lock().get(key) {
            Some((owner, _)) if *owner == token => Ok(()),
            _ => Err(not_owned(key)),
        }
    }

    pub(super) fn remove_job(&self, job: &JobId, tasks: &[Key]) {
        self.workers.lock().retain(|(of, _), _| of != job);
        let mut leases = self.leases.lock();
        tasks.iter().for_each(|key| _ = leases.remove(key));
    }

    fn acquire(&self, key: Key, token: Token, ttl: Duration) -> bool {
        let mut leases = self.leases.lock();
        let is_free = leases.get(&key).is_none_or(|(owner, term)| *owner == token || !term.is_running());
        if is_free {
            leases.insert(key, (token, Term::starting_now(ttl)));
        }
        is_free
    }
}

fn not_owned(key: &Key) -> Error {
    Error::fenced("this worker does not own it").at(key)
}

#[async_trait]
impl<B: Backend> Coordination for Embedded<B> {
    async fn manifest(&self, job: &str) -> Result<Option<Bytes>> {
        let job = job.to_owned();
        self.backend.run(Later, move |medium| Ok(medium.catalog().manifests.get(&job).cloned())).await
    }

    async fn swap_manifest(&self, job: &str, expected: Option<Bytes>, new: Option<Bytes>) -> Result<bool> {
        let job = job.to_owned();
        let swap = move |medium: &mut B::Medium| match medium.catalog().manifests.get(&job) {
            stored if stored == new.as_ref() => Ok(true),
            stored if stored == expected.as_ref() => medium.apply(Change::Manifest(job, new)).map(|()| true),
            _ => Ok(false),
        };
        self.backend.run(Now, swap).await
    }

    async fn names(&self) -> Result<Vec<String>> {
        self.backend.run(Later, |medium| Ok(medium.catalog().manifests.keys().cloned().collect())).await
    }

    async fn put_report(&self, topic: &str, name: &str, report: Bytes, ttl: Duration) -> Result<()> {
        let mut reports = self.ephemeral.reports.lock();
        reports.insert((topic.to_owned(), name.to_owned()), (report, Term::starting_now(ttl)));
        reports.retain(|_, (_, term)| term.is_running());
        Ok(())
    }

    async fn reports(&self, topic: &str) -> Result<Vec<(String, Bytes)>> {
        let reports = self.ephemeral.reports.lock();
        let running = reports.iter().filter(|((of, _), (_, term))| of == topic && term.is_running());
        Ok(running.map(|((_, name), (report, _))| (name.clone(), report.clone())).collect())
    }

    async fn heartbeat(&self, job: &JobId, worker: &str, ttl: Duration) -> Result<Vec<String>> {
        let mut workers = self.ephemeral.workers.lock();
        workers.insert((job.clone(), worker.to_owned()), Term::starting_now(ttl));
        workers.retain(|_, term| term.is_running());
        Ok(workers.keys().filter(|(of, _)| of == job).map(|(_, worker)| worker.clone()).collect())
    }

    async fn book(&self, job: &JobId, step: &str, span: Duration) -> Result<Duration> {
        let (mut bookings, step) = (self.ephemeral.bookings.lock(), (job.clone(), step.to_owned()));
        bookings.retain(|_, term| term.is_running());
        let wait = bookings.get(&step).map_or(Duration::ZERO, Term::left);
        bookings.insert(step, Term::starting_now(wait.saturating_add(span)));
        Ok(wait)
    }

    async fn acquire(&self, lease: &Lease, ttl: Duration) -> Result<bool> {
        let (key, token, ephemeral) = (Key::new(&lease.job, lease.task), lease.token, self.ephemeral.clone());
        let acquire = move |medium: &mut B::Medium| {
            medium.catalog().task(&key)?;
            Ok(ephemeral.acquire(key, token, ttl))
        };
        self.backend.run(Now, acquire).await
    }

    async fn renew(&self, lease: &Lease, ttl: Duration) -> Result<()> {
        let key = Key::new(&lease.job, lease.task);
        // The owner does not wait for the medium, so a slow disk cannot cost it the lease.
        if let Some((owner, term)) = self.ephemeral.leases.lock().get_mut(&key)
            && *owner == lease.token
        {
            *term = Term::starting_now(ttl);
            return Ok(());
        }
        self.backend.run(Later, move |medium| medium.catalog().task(&key).and(Err(not_owned(&key)))).await
    }

    async fn release(&self, lease: &Lease) -> Result<()> {
        let (key, token, ephemeral) = (Key::new(&lease.job, lease.task), lease.token, self.ephemeral.clone());
        let release = move |medium: &mut B::Medium| {
            medium.catalog().task(&key)?;
            if ephemeral.check_owner(&key, token).is_ok() {
                ephemeral.leases.lock().remove(&key);
            }
            Ok(())
        };
        self.backend.run(Later, release).await
    }
}
