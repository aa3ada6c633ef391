//! The input of a source's task: one split.

use std::sync::Arc;
use std::task::Poll;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::try_join_all;
use redbrook_core::source::{Extent, Flow, Positions};
use redbrook_core::store::{Commit, LetterId};
use redbrook_core::{Result, TaskId, Timestamp};
use tokio::sync::mpsc;

use super::pace::Pace;
use super::replay::Replayer;
use super::{Feed, ReadAhead};
use crate::budget::Charge;
use crate::event::Stamp;
use crate::frontier::Frontier;
use crate::operators::contract::{Context, Input};
use crate::operators::source::{AnySource, Read, Stamped};
use crate::shared::Shared;
use crate::shared::progress::{Progress, SplitProgress};
use crate::shared::view::JobView;

const BATCHES_AHEAD: usize = 4;

pub(super) enum Arrival {
    Batch(Read, Charge),
    /// Records made of these dead letters.
    Replay(Stamped, Vec<LetterId>),
    /// The source cannot be reached, or must not be read, so no one knows whether the split has a backlog.
    Interrupted,
    /// Nothing more will be read in this run.
    Bound,
}

pub(super) struct SplitFeed {
    shared: Arc<Shared>,
    task: TaskId,
    arrivals: ReadAhead<Arrival>,
    next: Option<Arrival>,
    /// Whether the task may take `next`.
    admitted: bool,
    progress: SplitProgress,
    at_bound: bool,
    pace: Pace,
    /// The size of the last batch, until the watermark after it is known.
    unpaced: u64,
    /// Since the last commit.
    replayed: Vec<LetterId>,
}

impl SplitFeed {
    pub(super) fn open(
        shared: &Arc<Shared>,
        task: TaskId,
        source: Arc<dyn AnySource>,
        progress: &Progress,
    ) -> Self {
        let progress = SplitProgress { caught_up: progress.split.ended, ..progress.split.clone() };
        Self {
            shared: shared.clone(),
            task,
            arrivals: ReadAhead::start(shared, BATCHES_AHEAD, |sender| {
                read(shared.clone(), task, source, progress.clone(), sender)
            }),
            next: None,
            admitted: false,
            progress,
            at_bound: false,
            pace: Pace::default(),
            unpaced: 0,
            replayed: Vec::new(),
        }
    }

    /// Runs under the view's lock, so that a batch is either counted before a pause or waits for its end.
    fn admit(&mut self, view: &mut JobView) {
        let batch = match &self.next {
            Some(Arrival::Batch(batch, _)) => &batch.records,
            Some(Arrival::Replay(..)) => {
                return self.admitted =
                    self.pace.may_read(self.shared.stage(self.task), view) || view.closing;
            }
            _ => return self.admitted = true,
        };
        let watermark = view.task(self.task).frontier.unwrap_or_default().watermark;
        self.pace.has_read(std::mem::take(&mut self.unpaced), watermark);
        let records = batch.count + batch.unreadable.len() as u64;
        let keeps_pace = self.pace.may_read(self.shared.stage(self.task), view);
        self.admitted = !view.paused && (keeps_pace || records == 0 || view.closing);
        if self.admitted {
            view.task(self.task).admitted += records;
        }
    }

    fn take(&mut self, batch: Read, input: &mut Input, task: &mut Context) -> Result<()> {
        let (first, count) = (self.progress.records, batch.records.count);
        task.has_caught_up = batch.flow == Flow::Ended && self.shared.extent() == Extent::CatchUp;
        self.progress = SplitProgress {
            position: Some(batch.position),
            records: first + count,
            caught_up: batch.flow != Flow::Behind,
            ended: batch.flow == Flow::Ended && !task.has_caught_up,
            share: batch.share,
            is_added: false,
            replayed: self.progress.replayed,
        };
        self.unpaced = count;
        task.silent_until = batch.asked_at.map_or(Timestamp::MAX, |at| task.now - at.elapsed());
        task.counts.read += count + batch.records.unreadable.len() as u64;
        self.pass_on(batch.records, first, input, task)
    }

    /// `first` is the position of the first of `records`.
    fn pass_on(&self, records: Stamped, first: u64, input: &mut Input, task: &mut Context) -> Result<()> {
        let Stamped { events, count, unreadable, origins, .. } = records;
        let head = self.shared.stage(self.task).head();
        task.taken += count + unreadable.len() as u64;
        task.can_replay = self.shared.plan.can_replay_from(head);
        for (origin, cause) in unreadable {
            task.unreadable(origin, &cause, &self.shared.plan.layout.ids[head])?;
        }
        task.batch =
            origins.map(|origins| (self.shared.split_number(self.task), first..first + count, origins));
        input.records = (count > 0).then_some(events);
        Ok(())
    }

    fn job_watermark(&self) -> Timestamp {
        let view = self.shared.view.lock();
        let peers = view.stages(&self.shared.stage(self.task).clocks);
        let frontier = Frontier::of(peers.map(|peer| peer.frontier.unwrap_or_default()));
        if frontier.has_ended() { Timestamp::MIN } else { frontier.watermark }
    }
}

#[async_trait]
impl Feed for SplitFeed {
    async fn ready(&mut self) -> Result<()> {
        if self.at_bound || self.progress.ended {
            return std::future::pending().await;
        }
        let shared = self.shared.clone();
        loop {
            let changed = shared.view.changed();
            let (closing, paused) = {
                let view = shared.view.lock();
                (view.closing, view.paused)
            };
            if closing {
                self.arrivals.stop_reading();
                if paused && !self.admitted {
                    self.next = Some(Arrival::Bound);
                }
            }
            if self.next.is_some() && !self.admitted {
                self.admit(&mut shared.view.lock());
            }
            if self.admitted {
                return Ok(());
            }
            tokio::select! {
                biased;
                arrival = self.arrivals.next(), if self.next.is_none() => {
                    self.next = Some(arrival?.unwrap_or(Arrival::Bound));
                    if self.arrivals.len() == BATCHES_AHEAD - 1 {
                        make_way().await;
                    }
                }
                () = changed => {}
            }
        }
    }

    fn fill(&mut self, inputs: &mut [Input], task: &mut Context) -> Result<bool> {
        let before = (self.progress.clone(), task.counts, self.at_bound);
        let admitted = std::mem::take(&mut self.admitted);
        task.replaying = None;
        match self.next.take_if(|_| admitted) {
            Some(Arrival::Batch(batch, _charge)) => self.take(batch, &mut inputs[0], task)?,
            Some(Arrival::Replay(records, letters)) => {
                let first = Stamp::FIRST_REPLAYED + self.progress.replayed;
                self.progress.replayed += records.count;
                self.replayed.extend(letters);
                task.replaying = Some(self.task);
                self.pass_on(records, first, &mut inputs[0], task)?;
            }
            Some(Arrival::Interrupted) => self.progress.caught_up = false,
            Some(Arrival::Bound) => self.at_bound = true,
            None => {}
        }
        inputs[0].frontier = match self.progress.ended {
            true => Frontier::END,
            false => Frontier { idle: self.progress.caught_up, ..Frontier::START },
        };
        task.job_watermark = self.job_watermark();
        if self.progress.caught_up != before.0.caught_up {
            self.shared.view.change(|view| view.task(self.task).caught_up = self.progress.caught_up);
        }
        Ok((&self.progress, task.counts, self.at_bound) != (&before.0, before.1, before.2))
    }

    fn expects_more(&self) -> bool {
        !self.progress.caught_up && !self.at_bound
    }

    fn is_dry(&self) -> bool {
        self.next.is_none() && self.arrivals.is_empty() && !self.at_bound
    }

    fn is_at_bound(&self) -> bool {
        self.at_bound
    }

    fn save(&mut self, progress: &mut Progress, commit: &mut Commit) {
        // A commit that takes in no record, such as one that announces idleness, fills no memory.
        commit.from_source = progress.split.records != self.progress.records;
        commit.replayed = std::mem::take(&mut self.replayed);
        progress.split.clone_from(&self.progress);
    }
}

impl Shared {
    /// Of the splits of `task`'s source.
    fn positions(self: Arc<Self>, task: TaskId) -> Positions<Bytes> {
        Positions::new(move || {
            let shared = self.clone();
            async move {
                let names = &shared.manifest.stages[task.stage as usize].splits;
                let heads =
                    try_join_all((0..names.len() as u32).map(|index| shared.head(TaskId { index, ..task })));
                let positions = heads.await?.into_iter().map(|(_, progress)| progress.split.position);
                Ok(names.iter().cloned().zip(positions).filter_map(|(name, at)| Some((name, at?))).collect())
            }
        })
    }
}

async fn read(
    shared: Arc<Shared>,
    task: TaskId,
    source: Arc<dyn AnySource>,
    from: SplitProgress,
    sender: mpsc::Sender<Arrival>,
) -> Result<()> {
    if from.ended {
        return Ok(());
    }
    let positions = shared.clone().positions(task);
    let (shared, source, count) = (&*shared, &*source, from.replayed);
    let mut replayer = Replayer { shared, task, source, arrivals: &sender, count, done: Default::default() };
    // A run that ends where the input does must not end before these.
    replayer.those_waiting().await?;
    tokio::select! {
        biased;
        ended = read_split(shared, task, source, from, positions, &sender) => ended,
        Err(error) = replayer.forever() => Err(error),
    }
}

async fn read_split(
    shared: &Shared,
    task: TaskId,
    source: &dyn AnySource,
    from: SplitProgress,
    positions: Positions<Bytes>,
    sender: &mpsc::Sender<Arrival>,
) -> Result<()> {
    let SplitProgress { mut position, mut records, is_added, .. } = from;
    let (mut outage, account) = (shared.outage(), shared.settings.memory.account());
    loop {
        let mut split = shared.split_at(task, position.clone());
        (split.is_added, split.positions) = (is_added, Some(positions.clone()));
        let mut reader = shared.persist(|| source.open(split.clone())).await?;
        let error = loop {
            account.room().await;
            if shared.view.lock().rejects_everything().is_some() {
                let Ok(()) = sender.send(Arrival::Interrupted).await else { return Ok(()) };
                shared.until_dead_letters_have_room().await?;
            }
            // With room reserved first, a stop cannot catch a batch that is read and not yet handed over.
            let Ok(room) = sender.reserve().await else { return Ok(()) };
            match reader.read(shared.settings.batch_size, shared.split_number(task), records).await {
                Ok(batch) => {
                    let flow = batch.flow;
                    (position, records) = (Some(batch.position.clone()), records + batch.records.count);
                    let charge = account.charge(batch.records.bytes);
                    room.send(Arrival::Batch(outage.over(batch), charge));
                    match flow {
                        Flow::Ended => return Ok(()),
                        Flow::Behind if sender.capacity() == BATCHES_AHEAD - 1 => make_way().await,
                        _ => {}
                    }
                }
                Err(error) => {
                    room.send(Arrival::Interrupted);
                    break error;
                }
            }
        };
        drop(reader);
        outage.endure(error).await?;
    }
}

/// Lets a task that this one has just woken run beside it.
///
/// Tokio keeps a woken task for the waker's thread, where no other can take it, so reading and processing would take
/// turns on one core. A task that wakes itself is queued where an idle thread finds it; `yield_now` does not do that.
async fn make_way() {
    let mut has_waited = false;
    std::future::poll_fn(|context| {
        if std::mem::replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
