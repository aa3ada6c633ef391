//! Builds a new generation of a job out of the parts of an old one. No worker sees it until the manifest is swapped.

mod connectors;
mod letters;
mod owed;
mod pools;
mod state;

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use redbrook_core::store::{Batch, Commit, Lease, Store, Token};
use redbrook_core::{Error, Marker, Result, TaskId, Timestamp};

use self::pools::Pools;
use super::mapping::{Mapping, Successor};
use super::{PartSink, SavepointPart};
use crate::causes::Causes;
use crate::data;
use crate::frontier::Frontier;
use crate::graph::plan::Plan;
use crate::graph::{NodeId, Role};
use crate::operators::contract::Section;
use crate::shared::Settings;
use crate::shared::manifest::Manifest;
use crate::shared::progress::{Destination, NodeProgress, Progress, Sent, SplitProgress};
use crate::state::log::{InStore, Loader};
use crate::task::dataflow::Dataflow;

pub(in crate::worker) struct Import<'a> {
    plan: &'a Plan,
    settings: &'a Settings,
    store: &'a dyn Store,
    mapping: Mapping<'a>,
    tasks: BTreeMap<TaskId, NewTask>,
    /// What has no place in the new plan.
    dropped: BTreeSet<String>,
    /// Whether the old generation has finished, and the new one [reads on](crate::Job::read_on).
    reads_on: bool,
    /// If so, the sinks whose content has been taken away since.
    emptied: BTreeSet<NodeId>,
    pools: Pools,
}

struct NewTask {
    lease: Lease,
    epoch: u64,
    progress: Progress,
    state: Loader,
    /// Of the last batch that it has been sent, as if by itself.
    marker: Marker,
    has_inherited: bool,
}

impl<'a> Import<'a> {
    pub(in crate::worker) async fn begin(
        plan: &'a Plan,
        settings: &'a Settings,
        store: &'a dyn Store,
        old: Manifest,
        new: &'a Manifest,
        reads_on: bool,
    ) -> Result<Self> {
        let mapping = Mapping { old, new, is_finished: reads_on };
        mapping.check_cumulative(plan)?;
        mapping.old.tasks().try_for_each(|task| mapping.successor(task).map(drop))?;
        let job = new.job(&settings.name);
        let mut tasks = BTreeMap::new();
        for task in new.tasks() {
            let lease = Lease { job: job.clone(), task, token: Token(fastrand::u64(..)) };
            store.create_task(&job, task).await?;
            store.acquire(&lease, settings.lease).await?;
            let nodes =
                vec![NodeProgress { watermark: Timestamp::MIN }; new.stages[task.stage as usize].steps.len()];
            let progress = Progress { nodes, ..Progress::default() };
            let state = Loader::new(settings.log_limits(new));
            tasks.insert(
                task,
                NewTask { lease, epoch: 0, progress, state, marker: Marker::NONE, has_inherited: false },
            );
        }
        let mut emptied = BTreeSet::new();
        for (id, node) in plan.nodes.iter().enumerate().filter(|_| reads_on) {
            if let Role::Sink(sink) = &node.role
                && sink.is_empty().await?
            {
                emptied.insert(id);
            }
        }
        let (dropped, pools) = Default::default();
        let mut import = Self { plan, settings, store, mapping, tasks, dropped, reads_on, emptied, pools };
        import.list_changed_pools().await?;
        Ok(import)
    }

    /// Stores each task's progress, and proves that the new plan can load its state. A generation that
    /// `has_finished` needs no worker.
    pub(in crate::worker) async fn finish(mut self, has_finished: bool) -> Result<()> {
        self.finish_pools(has_finished)?;
        for task in self.mapping.new.tasks() {
            if !self.reads_on && self.is_added_split(task) {
                self.task(task).progress.split.is_added = true;
            }
            self.task(task).progress.finished = has_finished;
            self.commit_state(task, true).await?;
            self.task(task).progress.state = self.tasks[&task].state.stored();
            self.commit(
                task,
                Commit { progress: data::encode(&self.tasks[&task].progress)?, ..Commit::default() },
            )
            .await?;
            let NewTask { lease, progress, .. } = &self.tasks[&task];
            let (dataflow, _) = Dataflow::restore(
                self.plan,
                task,
                progress,
                &InStore { store: self.store, job: &lease.job, task },
            )
            .await?;
            if let Some(catalog) = dataflow.catalog().filter(|_| !has_finished) {
                self.check_pool(task, &catalog).await?;
            }
            self.store.release(lease).await?;
        }
        for what in self.dropped {
            tracing::warn!("job {} no longer has {what}, so that is dropped", self.settings.name);
        }
        Ok(())
    }

    fn is_added_split(&self, task: TaskId) -> bool {
        let mut peers = self.tasks.iter().filter(|(peer, _)| peer.stage == task.stage);
        !self.mapping.new.stages[task.stage as usize].splits.is_empty()
            && !self.tasks[&task].has_inherited
            && peers.any(|(_, peer)| peer.has_inherited)
    }

    fn task(&mut self, task: TaskId) -> &mut NewTask {
        self.tasks.get_mut(&task).expect("the mapping gives only tasks of the new plan")
    }

    async fn commit(&mut self, task: TaskId, commit: Commit) -> Result<()> {
        let store = self.store;
        let task = self.task(task);
        task.epoch += 1;
        store.commit(&task.lease, &Commit { epoch: task.epoch, ..commit }).await
    }

    fn put_task(&mut self, from: TaskId, old: &Progress) -> Result<()> {
        let stage = &self.mapping.old.stages[from.stage as usize];
        let successor = self.mapping.successor(from)?;
        match (successor, stage.splits.get(from.index as usize)) {
            (Successor::None, Some(split)) if !self.reads_on => {
                self.dropped.insert(format!("{split}, or its position"));
            }
            (Successor::ByKey { .. }, _) if old.has_backlog => return Err(not_by_key(&stage.head)),
            _ => {}
        }
        let successors = successor.tasks();
        let counter =
            &mut self.task(successors.first().copied().unwrap_or(TaskId { stage: 0, index: 0 })).progress;
        counter.counts += old.counts;
        counter.refused += old.refused;
        // Only a sink's one writer heads a stage, and only it goes on from an offset.
        let old_head = self.mapping.old.stages[from.stage as usize].steps[0];
        let written = old.sent.get(&Destination::Sink { node: old_head, destination: 0 });
        for successor in successors {
            let head = self.mapping.new.stages[successor.stage as usize].steps[0];
            let (plan, reads_on) = (self.plan, self.reads_on);
            let written = written.filter(|_| !self.emptied.contains(&head));
            let is_pooled = self.concerns_a_pool(from, successor);
            if is_pooled && !reads_on {
                self.put_pool_progress(from, successor, old)?;
            }
            let progress = &mut self.task(successor).progress;
            // The steps start empty, so a join or a lookup needs all that can be read again.
            if !is_pooled && (!reads_on || plan.nodes[head].is_consumed()) {
                progress.split = SplitProgress { caught_up: false, ..old.split.clone() };
                progress.split.ended &= !reads_on;
            }
            if let Some(&written) = written {
                progress.sent.insert(
                    Destination::Sink { node: head, destination: 0 },
                    Sent { marker: Marker::NONE, ..written },
                );
            }
        }
        // Records on their way to the slowest of the old tasks must not be late in any of the new ones.
        let watermark =
            old.nodes.first().filter(|_| !self.reads_on).map_or(Timestamp::MIN, |head| head.watermark);
        for successor in successor.tasks() {
            let NewTask { progress, has_inherited, .. } = self.task(successor);
            let lowest = &mut progress.nodes[0].watermark;
            *lowest = if std::mem::replace(has_inherited, true) { watermark.min(*lowest) } else { watermark };
        }
        Ok(())
    }

    async fn put_in_flight(&mut self, to: TaskId, section: Section) -> Result<()> {
        let head = self.mapping.old_step(to, 0).ok_or_else(|| data::unreadable("no such step"))?.clone();
        let (stage, tasks) = match self.mapping.successor(to)? {
            Successor::None if head.kind == "sink" => return Err(owed_to(&head.detail)),
            // The records of a window or a pattern are as good as in its state, and go with that.
            Successor::None if !matches!(head.kind.as_str(), "window" | "match") => {
                return Err(has_no_place(&head.id));
            }
            Successor::None => {
                self.dropped.insert(format!("step {}, or its state", head.id));
                return Ok(());
            }
            Successor::Task(TaskId { stage, .. }) | Successor::ByKey { stage, .. } => {
                (stage, self.mapping.new.stages[stage as usize].tasks)
            }
        };
        let exchange = self
            .mapping
            .exchange(to, section.exchange, stage)
            .ok_or_else(|| data::unreadable("no such input"))?;
        let Role::Exchange { regroup, .. } = &self.plan.nodes[exchange].role else {
            return Err(data::unreadable("no such input"));
        };
        let batches = regroup(&section.records, tasks)
            .map_err(|error| error.at(format!("records on their way to {}", head.id)))?;
        for (index, mut batch) in batches.into_iter().enumerate().filter(|(_, batch)| !batch.is_empty()) {
            // A producer that has ended holds no watermark back.
            let payload = Section::join(vec![Section {
                exchange,
                frontier: Frontier::END,
                count: batch.len(),
                records: batch.finish().map_err(data::unstorable)?,
                is_behind: false,
                causes: Causes::default(),
            }])?;
            let (store, id) = (self.store, TaskId { stage, index: index as u32 });
            let task = self.task(id);
            task.progress.producers.entry(id).or_default();
            let marker = Marker { epoch: task.marker.epoch + 1, nonce: 0 };
            let batch = Batch {
                producer: id,
                previous: std::mem::replace(&mut task.marker, marker),
                marker,
                payload,
            };
            store.post(&task.lease.job, id, &batch, i32::MAX as usize).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl PartSink for Import<'_> {
    async fn put(&mut self, part: SavepointPart) -> Result<()> {
        match part {
            SavepointPart::Task(task, progress) => self.put_task(task, &progress),
            SavepointPart::State(task, place, _) | SavepointPart::Segments(task, place, _)
                if self.reads_on && !self.mirrors_a_kept_sink(task, place) =>
            {
                Ok(())
            }
            SavepointPart::State(task, place, fields) => self.put_fields(task, place, fields).await,
            SavepointPart::Segments(task, place, segments) => self.put_segments(task, place, segments).await,
            SavepointPart::InFlight(task, section) => self.put_in_flight(task, section).await,
            SavepointPart::Manifest(_) | SavepointPart::End => Ok(()),
        }
    }
}

fn owed_to(sink: &str) -> Error {
    Error::invalid(format!(
        "the job has results for {sink}, and no longer writes there; let its old version deliver them first, or keep \
         that sink for now"
    ))
}

fn has_no_place(step: &str) -> Error {
    Error::invalid(format!(
        "records are on their way to step {step}, which the job no longer has; run the old version with --catch-up \
         first, or keep that step for now"
    ))
}

fn not_by_key(step: &str) -> Error {
    Error::invalid(format!(
        "step {step} holds records that it has not dealt with yet, which cannot move to another number of partitions; \
         run the old version with --catch-up first, or keep the number"
    ))
}
