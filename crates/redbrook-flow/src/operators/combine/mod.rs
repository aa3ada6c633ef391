//! Combines records before a shuffle, so that accumulators cross it rather than records. Windows and groups share it.

mod allowance;
mod held;

use std::hash::Hash;

use serde::Serialize;

pub(crate) use self::allowance::Allowance;
use self::held::Id;
pub(crate) use self::held::{Group, Held, MOST_HELD};
use super::contract::Turn;
use crate::aggregate::Aggregate;
use crate::event::Event;

/// After a table has filled with hardly a key repeated, so many records go alone before it is tried again.
const UNCOMBINED: usize = 16 * MOST_HELD;

/// An accumulator for each key and slice `S`. It needs no stored state: it lets go of everything before each commit.
pub(crate) struct Combiner<K, S, C> {
    held: Held<K, S, C>,
    records: usize,
    allowance: Allowance,
    /// How many more records go alone, because keys were found not to repeat.
    uncombined: usize,
}

impl<K: Hash + Eq, S: Copy + Hash + Eq, C: Serialize> Combiner<K, S, C> {
    pub(crate) fn new<T>(aggregate: &impl Aggregate<T, Accumulator = C>) -> Self {
        let allowance = Allowance::new(aggregate.parts(&mut aggregate.start()).is_some());
        Self { held: Held::default(), records: 0, allowance, uncombined: 0 }
    }

    /// Whether the next so many records had better go on by themselves.
    pub(crate) fn passes(&mut self, records: usize) -> bool {
        let left = self.uncombined;
        self.uncombined = left.saturating_sub(records);
        left > 0
    }

    #[inline]
    pub(crate) fn id(&self, key: K, slice: S) -> Id<K, S> {
        self.held.id(key, slice)
    }

    #[inline]
    pub(crate) fn add<T>(
        &mut self,
        aggregate: &impl Aggregate<T, Accumulator = C>,
        records: Vec<(Id<K, S>, &Event<T>)>,
    ) {
        self.records += records.len();
        self.held.warm(records.iter().map(|(id, _)| id));
        let start = || aggregate.start();
        let placed = Vec::from_iter(
            records.into_iter().map(|(id, event)| (self.held.place_of(id, event.stamp, start), event)),
        );
        // In a loop this short, several accumulators are on their way into the cache at once.
        for (place, Event { stamp, value, .. }) in placed {
            let group = self.held.at(place);
            group.records += 1;
            aggregate.add(&mut group.accumulator, value, *stamp);
        }
    }

    /// All that it holds, if that must go in this turn.
    pub(crate) fn take_due(&mut self, turn: &Turn<'_>) -> Option<impl Iterator<Item = Group<K, S, C>>> {
        let is_spent = self.allowance.is_spent(self.records, self.held.accumulators());
        let is_full = self.held.len() >= MOST_HELD;
        if !(is_spent || is_full || turn.task.is_committing || turn.requests.frontier.has_ended()) {
            return None;
        }
        if is_full && self.records < self.held.len() / 8 * 9 {
            self.uncombined = UNCOMBINED;
        }
        self.records = 0;
        Some(self.held.drain())
    }
}
