//! A task's part in keeping track of [causes](crate::causes).

use redbrook_core::{Result, TaskId};

use super::Task;
use crate::causes::Causes;
use crate::shared::Shared;
use crate::shared::progress::Progress;

/// The causes of a task's input and of its output, as it starts.
///
/// The start of a generation is each source's first cause. It comes behind the records that an upgrade has put in the
/// inboxes, and so stands in for their causes, whose numbers are gone.
pub(super) fn restore(shared: &Shared, id: TaskId, progress: &Progress) -> (Causes, Causes) {
    let (stage, mut output) = (shared.stage(id), progress.causes.clone());
    if !stage.tracks_causes {
        return Default::default();
    }
    let is_behind = |task: &TaskId| *task == id || stage.upstream.contains(&(task.stage as usize));
    let sources = shared.manifest.tasks().filter(is_behind).filter(|&task| shared.split(task).is_some());
    output.seen.advance(sources.map(|source| (source, 1)));
    output.passed.advance(shared.split(id).map(|_| (id, 1)));
    let mut input = output.clone();
    input.passed.advance(input.seen.iter().filter(|&(origin, _)| origin == id));
    (input, output)
}

impl Task {
    fn is_source(&self) -> bool {
        self.shared.split(self.id).is_some()
    }

    /// Whether the round that is about to start can give results that no batch is the cause of.
    pub(super) fn acts_by_itself(&self) -> bool {
        self.is_source()
            || self.dataflow.next_wake().is_some_and(|at| at <= self.context.now)
            || (self.dataflow.owes().is_some() && !self.dataflow.is_unfinished())
    }

    /// Ends a round in which the steps may have finished with their input.
    ///
    /// They pass on what they hold after each batch, or else a row that one batch adds and the next takes back would
    /// leave no trace, and its key would seem to have had no row in between. A source's commit is one cause, but that of
    /// a source that is often unfinished might never find it finished.
    pub(super) async fn settle(&mut self, was_unfinished: bool) -> Result<()> {
        let is_due = was_unfinished || !self.is_source();
        if is_due && self.context.outgoing.tracks_causes() && !self.dataflow.is_unfinished() {
            self.flush_steps().await?;
        }
        Ok(())
    }

    /// Has the steps pass on whatever is in no table, and notes how far that has brought the output.
    pub(super) async fn flush_steps(&mut self) -> Result<()> {
        self.context.is_committing = true;
        self.run_steps().await?;
        self.context.is_committing = false;
        if !self.shared.stage(self.id).tracks_causes {
            return Ok(());
        }
        let (owes_changes, is_source) = (self.dataflow.owes_changes(), self.is_source());
        let (causes, outgoing) = (&mut self.context.causes, &mut self.context.outgoing);
        // A watermark is a cause too, since it closes windows.
        let has_effects = owes_changes || outgoing.has_records() || (is_source && outgoing.has_news());
        if std::mem::take(&mut self.has_acted_by_itself) && has_effects {
            causes.add_own(self.id);
        }
        outgoing.follow(causes, owes_changes);
        Ok(())
    }
}
