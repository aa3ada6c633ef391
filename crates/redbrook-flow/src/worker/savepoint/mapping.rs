//! Which part of a new plan takes over which part of an old one.

use redbrook_core::{Error, Result, TaskId};

use crate::graph::NodeId;
use crate::graph::plan::Plan;
use crate::shared::manifest::{Manifest, StageManifest, StepManifest};

pub(super) struct Mapping<'a> {
    pub old: Manifest,
    pub new: &'a Manifest,
    /// Whether the old generation has finished, so that a step may change in any way.
    pub is_finished: bool,
}

/// Who takes over from an old task.
#[derive(Clone, Copy)]
pub(super) enum Successor {
    /// Its split, or its keyed step, is gone.
    None,
    Task(TaskId),
    /// The stage has another number of tasks, so each key group finds its own.
    ByKey {
        stage: u32,
        tasks: usize,
    },
}

impl Successor {
    pub(super) fn tasks(self) -> Vec<TaskId> {
        match self {
            Self::None => Vec::new(),
            Self::Task(task) => vec![task],
            Self::ByKey { stage, tasks } => (0..tasks as u32).map(|index| TaskId { stage, index }).collect(),
        }
    }
}

impl Mapping<'_> {
    /// Refuses a cumulative step that would lose its state, or be followed by something that lacks its earlier results.
    pub(super) fn check_cumulative(&self, plan: &Plan) -> Result<()> {
        let is_kept = |new: &StepManifest| {
            let has_its_place = |old: &&StepManifest| old.id == new.id || new.kind == "sink";
            let mut old = self.old.steps.iter().filter(has_its_place);
            old.any(|old| (&old.kind, &old.detail) == (&new.kind, &new.detail))
        };
        let mut kept_before: Vec<Option<&StepManifest>> = Vec::new();
        for (node, step) in plan.nodes.iter().zip(&self.new.steps) {
            if node.is_cumulative && self.is_finished {
                return Err(Error::invalid(format!(
                    "the job was drained, which ended step {}, and its results stand on the records that it had. Use \
                     --reset to start again from what the sources hold now, and --catch-up in place of --drain to keep \
                     the state from run to run",
                    step.id
                )));
            }
            let before = step.inputs.iter().find_map(|&(input, _)| *kept_before.get(input)?);
            let needs_all = step.has_state || node.is_cumulative || step.kind == "sink";
            if let Some(before) = before.filter(|_| needs_all && !is_kept(step)) {
                return Err(Error::invalid(format!(
                    "step {} is new or changed, and would lack the rows that step {} has already given; use --reset to \
                     compute them again, or undo the change",
                    step.id, before.id
                )));
            }
            kept_before.push(before.or((node.is_cumulative && is_kept(step)).then_some(step)));
        }
        Ok(())
    }

    pub(super) fn successor(&self, task: TaskId) -> Result<Successor> {
        let old = self
            .old
            .stages
            .get(task.stage as usize)
            .ok_or_else(|| crate::data::unreadable("no such stage"))?;
        let head = &self.old.steps[old.steps[0]];
        let mut stages = (0..).zip(&self.new.stages);
        if let Some(split) = old.splits.get(task.index as usize) {
            let readers = stages.filter_map(|(stage, new)| {
                let index = new.splits.iter().position(|name| name == split)? as u32;
                Some((new.steps[0], TaskId { stage, index }))
            });
            let has_id_or_name = |step: &StepManifest| step.id == head.id || step.detail == head.detail;
            let reader = self.best(head, readers, has_id_or_name).or_else(|| self.pool_reader(old, head));
            return Ok(reader.map_or(Successor::None, Successor::Task));
        }
        let found = match head.kind.as_str() {
            "sink" => self.sink(old.steps[0]).and_then(|sink| stages.find(|(_, new)| new.steps[0] == sink)),
            _ => stages.find(|(_, new)| new.head == head.id),
        };
        let Some((stage, new)) = found else { return Ok(Successor::None) };
        let now = &self.new.steps[new.steps[0]];
        if (&head.kind, &head.detail) != (&now.kind, &now.detail) {
            if self.is_finished {
                return Ok(Successor::None);
            }
            return Err(Error::invalid(format!(
                "step {} was {head} and is now {now}, so its state cannot be carried over; give it a new id to start it \
                 afresh, or undo the change",
                head.id
            )));
        }
        Ok(match new.tasks == old.tasks {
            true => Successor::Task(TaskId { stage, index: task.index }),
            false => Successor::ByKey { stage, tasks: new.tasks },
        })
    }

    /// Where the old source or the new is pooled, no manifest tells which splits they share. So it is the source of the same
    /// name or else of the same id, unless that goes on from another.
    fn pool_reader(&self, old: &StageManifest, head: &StepManifest) -> Option<TaskId> {
        let sources = (0..)
            .zip(&self.new.stages)
            .filter(|(_, new)| new.kind == old.kind && (old.is_pooled || new.is_pooled));
        let sources = || {
            sources.clone().map(|(stage, new)| (TaskId { stage, index: 0 }, &self.new.steps[new.steps[0]]))
        };
        let is_new = |step: &StepManifest| {
            self.old.steps.iter().all(|old| (&old.kind, &old.detail) != (&step.kind, &step.detail))
        };
        let of_name = sources()
            .filter(|(_, step)| step.detail == head.detail)
            .min_by_key(|(_, step)| step.id != head.id);
        of_name
            .or_else(|| sources().find(|(_, step)| step.id == head.id && is_new(step)))
            .map(|(task, _)| task)
    }

    /// The new sink that writes where an old one did.
    pub(super) fn sink(&self, old: NodeId) -> Option<NodeId> {
        let old = self.old.steps.get(old)?;
        self.best(old, (0..self.new.steps.len()).map(|node| (node, node)), |step| step.detail == old.detail)
    }

    /// The sink of the same id and connector, if that now writes to a place where the old plan did not.
    pub(super) fn moved_sink(&self, old: NodeId) -> Option<NodeId> {
        let old = self.old.steps.get(old)?;
        let is_new = |place: &str| self.old.steps.iter().all(|step| step.detail != place);
        let connector = |step: &StepManifest| step.detail.split(' ').next().map(str::to_owned);
        let is_same =
            |new: &StepManifest| (&new.id, &new.kind, connector(new)) == (&old.id, &old.kind, connector(old));
        self.new.steps.iter().position(is_same).filter(|&node| is_new(&self.new.steps[node].detail))
    }

    /// Ids that the job's author did not choose shift when a source or a sink is added, so those two go by what
    /// they read or write, and the id only settles a tie.
    fn best<T>(
        &self,
        old: &StepManifest,
        candidates: impl Iterator<Item = (NodeId, T)>,
        fits: impl Fn(&StepManifest) -> bool,
    ) -> Option<T> {
        let steps = candidates.map(|(node, found)| (&self.new.steps[node], found));
        let fitting = steps.filter(|(step, _)| step.kind == old.kind && fits(step));
        fitting.min_by_key(|(step, _)| step.id != old.id).map(|(_, found)| found)
    }

    pub(super) fn old_step(&self, task: TaskId, place: usize) -> Option<&StepManifest> {
        self.old.steps.get(*self.old.stages.get(task.stage as usize)?.steps.get(place)?)
    }

    /// The place, in the new `stage`, of the step at `place` in an old task.
    pub(super) fn place(&self, task: TaskId, place: usize, stage: u32) -> Option<usize> {
        let old = self.old_step(task, place)?;
        let is_same =
            |new: &StepManifest| (&new.id, &new.kind, &new.detail) == (&old.id, &old.kind, &old.detail);
        let steps = &self.new.stages[stage as usize].steps;
        if place == 0 { Some(0) } else { steps.iter().position(|&step| is_same(&self.new.steps[step])) }
    }

    /// The exchange that feeds the same input of the new `stage` as `exchange` did of an old task.
    pub(super) fn exchange(&self, task: TaskId, exchange: NodeId, stage: u32) -> Option<NodeId> {
        let input = self.old_step(task, 0)?.inputs.iter().position(|&(node, _)| node == exchange)?;
        Some(self.new.steps[self.new.stages[stage as usize].steps[0]].inputs.get(input)?.0)
    }
}
