//! All that an embedded store holds, with a handle `P` in place of each payload, and the changes that it undergoes.
//!
//! A folder's journal is these types in MessagePack, without field names. To change them is to change its format.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use redbrook_core::store::LetterId;
use redbrook_core::{Error, JobId, Marker, Result, TaskId};
use serde::{Deserialize, Serialize};

use super::letters::{DeadLetters, Group};
use super::medium::Payload;

pub(super) struct Catalog<P> {
    pub manifests: BTreeMap<String, Bytes>,
    pub tasks: BTreeMap<Key, Task<P>>,
}

/// Names a task.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct Key {
    generation: u64,
    task: TaskId,
    job: Arc<str>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Task<P> {
    pub epoch: u64,
    pub progress: Bytes,
    pub blobs: BTreeMap<String, P>,
    /// By epoch.
    pub outbox: BTreeMap<u64, P>,
    /// By the order of their arrival, from 1.
    pub inbox: BTreeMap<u64, Waiting<P>>,
    pub posted: u64,
    pub producers: BTreeMap<TaskId, Producer>,
    pub dead_letters: DeadLetters<P>,
}

/// A batch in an inbox.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Waiting<P> {
    pub producer: TaskId,
    pub previous: Marker,
    pub marker: Marker,
    pub payload: P,
}

/// What an inbox knows of a task that sends to it.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Producer {
    pub marker: Marker,
    pub waiting_bytes: usize,
}

/// One atomic step, which has passed its checks.
#[derive(Serialize, Deserialize)]
pub(super) enum Change<P> {
    Manifest(String, Option<Bytes>),
    /// Makes a task, or replaces it.
    Put(Key, Task<P>),
    Delete(Vec<Key>),
    Commit(Key, Committed<P>),
    /// Up to and including an epoch.
    Forget(Key, u64),
    Post(Key, Waiting<P>),
    RemoveLetters(Key, Vec<LetterId>),
}

/// A [`Commit`](redbrook_core::store::Commit) whose payloads are stored.
#[derive(Serialize, Deserialize)]
pub(super) struct Committed<P> {
    pub epoch: u64,
    pub progress: Bytes,
    pub added: Vec<(String, P)>,
    pub removed: Vec<String>,
    pub output: Option<P>,
    pub consumed: Vec<u64>,
    pub dead_letters: Vec<Group<P>>,
    pub replayed: Vec<LetterId>,
}

impl<P> Default for Catalog<P> {
    fn default() -> Self {
        Self { manifests: BTreeMap::new(), tasks: BTreeMap::new() }
    }
}

impl<P: Payload> Catalog<P> {
    pub(super) fn task(&self, key: &Key) -> Result<&Task<P>> {
        self.tasks.get(key).ok_or_else(|| key.missing())
    }

    fn task_mut(&mut self, key: &Key) -> Result<&mut Task<P>> {
        self.tasks.get_mut(key).ok_or_else(|| key.missing())
    }

    pub(super) fn apply(&mut self, change: Change<P>) -> Result<()> {
        match change {
            Change::Manifest(job, Some(manifest)) => drop(self.manifests.insert(job, manifest)),
            Change::Manifest(job, None) => drop(self.manifests.remove(&job)),
            Change::Put(key, task) => drop(self.tasks.insert(key, task)),
            Change::Delete(keys) => keys.iter().for_each(|key| drop(self.tasks.remove(key))),
            Change::Commit(key, commit) => self.task_mut(&key)?.commit(commit),
            Change::Forget(key, epoch) => self.task_mut(&key)?.outbox.retain(|&kept, _| kept > epoch),
            Change::Post(key, batch) => self.task_mut(&key)?.post(batch),
            Change::RemoveLetters(key, ids) => self.task_mut(&key)?.dead_letters.remove(&ids),
        }
        Ok(())
    }
}

impl Key {
    pub(super) fn new(job: &JobId, task: TaskId) -> Self {
        Self { generation: job.generation, task, job: job.name.clone() }
    }

    pub(super) fn missing(&self) -> Error {
        Error::damaged("it is not in the store; the job may have been reset or deleted").at(self)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "task {} of job {}", self.task, self.job)
    }
}

impl<P> Default for Task<P> {
    fn default() -> Self {
        Self {
            epoch: 0,
            progress: Bytes::new(),
            blobs: BTreeMap::new(),
            outbox: BTreeMap::new(),
            inbox: BTreeMap::new(),
            posted: 0,
            producers: BTreeMap::new(),
            dead_letters: DeadLetters::default(),
        }
    }
}

impl<P: Payload> Task<P> {
    fn commit(&mut self, commit: Committed<P>) {
        (self.epoch, self.progress) = (commit.epoch, commit.progress);
        self.blobs.extend(commit.added);
        commit.removed.iter().for_each(|name| drop(self.blobs.remove(name)));
        self.outbox.extend(commit.output.map(|output| (commit.epoch, output)));
        for batch in commit.consumed.iter().filter_map(|id| self.inbox.remove(id)) {
            self.producers.entry(batch.producer).or_default().waiting_bytes -= batch.payload.size();
        }
        self.dead_letters.remove(&commit.replayed);
        commit.dead_letters.into_iter().for_each(|group| self.dead_letters.push(group));
    }

    pub(super) fn post(&mut self, batch: Waiting<P>) {
        let producer = self.producers.entry(batch.producer).or_default();
        producer.marker = batch.marker;
        producer.waiting_bytes += batch.payload.size();
        self.posted += 1;
        self.inbox.insert(self.posted, batch);
    }

    #[cfg(feature = "folder")]
    pub(super) fn payloads(&mut self) -> impl Iterator<Item = &mut P> {
        let batches = self.inbox.values_mut().map(|batch| &mut batch.payload);
        self.blobs
            .values_mut()
            .chain(self.outbox.values_mut())
            .chain(batches)
            .chain(self.dead_letters.payloads())
    }
}
