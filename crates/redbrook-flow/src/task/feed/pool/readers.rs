//! The open splits of a pool. Each is read in a Tokio task of its own, which reads a batch whenever it is asked for one.
//! So a reader can be closed between two batches, and nothing that it has read is thrown away.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use redbrook_core::Result;
use redbrook_core::source::{Flow, Split};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::budget::{Account, Charge};
use crate::operators::source::{AnySource, Read};
use crate::shared::{Shared, panicked};
use crate::task::feed::make_way;

pub(super) struct Readers {
    shared: Arc<Shared>,
    source: Arc<dyn AnySource>,
    account: Account,
    pub open: BTreeMap<u32, Reader>,
    tasks: FuturesUnordered<AbortOnDropHandle<Result<()>>>,
    /// What is in it has been asked for, which bounds it.
    arrivals: (UnboundedSender<Arrival>, UnboundedReceiver<Arrival>),
}

pub(super) struct Reader {
    asks: UnboundedSender<Ask>,
    /// The batches that are asked for and have not arrived.
    asked: usize,
    /// How often it has come to the present end. What was asked for before that no longer counts.
    laps: u64,
    pub ready: VecDeque<(Read, Charge)>,
    /// Whether its last batch left no backlog.
    pub is_at_end: bool,
    /// Whether it has yet to give a batch.
    pub is_new: bool,
    /// How much longer it must read to make up for the time that it took to find its position.
    pub owed: Duration,
    /// The version of its split when it was opened.
    pub version: Option<u64>,
}

struct Ask {
    lap: u64,
    limit: usize,
}

struct Arrival {
    index: u32,
    batch: Read,
    charge: Charge,
    took: Duration,
}

impl Readers {
    pub(super) fn new(shared: Arc<Shared>, source: Arc<dyn AnySource>) -> Self {
        let (account, arrivals) = (shared.settings.memory.account(), mpsc::unbounded_channel());
        Self { shared, source, account, open: BTreeMap::new(), tasks: FuturesUnordered::new(), arrivals }
    }

    /// `number` and `records` are what the split's stamps go on from.
    pub(super) fn start(
        &mut self,
        index: u32,
        split: Split<Bytes>,
        number: u32,
        records: u64,
        version: Option<u64>,
    ) {
        let (asks, asked) = mpsc::unbounded_channel();
        let owed = if split.position.is_some() { Duration::MAX } else { Duration::ZERO };
        let ready = VecDeque::new();
        self.open.insert(
            index,
            Reader { asks, asked: 0, laps: 0, ready, is_at_end: false, is_new: true, owed, version },
        );
        let task = ReadingTask {
            shared: self.shared.clone(),
            source: self.source.clone(),
            account: self.account.clone(),
            arrivals: self.arrivals.0.clone(),
            index,
            number,
        };
        self.tasks.push(self.shared.compute.spawn(task.run(split, records, asked)));
    }

    pub(super) fn has_room(&self) -> bool {
        self.account.has_room()
    }

    /// The batches that are being read or wait to be taken, apart from those that may never come.
    pub(super) fn batches_ahead(&self) -> usize {
        self.open.values().map(Reader::batches_ahead).sum()
    }

    /// Waits for a batch, and gives its split. It loses nothing when cancelled.
    pub(super) async fn next(&mut self) -> Result<u32> {
        loop {
            tokio::select! {
                biased;
                Some(ended) = self.tasks.next() => ended.map_err(panicked)??,
                Some(arrival) = self.arrivals.1.recv() => {
                    if let Some(reader) = self.open.get_mut(&arrival.index) {
                        return Ok(reader.receive(arrival));
                    }
                }
            }
        }
    }

    pub(super) fn close_all(&mut self) {
        self.open.clear();
        self.tasks.clear();
    }
}

impl Reader {
    /// Asks for a batch of at most `limit` records.
    pub(super) fn ask(&mut self, limit: usize) {
        self.asked += 1;
        // If its task has failed, that is heard of by itself.
        _ = self.asks.send(Ask { lap: self.laps, limit });
    }

    pub(super) fn batches_ahead(&self) -> usize {
        self.ready.len() + if self.is_at_end { 0 } else { self.asked }
    }

    /// Whether it can be closed with nothing lost.
    pub(super) fn is_parked(&self) -> bool {
        self.asked == 0 && self.ready.is_empty()
    }

    fn receive(&mut self, Arrival { index, batch, charge, took }: Arrival) -> u32 {
        self.is_at_end = batch.flow != Flow::Behind;
        self.asked = if self.is_at_end { 0 } else { self.asked - 1 };
        self.laps += u64::from(self.is_at_end);
        self.owed = match std::mem::take(&mut self.is_new) {
            true => self.owed.min(took),
            false => self.owed.saturating_sub(took),
        };
        self.ready.push_back((batch, charge));
        index
    }
}

struct ReadingTask {
    shared: Arc<Shared>,
    source: Arc<dyn AnySource>,
    account: Account,
    arrivals: UnboundedSender<Arrival>,
    index: u32,
    number: u32,
}

impl ReadingTask {
    async fn run(
        self,
        mut split: Split<Bytes>,
        mut records: u64,
        mut asks: UnboundedReceiver<Ask>,
    ) -> Result<()> {
        let Self { shared, source, account, arrivals, index, number } = self;
        let (mut outage, mut reader, mut laps, mut is_waiting) = (shared.outage(), None, 0, false);
        while let Some(Ask { lap, limit }) = asks.recv().await {
            if lap != laps {
                continue;
            }
            // A split that waits at its end must be able to say that it has more, or it would pass for silent.
            if !is_waiting && shared.view.lock().rejects_everything().is_some() {
                shared.until_dead_letters_have_room().await?;
            }
            let began = Instant::now();
            let batch = loop {
                let open = match &mut reader {
                    Some(open) => open,
                    None => reader.insert(shared.persist(|| source.open(split.clone())).await?),
                };
                match open.read(limit, number, records).await {
                    Ok(batch) => break outage.over(batch),
                    Err(error) => {
                        reader = None;
                        outage.endure(error).await?;
                    }
                }
            };
            (split.position, records) = (Some(batch.position.clone()), records + batch.records.count);
            is_waiting = batch.flow == Flow::CaughtUp && batch.records.count == 0;
            laps += u64::from(batch.flow != Flow::Behind);
            let (is_last, charge) = (is_last(&batch), account.charge(batch.records.bytes));
            if arrivals.send(Arrival { index, batch, charge, took: began.elapsed() }).is_err() || is_last {
                break;
            }
            if !asks.is_empty() {
                make_way().await;
            }
        }
        Ok(())
    }
}

/// Whether its reader is closed after it.
pub(super) fn is_last(batch: &Read) -> bool {
    batch.flow == Flow::Ended || (batch.flow == Flow::CaughtUp && batch.reopen.is_some())
}
