//! Where a job keeps its positions, its state and the batches on their way between its tasks.
//!
//! A store knows nothing of what the bytes mean. It gives each task a *head* (an owner, an epoch and the task's
//! progress), *state*, an *outbox*, an *inbox* and *dead letters*, and changes them atomically.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{JobId, Marker, Result, TaskId};

/// The log, the state store and the lock service of jobs.
///
/// Three rules hold for every method:
///
/// - It is atomic, and safe to repeat. After an [`Unavailable`](crate::ErrorKind::Unavailable) error it may or
///   may not have happened, and the job calls it again with the same arguments.
/// - Unless it says otherwise, it returns only once its effect is durable, even when it was a repeat.
/// - Given a task that does not exist, it makes nothing and fails with [`Damaged`](crate::ErrorKind::Damaged).
///   Given a [`Lease`] whose token is not the stored one, it changes nothing and fails with
///   [`Fenced`](crate::ErrorKind::Fenced). A lease that has run out is good until another takes the task.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// What it is, for messages. It holds no password.
    fn name(&self) -> String;

    /// Who can see what it holds.
    fn reach(&self) -> Reach;

    /// Whether what it holds outlives this process.
    fn is_lasting(&self) -> bool {
        self.reach() != Reach::Process
    }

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

    /// Makes a task, at epoch 0 and with nothing in it, unless it exists.
    async fn create_task(&self, job: &JobId, task: TaskId) -> Result<()>;

    /// Removes whatever exists of these tasks, which are all of the job's, and its list of workers. It need not
    /// be atomic.
    async fn delete_job(&self, job: &JobId, tasks: &[TaskId]) -> Result<()>;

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

    /// How a task stands.
    async fn head(&self, job: &JobId, task: TaskId) -> Result<Head>;

    /// A task's outbox, oldest first, as epochs and what was committed under them.
    async fn outbox(&self, job: &JobId, task: TaskId) -> Result<Vec<(u64, Bytes)>>;

    /// Some of a step's state, from the start or from the cursor of the last page. While nothing is committed,
    /// the pages hold every field at least once.
    async fn state(
        &self,
        job: &JobId,
        task: TaskId,
        step: &str,
        cursor: Option<Bytes>,
    ) -> Result<Page<Field>>;

    /// The committed value of one field of a step's state, if it has that field.
    async fn field(&self, job: &JobId, task: TaskId, step: &str, name: Bytes) -> Result<Option<Bytes>>;

    /// Applies a commit if its epoch follows the stored one. If it is the stored one, the commit is a repeat, and
    /// changes nothing. With any other, it fails with [`Fenced`](crate::ErrorKind::Fenced).
    async fn commit(&self, lease: &Lease, commit: &Commit) -> Result<()>;

    /// Removes the outbox entries up to and including `epoch`. It need not be durable.
    async fn forget(&self, lease: &Lease, epoch: u64) -> Result<()>;

    /// Appends a batch to the inbox of `task`, and keeps its marker, if the marker kept for its producer is the
    /// batch's previous one and that producer has fewer than `room` bytes of payload waiting there.
    async fn post(&self, job: &JobId, task: TaskId, batch: &Batch, room: usize) -> Result<Posted>;

    /// Starts to read a task's inbox, from the oldest batch that no commit has consumed.
    async fn inbox(&self, job: &JobId, task: TaskId) -> Result<Box<dyn Inbox>>;

    /// Some of a task's dead letters, oldest first, from the id `from` on. It gives none only if there are none.
    async fn dead_letters(&self, job: &JobId, task: TaskId, from: LetterId)
    -> Result<Vec<(LetterId, Bytes)>>;

    /// Removes dead letters, and says how many of them were there.
    async fn remove_dead_letters(&self, job: &JobId, task: TaskId, ids: &[LetterId]) -> Result<u64>;
}

/// A store, or one that is already shared.
pub trait IntoStore {
    /// The store, shared.
    fn into_store(self) -> Arc<dyn Store>;
}

impl<S: Store> IntoStore for S {
    fn into_store(self) -> Arc<dyn Store> {
        Arc::new(self)
    }
}

impl IntoStore for Arc<dyn Store> {
    fn into_store(self) -> Arc<dyn Store> {
        self
    }
}

/// Reads one task's inbox.
#[async_trait]
pub trait Inbox: Send {
    /// The next few batches, in the order in which they were posted. It waits for at least one, but may give up
    /// and return none. It is not called again after an error, and is cancelled only to be dropped.
    async fn next(&mut self) -> Result<Vec<(BatchId, Batch)>>;
}

/// Who can see what a store holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// This process, until it exits.
    Process,
    /// One process at a time, across restarts.
    Disk,
    /// Workers on any machine.
    Network,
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

/// How a task stands, at one instant.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Head {
    /// The epoch of its last commit, or 0.
    pub epoch: u64,
    /// What that commit gave as its progress, or nothing.
    pub progress: Bytes,
    /// Whether a lease on it is running.
    pub leased: bool,
    /// The number of entries in its outbox.
    pub outbox: u64,
    /// The number of batches in its inbox.
    pub inbox: u64,
    /// The number of its dead letters.
    pub dead_letters: u64,
}

/// Names one of a task's dead letters. Later ones have higher ids, and the default is below all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LetterId(pub u64, pub u64);

impl LetterId {
    /// The lowest id above this one.
    #[must_use]
    pub fn next(self) -> Self {
        self.1.checked_add(1).map_or(Self(self.0.saturating_add(1), 0), |minor| Self(self.0, minor))
    }
}

impl fmt::Display for LetterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.0, self.1)
    }
}

/// A field of a step's state, and its value.
pub type Field = (Bytes, Bytes);

/// Part of a long list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Page<T> {
    /// There may be none, even when more follow.
    pub items: Vec<T>,
    /// Where the next page starts, or `None` after the last.
    pub cursor: Option<Bytes>,
}

/// Everything that a task has done since its last commit.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Commit {
    /// One more than the last commit's.
    pub epoch: u64,
    /// Replaces the task's progress: its position, watermarks and counts.
    pub progress: Bytes,
    /// The steps whose state changed.
    pub state: Vec<StateChanges>,
    /// Its output, if it has any: a new outbox entry, under `epoch`.
    pub output: Option<Bytes>,
    /// The batches that it took, to be removed from its inbox. One that is not there is passed over.
    pub consumed: Vec<Consumed>,
    /// Appended to its dead letters. Each is a JSON object.
    pub dead_letters: Vec<Bytes>,
    /// The dead letters that it has taken in again, to be removed. One that is not there is passed over.
    pub replayed: Vec<LetterId>,
    /// Whether it brings new input into the job. A store that is short of memory refuses only these, since all
    /// others help to drain it.
    pub from_source: bool,
}

/// The changes to one step's state. No field is in it twice.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StateChanges {
    /// The step's id: letters, digits, `.`, `_` and `-`.
    pub step: String,
    /// Fields to write.
    pub set: Vec<Field>,
    /// Fields to remove.
    pub removed: Vec<Bytes>,
}

/// What one commit of a task sends to another task.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    /// The task that sent it.
    pub producer: TaskId,
    /// The marker of that task's previous batch to this inbox.
    pub previous: Marker,
    /// Its own.
    pub marker: Marker,
    /// Records and watermarks.
    pub payload: Bytes,
}

/// Names a batch in an inbox. A store never gives one id to two different batches, even across a failover.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BatchId(pub u64, pub u64);

/// A batch that a commit removes from the inbox, which gives its producer room again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Consumed {
    /// As the inbox gave it.
    pub id: BatchId,
    /// The task that sent it.
    pub producer: TaskId,
    /// The length of its payload.
    pub size: usize,
}

/// An inbox's answer to a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Posted {
    /// It is in the inbox.
    Taken,
    /// The inbox holds this marker for the producer, not the batch's previous one. This comes before `Full`.
    Holds(Marker),
    /// The producer has no room left.
    Full,
}
