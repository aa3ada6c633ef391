//! The half of a window that runs before the shuffle, so that accumulators cross it rather than records.

use std::sync::Arc;

use redbrook_core::{Result, Timestamp};

use super::allowance::Allowance;
use super::grid::{Grid, Slice};
use super::held::{Group, Held, MOST_HELD};
use crate::aggregate::Aggregate;
use crate::data::Key;
use crate::event::Event;
use crate::operators::contract::{Operator, Turn};

/// After a table has filled with hardly a key repeated, so many records go alone before it is tried again.
const UNCOMBINED: usize = 16 * MOST_HELD;

/// Some windows, the number of records that one task saw of them in one commit, and their accumulator.
pub(crate) type Partial<A> = (Slice, u64, A);

/// Needs no stored state: it lets go of everything before each commit.
pub(crate) struct Combine<K, T, A: Aggregate<T>> {
    grid: Grid,
    allows_lateness: bool,
    key: Arc<dyn Fn(&T) -> K + Send + Sync>,
    aggregate: Arc<A>,
    held: Held<K, Slice, A::Accumulator>,
    records: usize,
    allowance: Allowance,
    /// How many more records go alone, because keys were found not to repeat.
    uncombined: usize,
}

impl<K, T, A: Aggregate<T>> Combine<K, T, A> {
    pub(crate) fn new(
        grid: Grid,
        allows_lateness: bool,
        key: Arc<dyn Fn(&T) -> K + Send + Sync>,
        aggregate: Arc<A>,
    ) -> Self {
        let allowance = Allowance::new(aggregate.parts(&mut aggregate.start()).is_some());
        Self {
            grid,
            allows_lateness,
            key,
            aggregate,
            held: Held::default(),
            records: 0,
            allowance,
            uncombined: 0,
        }
    }
}

impl<K: Key, T: 'static, A: Aggregate<T>> Operator for Combine<K, T, A> {
    fn run(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        let events = turn.take::<T>(0);
        let (alone, combined) = if self.uncombined > 0 { (events.len(), 0) } else { (0, events.len()) };
        self.uncombined = self.uncombined.saturating_sub(alone);
        let mut partials = Vec::<Event<(K, Partial<A::Accumulator>)>>::with_capacity(alone);
        let mut wanted = Vec::with_capacity(combined);
        for event @ Event { stamp, watermark, value } in &events {
            let (key, mut slice) = ((self.key)(value), self.grid.slice_of(stamp.time));
            let mut is_update = false;
            if stamp.time < *watermark {
                let first_open = self.grid.first_open(*watermark);
                if self.allows_lateness && slice.0 < first_open {
                    // It makes a row of its own, for which it needs its watermark.
                    is_update = true;
                } else {
                    slice.0 = first_open.clamp(slice.0, slice.1);
                }
            }
            if is_update || alone > 0 {
                let mut accumulator = self.aggregate.start();
                self.aggregate.add(&mut accumulator, value, *stamp);
                let watermark = if is_update { *watermark } else { Timestamp::MIN };
                partials.push(Event { stamp: *stamp, watermark, value: (key, (slice, 1, accumulator)) });
            } else {
                wanted.push((self.held.id(key, slice), event));
            }
        }
        self.held.warm(wanted.iter().map(|(id, _)| id));
        let start = || self.aggregate.start();
        let placed = Vec::from_iter(
            wanted.into_iter().map(|(id, event)| (self.held.place_of(id, event.stamp, start), event)),
        );
        // In a loop this short, several accumulators are on their way into the cache at once.
        for (place, Event { stamp, value, .. }) in placed {
            let group = self.held.at(place);
            group.records += 1;
            self.aggregate.add(&mut group.accumulator, value, *stamp);
        }
        self.records += combined;
        let is_spent = self.allowance.is_spent(self.records, self.held.accumulators());
        let is_full = is_spent || self.held.len() >= MOST_HELD;
        if is_full || turn.task.is_committing || turn.requests.frontier.has_ended() {
            if self.held.len() >= MOST_HELD && self.records < self.held.len() / 8 * 9 {
                self.uncombined = UNCOMBINED;
            }
            self.records = 0;
            partials.extend(self.held.drain().map(|Group { slice, key, records, accumulator, first }| {
                Event::made(first, (key, (slice, records, accumulator)))
            }));
        }
        turn.emit(0, partials);
        Ok(())
    }
}
