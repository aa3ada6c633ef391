//! What a worker and its tasks both use: the job's settings and manifest, and what is known of every task.

mod clock;
pub(crate) mod compute;
mod difference;
pub(crate) mod manifest;
pub(crate) mod meters;
pub(crate) mod progress;
pub(crate) mod rejecting;
pub(crate) mod replay;
mod settings;
mod split_names;
pub(crate) mod state_reader;
pub(crate) mod tail;
pub(crate) mod view;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use redbrook_core::source::{Extent, Split};
use redbrook_core::store::{Head, Reach, Store};
use redbrook_core::{Backoff, Error, ErrorKind, JobId, Mask, Result, TaskId};
use tokio::sync::Semaphore;
use tokio::task::JoinError;
use tokio::time::timeout;

pub(crate) use self::clock::Clock;
pub use self::clock::ManualClock;
use self::compute::Compute;
use self::manifest::Manifest;
use self::progress::Progress;
pub(crate) use self::settings::{Origin, Settings};
use self::split_names::SplitNames;
use self::view::JobView;
use crate::budget::MemoryBudget;
use crate::graph::Role;
use crate::graph::plan::{Plan, Stage};
use crate::operators::contract::{Host, NodeId, OnError, SplitName};
use crate::watched::Watched;

const RETRY: Backoff =
    Backoff::exponential().between(Duration::from_millis(20), Duration::from_secs(1)).forever();
const INBOX_ROOM: usize = 2 << 20;
/// How long to try to give leases back. If that fails they run out by themselves.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

/// How many splits of a pool are read at once.
pub(crate) const POOL_READERS: usize = 8;

pub(crate) struct Shared {
    pub plan: Arc<Plan>,
    pub settings: Arc<Settings>,
    pub store: Arc<dyn Store>,
    pub manifest: Manifest,
    pub job: JobId,
    pub compute: Compute,
    pub view: Watched<JobView>,
    pub names: Mutex<SplitNames>,
    /// The number of flushes under way. During one, tasks commit as soon as they have anything.
    pub flushes: Watched<usize>,
    /// A permit for each thread that may compact state at one time.
    pub compactions: Arc<Semaphore>,
    /// Whether an earlier run drained this generation, or began to, and the job is to read on in the next.
    pub is_drained: bool,
}

impl Shared {
    /// How much of its sources this generation reads. A drain that was cut short is finished first.
    pub(crate) fn extent(&self) -> Extent {
        if self.is_drained { Extent::Drain } else { self.settings.extent }
    }

    pub(crate) fn stage(&self, task: TaskId) -> &Stage {
        &self.plan.layout.stages[task.stage as usize]
    }

    /// The name of the split that a task reads, if it is a source's.
    pub(crate) fn split(&self, task: TaskId) -> Option<&str> {
        self.manifest.split(task)
    }

    pub(crate) fn split_number(&self, task: TaskId) -> u32 {
        self.manifest.split_number(task)
    }

    pub(crate) fn split_at(&self, task: TaskId, position: Option<Bytes>) -> Split<Bytes> {
        let name = self.split(task).unwrap_or_default();
        let mut split = Split::new(self.job.clone(), name, position, self.extent());
        split.is_lasting = self.store.is_lasting();
        let readers = self
            .manifest
            .stages
            .iter()
            .map(|it| if it.is_pooled { POOL_READERS } else { it.splits.len() })
            .sum();
        split.batch_bytes = self.settings.memory.batch_bytes(readers);
        split
    }

    /// How many bytes one task may have waiting in another's inbox. The memory store's inboxes are in this process, so
    /// together they get no more than half of its budget.
    pub(crate) fn inbox_room(&self) -> usize {
        if self.store.reach() != Reach::Process {
            return INBOX_ROOM;
        }
        let stages = &self.manifest.stages;
        let pairs =
            self.plan.layout.stages.iter().zip(stages).flat_map(|(stage, senders)| {
                stage.feeds.values().map(|&fed| senders.tasks * stages[fed].tasks)
            });
        (self.settings.memory.bytes() / 2 / pairs.sum::<usize>().max(1)).clamp(INBOX_ROOM / 128, INBOX_ROOM)
    }

    pub(crate) async fn head(&self, task: TaskId) -> Result<(Head, Progress)> {
        let head = self.persist(|| self.store.head(&self.job, task)).await?;
        let progress =
            Progress::of(&head).map_err(|error| error.at(format!("the progress of task {task}")))?;
        Ok((head, progress))
    }

    /// Repeats a call for as long as what it needs is unavailable.
    pub(crate) async fn persist<T, F: Future<Output = Result<T>>>(
        &self,
        mut call: impl FnMut() -> F,
    ) -> Result<T> {
        let mut outage = self.outage();
        loop {
            match call().await {
                Ok(value) => return Ok(outage.over(value)),
                Err(error) => outage.endure(error).await?,
            }
        }
    }

    pub(crate) fn outage(&self) -> Outage<'_> {
        Outage { shared: self, id: None, failures: 0 }
    }
}

impl Host for Shared {
    fn on_error(&self) -> OnError {
        self.settings.on_error
    }

    fn mask(&self) -> &Mask {
        &self.settings.mask
    }

    fn memory(&self) -> &MemoryBudget {
        &self.settings.memory
    }

    fn max_record_size(&self) -> usize {
        let limits = self.plan.nodes.iter().filter_map(|node| match &node.role {
            Role::Source(source) => Some(source.record_size_limit()),
            _ => None,
        });
        limits.max().unwrap_or_default()
    }

    fn only_catches_up(&self) -> bool {
        self.extent() == Extent::CatchUp
    }

    fn mirrors_sink(&self, step: NodeId) -> bool {
        self.plan.nodes[step].mirrors_sink
    }

    fn split_name(&self, number: u32) -> Option<SplitName> {
        self.name_of_split(number)
    }

    fn rejected_again(&self, task: TaskId) {
        self.view.lock().task(task).rejected_again += 1;
    }

    fn book(self: Arc<Self>, step: String, span: Duration) -> BoxFuture<'static, Result<Duration>> {
        Box::pin(async move { self.persist(|| self.store.book(&self.job, &step, span)).await })
    }
}

/// A run of failed attempts at one thing. While it lasts, the job's status gives its cause.
pub(crate) struct Outage<'a> {
    shared: &'a Shared,
    id: Option<u64>,
    failures: u32,
}

impl Outage<'_> {
    /// Waits before the next attempt, or gives the error back if no attempt can help.
    pub(crate) async fn endure(&mut self, error: Error) -> Result<()> {
        if error.kind() != ErrorKind::Unavailable {
            return Err(error);
        }
        let error = self.shared.settings.mask.hide(error);
        self.shared.view.change(|view| {
            if view.outages.is_empty() {
                tracing::warn!("job {} is paused, and will go on by itself: {error}", self.shared.job.name);
            }
            let unused = view.outages.last_key_value().map_or(0, |(last, _)| last + 1);
            view.outages.insert(*self.id.get_or_insert(unused), error);
        });
        self.failures = self.failures.saturating_add(1);
        tokio::time::sleep(RETRY.after(self.failures).unwrap_or_default()).await;
        Ok(())
    }

    /// Notes that an attempt has worked.
    pub(crate) fn over<T>(&mut self, value: T) -> T {
        if self.withdraw() {
            tracing::info!("job {} goes on", self.shared.job.name);
        }
        value
    }

    /// Says whether it was the last one.
    fn withdraw(&mut self) -> bool {
        self.failures = 0;
        let Some(id) = self.id.take() else { return false };
        self.shared.view.change_if(|view| view.outages.remove(&id).is_some() && view.outages.is_empty())
    }
}

impl Drop for Outage<'_> {
    fn drop(&mut self) {
        self.withdraw();
    }
}

pub(crate) fn went_back_in_time(store: &dyn Store, evidence: &str) -> Error {
    Error::damaged(format!(
        "the store went back in time: {evidence}. {} or a sink has lost writes that it had confirmed, as after a \
         failover or a restart with --durability memory, so going on could lose or repeat rows. Reset the job",
        store.name()
    ))
}

pub(crate) fn panicked(error: JoinError) -> Error {
    Error::failed(format!("a function of the job has failed: {error}"))
}

/// Makes a call that gives up a lease or a listing, and does not wait long for it.
pub(crate) async fn try_release<T>(call: impl Future<Output = Result<T>>) {
    match timeout(RELEASE_TIMEOUT, call).await {
        Ok(Ok(_)) => {}
        Ok(Err(error)) => tracing::debug!("a lease was not given back, and will run out: {error}"),
        Err(_) => tracing::debug!("a lease was not given back in time, and will run out"),
    }
}
