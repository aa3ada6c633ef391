//! A store on several shards, which waits for replicas exactly where [`Store`] says that it must.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use redbrook_core::store::{
    Batch, BatchId, Commit, Coordination, Head, Inbox, Lease, LetterId, PAGE_BYTES, PAGE_ITEMS, Posted,
    Reach, Store, TaskLog,
};
use redbrook_core::{DeadLetter, Error, ErrorKind, JobId, Result, TaskId};
use tokio::time::Instant;

use crate::reached::Situation;
use crate::rules::{Rule, Without};
use crate::shard::{Replicated, Shard};
use crate::task::Task;

const SHARDS: usize = 3;

/// By topic and name, each with its end.
type Reports = BTreeMap<(String, String), (Bytes, Instant)>;

/// Tasks are shared between its copies until they change.
#[derive(Clone, Default)]
struct Keys {
    manifests: BTreeMap<String, Bytes>,
    workers: BTreeMap<JobId, Arc<BTreeMap<String, Instant>>>,
    /// When the time that each step has booked ends.
    bookings: BTreeMap<(JobId, String), Instant>,
    tasks: BTreeMap<(TaskId, JobId), Arc<Task>>,
    reports: Arc<Reports>,
}

#[derive(Clone)]
pub(crate) struct ShardedStore {
    shards: Arc<[Shard<Keys>; SHARDS]>,
    rules: Without,
    /// Caps the room that a job asks for, so that a small one fills its inboxes too.
    room: usize,
    last_commit_had_blocks: Arc<AtomicBool>,
    /// Caps a page of blobs, so that a restore takes several calls, with room for faults between them.
    blobs_in_a_page: usize,
}

impl ShardedStore {
    pub(crate) fn new(rules: Without, room: usize, blobs_in_a_page: usize) -> Self {
        Self {
            shards: Arc::new(std::array::from_fn(|_| Shard::new())),
            last_commit_had_blocks: Arc::default(),
            rules,
            room,
            blobs_in_a_page,
        }
    }

    /// Whether the commit that it answered last was one of a snapshot.
    pub(crate) fn last_commit_had_blocks(&self) -> bool {
        self.last_commit_had_blocks.load(Ordering::Relaxed)
    }

    pub(crate) fn shards(&self) -> impl Iterator<Item = &dyn Replicated> {
        self.shards.iter().map(|shard| shard as _)
    }

    /// Of every task of every generation, at one instant.
    pub(crate) fn all_dead_letters(&self) -> Vec<DeadLetter> {
        let tasks = self.shards.iter().flat_map(|shard| shard.read(|keys| Ok(keys.tasks.clone())).unwrap());
        let letters = tasks.flat_map(|(_, task)| task.dead_letters.clone().into_values());
        letters.map(|letter| serde_json::from_slice(&letter).unwrap()).collect()
    }

    /// Of a job that has finished: all blobs of its keyed tasks, and those of unfinished snapshots in its sources' tasks.
    pub(crate) fn orphans(&self) -> Vec<String> {
        let tasks = self.shards.iter().flat_map(|shard| shard.read(|keys| Ok(keys.tasks.clone())).unwrap());
        let orphans = tasks.flat_map(|((id, _), task)| match id.stage {
            0 => task.unfinished_blocks().cloned().collect::<Vec<_>>(),
            _ => task.blobs.keys().cloned().collect(),
        });
        orphans.collect()
    }

    /// Holds the manifests and the lists of workers.
    fn home(&self) -> &Shard<Keys> {
        &self.shards[0]
    }

    fn shard(&self, job: &JobId, task: TaskId) -> &Shard<Keys> {
        &self.shards[(job.generation % 16 + u64::from(task.stage * 2 + task.index)) as usize % SHARDS]
    }

    fn read<T>(&self, job: &JobId, id: TaskId, read: impl FnOnce(&Task) -> T) -> Result<T> {
        self.shard(job, id)
            .read(|keys| Ok(read(keys.tasks.get(&(id, job.clone())).ok_or_else(|| missing(id))?)))
    }

    /// It waits for the replica if there is a rule that says so, and that rule is kept.
    async fn write<T>(
        &self,
        job: &JobId,
        id: TaskId,
        wait: Option<Rule>,
        change: impl FnOnce(&mut Task) -> Result<T>,
    ) -> Result<T> {
        let change = |keys: &mut Keys| {
            change(Arc::make_mut(keys.tasks.get_mut(&(id, job.clone())).ok_or_else(|| missing(id))?))
        };
        self.shard(job, id).write(wait.is_some_and(|rule| self.rules.keeps(rule)), change).await
    }

    async fn write_as_owner(
        &self,
        lease: &Lease,
        wait: Option<Rule>,
        change: impl FnOnce(&mut Task) -> Result<()>,
    ) -> Result<()> {
        let checked = |task: &mut Task| match task.is_owned_by(lease.token) {
            false if self.rules.keeps(Rule::OwnerCheck) => Err(Error::fenced("the task has another owner")),
            _ => change(task),
        };
        self.write(&lease.job, lease.task, wait, checked).await
    }
}

/// The first of `items`, up to the one that brings their size to `max_bytes`.
fn page<T>(items: impl Iterator<Item = T>, max_bytes: usize, size: impl Fn(&T) -> usize) -> Vec<T> {
    let mut bytes = 0;
    let has_room = |item: &T| {
        let before = bytes;
        bytes += size(item);
        before < max_bytes
    };
    items.take(PAGE_ITEMS).take_while(has_room).collect()
}

fn missing(task: TaskId) -> Error {
    Error::damaged(format!("there is no task {task}"))
}

impl Store for ShardedStore {
    fn name(&self) -> String {
        "the simulated store".into()
    }

    fn reach(&self) -> Reach {
        Reach::Network
    }
}

#[async_trait]
impl Coordination for ShardedStore {
    async fn manifest(&self, job: &str) -> Result<Option<Bytes>> {
        self.home().read(|keys| Ok(keys.manifests.get(job).cloned()))
    }

    async fn swap_manifest(&self, job: &str, expected: Option<Bytes>, new: Option<Bytes>) -> Result<bool> {
        let swap = |keys: &mut Keys| {
            if keys.manifests.get(job) == expected.as_ref() {
                keys.manifests.remove(job);
                keys.manifests.extend(new.clone().map(|new| (job.to_owned(), new)));
            }
            Ok(keys.manifests.get(job) == new.as_ref())
        };
        self.home().write(self.rules.keeps(Rule::WaitAfterCreation), swap).await
    }

    async fn names(&self) -> Result<Vec<String>> {
        self.home().read(|keys| Ok(keys.manifests.keys().cloned().collect()))
    }

    async fn put_report(&self, topic: &str, name: &str, report: Bytes, ttl: Duration) -> Result<()> {
        let put_report = |keys: &mut Keys| {
            let (reports, now) = (Arc::make_mut(&mut keys.reports), Instant::now());
            reports.insert((topic.into(), name.into()), (report, now + ttl));
            reports.retain(|_, (_, end)| *end > now);
            Ok(())
        };
        self.home().write(false, put_report).await
    }

    async fn reports(&self, topic: &str) -> Result<Vec<(String, Bytes)>> {
        self.home().read(|keys| {
            let live = keys.reports.iter().filter(|((on, _), (_, end))| on == topic && *end > Instant::now());
            Ok(live.map(|((_, name), (report, _))| (name.clone(), report.clone())).collect())
        })
    }

    async fn heartbeat(&self, job: &JobId, worker: &str, ttl: Duration) -> Result<Vec<String>> {
        let beat = |keys: &mut Keys| {
            let (workers, now) =
                (Arc::make_mut(keys.workers.entry(job.clone()).or_default()), Instant::now());
            workers.insert(worker.to_owned(), now + ttl);
            workers.retain(|_, end| *end > now);
            Ok(workers.keys().cloned().collect())
        };
        self.home().write(false, beat).await
    }

    async fn book(&self, job: &JobId, step: &str, span: Duration) -> Result<Duration> {
        let book = |keys: &mut Keys| {
            let now = Instant::now();
            let end = keys.bookings.entry((job.clone(), step.to_owned())).or_insert(now);
            let start = now.max(*end);
            *end = start + span;
            Ok(start - now)
        };
        self.home().write(false, book).await
    }

    async fn acquire(&self, lease: &Lease, ttl: Duration) -> Result<bool> {
        let acquire = |task: &mut Task| {
            if !task.is_leased() || task.is_owned_by(lease.token) {
                Situation::TakenOver
                    .note_if(!task.is_owned_by(lease.token) && task.unfinished_blocks().count() > 0);
                task.owner = Some((lease.token, Instant::now() + ttl));
            }
            Ok(task.is_owned_by(lease.token))
        };
        self.write(&lease.job, lease.task, Some(Rule::WaitAfterTakeover), acquire).await
    }

    async fn renew(&self, lease: &Lease, ttl: Duration) -> Result<()> {
        let renew = |task: &mut Task| {
            task.owner = Some((lease.token, Instant::now() + ttl));
            Ok(())
        };
        self.write_as_owner(lease, None, renew).await
    }

    async fn release(&self, lease: &Lease) -> Result<()> {
        let release = |task: &mut Task| Ok(task.owner.take_if(|(owner, _)| *owner == lease.token));
        self.write(&lease.job, lease.task, None, release).await.map(drop)
    }
}

#[async_trait]
impl TaskLog for ShardedStore {
    async fn create_task(&self, job: &JobId, task: TaskId) -> Result<()> {
        let create = |keys: &mut Keys| {
            keys.tasks.entry((task, job.clone())).or_default();
            Ok(())
        };
        self.shard(job, task).write(self.rules.keeps(Rule::WaitAfterCreation), create).await
    }

    async fn delete_job(&self, job: &JobId, tasks: &[TaskId]) -> Result<()> {
        for &task in tasks {
            self.shard(job, task).write(true, |keys| Ok(keys.tasks.remove(&(task, job.clone())))).await?;
        }
        self.home().write(true, |keys| Ok(keys.workers.remove(job))).await.map(drop)
    }

    async fn head(&self, job: &JobId, task: TaskId) -> Result<Head> {
        self.read(job, task, Task::head)
    }

    async fn outbox(&self, job: &JobId, task: TaskId) -> Result<Vec<(u64, Bytes)>> {
        self.read(job, task, |task| task.outbox.clone().into_iter().collect())
    }

    async fn list_blobs(&self, job: &JobId, task: TaskId) -> Result<(Head, Vec<String>)> {
        self.read(job, task, |task| (task.head(), task.blobs.keys().cloned().collect()))
    }

    async fn read_blobs(&self, job: &JobId, task: TaskId, names: &[String]) -> Result<Vec<Option<Bytes>>> {
        self.read(job, task, |task| {
            let blobs = names.iter().take(self.blobs_in_a_page).map(|name| task.blobs.get(name).cloned());
            page(blobs, PAGE_BYTES, |blob| blob.as_ref().map_or(0, Bytes::len))
        })
    }

    async fn commit(&self, lease: &Lease, commit: &Commit) -> Result<()> {
        let has_blocks = commit.added.iter().any(|blob| blob.name.starts_with("snapshot/"));
        let failovers = self.shard(&lease.job, lease.task).failovers();
        let apply = |task: &mut Task| {
            Situation::Repeated.note_if(has_blocks && task.head().epoch == commit.epoch);
            task.commit(commit)
        };
        let outcome = self.write_as_owner(lease, Some(Rule::WaitAfterCommit), apply).await;
        Situation::FailedOver
            .note_if(has_blocks && self.shard(&lease.job, lease.task).failovers() > failovers);
        Situation::Fenced
            .note_if(has_blocks && outcome.as_ref().is_err_and(|it| it.kind() == ErrorKind::Fenced));
        self.last_commit_had_blocks.store(has_blocks, Ordering::Relaxed);
        outcome
    }

    async fn forget(&self, lease: &Lease, epoch: u64) -> Result<()> {
        let forget = |task: &mut Task| {
            task.outbox.retain(|&kept, _| kept > epoch);
            Ok(())
        };
        self.write_as_owner(lease, None, forget).await
    }

    async fn post(&self, job: &JobId, id: TaskId, batch: &Batch, room: usize) -> Result<Posted> {
        let post = |task: &mut Task| {
            self.shard(job, id).news.notify_waiters();
            Ok(task.post(batch, room.min(self.room), self.rules))
        };
        self.write(job, id, Some(Rule::WaitAfterPost), post).await
    }

    async fn inbox(&self, job: &JobId, task: TaskId) -> Result<Box<dyn Inbox>> {
        let failovers = self.shard(job, task).failovers();
        let reader = Reader { store: self.clone(), job: job.clone(), task, failovers, from: BatchId(0, 0) };
        self.read(job, task, |_| Box::new(reader) as _)
    }

    async fn dead_letters(
        &self,
        job: &JobId,
        task: TaskId,
        from: LetterId,
    ) -> Result<Vec<(LetterId, Bytes)>> {
        self.read(job, task, |task| {
            let letters = task.dead_letters.range(from..).map(|(id, letter)| (*id, letter.clone()));
            page(letters, PAGE_BYTES, |(_, letter)| letter.len())
        })
    }

    async fn remove_dead_letters(&self, job: &JobId, task: TaskId, ids: &[LetterId]) -> Result<u64> {
        self.write(job, task, None, |task| Ok(task.remove_letters(ids))).await
    }
}

struct Reader {
    store: ShardedStore,
    job: JobId,
    task: TaskId,
    /// As many as its shard had had when it began.
    failovers: u32,
    from: BatchId,
}

#[async_trait]
impl Inbox for Reader {
    async fn next(&mut self, max_bytes: usize) -> Result<Vec<(BatchId, Batch)>> {
        let shard = self.store.shard(&self.job, self.task);
        loop {
            let news = shard.news.notified();
            if shard.failovers() != self.failovers && self.store.rules.keeps(Rule::ReaderRestarts) {
                return Err(Error::unavailable("the reader's connection was replaced"));
            }
            let batches: Vec<_> = self.store.read(&self.job, self.task, |task| {
                let batches = task.inbox.range(self.from..).map(|(id, batch)| (*id, batch.clone()));
                page(batches, max_bytes, |(_, batch)| batch.payload.len())
            })?;
            if let Some((BatchId(count, digest), _)) = batches.last() {
                self.from = BatchId(*count, digest + 1);
                return Ok(batches);
            }
            news.await;
        }
    }
}
