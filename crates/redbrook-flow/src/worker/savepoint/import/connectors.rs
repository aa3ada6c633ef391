//! What an import has to settle with the job's sources and sinks, whose state lies outside the store.

use redbrook_core::sink::Opening;
use redbrook_core::source::{Extent, Split};
use redbrook_core::{Result, TaskId};

use super::{Import, NewTask};
use crate::graph::{NodeId, Role};
use crate::shared::progress::Destination;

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
