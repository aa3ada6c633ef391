//! The input of a keyed task: batches from the tasks of earlier stages.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use redbrook_core::store::{Batch, BatchId, Commit, Consumed, PAGE_BYTES};
use redbrook_core::{Result, TaskId};
use tokio::sync::mpsc;

use super::{Feed, ReadAhead};
use crate::budget::Charge;
use crate::causes::Causes;
use crate::data;
use crate::frontier::Frontier;
use crate::graph::Role;
use crate::operators::contract::{Context, Input, Section};
use crate::shared::progress::{Producer, Progress};
use crate::shared::{Shared, went_back_in_time};

type Arrival = (BatchId, Batch, Charge);

pub(super) struct InboxFeed {
    shared: Arc<Shared>,
    task: TaskId,
    batches: ReadAhead<Arrival>,
    next: Option<Arrival>,
    producers: BTreeMap<TaskId, Producer>,
    consumed: Vec<Consumed>,
    /// The bytes of `consumed`, for each producer.
    taken: BTreeMap<TaskId, usize>,
    /// How many each may have waiting.
    room: usize,
    /// As the last batch said.
    sender_is_behind: bool,
}

impl InboxFeed {
    pub(super) fn open(shared: &Arc<Shared>, task: TaskId, progress: &Progress) -> Self {
        // Every producer holds the watermark from the start, whether or not it has been heard from.
        let mut producers = progress.producers.clone();
        for producer in shared.manifest.tasks() {
            for (&exchange, _) in
                shared.stage(producer).feeds.iter().filter(|(_, fed)| **fed == task.stage as usize)
            {
                producers.entry(producer).or_default().frontiers.entry(exchange).or_default();
            }
        }
        let batches = ReadAhead::start(shared, 16, |sender| read(shared.clone(), task, sender));
        Self {
            shared: shared.clone(),
            task,
            batches,
            next: None,
            producers,
            consumed: Vec::new(),
            taken: BTreeMap::new(),
            room: shared.inbox_room(),
            sender_is_behind: false,
        }
    }

    fn take(&mut self, id: BatchId, batch: Batch, inputs: &mut [Input], task: &mut Context) -> Result<()> {
        let from = batch.producer;
        let stranger =
            || data::unreadable(format!("task {} does not expect this from task {from}", self.task));
        self.consumed.push(Consumed { id, producer: from, size: batch.payload.len() });
        *self.taken.entry(from).or_default() += batch.payload.len();
        let producer = self.producers.get_mut(&from).ok_or_else(stranger)?;
        // A failover, or a reader that starts again, can bring a batch twice.
        if batch.marker.epoch <= producer.marker.epoch {
            return Ok(());
        }
        if batch.previous != producer.marker {
            let evidence =
                format!("the inbox of task {} lacks batch {} of task {from}", self.task, batch.previous);
            return Err(went_back_in_time(&*self.shared.store, &evidence));
        }
        producer.marker = batch.marker;
        let nodes = &self.shared.plan.nodes;
        let exchanges = &nodes[self.shared.stage(self.task).head()].inputs;
        for section in Section::split(batch.payload)? {
            let input =
                exchanges.iter().position(|input| input.node == section.exchange).ok_or_else(stranger)?;
            self.sender_is_behind = section.is_behind;
            task.taken += section.count as u64;
            producer.frontiers.insert(section.exchange, section.frontier);
            producer.passed.advance(section.causes.passed.iter());
            task.causes.seen.advance(section.causes.seen.iter());
            if let (Role::Exchange { receive, .. }, 1..) = (&nodes[section.exchange].role, section.count) {
                inputs[input].records = Some(receive(&section.records)?);
            }
        }
        Ok(())
    }

    /// The last of a task's causes that has passed on every way from there.
    fn passed(&self, origin: TaskId) -> Option<u64> {
        let is_on_the_way = |producer: TaskId| {
            let follows = self.shared.stage(producer).upstream.contains(&(origin.stage as usize));
            // An upgrade sends batches in the receiver's own name.
            producer != self.task && (producer == origin || follows)
        };
        let producers = self.producers.iter().filter(|(producer, _)| is_on_the_way(**producer));
        producers.map(|(_, producer)| producer.passed.of(origin)).min()
    }
}

#[async_trait]
impl Feed for InboxFeed {
    async fn ready(&mut self) -> Result<()> {
        if self.next.is_none() {
            self.next = self.batches.next().await?;
        }
        Ok(())
    }

    fn fill(&mut self, inputs: &mut [Input], task: &mut Context) -> Result<bool> {
        let next = self.next.take();
        let moved = next.map(|(id, batch, _)| self.take(id, batch, inputs, task)).transpose()?.is_some();
        let exchanges = &self.shared.plan.nodes[self.shared.stage(self.task).head()].inputs;
        for (input, exchange) in inputs.iter_mut().zip(exchanges) {
            let told = self.producers.values().filter_map(|producer| producer.frontiers.get(&exchange.node));
            input.frontier = Frontier::of(told.copied());
        }
        let Causes { seen, passed } = &mut task.causes;
        passed.advance(seen.iter().filter_map(|(origin, _)| Some((origin, self.passed(origin)?))));
        Ok(moved)
    }

    fn expects_more(&self) -> bool {
        !self.batches.is_empty()
    }

    fn is_fed_from_a_backlog(&self) -> bool {
        self.sender_is_behind
    }

    fn owes_a_commit(&self) -> bool {
        self.taken.values().any(|&bytes| bytes >= self.room / 2)
    }

    fn is_dry(&self) -> bool {
        self.batches.is_empty()
    }

    fn is_at_bound(&self) -> bool {
        false
    }

    fn save(&mut self, progress: &mut Progress, commit: &mut Commit) {
        progress.producers.clone_from(&self.producers);
        commit.consumed = std::mem::take(&mut self.consumed);
        self.taken.clear();
    }
}

/// After an error it starts again from the oldest batch, since a failover may have changed what follows.
async fn read(shared: Arc<Shared>, task: TaskId, sender: mpsc::Sender<Arrival>) -> Result<()> {
    let (mut outage, account) = (shared.outage(), shared.settings.memory.account());
    loop {
        let mut inbox = shared.persist(|| shared.store.inbox(&shared.job, task)).await?;
        let error = loop {
            account.room().await;
            match inbox.next(PAGE_BYTES.min(shared.settings.memory.share())).await {
                Err(error) => break error,
                Ok(batches) => {
                    let charged = outage.over(batches).into_iter().map(|(id, batch)| {
                        let charge = account.charge(batch.payload.len());
                        (id, batch, charge)
                    });
                    for arrival in Vec::from_iter(charged) {
                        if sender.send(arrival).await.is_err() {
                            return Ok(());
                        }
                    }
                }
            }
        };
        outage.endure(error).await?;
    }
}
