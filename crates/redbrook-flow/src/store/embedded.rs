//! [`Store`](redbrook_core::store::Store) on any [`Storage`]: which transaction each call is, and whether it syncs.

use std::sync::Arc;

use bytes::Bytes;
use redbrook_core::{JobId, Result, TaskId};

use super::live::Live;
use super::storage::{Durable, Maps, Storage};
use super::task::{MANIFESTS, Task};

#[derive(Default)]
pub(super) struct Embedded<S> {
    pub storage: Arc<S>,
    pub live: Arc<Live>,
}

impl<S> Clone for Embedded<S> {
    fn clone(&self) -> Self {
        Self { storage: self.storage.clone(), live: self.live.clone() }
    }
}

impl<S: Storage> Embedded<S> {
    /// Runs `work` on a task, in one transaction.
    pub(super) async fn task<R: Send + 'static>(
        &self,
        job: &JobId,
        task: TaskId,
        durable: Durable,
        work: impl FnOnce(&mut Task) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        let (live, job) = (self.live.clone(), job.clone());
        let work = move |maps: &mut dyn Maps| work(&mut Task::new(maps, &live, &job, task));
        self.storage.transact(Some(task), durable, work).await
    }

    pub(super) async fn manifest(&self, job: String) -> Result<Option<Bytes>> {
        self.storage.transact(None, Durable::Later, move |maps| maps.get(MANIFESTS, job.as_bytes())).await
    }

    pub(super) async fn names(&self) -> Result<Vec<String>> {
        let names = |maps: &mut dyn Maps| {
            Ok(maps
                .all(MANIFESTS, None)?
                .iter()
                .map(|(name, _)| String::from_utf8_lossy(name).into_owned())
                .collect())
        };
        self.storage.transact(None, Durable::Later, names).await
    }

    pub(super) async fn swap_manifest(
        &self,
        job: String,
        expected: Option<Bytes>,
        new: Option<Bytes>,
    ) -> Result<bool> {
        let swap = move |maps: &mut dyn Maps| {
            let stored = maps.get(MANIFESTS, job.as_bytes())?;
            if stored != expected {
                return Ok(stored == new);
            }
            match &new {
                Some(manifest) => maps.put(MANIFESTS, job.as_bytes(), manifest)?,
                None => maps.remove(MANIFESTS, job.as_bytes())?,
            }
            Ok(true)
        };
        self.storage.transact(None, Durable::Now, swap).await
    }
}

/// Implements `Store` for a wrapper of `Embedded<$storage>`, whose `Display` names it. A generic one would
/// put `Storage` into the public API.
macro_rules! implement_store {
    ($store:ty, $storage:ty, $reach:expr) => {
        const _: () = {
            use std::time::Duration;

            use bytes::Bytes;
            use redbrook_core::store::{
                Batch, Commit, Field, Head, Inbox, Lease, LetterId, Page, Posted, Reach, Store,
            };
            use redbrook_core::{JobId, Result, TaskId};
            use $crate::store::inbox::Reader;
            use $crate::store::storage::Durable::{Later, Now};

            #[async_trait::async_trait]
            impl Store for $store {
                fn name(&self) -> String {
                    self.0.storage.to_string()
                }

                fn reach(&self) -> Reach {
                    $reach
                }

                async fn manifest(&self, job: &str) -> Result<Option<Bytes>> {
                    self.0.manifest(job.to_owned()).await
                }

                async fn swap_manifest(
                    &self,
                    job: &str,
                    expected: Option<Bytes>,
                    new: Option<Bytes>,
                ) -> Result<bool> {
                    self.0.swap_manifest(job.to_owned(), expected, new).await
                }

                async fn names(&self) -> Result<Vec<String>> {
                    self.0.names().await
                }

                async fn put_report(
                    &self,
                    topic: &str,
                    name: &str,
                    report: Bytes,
                    ttl: Duration,
                ) -> Result<()> {
                    self.0.live.put_report(topic, name, report, ttl);
                    Ok(())
                }

                async fn reports(&self, topic: &str) -> Result<Vec<(String, Bytes)>> {
                    Ok(self.0.live.reports(topic))
                }

                async fn create_task(&self, job: &JobId, task: TaskId) -> Result<()> {
                    self.0.task(job, task, Now, |task| task.create()).await
                }

                async fn delete_job(&self, job: &JobId, tasks: &[TaskId]) -> Result<()> {
                    for &task in tasks {
                        self.0.task(job, task, Now, |task| task.delete()).await?;
                    }
                    self.0.live.remove_workers(job);
                    Ok(())
                }

                async fn heartbeat(&self, job: &JobId, worker: &str, ttl: Duration) -> Result<Vec<String>> {
                    Ok(self.0.live.heartbeat(job, worker, ttl))
                }

                async fn book(&self, job: &JobId, step: &str, span: Duration) -> Result<Duration> {
                    Ok(self.0.live.book(job, step, span))
                }

                async fn acquire(&self, lease: &Lease, ttl: Duration) -> Result<bool> {
                    let &Lease { ref job, task, token } = lease;
                    self.0.task(job, task, Later, move |task| task.live(|it| it.acquire(token, ttl))).await
                }

                async fn renew(&self, lease: &Lease, ttl: Duration) -> Result<()> {
                    if self.0.live.renew(lease, ttl) {
                        return Ok(());
                    }
                    // Only the storage can tell a stale lease from a missing task.
                    let &Lease { ref job, task, token } = lease;
                    self.0.task(job, task, Later, move |task| task.owned_counts(token).map(drop)).await
                }

                async fn release(&self, lease: &Lease) -> Result<()> {
                    let &Lease { ref job, task, token } = lease;
                    self.0.task(job, task, Later, move |task| task.live(|it| it.release(token))).await
                }

                async fn head(&self, job: &JobId, task: TaskId) -> Result<Head> {
                    self.0.task(job, task, Later, |task| task.head()).await
                }

                async fn outbox(&self, job: &JobId, task: TaskId) -> Result<Vec<(u64, Bytes)>> {
                    self.0.task(job, task, Later, |task| task.outbox()).await
                }

                async fn state(
                    &self,
                    job: &JobId,
                    task: TaskId,
                    step: &str,
                    cursor: Option<Bytes>,
                ) -> Result<Page<Field>> {
                    let step = step.to_owned();
                    self.0.task(job, task, Later, move |task| task.state(&step, cursor.as_deref())).await
                }

                async fn field(
                    &self,
                    job: &JobId,
                    task: TaskId,
                    step: &str,
                    name: Bytes,
                ) -> Result<Option<Bytes>> {
                    let step = step.to_owned();
                    self.0.task(job, task, Later, move |task| task.field(&step, &name)).await
                }

                async fn commit(&self, lease: &Lease, commit: &Commit) -> Result<()> {
                    let &Lease { ref job, task, token } = lease;
                    let (commit, limits) = (commit.clone(), <$storage>::LIMITS);
                    self.0.task(job, task, Now, move |task| task.commit(token, &commit, limits)).await
                }

                async fn forget(&self, lease: &Lease, epoch: u64) -> Result<()> {
                    let &Lease { ref job, task, token } = lease;
                    self.0.task(job, task, Later, move |task| task.forget(token, epoch)).await
                }

                async fn post(
                    &self,
                    job: &JobId,
                    task: TaskId,
                    batch: &Batch,
                    room: usize,
                ) -> Result<Posted> {
                    let batch = batch.clone();
                    self.0.task(job, task, Now, move |task| task.post(&batch, room)).await
                }

                async fn inbox(&self, job: &JobId, task: TaskId) -> Result<Box<dyn Inbox>> {
                    Reader::start(&self.0, job, task).await
                }

                async fn dead_letters(
                    &self,
                    job: &JobId,
                    task: TaskId,
                    from: LetterId,
                ) -> Result<Vec<(LetterId, Bytes)>> {
                    self.0.task(job, task, Later, move |task| task.dead_letters(from)).await
                }

                async fn remove_dead_letters(
                    &self,
                    job: &JobId,
                    task: TaskId,
                    ids: &[LetterId],
                ) -> Result<u64> {
                    let ids = ids.to_vec();
                    self.0.task(job, task, Now, move |task| task.remove_dead_letters(&ids)).await
                }
            }
        };

        impl std::fmt::Debug for $store {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_tuple(stringify!($store)).field(&self.0.storage.to_string()).finish()
            }
        }
    };
}

pub(super) use implement_store;
