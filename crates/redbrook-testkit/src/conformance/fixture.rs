//! What the scenarios are made of.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use bytes::Bytes;
use redbrook_core::store::{
    Batch, BatchId, Blob, Commit, Consumed, Head, Inbox, Lease, LetterId, Posted, Store, Token,
};
use redbrook_core::{ErrorKind, JobId, Marker, Result, TaskId};

use crate::eventually;

/// Outlasts any scenario.
pub(super) const LONG: Duration = Duration::from_secs(3600);
/// Short enough to wait out.
pub(super) const SHORT: Duration = Duration::from_millis(100);
/// More room than any scenario fills.
pub(super) const ROOMY: usize = 1 << 30;

pub(super) const TASK: TaskId = TaskId { stage: 1, index: 11 };
/// Has the digits of [`TASK`], to catch a store that runs them together.
pub(super) const OTHER_TASK: TaskId = TaskId { stage: 11, index: 1 };
pub(super) const PRODUCER: TaskId = TaskId { stage: 0, index: 0 };
pub(super) const OTHER_PRODUCER: TaskId = TaskId { stage: 0, index: 1 };

pub(super) type Blobs = BTreeMap<String, Bytes>;

pub(super) fn new_job() -> JobId {
    JobId { name: format!("job-{:x}", fastrand::u64(..)).into(), generation: fastrand::u64(..) }
}

/// A task and a claim on it. Its methods panic where the store fails.
pub(super) struct Task<'a> {
    pub store: &'a dyn Store,
    pub lease: Lease,
}

/// All that can be read of a task without waiting.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Contents {
    pub head: Head,
    pub outbox: Vec<(u64, Vec<u8>)>,
    pub blobs: Blobs,
    pub dead_letters: Vec<Vec<u8>>,
}

impl<'a> Task<'a> {
    /// A task that nobody has claimed.
    pub(super) async fn create(store: &'a dyn Store, job: &JobId, task: TaskId) -> Self {
        store.create_task(job, task).await.unwrap();
        Self { store, lease: Lease { job: job.clone(), task, token: Token(u64::MAX) } }
    }

    /// A task of a new job, with a long lease.
    pub(super) async fn owned(store: &'a dyn Store) -> Self {
        let task = Self::create(store, &new_job(), TASK).await;
        assert!(task.acquire(LONG).await);
        task
    }

    /// Another worker's claim. The tokens are too close for a store that compares them as floats.
    pub(super) fn rival(&self) -> Self {
        Self {
            store: self.store,
            lease: Lease { token: Token(self.lease.token.0 - 1), ..self.lease.clone() },
        }
    }

    pub(super) async fn acquire(&self, ttl: Duration) -> bool {
        self.store.acquire(&self.lease, ttl).await.unwrap()
    }

    pub(super) async fn lease_runs_out(&self) {
        eventually("the lease to run out", async || !self.head().await.leased).await;
    }

    pub(super) async fn commit(&self, commit: Commit) {
        self.store.commit(&self.lease, &commit).await.unwrap();
    }

    pub(super) async fn consume(&self, epoch: u64, batches: &[(BatchId, Batch)]) {
        self.commit(Commit { epoch, consumed: consumed(batches), ..Commit::default() }).await;
    }

    pub(super) async fn post(&self, batch: &Batch, room: usize) -> Posted {
        self.store.post(&self.lease.job, self.lease.task, batch, room).await.unwrap()
    }

    pub(super) async fn deliver(&self, batch: &Batch) {
        assert_eq!(self.post(batch, ROOMY).await, Posted::Taken);
    }

    pub(super) async fn inbox(&self) -> Box<dyn Inbox> {
        self.store.inbox(&self.lease.job, self.lease.task).await.unwrap()
    }

    /// What a new reader gets, which must be `count` batches.
    pub(super) async fn waiting(&self, count: usize) -> Vec<(BatchId, Batch)> {
        read(&mut *self.inbox().await, count).await
    }

    pub(super) async fn head(&self) -> Head {
        self.store.head(&self.lease.job, self.lease.task).await.unwrap()
    }

    pub(super) async fn outbox(&self) -> Vec<(u64, Vec<u8>)> {
        let entries = self.store.outbox(&self.lease.job, self.lease.task).await.unwrap();
        entries.into_iter().map(|(epoch, output)| (epoch, output.into())).collect()
    }

    pub(super) async fn read_blobs(&self, names: &[String]) -> Vec<Option<Bytes>> {
        self.store.read_blobs(&self.lease.job, self.lease.task, names).await.unwrap()
    }

    pub(super) async fn blobs(&self) -> Blobs {
        let (_, names) = self.store.list_blobs(&self.lease.job, self.lease.task).await.unwrap();
        let mut blobs = Vec::new();
        while blobs.len() < names.len() {
            let page = self.read_blobs(&names[blobs.len()..]).await;
            assert!(!page.is_empty());
            blobs.extend(page.into_iter().map(|blob| blob.expect("a listed blob should be there")));
        }
        names.into_iter().zip(blobs).collect()
    }

    pub(super) async fn dead_letters(&self) -> Vec<Vec<u8>> {
        self.numbered_letters().await.into_iter().map(|(_, letter)| letter.into()).collect()
    }

    pub(super) async fn numbered_letters(&self) -> Vec<(LetterId, Bytes)> {
        let (mut letters, mut from) = (Vec::new(), LetterId::default());
        loop {
            let page = self.store.dead_letters(&self.lease.job, self.lease.task, from).await.unwrap();
            let Some((last, _)) = page.last() else { return letters };
            from = last.next();
            letters.extend(page);
        }
    }

    pub(super) async fn contents(&self) -> Contents {
        Contents {
            head: self.head().await,
            outbox: self.outbox().await,
            blobs: self.blobs().await,
            dead_letters: self.dead_letters().await,
        }
    }

    /// Claims a new task, and puts something into every part of it.
    pub(super) async fn fill(&self) {
        assert!(self.acquire(LONG).await);
        self.commit(busy_commit(1, "filled")).await;
        self.deliver(&batch(PRODUCER, 1, "filled")).await;
    }
}

/// A commit that writes `word` to the progress, a blob of that name, the outbox and the dead letters.
pub(super) fn busy_commit(epoch: u64, word: &'static str) -> Commit {
    Commit {
        epoch,
        progress: word.into(),
        added: vec![blob(word, word)],
        output: vec![word.into()],
        dead_letters: vec![format!(r#"{{"cause":"{word}"}}"#).into()],
        from_source: true,
        ..Commit::default()
    }
}

pub(super) fn blob(name: &str, bytes: impl Into<Bytes>) -> Blob {
    Blob { name: name.to_owned(), bytes: bytes.into() }
}

pub(super) fn blobs(pairs: &[(&str, &'static str)]) -> Blobs {
    pairs.iter().map(|&(name, bytes)| (name.into(), bytes.into())).collect()
}

/// Bytes in which no stretch is like another.
pub(super) fn noise(seed: u64, len: usize) -> Bytes {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes.into()
}

/// The batch of a producer that has sent one in each epoch.
pub(super) fn batch(producer: TaskId, epoch: u64, payload: impl Into<Vec<u8>>) -> Batch {
    let marker = |epoch| if epoch == 0 { Marker::NONE } else { Marker { epoch, nonce: u32::MAX } };
    Batch { producer, previous: marker(epoch - 1), marker: marker(epoch), payload: payload.into().into() }
}

pub(super) fn consumed(batches: &[(BatchId, Batch)]) -> Vec<Consumed> {
    batches
        .iter()
        .map(|(id, batch)| Consumed { id: *id, producer: batch.producer, size: batch.payload.len() })
        .collect()
}

/// Reads until it has `count` batches, and panics if that brings more.
pub(super) async fn read(inbox: &mut dyn Inbox, count: usize) -> Vec<(BatchId, Batch)> {
    let mut batches = Vec::new();
    let reading = async {
        while batches.len() < count {
            batches.extend(inbox.next(ROOMY).await.unwrap());
        }
    };
    tokio::time::timeout(crate::PATIENCE, reading).await.expect("the batches should arrive");
    assert_eq!(batches.len(), count);
    batches
}

#[track_caller]
pub(super) fn assert_fails<T: Debug>(result: Result<T>, kind: ErrorKind) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
}
