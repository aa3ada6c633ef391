//! Has each row for a span of the clock's time.
//!
//! What has been sent is in state, and never inferred from the clock. So a clock that goes back only delays rows.

mod appends;
mod changes;

use std::hash::Hash;
use std::ops::Range;

use redbrook_core::{Result, Timestamp};
use serde::{Deserialize, Serialize};

pub(crate) use self::appends::Appends;
pub(crate) use self::changes::Changes;
use super::net;
use crate::Weighted;
use crate::data::{self, Data};
use crate::event::Event;
use crate::operators::contract::{Operator, Quota, Turn};
use crate::state::{ByGroup, Table};

/// It is not empty. One that ends at [`Timestamp::MAX`] never does.
pub(crate) type Span = Range<Timestamp>;

/// What happens to a row next.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Next {
    Comes(Timestamp, Timestamp),
    Goes(Timestamp),
}

impl Next {
    /// Such a row need not be kept.
    const NOTHING: Self = Self::Goes(Timestamp::MAX);

    /// `None` if the span is over.
    fn of(Range { start, end }: Span, now: Timestamp) -> Option<Self> {
        (now < end).then_some(if now < start { Self::Comes(start, end) } else { Self::Goes(end) })
    }

    fn time(self) -> Timestamp {
        let (Self::Comes(time, _) | Self::Goes(time)) = self;
        time
    }

    fn has_come(self) -> bool {
        matches!(self, Self::Goes(_))
    }
}

/// The rows that are yet to come or to go. Its methods give the change that is to be sent, if there is one.
pub(crate) trait Schedule: Default + Send + 'static {
    type Arrival: 'static;
    type Row: Data + Eq + Hash;

    fn take(&mut self, arrival: Event<Self::Arrival>, now: Timestamp) -> Option<Event<Weighted<Self::Row>>>;

    fn earliest(&self) -> Option<Timestamp>;

    /// Moves the earliest row on, whose time has come.
    fn advance(&mut self, now: Timestamp) -> Option<Event<Weighted<Self::Row>>>;

    /// Forgets a turn's worth of rows. Says whether none is left.
    fn clear_some(&mut self) -> bool;

    fn table(&mut self) -> &mut dyn Table;

    fn restored(&mut self) {}
}

#[derive(Default)]
pub(crate) struct Expire<S> {
    schedule: S,
    /// The clock stops at the end of input, and a restart must not move it on.
    ended_at: ByGroup<Timestamp>,
}

impl<S: Schedule> Operator for Expire<S> {
    fn run(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        let Self { schedule, ended_at } = self;
        let has_ended = turn.inputs[0].frontier.has_ended();
        let stopped = ended_at.any().copied().filter(|_| has_ended);
        let (now, arrived) = (stopped.unwrap_or(turn.task.now), turn.take(0));
        let mut quota = Quota::new(turn, arrived.len());
        let mut results = Vec::from_iter(arrived.into_iter().filter_map(|event| schedule.take(event, now)));
        while !quota.is_spent() && schedule.earliest().is_some_and(|time| time <= now) {
            let change = schedule.advance(now);
            quota.spend(change.as_ref().map_or(0, |change| data::size_of(&change.value)));
            results.extend(change);
        }
        net(&mut results);
        turn.emit(0, results);

        let is_due = schedule.earliest().is_some_and(|time| time <= now);
        if is_due || (has_ended && !schedule.clear_some()) {
            if has_ended && stopped.is_none() {
                ended_at.set(turn.task.groups.clone(), now);
            }
            turn.unfinished(Timestamp::MIN);
        } else if has_ended {
            ended_at.clear();
        } else if let Some(time) = schedule.earliest() {
            turn.wake_at(time);
        }
        Ok(())
    }

    fn tables(&mut self) -> Vec<&mut dyn Table> {
        vec![self.schedule.table(), self.ended_at.table()]
    }

    fn restored(&mut self) -> Result<()> {
        self.schedule.restored();
        Ok(())
    }
}
