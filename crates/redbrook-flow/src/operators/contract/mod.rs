//! What every step is built on.

mod buffer;
mod context;
mod counts;
mod outgoing;
mod pool;
mod quota;

use std::any::Any;
use std::fmt::Display;

use redbrook_core::{Cause, Reason, Result, Timestamp};
use serde::Serialize;

pub(crate) use self::buffer::Buffer;
pub use self::context::OnError;
pub(crate) use self::context::{Context, Host, SplitName};
pub use self::counts::Counts;
pub(crate) use self::outgoing::{Outgoing, Section, Taken};
pub(crate) use self::pool::{PoolLink, SplitNews};
pub(crate) use self::quota::{Quota, Scale};
use crate::event::{Chunk, Event, Stamp};
use crate::frontier::Frontier;
pub(crate) use crate::state::RESULTS_PER_TURN;
use crate::state::Table;

/// A step's place in its job's graph.
pub(crate) type NodeId = usize;

/// One task's instance of a step. It does no I/O, and whatever it must remember is in its tables.
pub(crate) trait Operator: Any + Send {
    /// Takes the records of each input, then acts on the watermark, which comes after them. It is called whenever
    /// any step of the task has work, so it must be quick when it has none.
    fn run(&mut self, turn: &mut Turn<'_>) -> Result<()>;

    /// Its state. A table's place in this list is stored with its fields, so add new ones at the end.
    fn tables(&mut self) -> Vec<&mut dyn Table> {
        Vec::new()
    }

    /// Called once its tables are loaded, to rebuild whatever it derives from them.
    fn restored(&mut self) -> Result<()> {
        Ok(())
    }
}

/// An operator with no state.
pub(crate) struct Stateless<F>(pub F);

impl<F: FnMut(&mut Turn<'_>) -> Result<()> + Send + 'static> Operator for Stateless<F> {
    fn run(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        self.0(turn)
    }
}

pub(crate) struct Input {
    pub records: Option<Chunk>,
    pub frontier: Frontier,
    pub timed: bool,
}

/// What an operator asks of its task, for the time until its next turn.
pub(crate) struct Requests {
    /// The frontier of its outputs.
    pub frontier: Frontier,
    pub unfinished: bool,
    pub wake: Option<Timestamp>,
    /// The [`Context::since`] of the oldest record that it has taken and not yet dealt with.
    pub owes: Option<u64>,
    /// Whether some of those are changes, which keeps their [causes](crate::causes) from passing. Records that only append
    /// are halves of no update, and can wait for as long as they like.
    pub owes_changes: bool,
    /// Whether it has no room for more records. It needs a wake-up to say otherwise.
    pub full: bool,
}

impl Requests {
    pub(crate) fn new(frontier: Frontier) -> Self {
        Self { frontier, unfinished: false, wake: None, owes: None, owes_changes: false, full: false }
    }
}

/// An operator's view of its task, for one turn.
pub(crate) struct Turn<'a> {
    pub node: NodeId,
    /// The step's id.
    pub step: &'a str,
    pub inputs: &'a mut [Input],
    pub outputs: &'a mut [Option<Chunk>],
    /// The watermark that the last turn saw. Everything due by then has been done.
    pub previous_watermark: Timestamp,
    /// The lowest of the inputs that have event times. It never goes back.
    pub watermark: Timestamp,
    pub requests: Requests,
    pub task: &'a mut Context,
}

impl Turn<'_> {
    pub(crate) fn take<T: 'static>(&mut self, input: usize) -> Vec<Event<T>> {
        self.inputs[input].records.take().map(Chunk::into_events).unwrap_or_default()
    }

    /// Gives this turn's records for an output. Call it once for each.
    pub(crate) fn emit<T: Send + 'static>(&mut self, output: usize, events: Vec<Event<T>>) {
        self.outputs[output] = (!events.is_empty()).then(|| Chunk::new(events));
    }

    /// Passes on, in place, the records of input 0 that `keep` neither drops nor rejects.
    #[inline]
    pub(crate) fn pass_on<T: Serialize + Send + 'static>(
        &mut self,
        mut keep: impl FnMut(&mut Event<T>) -> Result<bool, Cause>,
    ) -> Result<()> {
        let mut events = self.take(0);
        let mut outcome = Ok(());
        events.retain_mut(|event| {
            keep(event).unwrap_or_else(|cause| {
                if outcome.is_ok() {
                    outcome = self.reject(event.stamp, &event.value, cause);
                }
                false
            })
        });
        self.emit(0, events);
        outcome
    }

    /// Keeps the outputs' watermark at or below `time`, the earliest that the operator may still emit. The end of
    /// input passes all the same, unless the operator is unfinished.
    pub(crate) fn hold(&mut self, time: Timestamp) {
        let frontier = &mut self.requests.frontier;
        if !frontier.has_ended() {
            frontier.watermark = frontier.watermark.min(time);
        }
    }

    /// Asks for another turn before any new input, with results from `time` on still to come.
    pub(crate) fn unfinished(&mut self, time: Timestamp) {
        self.more_to_come(time);
        self.requests.unfinished = true;
    }

    /// Keeps the outputs from ending, from going idle, and from passing `time`.
    pub(crate) fn more_to_come(&mut self, time: Timestamp) {
        let watermark = self.requests.frontier.watermark.min(time).min(Frontier::LAST_WATERMARK);
        self.requests.frontier = Frontier { watermark, idle: false };
    }

    /// Asks for a turn when the clock reaches `time`.
    pub(crate) fn wake_at(&mut self, time: Timestamp) {
        self.requests.wake = Some(self.requests.wake.map_or(time, |wake| wake.min(time)));
    }

    /// Sends a record to the dead letters. It fails if the job is to stop at a rejected record.
    pub(crate) fn reject(
        &mut self,
        stamp: Stamp,
        record: &impl Serialize,
        cause: impl Display,
    ) -> Result<()> {
        let origin = self.task.origin(stamp, || serde_json::to_vec(record));
        self.task.give_up(Reason::Rejected, cause, origin, self.step)
    }

    /// Sends a late record to the dead letters.
    pub(crate) fn late(&mut self, stamp: Stamp, record: &impl Serialize, watermark: Timestamp) -> Result<()> {
        let origin = self.task.origin(stamp, || serde_json::to_vec(record));
        let cause = format!(
            "its time is {}, and the watermark had reached {watermark}; a longer max_delay would wait for it",
            stamp.time
        );
        self.task.give_up(Reason::Late, cause, origin, self.step)
    }
}
