//! How workers that never talk to each other agree on what to run, and who runs it.

use std::fmt;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

use crate::{JobId, Result, TaskId};

/// Manifests, reports, heartbeats and leases. The rules of [`Store`](super::Store) hold.
#[async_trait]
pub trait Coordination: Send + Sync + 'static {
    /// What describes the job of this name, if there is one.
    async fn manifest(&self, job: &str) -> Result<Option<Bytes>>;

    /// Replaces a job's manifest if it is `expected`, where `None` is no manifest. Says whether it is now `new`.
    async fn swap_manifest(&self, job: &str, expected: Option<Bytes>, new: Option<Bytes>) -> Result<bool>;

    /// Every name that has a manifest, in any order, and perhaps some that no longer have one.
    async fn names(&self) -> Result<Vec<String>>;

    /// Puts a report under a topic for `ttl`, in place of any of that name, or takes it off if that is zero. Workers say
    /// in reports how they are doing. It need not be durable.
    async fn put_report(&self, topic: &str, name: &str, report: Bytes, ttl: Duration) -> Result<()>;

    /// The names and texts of a topic's reports that have not run out, in any order.
    async fn reports(&self, topic: &str) -> Result<Vec<(String, Bytes)>>;

    /// Lists `worker` as alive for `ttl`, or takes it off the list if that is zero, and returns all who are
    /// alive, in any order. It need not be durable.
    async fn heartbeat(&self, job: &JobId, worker: &str, ttl: Duration) -> Result<Vec<String>>;

    /// Books the first free `span` of a step's time, which all its tasks share, and says how long it is until that
    /// begins. It need not be durable, and a repeat books again, which only slows the step.
    async fn book(&self, job: &JobId, step: &str, span: Duration) -> Result<Duration>;

    /// Takes a task for `ttl`, unless another token's lease is still running. Says whether it did. Once it has,
    /// everything that earlier owners committed is durable too.
    async fn acquire(&self, lease: &Lease, ttl: Duration) -> Result<bool>;

    /// Makes a lease run for `ttl` from now. It need not be durable.
    async fn renew(&self, lease: &Lease, ttl: Duration) -> Result<()>;

    /// Gives a task up, so that another can take it at once. With a stale lease it does nothing, and succeeds.
    /// It need not be durable.
    async fn release(&self, lease: &Lease) -> Result<()>;
}

/// A worker's claim on a task.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lease {
    /// The job.
    pub job: JobId,
    /// The task.
    pub task: TaskId,
    /// Random, and new for each claim: a counter could be issued twice after a failover.
    pub token: Token,
}

/// The secret of a [`Lease`]. It prints as 16 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token(pub u64);

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}
