//! The log of each task: what it has committed, and what other tasks have sent to it.

use std::fmt;

use async_trait::async_trait;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Lease;
use crate::{JobId, Marker, Result, TaskId};

/// A read of blobs or dead letters ends with the one that brings it to this size.
pub const PAGE_BYTES: usize = 2 << 20;
/// Or when it has this many.
pub const PAGE_ITEMS: usize = 256;

/// Gives each task a *head* (an epoch and the task's progress), *blobs*, an *outbox*, an *inbox* and *dead letters*,
/// and changes them atomically. It knows nothing of what the bytes mean. The rules of [`Store`](super::Store) hold.
#[async_trait]
pub trait TaskLog: Send + Sync + 'static {
    /// Makes a task, at epoch 0 and with nothing in it, unless it exists.
    async fn create_task(&self, job: &JobId, task: TaskId) -> Result<()>;

    /// Removes whatever exists of these tasks, which are all of the job's, and its list of workers. It need not
    /// be atomic.
    async fn delete_job(&self, job: &JobId, tasks: &[TaskId]) -> Result<()>;

    /// How a task stands.
    async fn head(&self, job: &JobId, task: TaskId) -> Result<Head>;

    /// A task's outbox, oldest first, as epochs and what was committed under them.
    async fn outbox(&self, job: &JobId, task: TaskId) -> Result<Vec<(u64, Bytes)>>;

    /// How a task stands, and the names of its blobs in ascending order, both at one instant.
    async fn list_blobs(&self, job: &JobId, task: TaskId) -> Result<(Head, Vec<String>)>;

    /// The blobs of the first of `names`, up to [`PAGE_BYTES`] and [`PAGE_ITEMS`]. Only an empty list gives none. `None`
    /// stands for a name that the task does not have.
    async fn read_blobs(&self, job: &JobId, task: TaskId, names: &[String]) -> Result<Vec<Option<Bytes>>>;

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

/// Reads one task's inbox.
#[async_trait]
pub trait Inbox: Send {
    /// The next batches, in the order in which they were posted, up to about `max_bytes`. It waits for at least one,
    /// but may give up and return none. It is not called again after an error, and is cancelled only to be dropped.
    async fn next(&mut self, max_bytes: usize) -> Result<Vec<(BatchId, Batch)>>;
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

/// Everything that a task has done since its last commit.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Commit {
    /// One more than the last commit's.
    pub epoch: u64,
    /// Replaces the task's progress: its position, watermarks and counts.
    pub progress: Bytes,
    /// New blobs, under names that the task does not have.
    pub added: Vec<Blob>,
    /// The names of blobs that earlier commits added, to be removed. One that is not there is passed over.
    pub removed: Vec<String>,
    /// The parts of a new outbox entry, under `epoch`, which is read back in one piece. With no parts there is no entry.
    ///
    /// A store may spare itself the writing of bytes that it has: of a part that is a slice of a batch from the inbox, and
    /// of a batch that is posted later as a slice of a part. So hand those on uncopied, each as a part of its own.
    pub output: Vec<Bytes>,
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

/// Part of a task's state. It never changes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Blob {
    /// Up to 200 ASCII letters, digits and `._-:/`.
    pub name: String,
    /// A store may keep them as they are, so they should not be a small slice of a large buffer.
    pub bytes: Bytes,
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
