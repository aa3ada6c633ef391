//! [`TaskLog`] in an embedded store: the checks that a call must pass, and the change that it makes.

use async_trait::async_trait;
use bytes::Bytes;
use redbrook_core::store::{Batch, Commit, Head, Inbox, Lease, LetterId, PAGE_BYTES, Posted, TaskLog};
use redbrook_core::{Error, JobId, Result, TaskId};

use super::catalog::{Change, Committed, Key, Task, Waiting};
use super::embedded::Embedded;
use super::inbox::Reader;
use super::letters::Group;
use super::medium::Durable::{self, Later, Now};
use super::medium::{Backend, Medium, Payload, Purpose, page};

#[async_trait]
impl<B: Backend> TaskLog for Embedded<B> {
    async fn create_task(&self, job: &JobId, task: TaskId) -> Result<()> {
        let key = Key::new(job, task);
        let create = move |medium: &mut B::Medium| match medium.catalog().tasks.contains_key(&key) {
            true => Ok(()),
            false => medium.apply(Change::Put(key, Task::default())),
        };
        self.backend.run(Later, create).await
    }

    async fn delete_job(&self, job: &JobId, tasks: &[TaskId]) -> Result<()> {
        let keys = Vec::from_iter(tasks.iter().map(|&task| Key::new(job, task)));
        let (job, ephemeral, wakers) = (job.clone(), self.ephemeral.clone(), self.wakers.clone());
        let delete = move |medium: &mut B::Medium| {
            medium.apply(Change::Delete(keys.clone()))?;
            ephemeral.remove_job(&job, &keys);
            keys.iter().for_each(|key| wakers.close(key));
            Ok(())
        };
        self.backend.run(Later, delete).await
    }

    async fn head(&self, job: &JobId, task: TaskId) -> Result<Head> {
        let (key, ephemeral) = (Key::new(job, task), self.ephemeral.clone());
        self.read(job, task, move |_, task| Ok(head(task, ephemeral.is_leased(&key)))).await
    }

    async fn outbox(&self, job: &JobId, task: TaskId) -> Result<Vec<(u64, Bytes)>> {
        self.read(job, task, |medium, task| {
            task.outbox.iter().map(|(&epoch, entry)| Ok((epoch, medium.load(entry)?))).collect()
        })
        .await
    }

    async fn list_blobs(&self, job: &JobId, task: TaskId) -> Result<(Head, Vec<String>)> {
        let (key, ephemeral) = (Key::new(job, task), self.ephemeral.clone());
        self.read(job, task, move |_, task| {
            Ok((head(task, ephemeral.is_leased(&key)), task.blobs.keys().cloned().collect()))
        })
        .await
    }

    async fn read_blobs(&self, job: &JobId, task: TaskId, names: &[String]) -> Result<Vec<Option<Bytes>>> {
        let names = Vec::from_iter(page(names, PAGE_BYTES, |_| 0).cloned());
        self.read(job, task, move |medium, task| {
            let blobs = names.iter().map(|name| task.blobs.get(name));
            let blobs = page(blobs, PAGE_BYTES, |blob| blob.map_or(0, Payload::size));
            blobs.map(|blob| blob.map(|blob| medium.load(blob)).transpose()).collect()
        })
        .await
    }

    async fn commit(&self, lease: &Lease, commit: &Commit) -> Result<()> {
        let commit = commit.clone();
        self.as_owner(lease, Now, move |medium, key| {
            let task = medium.catalog().task(&key)?;
            let (epoch, room) = (task.epoch, B::Medium::MAX_DEAD_LETTERS - task.dead_letters.len());
            match commit.epoch.checked_sub(epoch) {
                Some(0) => Ok(()),
                Some(1) => {
                    let commit = stage(medium, commit, room);
                    medium.apply(Change::Commit(key, commit))
                }
                _ => {
                    Err(Error::fenced(format!("commit {} does not follow commit {epoch}", commit.epoch))
                        .at(key))
                }
            }
        })
        .await
    }

    async fn forget(&self, lease: &Lease, epoch: u64) -> Result<()> {
        self.as_owner(lease, Later, move |medium, key| medium.apply(Change::Forget(key, epoch))).await
    }

    async fn post(&self, job: &JobId, task: TaskId, batch: &Batch, room: usize) -> Result<Posted> {
        let Batch { producer, previous, marker, payload } = batch.clone();
        let (key, wakers) = (Key::new(job, task), self.wakers.clone());
        let post = move |medium: &mut B::Medium| {
            let kept = medium.catalog().task(&key)?.producers.get(&producer).copied().unwrap_or_default();
            if kept.marker != previous {
                return Ok(Posted::Holds(kept.marker));
            } else if kept.waiting_bytes >= room {
                return Ok(Posted::Full);
            }
            let payload = medium.stage(vec![payload], Purpose::Inbox);
            medium.apply(Change::Post(key.clone(), Waiting { producer, previous, marker, payload }))?;
            // From here, which is reached even if the poster is cancelled.
            wakers.wake(&key);
            Ok(Posted::Taken)
        };
        self.backend.run(Later, post).await
    }

    async fn inbox(&self, job: &JobId, task: TaskId) -> Result<Box<dyn Inbox>> {
        let (key, wakers) = (Key::new(job, task), self.wakers.clone());
        let posts = self.read(job, task, move |_, _| Ok(wakers.subscribe(key))).await?;
        Ok(Box::new(Reader::new(self.backend.clone(), Key::new(job, task), posts)))
    }

    async fn dead_letters(
        &self,
        job: &JobId,
        task: TaskId,
        from: LetterId,
    ) -> Result<Vec<(LetterId, Bytes)>> {
        self.read(job, task, move |medium, task| task.dead_letters.read(medium, from)).await
    }

    async fn remove_dead_letters(&self, job: &JobId, task: TaskId, ids: &[LetterId]) -> Result<u64> {
        let (key, ids) = (Key::new(job, task), ids.to_vec());
        let remove = move |medium: &mut B::Medium| {
            let ids = Vec::from_iter(medium.catalog().task(&key)?.dead_letters.among(&ids));
            let removed = ids.len() as u64;
            medium.apply(Change::RemoveLetters(key, ids)).map(|()| removed)
        };
        self.backend.run(Now, remove).await
    }
}

type TaskOf<B> = Task<<<B as Backend>::Medium as Medium>::Payload>;

impl<B> Embedded<B> {
    pub(super) async fn read<R: Send + 'static>(
        &self,
        job: &JobId,
        task: TaskId,
        read: impl FnOnce(&B::Medium, &TaskOf<B>) -> Result<R> + Send + 'static,
    ) -> Result<R>
    where
        B: Backend,
    {
        let key = Key::new(job, task);
        self.backend.run(Later, move |medium| read(medium, medium.catalog().task(&key)?)).await
    }

    async fn as_owner(
        &self,
        lease: &Lease,
        durable: Durable,
        change: impl FnOnce(&mut B::Medium, Key) -> Result<()> + Send + 'static,
    ) -> Result<()>
    where
        B: Backend,
    {
        let (key, token, ephemeral) = (Key::new(&lease.job, lease.task), lease.token, self.ephemeral.clone());
        let checked = move |medium: &mut B::Medium| {
            medium.catalog().task(&key)?;
            ephemeral.check_owner(&key, token)?;
            change(medium, key)
        };
        self.backend.run(durable, checked).await
    }
}

fn head<P: Payload>(task: &Task<P>, leased: bool) -> Head {
    Head {
        epoch: task.epoch,
        progress: task.progress.clone(),
        leased,
        outbox: task.outbox.len() as u64,
        inbox: task.inbox.len() as u64,
        dead_letters: task.dead_letters.len(),
    }
}

/// Keeps as many of its dead letters as there is `room` for.
fn stage<M: Medium>(medium: &mut M, mut commit: Commit, room: u64) -> Committed<M::Payload> {
    commit.dead_letters.truncate(room.try_into().unwrap_or(usize::MAX));
    let added = commit.added.into_iter();
    Committed {
        epoch: commit.epoch,
        progress: commit.progress,
        added: added.map(|blob| (blob.name, medium.stage(vec![blob.bytes], Purpose::Keeping))).collect(),
        removed: commit.removed,
        output: (!commit.output.is_empty()).then(|| medium.stage(commit.output, Purpose::Outbox)),
        consumed: commit.consumed.iter().map(|batch| batch.id.0).collect(),
        dead_letters: Group::stage(medium, &commit.dead_letters),
        replayed: commit.replayed,
    }
}
