//! Rows that their input can take back as well.

use std::collections::BTreeSet;
use std::hash::Hash;

use redbrook_core::Timestamp;

use super::{Next, Schedule, Span};
use crate::Weighted;
use crate::data::{Data, Key};
use crate::event::{Event, Stamp};
use crate::state::{Bag, RowId, Table};

pub(crate) struct Changes<K, T> {
    rows: Bag<K, T, Next>,
    /// Derived from `rows`.
    due: BTreeSet<(Timestamp, RowId)>,
}

impl<K: Key, T: Data + Clone + Eq + Hash> Changes<K, T> {
    /// Says whether the change is to be sent. Further copies of a row come and go with those that are held.
    fn add(&mut self, key: K, change: &Weighted<T>, next: Next) -> bool {
        if let Some((id, copies, &held)) = self.rows.find(&key, &change.row) {
            self.rows.set_weight(id, copies + change.weight);
            return held.has_come();
        }
        if next != Next::NOTHING {
            self.due.insert((next.time(), self.rows.add(key, change.clone(), next)));
        }
        next.has_come()
    }

    /// Says how many of the copies had been sent, and have not gone.
    fn retract(&mut self, key: &K, row: &T, copies: i64, span: &Span) -> i64 {
        let mut taken = 0;
        if let Some((id, held, &next)) = self.rows.find(key, row) {
            taken = held.min(copies);
            self.rows.set_weight(id, held - taken);
            if taken == held {
                self.due.remove(&(next.time(), id));
            }
            if next.has_come() {
                return taken;
            }
        }
        if span.end == Timestamp::MAX { copies - taken } else { 0 }
    }
}

impl<K: Key, T: Data + Clone + Eq + Hash> Schedule for Changes<K, T> {
    type Arrival = (K, (Weighted<T>, Span));
    type Row = T;

    fn take(&mut self, arrival: Event<Self::Arrival>, now: Timestamp) -> Option<Event<Weighted<T>>> {
        let Event { stamp, value: (key, (mut change, span)), .. } = arrival;
        let is_sent = if change.weight > 0 {
            self.add(key, &change, Next::of(span, now)?)
        } else {
            change.weight = -self.retract(&key, &change.row, -change.weight, &span);
            change.weight != 0
        };
        is_sent.then(|| Event::made(stamp, change))
    }

    fn earliest(&self) -> Option<Timestamp> {
        self.due.first().map(|&(time, _)| time)
    }

    fn advance(&mut self, now: Timestamp) -> Option<Event<Weighted<T>>> {
        let (time, id) = self.due.pop_first()?;
        let (stamp, (key, held, next)) = (Stamp::new(time, Stamp::NO_SPLIT, 0), self.rows.remove(id)?);
        match next {
            Next::Comes(start, end) => self.take(Event::made(stamp, (key, (held, start..end))), now),
            Next::Goes(_) => Some(Event::made(stamp, Weighted { weight: -held.weight, ..held })),
        }
    }

    fn clear_some(&mut self) -> bool {
        self.due.clear();
        self.rows.clear_some()
    }

    fn table(&mut self) -> &mut dyn Table {
        &mut self.rows
    }

    fn restored(&mut self) {
        self.due = self.rows.iter().map(|(id, (_, next))| (next.time(), id)).collect();
    }
}

impl<K, T> Default for Changes<K, T> {
    fn default() -> Self {
        Self { rows: Bag::default(), due: BTreeSet::new() }
    }
}
