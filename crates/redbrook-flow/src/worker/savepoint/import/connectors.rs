//! What an import has to settle with the job's sources and sinks, whose state lies outside the store.

use redbrook_core::sink::{Opening, Receipt, Refusal};
use redbrook_core::source::{Extent, Split};
use redbrook_core::{Error, Guarantee, JobId, Result, TaskId};

use super::{Import, NewTask, owed_to};
use crate::frontier::Frontier;
use crate::graph::{NodeId, Role};
use crate::operators::contract::Section;
use crate::operators::refusals;
use crate::shared::manifest::{Manifest, StageManifest};
use crate::shared::progress::Destination;
use crate::task::outbox::OutboxEntry;
use crate::worker::savepoint::copy::outbox;

impl Import<'_> {
    /// Whether the state of an old task's step is about what a sink holds, and the new generation will add to that.
    pub(super) fn mirrors_a_kept_sink(&self, task: TaskId, place: usize) -> bool {
        let (plan, step) = (self.plan, self.mapping.old_step(task, place));
        let before = |&node: &NodeId| plan.nodes[node].inputs.first().map(|input| input.node);
        let is_it = |node: NodeId| {
            plan.nodes[node].mirrors_sink && step.is_some_and(|it| it.id == plan.layout.ids[node])
        };
        (0..plan.nodes.len()).filter(|node| !self.emptied.contains(node)).any(|node| {
            matches!(&plan.nodes[node].role, Role::Sink(sink) if sink.may_stage())
                && std::iter::successors(Some(node), before).any(is_it)
        })
    }

    /// Delivers what the old generation had committed for its sinks, under its own name so that repeats are known.
    pub(in crate::worker) async fn deliver_for(&mut self, old: &JobId) -> Result<()> {
        for task in self.mapping.old.tasks() {
            for OutboxEntry { marker, dispatches } in outbox(self.store, old, &self.mapping.old, task).await?
            {
                for dispatch in dispatches {
                    let Destination::Sink { node, destination } = dispatch.to else { continue };
                    let step = &self.mapping.old.steps[node];
                    let role_of = |sink: NodeId| &self.plan.nodes[sink].role;
                    // With no markers to match, rows can follow a sink whose address was wrong.
                    let keeps_no_markers = |role: &&Role| matches!(role, Role::Sink(sink) if sink.guarantee() != Guarantee::ExactlyOnce);
                    let moved = || self.mapping.moved_sink(node).map(role_of).filter(keeps_no_markers);
                    let role = self.mapping.sink(node).map(role_of).or_else(moved);
                    let Some(Role::Sink(sink)) = role else { return Err(owed_to(&step.detail)) };
                    // How much more is committed does not matter to a sink that is about to be opened again.
                    let mut opening = Opening::new(old.clone(), task, dispatch.offset, u64::MAX);
                    opening.staged.clone_from(&dispatch.staged);
                    sink.open(&opening).await?;
                    self.require_current(old).await?;
                    let delivery = dispatch.delivery(old, task, &step.id, destination, marker);
                    if let Receipt::Refused(refusals) = sink.deliver(&delivery).await? {
                        self.put_refusals(node, refusals).await?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Stands in for a lease: what a sink has opened by now belongs to no later generation.
    async fn require_current(&self, old: &JobId) -> Result<()> {
        match Manifest::read(self.store, &old.name).await? {
            Some((_, found)) if found.generation == old.generation => Ok(()),
            _ => Err(Error::failed(format!("job {} was replaced while this worker was silent", old.name))),
        }
    }

    async fn put_refusals(&mut self, sink: NodeId, refusals: Vec<Refusal>) -> Result<()> {
        let (old, exchange) = (&self.mapping.old, refusals::exchange_of(sink));
        let step = &old.steps[sink];
        let is_theirs = |stage: &StageManifest| {
            stage.kind == refusals::KIND && old.steps[stage.steps[0]].inputs == [(exchange, 0)]
        };
        let stage = old.stages.iter().position(is_theirs).ok_or_else(|| owed_to(&step.detail))? as u32;
        let (count, records) = (refusals.len(), refusals::packed(&step.id, &step.detail, refusals)?);
        let section = Section { exchange, frontier: Frontier::END, count, records, is_behind: false };
        self.put_in_flight(TaskId { stage, index: 0 }, section).await
    }

    /// Asks each source and sink whether it can go on from where the new generation has it.
    pub(in crate::worker) async fn check_ends(&mut self, is_restore: bool) -> Result<()> {
        for (&task, NewTask { lease, progress, has_inherited, .. }) in &mut self.tasks {
            let stage = &self.mapping.new.stages[task.stage as usize];
            for &node in &stage.steps {
                match &self.plan.nodes[node].role {
                    Role::Source(source) if !progress.split.ended && !stage.is_pooled => {
                        let (name, position) = (&stage.splits[task.index as usize], &progress.split.position);
                        let mut split = Split::new(lease.job.clone(), name, position.clone(), Extent::All);
                        split.is_lasting = self.store.is_lasting();
                        source.check(split).await?;
                    }
                    Role::Sink(sink) => {
                        let to = Destination::Sink { node, destination: 0 };
                        if sink.may_stage() && *has_inherited {
                            // An empty result is the job's own too, and a reset holds until there is one.
                            let is_free =
                                progress.sent.get(&to).map_or(self.mapping.old.is_reset, |it| it.bytes == 0);
                            if is_restore || is_free {
                                progress.sent.entry(to).or_default().replaces = true;
                            }
                        }
                        let sent = progress.sent.get(&to);
                        let bytes = sent.map_or(0, |sent| sent.bytes);
                        let mut opening = Opening::new(lease.job.clone(), task, bytes, bytes);
                        opening.is_first = true;
                        opening.may_replace = sent.is_some_and(|sent| sent.replaces)
                            || self.mapping.new.is_reset
                            || !self.store.is_lasting();
                        opening.checksum = sent.filter(|_| is_restore).map(|sent| sent.checksum);
                        sink.check(&opening).await?;
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }
}
