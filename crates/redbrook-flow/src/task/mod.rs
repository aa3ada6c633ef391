//! One leased task: read, process, commit, deliver.
//!
//! A task takes input from its [`feed`], runs its [`dataflow`], and hands commits to its [`publisher`], which stores
//! and then delivers them. docs/architecture.md has the protocol.

mod causes;
pub(crate) mod dataflow;
mod feed;
pub(crate) mod outbox;
mod publisher;
mod state;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use redbrook_core::source::Extent;
use redbrook_core::store::{Commit, Lease, Reach};
use redbrook_core::{Error, ErrorKind, Marker, Result, TaskId};
use smallvec::SmallVec;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use self::dataflow::Dataflow;
use self::feed::Feed;
use self::outbox::OutboxEntry;
use self::publisher::{CommitPermit, Publisher, Sealed};
use self::state::{OwnBlobs, require_epoch, snapshot_permit};
use crate::budget::Charge;
use crate::data;
use crate::event::Chunk;
use crate::frontier::Frontier;
use crate::graph::Role;
use crate::operators::contract::{Context, Input, Outgoing};
use crate::shared::progress::{Destination, Progress, Sent};
use crate::shared::rejecting::Streak;
use crate::shared::view::TaskView;
use crate::shared::{Shared, panicked};
use crate::state::log::{Garbage, StateLog};

/// A commit blocks the server, so it is made as soon as it has this many dead letters.
const COMMIT_DEAD_LETTERS: usize = 2_000;
/// Or before another round would take it past this.
pub(crate) const COMMIT_BYTES: usize = 1_000_000;
/// A server would not take much more, and would only close the connection.
const LARGEST_COMMIT: usize = 500 << 20;
/// How many records of a long batch the steps get at a time. What they make of so many fits in the processor's cache.
const SLICE: usize = 2048;
/// The longest that a task whose input has run dry waits for a better moment to commit.
const PATIENCE: Duration = Duration::from_millis(100);

/// Runs a task until it has finished, or has been told to stop and has delivered what it committed.
pub(crate) async fn run(shared: Arc<Shared>, lease: Lease, stop: CancellationToken) -> Result<()> {
    // The lease is kept here, on the caller's runtime, however long a batch takes.
    let work = shared.compute.spawn(work(shared.clone(), lease.clone(), stop.clone()));
    let outcome = tokio::select! {
        biased;
        lost = keep_lease(&shared, &lease) => return lost,
        outcome = work => outcome.map_err(panicked).flatten(),
        // What it could not deliver by then is in its outbox, for the next owner.
        () = stop.cancelled().then(|()| sleep(shared.settings.stop_timeout)) => Ok(()),
    };
    // To a worker that has been replaced, its successor's work looks like damage: batches gone from the inbox,
    // markers from the future, input trimmed. Only the owner's failure is the job's.
    if outcome.is_err()
        && let Err(lost) = shared.persist(|| shared.store.renew(&lease, shared.settings.lease)).await
        && lost.kind() == ErrorKind::Fenced
    {
        return Err(lost);
    }
    outcome
}

async fn work(shared: Arc<Shared>, lease: Lease, stop: CancellationToken) -> Result<()> {
    let task = Task::restore(&shared, lease.task).await?;
    let (publisher, publishing) = Publisher::start(&shared, &lease, &task.progress).await?;
    tokio::try_join!(task.process(publisher, stop), publishing).map(drop)
}

async fn keep_lease(shared: &Shared, lease: &Lease) -> Result<()> {
    loop {
        sleep(shared.settings.lease / 4).await;
        shared.persist(|| shared.store.renew(lease, shared.settings.lease)).await?;
    }
}

struct Task {
    shared: Arc<Shared>,
    id: TaskId,
    feed: Box<dyn Feed>,
    dataflow: Dataflow,
    log: StateLog,
    context: Context,
    /// As of the last commit.
    progress: Progress,
    epoch: u64,
    /// Since when there has been something to commit.
    uncommitted_since: Option<Instant>,
    /// The bytes that the last round added to the next commit.
    growth: usize,
    /// The size of the next commit, so far.
    gathered: Charge,
    /// The records that it has taken since the last one.
    taken: u64,
    /// Whether a round since the steps were last flushed may have given results that no batch is the cause of.
    has_acted_by_itself: bool,
}

impl Task {
    async fn restore(shared: &Arc<Shared>, id: TaskId) -> Result<Self> {
        let (head, progress) = shared.head(id).await?;
        let confirmed = shared.view.lock().tasks[&id].confirmed;
        require_epoch(shared, id, head.epoch, confirmed)?;
        let blobs = Arc::new(OwnBlobs { shared: shared.clone(), task: id, epoch: head.epoch });
        let (dataflow, log) = Dataflow::restore(&shared.plan, id, &progress, &*blobs).await?;
        let (threads, limits) = (shared.compactions.clone(), shared.settings.log_limits(&shared.manifest));
        let log = StateLog::open(progress.state.clone(), log, blobs, threads, limits)?;
        let (input_causes, output_causes) = causes::restore(shared, id, &progress);
        let mut outgoing = Outgoing::new(output_causes);
        for (&exchange, &stage) in &shared.stage(id).feeds {
            let (tasks, fed) = (shared.manifest.stages[stage].tasks, &shared.plan.layout.stages[stage]);
            outgoing.add_channel(exchange, stage, tasks, head.epoch > 0, fed.tracks_causes);
        }
        let mut context =
            Context::new(shared.clone(), shared.settings.clock.now(), progress.counts, outgoing);
        context.causes = input_causes;
        if shared.stage(id).partitions.is_some() {
            context.groups =
                data::groups_of(id.index as usize, shared.manifest.stages[id.stage as usize].tasks);
        }
        shared.view.change(|view| {
            let task_view = view.task(id);
            task_view.committed(head.epoch, &progress);
            (task_view.delivered, task_view.dead_letters) = (progress.delivered_by(&head), head.dead_letters);
            (task_view.admitted, task_view.caught_up) = (progress.counts.read, progress.split.ended);
        });
        Ok(Self {
            shared: shared.clone(),
            id,
            feed: feed::open(shared, id, &progress, dataflow.catalog()),
            dataflow,
            log,
            context,
            progress,
            epoch: head.epoch,
            uncommitted_since: None,
            growth: 0,
            gathered: shared.settings.memory.account().charge(0),
            taken: 0,
            has_acted_by_itself: true,
        })
    }

    async fn process(mut self, publisher: Publisher, stop: CancellationToken) -> Result<()> {
        let shared = self.shared.clone();
        if !self.progress.finished {
            self.round().await?;
        }
        // The first commit of a task that has run before tells its readers that it is back.
        let mut at_once = self.epoch > 0;
        if self.progress.sent.values().any(Sent::is_rewound) {
            self.deliver_even_nothing();
        }
        while !self.progress.finished {
            let flush_begins = shared.flushes.changed();
            at_once |= *shared.flushes.lock() > 0 || self.feed.is_at_bound() || stop.is_cancelled();
            if stop.is_cancelled() && shared.settings.extent == Extent::CatchUp && !shared.view.lock().closing
            {
                at_once = true;
                self.deliver_even_nothing();
            }
            let commit_at = self.commit_at(at_once);
            if commit_at.is_some_and(|at| at <= Instant::now()) {
                self.commit(publisher.permit().await, at_once).await?;
            }
            if stop.is_cancelled() && (at_once || commit_at.is_none()) {
                break;
            }
            at_once = false;
            if self.progress.finished {
                break;
            }
            self.keep_compacting(&publisher, &stop).await?;
            if self.dataflow.can_go_on() {
                self.round().await?;
                continue;
            }
            let commit_at = self.commit_at(false);
            let has_run_dry = self.uncommitted_since.is_some() && !self.feed.expects_more();
            let (good_moment, wake_in) = (self.good_moment(&publisher), self.wake_in());
            tokio::select! {
                biased;
                () = stop.cancelled() => {}
                ready = self.feed.ready(), if self.dataflow.has_room() => {
                    ready?;
                    self.round().await?;
                }
                permit = good_moment, if has_run_dry => self.commit(permit, false).await?,
                () = sleep_until(commit_at.unwrap_or_else(Instant::now)), if commit_at.is_some() => {}
                () = sleep(wake_in.unwrap_or_default()), if wake_in.is_some() => {
                    self.context.is_dry = self.feed.is_dry();
                    self.round().await?;
                }
                () = self.context.waker.notified() => self.round().await?,
                permit = snapshot_permit(&mut self.log, &publisher) => self.commit_snapshot(permit?)?,
                () = flush_begins => {}
            }
        }
        self.finish_compacting(&publisher, &stop).await
    }

    /// Puts a delivery in the next commit for each sink that may stage and has had none. Having no rows is a result too.
    fn deliver_even_nothing(&mut self) {
        for &node in &self.shared.stage(self.id).nodes {
            let sent = self.progress.sent.get(&Destination::Sink { node, destination: 0 });
            if matches!(&self.shared.plan.nodes[node].role, Role::Sink(sink) if sink.may_stage())
                && sent.is_none_or(|sent| sent.marker == Marker::NONE)
            {
                self.context.outgoing.sink(node, 0);
                self.uncommitted_since.get_or_insert_with(Instant::now);
            }
        }
    }

    /// When a task whose input has run dry commits. A commit that queued behind the last one would come out no sooner than
    /// a later and fuller one. And while a backlog is being read, a key that changes twice is better written once.
    fn good_moment<'a>(&self, publisher: &'a Publisher) -> impl Future<Output = CommitPermit> + use<'a> {
        let latest = self.uncommitted_since.unwrap_or_else(Instant::now) + PATIENCE;
        let (epoch, has_backlog) = (self.epoch, self.feed.is_fed_from_a_backlog());
        async move {
            tokio::select! {
                biased;
                () = publisher.until_delivered(epoch), if !has_backlog => {}
                () = sleep_until(latest) => {}
            }
            publisher.permit().await
        }
    }

    /// Runs the start of a long batch from a shuffle in slices, under the frontiers from before it, and leaves the rest
    /// in the input. So what the steps make of it at one time stays small. No commit can come between.
    async fn run_first_slices(&mut self, mut frontiers: SmallVec<[Frontier; 2]>) -> Result<()> {
        let inputs = self.dataflow.inputs();
        let Some(input) = inputs.iter().position(|input| input.records.is_some()) else { return Ok(()) };
        let is_long = |chunk: &mut Chunk| chunk.largest > 0 && chunk.count >= 2 * SLICE;
        let Some(chunk) = inputs[input].records.take_if(is_long) else { return Ok(()) };
        let mut exchange_frontiers = |inputs: &mut [Input]| {
            inputs
                .iter_mut()
                .zip(&mut frontiers)
                .for_each(|(input, other)| std::mem::swap(&mut input.frontier, other));
        };
        exchange_frontiers(inputs);
        let (count, mut slices) = (chunk.count / SLICE, chunk.into_slices());
        self.context.is_mid_batch = true;
        for _ in 1..count {
            // A step that has to stop needs a commit, and that needs the whole batch.
            if self.dataflow.is_unfinished() {
                break;
            }
            self.dataflow.inputs()[input].records = Some(slices(SLICE));
            self.run_steps().await?;
        }
        self.context.is_mid_batch = false;
        exchange_frontiers(self.dataflow.inputs());
        self.dataflow.inputs()[input].records = Some(slices(usize::MAX));
        Ok(())
    }

    /// Gives the input that is ready, if any, to the operators.
    async fn round(&mut self) -> Result<()> {
        let (began, (bytes_before, _)) = (Instant::now(), self.context.outgoing.size());
        self.context.now = self.shared.settings.clock.now();
        self.shared.view.lock().task(self.id).meters.batch_began = Some(began);
        self.has_acted_by_itself = self.has_acted_by_itself || self.acts_by_itself();
        let was_unfinished = self.dataflow.is_unfinished();
        let frontiers = self.dataflow.inputs().iter().map(|input| input.frontier).collect();
        let passed = self.context.causes.passed.clone();
        let moved = self.feed.fill(self.dataflow.inputs(), &mut self.context)?;
        // Like the frontiers, the causes that have passed come after the records.
        let passed = std::mem::replace(&mut self.context.causes.passed, passed);
        self.run_first_slices(frontiers).await?;
        self.context.causes.passed = passed;
        self.run_steps().await?;
        self.context.is_dry = false;
        self.settle(was_unfinished).await?;
        self.growth = self.context.outgoing.size().0 - bytes_before;
        if !self.dataflow.is_unfinished() {
            (self.context.since, self.context.batch) = (self.epoch + 1, None);
        }
        let size = self.size();
        self.gathered.set(size.0);
        self.taken += self.context.taken;
        if moved || size != (0, 0) || self.dataflow.has_ended() {
            self.uncommitted_since.get_or_insert_with(Instant::now);
        }
        let frontier = self.dataflow.frontier();
        self.shared.view.change_if(|view| {
            let TaskView { meters, frontier: known, .. } = view.task(self.id);
            let full = self.dataflow.full_step();
            (meters.full, meters.is_full) = (full.or(meters.full), full.is_some());
            meters.records += std::mem::take(&mut self.context.taken);
            meters.busy += began.elapsed();
            meters.batch_began = None;
            let changed = std::mem::replace(known, frontier) != frontier;
            // Only splits wait for each other.
            changed && self.shared.split(self.id).is_some()
        });
        // Operators do not wait, so without this a busy task would keep its thread from the others.
        tokio::task::yield_now().await;
        Ok(())
    }

    async fn run_steps(&mut self) -> Result<()> {
        loop {
            self.dataflow.run(&mut self.context)?;
            self.feed.after_round(&mut self.context);
            if self.context.unnamed.is_empty() {
                return Ok(());
            }
            // The job's sink for dead letters gets them in another turn, once they have their places.
            for (split, stand_in) in std::mem::take(&mut self.context.unnamed) {
                self.context.name_split(&stand_in, &self.shared.fetch_split_name(split, &stand_in).await?);
            }
        }
    }

    /// The bytes and the records of the next commit, so far.
    fn size(&mut self) -> (usize, usize) {
        let (bytes, records) = self.context.outgoing.size();
        let bytes = bytes + self.dataflow.unsaved_bytes() + self.context.dead_letter_bytes;
        (bytes, records.max(self.context.dead_letters.len()))
    }

    /// When the next commit must be made, at the latest.
    fn commit_at(&mut self, at_once: bool) -> Option<Instant> {
        let interval = self.shared.settings.commit_interval.min(Duration::from_secs(86_400));
        let deadlines =
            [self.uncommitted_since.map(|since| since + interval), self.context.outgoing.announcement_due()];
        let deadline = deadlines.into_iter().flatten().min()?;
        let (bytes, _) = self.size();
        let most_bytes = COMMIT_BYTES.min(self.shared.settings.memory.share());
        let is_full = bytes + self.growth.min(bytes) >= most_bytes
            || self.context.dead_letters.len() >= COMMIT_DEAD_LETTERS
            || self.context.outgoing.has_a_full_delivery();
        let is_due = at_once || is_full || self.feed.owes_a_commit() || self.dataflow.has_ended();
        Some(if is_due { Instant::now() } else { deadline })
    }

    fn wake_in(&self) -> Option<Duration> {
        // An operator that waits for the feed to run dry asks again and again.
        let soonest = Duration::from_millis(if self.feed.is_dry() { 1 } else { 50 });
        let wait = self.dataflow.next_wake()?.since(self.shared.settings.clock.now());
        Some(wait.clamp(soonest, Duration::from_secs(3_600)))
    }

    async fn commit(&mut self, permit: CommitPermit, at_once: bool) -> Result<()> {
        self.flush_steps().await?;
        if self.dataflow.has_ended() {
            self.deliver_even_nothing();
            self.log.wind_up(Garbage::Some);
        }
        let (bytes, _) = self.size();
        if bytes > LARGEST_COMMIT && self.shared.store.reach() == Reach::Network {
            return Err(Error::failed(format!(
                "task {} has made {} MB from one batch, which is more than a commit can hold; use `explode` where one \
                 record gives many, or a smaller `batch_size`",
                self.id,
                bytes >> 20
            )));
        }
        self.uncommitted_since = None;
        self.epoch += 1;

        let is_behind = !at_once && self.feed.expects_more();
        let Self { progress, context, dataflow, log, epoch, .. } = self;
        let mut commit = Commit { epoch: *epoch, ..Commit::default() };
        self.feed.save(progress, &mut commit);
        let mut changes = log.changes();
        progress.nodes = dataflow.save(&mut changes)?;
        log.append(changes, &mut commit)?;
        progress.state.clone_from(log.stored());

        let is_due = context.outgoing.announcement_due().is_some_and(|at| at <= Instant::now());
        let marker = Marker { epoch: *epoch, nonce: fastrand::u32(..) };
        let announce = at_once || is_due || dataflow.has_ended();
        let output =
            OutboxEntry::seal(marker, context.outgoing.take(announce, is_behind)?, &mut progress.sent)?;
        // Others take an empty outbox after the last commit as proof that it is durable, so it needs an entry.
        let output =
            output.or_else(|| dataflow.has_ended().then(|| OutboxEntry { marker, dispatches: Vec::new() }));
        commit.output = output.as_ref().map(OutboxEntry::encode).transpose()?.unwrap_or_default();

        let dead_letters = std::mem::take(&mut context.dead_letters);
        for letter in &dead_letters[std::mem::take(&mut context.dead_letters_sunk)..] {
            commit.dead_letters.push(serde_json::to_vec(letter).map(Bytes::from).map_err(Error::failed)?);
        }
        context.dead_letter_bytes = 0;
        // After an explode or a join, the dead letters are a share of its results, not of the input.
        let records = std::mem::take(&mut self.taken).max(dataflow.take_most_emitted());
        progress.streak =
            Streak::after(progress.streak.take(), records, &commit.dead_letters, dead_letters.last());

        let counts = context.counts - std::mem::replace(&mut progress.counts, context.counts);
        progress.frontier = dataflow.frontier();
        progress.finished = dataflow.has_ended();
        progress.is_compacting = progress.finished && log.is_busy();
        progress.causes.clone_from(context.outgoing.causes());
        progress.has_backlog = dataflow.has_backlog();
        progress.lease = self.shared.settings.lease;
        progress.delivered = permit.delivered();
        progress.undelivered.retain(|&(epoch, _)| epoch > progress.delivered);
        progress.undelivered.extend(output.is_some().then_some((*epoch, counts.written)));
        progress.refused += std::mem::take(&mut context.refused);
        if !dataflow.is_unfinished() && context.outgoing.announcement_due().is_none() {
            let settled = dataflow.owes().map_or(*epoch, |since| since.saturating_sub(1));
            progress.settled = progress.settled.max(settled);
        }
        if !dataflow.is_unfinished() {
            context.since = *epoch + 1;
        }
        commit.progress = data::encode(progress)?;
        let at_bound = self.feed.is_at_bound();
        let _charge = permit.charge(bytes);
        self.gathered.set(0);
        permit.publish(Sealed {
            commit,
            progress: progress.clone(),
            output,
            counts,
            dead_letters,
            at_bound,
            _charge,
            is_snapshot: false,
        });
        Ok(())
    }
}
