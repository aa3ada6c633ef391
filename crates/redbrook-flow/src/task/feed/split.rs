//! The input of a source's task: one split.

use std::sync::Arc;

use async_trait::async_trait;
use redbrook_core::source::{Extent, Flow};
use redbrook_core::store::{Commit, LetterId};
use redbrook_core::{Result, TaskId, Timestamp};
use tokio::sync::mpsc;

use super::alignment::Alignment;
use super::replay::{Replay, Replayer};
use super::{Feed, ReadAhead, job_watermark, make_way, pass_on};
use crate::budget::Charge;
use crate::frontier::Frontier;
use crate::operators::contract::{Context, Input};
use crate::operators::source::{AnySource, Read};
use crate::shared::Shared;
use crate::shared::progress::{Progress, SplitProgress};
use crate::shared::view::JobView;

const BATCHES_AHEAD: usize = 4;

enum Arrival {
    Batch(Read, Charge),
    Replay(Replay),
    /// The source cannot be reached, or must not be read, so no one knows whether the split has a backlog.
    Interrupted,
    /// Nothing more will be read in this run.
    Bound,
}

impl From<Replay> for Arrival {
    fn from(replay: Replay) -> Self {
        Self::Replay(replay)
    }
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
    alignment: Alignment,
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
            alignment: Alignment::default(),
            replayed: Vec::new(),
        }
    }

    /// Runs under the view's lock, so that a batch is either counted before a pause or waits for its end.
    fn admit(&mut self, view: &mut JobView) {
        let batch = match &self.next {
            Some(Arrival::Batch(batch, _)) => &batch.records,
            Some(Arrival::Replay(..)) => {
                return self.admitted =
                    self.alignment.may_take(&self.shared, self.task, view) || view.closing;
            }
            _ => return self.admitted = true,
        };
        let records = batch.count + batch.unreadable.len() as u64;
        self.admitted = !view.paused
            && (records == 0 || view.closing || self.alignment.may_take(&self.shared, self.task, view));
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
            replayed: self.progress.replayed,
            ..SplitProgress::default()
        };
        self.alignment.has_read(if count > 0 { batch.records.bytes } else { 0 });
        // A reader that waits would say if there were more, but one that has ended a catch-up looks no further.
        let unless_told = if task.has_caught_up { task.now } else { Timestamp::MAX };
        task.silent_until = batch.asked_at.map_or(unless_told, |at| task.now - at.elapsed());
        task.counts.read += count + batch.records.unreadable.len() as u64;
        pass_on(&self.shared, self.task, batch.records, input, task)
    }
}

#[async_trait]
impl Feed for SplitFeed {
    async fn ready(&mut self) -> Result<()> {
        if self.at_bound || self.progress.ended {
            return std::future::pending().await;
        }
        let (shared, owed) = (self.shared.clone(), self.owes_a_commit());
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
            if self.admitted || self.owes_a_commit() != owed {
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
            Some(Arrival::Replay(Replay { records, letters })) => {
                self.progress.replayed += records.count;
                self.replayed.extend(letters);
                task.replaying = Some(self.task);
                pass_on(&self.shared, self.task, records, &mut inputs[0], task)?;
            }
            Some(Arrival::Interrupted) => self.progress.caught_up = false,
            Some(Arrival::Bound) => self.at_bound = true,
            None => {}
        }
        inputs[0].frontier = match self.progress.ended {
            true => Frontier::END,
            false => Frontier { idle: self.progress.caught_up, ..Frontier::START },
        };
        task.job_watermark = job_watermark(&self.shared, self.task);
        if self.progress.caught_up != before.0.caught_up {
            self.shared.view.change(|view| view.task(self.task).caught_up = self.progress.caught_up);
        }
        Ok((&self.progress, task.counts, self.at_bound) != (&before.0, before.1, before.2))
    }

    fn expects_more(&self) -> bool {
        !self.progress.caught_up && !self.at_bound
    }

    fn owes_a_commit(&self) -> bool {
        self.alignment.owes_a_commit
    }

    fn is_dry(&self) -> bool {
        self.next.is_none() && self.arrivals.is_empty() && !self.at_bound
    }

    fn is_at_bound(&self) -> bool {
        self.at_bound
    }

    fn save(&mut self, progress: &mut Progress, commit: &mut Commit) {
        self.alignment.has_committed();
        // A commit that takes in no record, such as one that announces idleness, fills no memory.
        commit.from_source = progress.split.records != self.progress.records;
        commit.replayed = std::mem::take(&mut self.replayed);
        progress.split.clone_from(&self.progress);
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
    let (shared, source) = (&*shared, &*source);
    let mut replayer = Replayer::new(shared, task, source, &sender, from.replayed);
    // A run that ends where the input does must not end before these.
    replayer.those_waiting().await?;
    tokio::select! {
        biased;
        ended = read_split(shared, task, source, from, &sender) => ended,
        Err(error) = replayer.forever() => Err(error),
    }
}

async fn read_split(
    shared: &Shared,
    task: TaskId,
    source: &dyn AnySource,
    from: SplitProgress,
    sender: &mpsc::Sender<Arrival>,
) -> Result<()> {
    let SplitProgress { mut position, mut records, is_added, .. } = from;
    let (mut outage, account) = (shared.outage(), shared.settings.memory.account());
    loop {
        let mut split = shared.split_at(task, position.clone());
        split.is_added = is_added;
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
