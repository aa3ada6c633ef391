//! Failpoints. Every step of the commit protocol is a call on a store, so a store that fails, stalls or hangs
//! around its calls reaches every gap between two steps, with no hooks in the engine.

use std::borrow::Cow;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use redbrook_core::store::{
    Batch, BatchId, Commit, Coordination, Format1, Head, Inbox, IntoStore, Lease, LetterId, Posted, Reach,
    Store, TaskLog,
};
use redbrook_core::{JobId, Result, TaskId};

/// A point just before or just after a call on a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Failpoint {
    /// The name of the method, such as `commit`.
    pub call: &'static str,
    /// Whether the call has had its effect. An error from here is a lost reply.
    pub after: bool,
}

type Hook = Arc<dyn Fn(Failpoint) -> Pin<Box<dyn Future<Output = Result<()>> + Send>> + Send + Sync>;

type Observer = Arc<dyn Fn(&Commit) + Send + Sync>;

type Damage = Arc<dyn Fn(&mut Bytes) + Send + Sync>;

/// A store that awaits a hook at every [`Failpoint`], and fails the call if the hook fails.
#[derive(Clone)]
pub struct FaultyStore {
    store: Arc<dyn Store>,
    hook: Hook,
    on_commit: Option<Observer>,
    damage: Option<Damage>,
}

impl FaultyStore {
    /// Wraps a store.
    pub fn new<F>(store: impl IntoStore, hook: impl Fn(Failpoint) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        Self {
            store: store.into_store(),
            hook: Arc::new(move |point| Box::pin(hook(point))),
            on_commit: None,
            damage: None,
        }
    }

    /// Wraps a store, fails nothing, and shows `observer` each commit before it is made.
    pub fn observing(store: impl IntoStore, observer: impl Fn(&Commit) + Send + Sync + 'static) -> Self {
        Self { on_commit: Some(Arc::new(observer)), ..Self::new(store, |_| async { Ok(()) }) }
    }

    /// Lets `damage` change each piece of a commit, and each batch's payload, on its way into the store.
    pub fn damaging(self, damage: impl Fn(&mut Bytes) + Send + Sync + 'static) -> Self {
        Self { damage: Some(Arc::new(damage)), ..self }
    }

    fn damaged<'a, T: Clone>(&self, whole: &'a T, pieces: fn(&mut T) -> Vec<&mut Bytes>) -> Cow<'a, T> {
        let mut whole = Cow::Borrowed(whole);
        if let Some(damage) = &self.damage {
            pieces(whole.to_mut()).into_iter().for_each(&**damage);
        }
        whole
    }
}

fn pieces_of(commit: &mut Commit) -> Vec<&mut Bytes> {
    let blobs = commit.added.iter_mut().map(|blob| &mut blob.bytes);
    blobs.chain([&mut commit.progress]).chain(&mut commit.output).collect()
}

async fn around<T>(hook: &Hook, call: &'static str, effect: impl Future<Output = Result<T>>) -> Result<T> {
    hook(Failpoint { call, after: false }).await?;
    let answer = effect.await;
    hook(Failpoint { call, after: true }).await?;
    answer
}

/// Implements a trait with these methods, and with those in the second list passed on between their failpoints.
macro_rules! forward {
    ($trait:ident { $($own:item)* } $($call:ident($($argument:ident: $type:ty),*) -> $answer:ty;)*) => {
        #[async_trait]
        impl $trait for FaultyStore {
            $($own)*

            $(async fn $call(&self, $($argument: $type),*) -> Result<$answer> {
                around(&self.hook, stringify!($call), self.store.$call($($argument),*)).await
            })*
        }
    };
}

impl Store for FaultyStore {
    fn name(&self) -> String {
        self.store.name()
    }

    fn reach(&self) -> Reach {
        self.store.reach()
    }

    fn format1(&self) -> Option<&dyn Format1> {
        self.store.format1()
    }
}

forward! {
    Coordination {
        // These three are no part of the protocol.
        async fn names(&self) -> Result<Vec<String>> {
            self.store.names().await
        }

        async fn put_report(&self, topic: &str, name: &str, report: Bytes, ttl: Duration) -> Result<()> {
            self.store.put_report(topic, name, report, ttl).await
        }

        async fn reports(&self, topic: &str) -> Result<Vec<(String, Bytes)>> {
            self.store.reports(topic).await
        }
    }
    manifest(job: &str) -> Option<Bytes>;
    swap_manifest(job: &str, expected: Option<Bytes>, new: Option<Bytes>) -> bool;
    heartbeat(job: &JobId, worker: &str, ttl: Duration) -> Vec<String>;
    book(job: &JobId, step: &str, span: Duration) -> Duration;
    acquire(lease: &Lease, ttl: Duration) -> bool;
    renew(lease: &Lease, ttl: Duration) -> ();
    release(lease: &Lease) -> ();
}

forward! {
    TaskLog {
        async fn inbox(&self, job: &JobId, task: TaskId) -> Result<Box<dyn Inbox>> {
            let inbox = around(&self.hook, "inbox", self.store.inbox(job, task)).await?;
            Ok(Box::new(FaultyInbox { inbox, hook: self.hook.clone() }))
        }

        async fn commit(&self, lease: &Lease, commit: &Commit) -> Result<()> {
            self.on_commit.iter().for_each(|observer| observer(commit));
            around(&self.hook, "commit", self.store.commit(lease, &self.damaged(commit, pieces_of))).await
        }

        async fn post(&self, job: &JobId, task: TaskId, batch: &Batch, room: usize) -> Result<Posted> {
            let batch = self.damaged(batch, |batch| vec![&mut batch.payload]);
            around(&self.hook, "post", self.store.post(job, task, &batch, room)).await
        }
    }
    create_task(job: &JobId, task: TaskId) -> ();
    delete_job(job: &JobId, tasks: &[TaskId]) -> ();
    head(job: &JobId, task: TaskId) -> Head;
    outbox(job: &JobId, task: TaskId) -> Vec<(u64, Bytes)>;
    list_blobs(job: &JobId, task: TaskId) -> (Head, Vec<String>);
    read_blobs(job: &JobId, task: TaskId, names: &[String]) -> Vec<Option<Bytes>>;
    forget(lease: &Lease, epoch: u64) -> ();
    dead_letters(job: &JobId, task: TaskId, from: LetterId) -> Vec<(LetterId, Bytes)>;
    remove_dead_letters(job: &JobId, task: TaskId, ids: &[LetterId]) -> u64;
}

struct FaultyInbox {
    inbox: Box<dyn Inbox>,
    hook: Hook,
}

#[async_trait]
impl Inbox for FaultyInbox {
    async fn next(&mut self, max_bytes: usize) -> Result<Vec<(BatchId, Batch)>> {
        around(&self.hook, "next", self.inbox.next(max_bytes)).await
    }
}
