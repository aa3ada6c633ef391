//! Tells when all that follows from one cause has arrived, whichever tasks it went through.
//!
//! A task that sends what no batch made it send, as a source does or a step that goes by the clock, numbers those
//! *causes*. The numbers travel with the batches, but only towards a step that [waits for them](crate::graph::Node).

use std::collections::BTreeMap;

use redbrook_core::TaskId;
use serde::{Deserialize, Serialize};

/// The number of a cause for each task that has had any.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct VectorClock(BTreeMap<TaskId, u64>);

/// How far a stream has come in its causes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Causes {
    /// No record so far follows from a later one.
    pub seen: VectorClock,
    /// All that follows from these has come.
    pub passed: VectorClock,
}

impl VectorClock {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn of(&self, origin: TaskId) -> u64 {
        self.0.get(&origin).copied().unwrap_or(0)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (TaskId, u64)> {
        self.0.iter().map(|(&origin, &number)| (origin, number))
    }

    pub(crate) fn has_reached(&self, other: &Self) -> bool {
        other.iter().all(|(origin, number)| self.of(origin) >= number)
    }

    /// Moves on to those of `numbers` that are higher.
    pub(crate) fn advance(&mut self, numbers: impl IntoIterator<Item = (TaskId, u64)>) {
        for (origin, number) in numbers.into_iter().filter(|&(_, number)| number > 0) {
            let own = self.0.entry(origin).or_default();
            *own = number.max(*own);
        }
    }
}

impl Causes {
    pub(crate) fn is_empty(&self) -> bool {
        self.seen.is_empty()
    }

    /// Adds a cause of the task whose input this is.
    pub(crate) fn add_own(&mut self, task: TaskId) {
        let next = [(task, self.seen.of(task) + 1)];
        self.seen.advance(next);
        self.passed.advance(next);
    }
}
