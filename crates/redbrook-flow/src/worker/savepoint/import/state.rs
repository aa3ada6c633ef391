//! Takes the fields and segments of an old task's step to the new tasks that get them.

use bytes::Bytes;
use redbrook_core::{Result, TaskId};

use super::{Import, has_no_place, not_by_key};
use crate::data;
use crate::state::log::InStore;
use crate::state::{Segment, split_segment};
use crate::worker::savepoint::mapping::Successor;

/// Where the state of one step of an old task goes.
struct Target {
    /// The step's id.
    step: String,
    stage: u32,
    /// The step's place in that stage.
    place: usize,
    successor: Successor,
}

impl Import<'_> {
    pub(super) async fn put_fields(
        &mut self,
        from: TaskId,
        place: usize,
        fields: Vec<(Bytes, Bytes)>,
    ) -> Result<()> {
        let Some(target) = self.target(from, place)? else { return Ok(()) };
        let old_tasks = self.mapping.old.stages[from.stage as usize].tasks;
        let owner =
            |name: &[u8], tasks| data::partition_of(name.first().map_or(0, |group| *group), tasks) as u32;
        for (name, value) in fields {
            let index = match target.successor {
                Successor::ByKey { .. } if owner(&name, old_tasks) != from.index => {
                    return Err(not_by_key(&target.step));
                }
                Successor::ByKey { tasks, .. } => owner(&name, tasks),
                Successor::Task(task) if self.concerns_a_pool(from, task) => {
                    self.put_pool_field((from, task), (place, target.place), &name, value)?;
                    continue;
                }
                Successor::Task(task) => task.index,
                Successor::None => continue,
            };
            self.task(TaskId { stage: target.stage, index }).state.put_field(target.place, &name, &value);
        }
        self.commit_state_of(target.successor).await
    }

    pub(super) async fn put_segments(
        &mut self,
        from: TaskId,
        place: usize,
        segments: Vec<Segment>,
    ) -> Result<()> {
        let Some(target) = self.target(from, place)? else { return Ok(()) };
        for segment in segments {
            match target.successor {
                Successor::Task(task) => self.task(task).state.put_segment(target.place, segment),
                Successor::ByKey { stage, tasks } => {
                    for (index, share) in split_segment(&segment, tasks)? {
                        self.task(TaskId { stage, index: index as u32 })
                            .state
                            .put_segment(target.place, share);
                    }
                }
                Successor::None => {}
            }
        }
        self.commit_state_of(target.successor).await
    }

    /// `None` if the state is dropped.
    fn target(&mut self, from: TaskId, place: usize) -> Result<Option<Target>> {
        let old = self.mapping.old_step(from, place).ok_or_else(|| data::unreadable("no such step"))?;
        let successor = self.mapping.successor(from)?;
        let stage = successor.tasks().first().map(|task| task.stage);
        if let Some((stage, place)) =
            stage.and_then(|stage| Some((stage, self.mapping.place(from, place, stage)?)))
        {
            return Ok(Some(Target { step: old.id.clone(), stage, place, successor }));
        }
        // The state of these is records that are passing through.
        if matches!(old.kind.as_str(), "async" | "rate_limit" | "flat_map" | "pair") {
            return Err(has_no_place(&old.id));
        }
        // A split that is gone has been named already.
        if stage.is_some() || self.mapping.old.split(from).is_none() {
            self.dropped.insert(format!("step {}, or its state", old.id));
        }
        Ok(None)
    }

    async fn commit_state_of(&mut self, successor: Successor) -> Result<()> {
        for task in successor.tasks() {
            self.commit_state(task, false).await?;
        }
        Ok(())
    }

    /// Commits the state that a new task has been given, if it is enough for a snapshot or all that there is.
    pub(super) async fn commit_state(&mut self, task: TaskId, is_end: bool) -> Result<()> {
        let job = self.tasks[&task].lease.job.clone();
        let blobs = InStore { store: self.store, job: &job, task };
        while let Some(commit) = self.task(task).state.next_commit(&blobs, is_end).await? {
            self.commit(task, commit).await?;
        }
        Ok(())
    }
}
