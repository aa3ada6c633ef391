use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redbrook_core::source::Extent;
use redbrook_core::store::IntoStore;
use redbrook_core::{DeadLetter, Error, Mask, Result, Sink, Source, Timestamp};

use super::stream::Stream;
use crate::budget::MemoryBudget;
use crate::graph::plan::{Layout, Plan, check_job_name};
use crate::graph::{Graph, Outline};
use crate::operators::contract::OnError;
use crate::shared::{Clock, ManualClock, Origin, Settings};
use crate::worker::{self, Generations, JobHandle, StateFate, Summary};

/// A stream job: sources, steps and sinks, and how to run them.
///
/// Build its streams with [`read`](Self::read), then [`run`](Self::run) it on a store. Run the same job again on
/// the same store and it goes on where it stopped; run it in several processes at once and they share it.
#[must_use = "a job does nothing until it is run"]
pub struct Job {
    graph: Arc<Mutex<Graph>>,
    settings: Settings,
    /// Adds the sink for dead letters. It goes last, so that it comes after every step that can have any.
    rejects: Option<AddSink>,
}

type AddSink = Box<dyn Fn(&Arc<Mutex<Graph>>) + Send + Sync>;

impl Job {
    /// A job with no streams yet. Its state is stored under `name`: letters, digits, `.`, `_` and `-`.
    pub fn new(name: impl Into<String>) -> Self {
        Self { graph: Arc::default(), settings: Settings::new(name.into()), rejects: None }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.settings.name
    }

    /// The records of a source.
    pub fn read<S: Source>(&self, source: S) -> Stream<S::Item> {
        Stream::read(&self.graph, source)
    }

    /// Uses up the next automatic id of this kind, so that leaving a step out does not renumber those after it.
    #[doc(hidden)]
    pub fn skip_id(&self, kind: &'static str) {
        let mut graph = self.graph.lock();
        let next = graph.nodes.len();
        graph.skipped.push((next, kind));
    }

    /// The number of tasks in each keyed stage, from 1 to 256: the most workers that can share one. The default is 8.
    pub fn partitions(mut self, partitions: usize) -> Self {
        self.settings.partitions = partitions;
        self
    }

    /// Whether a lookup, a dedupe or a running aggregate runs as one task when a step that goes by source order comes
    /// after it. That is the default. Without it they have `partitions` tasks, and the later step takes records as
    /// they arrive, which is source order only if both steps have the same key.
    pub fn source_order(mut self, keep: bool) -> Self {
        self.settings.source_order = keep;
        self
    }

    /// Adds `version` to the job's plan. A job is refused on the state of another plan, but the engine cannot see
    /// into functions: change the version when one of them changes what the stored state means.
    pub fn version(mut self, version: impl Into<String>) -> Self {
        self.settings.version = version.into();
        self
    }

    /// What to do with a record that cannot be read, evaluated or written.
    pub fn on_error(mut self, on_error: OnError) -> Self {
        self.settings.on_error = on_error;
        self
    }

    /// Writes rejected and late records to `sink`, instead of keeping them in the store.
    pub fn rejects(mut self, sink: impl Sink<Item = DeadLetter>) -> Self {
        let sink = Arc::new(sink);
        self.rejects =
            Some(Box::new(move |graph| Stream::dead_letters(graph).write_shared(sink.clone(), false)));
        self
    }

    /// Whether dead letters go to a sink of their own.
    #[doc(hidden)]
    pub fn has_rejects_sink(&self) -> bool {
        self.rejects.is_some()
    }

    /// Calls `observer` with each dead letter that this worker commits, such as to log it.
    pub fn on_dead_letter(mut self, observer: impl Fn(&DeadLetter) + Send + Sync + 'static) -> Self {
        self.settings.on_dead_letter = Some(Box::new(observer));
        self
    }

    /// How much of its sources this run reads.
    pub fn extent(mut self, extent: Extent) -> Self {
        self.settings.extent = extent;
        self
    }

    /// Whether a job that was [drained](Extent::Drain) reads on, if one of its sources gives up its input as a queue
    /// does. Its steps start empty, its other sources are read from their start again, and its files are appended to.
    /// Otherwise a drained job is complete.
    pub fn read_on(mut self, read_on: bool) -> Self {
        self.settings.reads_on = read_on;
        self
    }

    /// Whether to discard whatever is stored under the job's name, and start from the beginning.
    pub fn reset(mut self, reset: bool) -> Self {
        self.settings.reset = reset;
        self
    }

    /// Whether to carry the stored state over, by step id, if it is another plan's or has another number of
    /// partitions. Workers that still run the old plan hand over and end. If it fails, nothing has changed.
    pub fn upgrade(mut self, upgrade: bool) -> Self {
        self.settings.upgrade = upgrade;
        self
    }

    /// Starts from the [savepoint](crate::Savepoints) of this name, in place of whatever state the job has. If it
    /// fails, nothing has changed. Sinks other than files get again whatever came after the savepoint.
    pub fn restore(mut self, savepoint: impl Into<String>) -> Self {
        self.settings.restore = Some(Origin::Named(savepoint.into()));
        self
    }

    /// Like [`restore`](Self::restore), from an [exported](crate::Savepoints::export) file.
    pub fn restore_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.settings.restore = Some(Origin::File(path.into()));
        self
    }

    /// How many bytes this worker's buffers may hold: a number, or a [`MemoryBudget`] that several jobs share. The default
    /// is 64 MiB. The state of the steps comes on top.
    pub fn memory(mut self, budget: impl Into<MemoryBudget>) -> Self {
        self.settings.memory = budget.into();
        self
    }

    /// How long this worker keeps its tasks once it falls silent. The default is 10 s.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.settings.lease = lease;
        self
    }

    /// The longest that a busy task goes without committing. The default is 100 ms. A task whose input runs dry
    /// commits at once.
    pub fn commit_interval(mut self, interval: Duration) -> Self {
        self.settings.commit_interval = interval;
        self
    }

    /// The most records that a source is asked for at once. The default is 1,024.
    pub fn batch_size(mut self, records: usize) -> Self {
        self.settings.batch_size = records;
        self
    }

    /// For tests: a task's log becomes a snapshot at this size, and blocks and their commits shrink with it.
    #[doc(hidden)]
    pub fn snapshot_every(mut self, bytes: usize) -> Self {
        self.settings.log_bytes = Some(bytes);
        self
    }

    /// How long a stop waits for results to be delivered. What is left is delivered by the next run. The default
    /// is 10 s.
    pub fn stop_timeout(mut self, timeout: Duration) -> Self {
        self.settings.stop_timeout = timeout;
        self
    }

    /// What this machine is called. Tasks that read or write local files run only on the host where the job first
    /// ran, so give a fixed name where a volume moves between containers. The default is the system's host name.
    pub fn host(mut self, host: impl Into<String>) -> Self {
        self.settings.host = host.into();
        self
    }

    /// For tests: the job's clock shows `time` now and follows Tokio's, which a test can pause and advance.
    pub fn clock_from(mut self, time: Timestamp) -> Self {
        self.settings.clock = Clock::Tokio(time, tokio::time::Instant::now());
        self
    }

    /// For tests: the job reads this clock, which can jump by days at no cost.
    pub fn clock(mut self, clock: ManualClock) -> Self {
        self.settings.clock = Clock::Manual(clock);
        self
    }

    /// Numbers this plan among the job's deployments. State that is stored under a lower number needs an
    /// [upgrade](Self::upgrade), and state under a higher one is refused, so a worker that is behind cannot undo one.
    #[doc(hidden)]
    pub fn revision(mut self, revision: u64) -> Self {
        self.settings.revision = Some(revision);
        self
    }

    /// Whether it starts [paused](JobHandle::pause).
    pub fn paused(mut self, paused: bool) -> Self {
        self.settings.paused = paused;
        self
    }

    /// Keeps these secrets out of the job's status, its warnings, its dead letters' causes and the error of its run.
    pub fn mask(mut self, mask: Mask) -> Self {
        self.settings.mask = mask;
        self
    }

    /// Finds the mistakes that can be found without any I/O, and says how the job will run.
    pub fn check(&self) -> Result<Outline> {
        self.check_settings()?;
        let graph = self.graph.lock();
        Ok(Outline::new(
            &graph.nodes,
            &Layout::new(&graph, self.settings.partitions, self.settings.source_order)?,
        ))
    }

    /// Runs the job until its sources end. Dropping the future stops it as a crash would, which loses nothing.
    pub async fn run(self, store: impl IntoStore) -> Result<Summary> {
        self.start(store).await?.wait().await
    }

    /// Starts the job in the background, on the current Tokio runtime.
    pub async fn start(self, store: impl IntoStore) -> Result<JobHandle> {
        let (plan, store) = (self.take_plan()?, store.into_store());
        for source in plan.consumed_sources().filter(|_| !store.is_lasting()) {
            tracing::warn!(
                "{source} gives up each record that is read, and the memory store keeps nothing: what has not reached \
                 a sink when this process ends is lost; use a folder or Redis as the store"
            );
        }
        boxed::start(plan, self.settings, store).await
    }

    /// Makes, upgrades, restores or resets the job's state, as a start would, and runs nothing.
    pub async fn prepare(self, store: impl IntoStore) -> Result<()> {
        let (plan, store) = (self.take_plan()?, store.into_store());
        boxed::prepare(Generations { plan: &plan, settings: &self.settings, store: &*store }).await
    }

    /// What an [upgrade](Self::upgrade) to this job would do with each source's position and each step's state. It
    /// changes nothing, and fails if the upgrade would be refused for a step whose state has come to mean something else.
    pub async fn preview_upgrade(self, store: impl IntoStore) -> Result<Vec<StateFate>> {
        let (plan, store) = (self.take_plan()?, store.into_store());
        boxed::preview(Generations { plan: &plan, settings: &self.settings, store: &*store }).await
    }

    /// Removes the state and the dead letters that are stored under the job's name, and its markers in this job's sinks,
    /// and its sources' replication slots. Savepoints stay. Workers that still run it end.
    pub async fn delete(self, store: impl IntoStore) -> Result<()> {
        let (plan, store) = (self.take_plan()?, store.into_store());
        let deleted = worker::delete(&*store, self.name(), &plan.nodes).await;
        // A sink that is gone is no reason to keep a slot, but state that is still there is.
        if deleted.is_ok() || crate::StoredJob::find(store.clone(), self.name()).await?.is_none() {
            plan.forget_sources(self.name(), store.is_lasting()).await?;
        }
        deleted
    }

    fn take_plan(&self) -> Result<Plan> {
        self.check_settings()?;
        if let Some(add_rejects) = &self.rejects {
            add_rejects(&self.graph);
        }
        Plan::new(
            std::mem::take(&mut *self.graph.lock()),
            self.settings.partitions,
            self.settings.source_order,
        )
    }

    fn check_settings(&self) -> Result<()> {
        let Settings { name, lease, memory, batch_size, reset, upgrade, restore, .. } = &self.settings;
        check_job_name(name)?;
        if *reset && (*upgrade || restore.is_some()) {
            return Err(Error::invalid(
                "a reset discards the state that an upgrade or a restore would give; choose one",
            ));
        }
        if !(Duration::from_millis(100)..=Duration::from_secs(86_400)).contains(lease) {
            return Err(Error::invalid(format!("the lease is {lease:?}; it must be from 100 ms to a day")));
        }
        if memory.bytes() < MemoryBudget::SMALLEST {
            let bytes = memory.bytes();
            return Err(Error::invalid(format!(
                "the memory budget is {bytes} bytes; it must be at least 1 MiB"
            )));
        }
        if *batch_size == 0 {
            return Err(Error::invalid("the batch size is 0; it must be at least 1"));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Items, MemoryStore, Savepoints};

    #[tokio::test]
    async fn a_job_and_a_savepoint_can_be_spawned() {
        let (job, store) = (Job::new("test"), MemoryStore::new());
        job.read(Items::new([1, 2])).discard();
        assert_eq!(tokio::spawn(job.run(store.clone())).await.unwrap().unwrap().run.read, 2);
        let savepoints = Savepoints::of(store, "test").unwrap();
        let saving = async move { savepoints.take("one").await.and(savepoints.keep_last(0).await) };
        assert_eq!(tokio::spawn(saving).await.unwrap().unwrap().len(), 1);
    }
}

/// An `async fn` is compiled in each crate that awaits it, and these are most of the worker. Boxed, they are compiled once.
mod boxed {
    use futures_util::FutureExt;
    use futures_util::future::BoxFuture;
    use redbrook_core::store::Store;

    use super::*;

    #[inline(never)]
    pub(super) fn start(
        plan: Plan,
        settings: Settings,
        store: Arc<dyn Store>,
    ) -> BoxFuture<'static, Result<JobHandle>> {
        worker::start(plan, settings, store).boxed()
    }

    #[inline(never)]
    pub(super) fn prepare(generations: Generations<'_>) -> BoxFuture<'_, Result<()>> {
        async move { generations.open().await.map(drop) }.boxed()
    }

    #[inline(never)]
    pub(super) fn preview(generations: Generations<'_>) -> BoxFuture<'_, Result<Vec<StateFate>>> {
        async move { generations.preview().await }.boxed()
    }
}
