//! Rows that only the clock takes back. They wait in segments, which are dropped whole.

use std::hash::Hash;

use redbrook_core::Timestamp;

use super::{Next, Schedule, Span};
use crate::Weighted;
use crate::data::Data;
use crate::event::{Event, Stamp};
use crate::state::{Queue, RESULTS_PER_TURN, Table};

/// Each has a key that only spreads them over the tasks, and is stamped with the time of what happens to it next.
pub(crate) struct Appends<T>(Queue<(u16, T, Next)>);

impl<T: Data + Clone + Eq + Hash> Schedule for Appends<T> {
    type Arrival = (u16, (T, Span));
    type Row = T;

    fn take(&mut self, arrival: Event<Self::Arrival>, now: Timestamp) -> Option<Event<Weighted<T>>> {
        let Event { stamp, value: (key, (row, span)), .. } = arrival;
        let next = Next::of(span, now)?;
        let sent = next.has_come().then(|| Event::made(stamp, Weighted::added(row.clone())));
        if next != Next::NOTHING {
            self.0.push(Event::made(Stamp { time: next.time(), ..stamp }, (key, row, next)));
        }
        sent
    }

    fn earliest(&self) -> Option<Timestamp> {
        self.0.first_time()
    }

    fn advance(&mut self, now: Timestamp) -> Option<Event<Weighted<T>>> {
        let Event { stamp, value: (key, row, next), .. } = self.0.pop_if(|_| true)?;
        match next {
            Next::Comes(start, end) => self.take(Event::made(stamp, (key, (row, start..end))), now),
            Next::Goes(_) => Some(Event::made(stamp, Weighted::retracted(row))),
        }
    }

    fn clear_some(&mut self) -> bool {
        (0..RESULTS_PER_TURN).any(|_| self.0.pop_if(|_| true).is_none())
    }

    fn table(&mut self) -> &mut dyn Table {
        &mut self.0
    }
}

impl<T> Default for Appends<T> {
    fn default() -> Self {
        Self(Queue::by_time())
    }
}
