//! The half of a window that runs before the shuffle, so that accumulators cross it rather than records.

use std::sync::Arc;

use redbrook_core::Result;

use super::allowance::Allowance;
use super::grid::{Grid, Slice};
use super::held::{Group, Held, MOST_HELD};
use crate::aggregate::Aggregate;
use crate::data::Key;
use crate::event::Event;
use crate::operators::contract::{Operator, Turn};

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
}

impl<K, T, A: Aggregate<T>> Combine<K, T, A> {
    pub(crate) fn new(
        grid: Grid,
        allows_lateness: bool,
        key: Arc<dyn Fn(&T) -> K + Send + Sync>,
        aggregate: Arc<A>,
    ) -> Self {
        let allowance = Allowance::new(aggregate.parts(&mut aggregate.start()).is_some());
        Self { grid, allows_lateness, key, aggregate, held: Held::default(), records: 0, allowance }
    }
}

impl<K: Key, T: 'static, A: Aggregate<T>> Operator for Combine<K, T, A> {
    fn run(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        let mut partials = Vec::<Event<(K, Partial<A::Accumulator>)>>::new();
        let events = turn.take::<T>(0);
        let mut wanted = Vec::with_capacity(events.len());
        for event @ Event { stamp, watermark, value } in &events {
            let (key, mut slice) = ((self.key)(value), self.grid.slice_of(stamp.time));
            if stamp.time < *watermark {
                let first_open = self.grid.first_open(*watermark);
                if self.allows_lateness && slice.0 < first_open {
                    // It makes a row of its own, so it goes alone, with its watermark.
                    let mut accumulator = self.aggregate.start();
                    self.aggregate.add(&mut accumulator, value, *stamp);
                    partials.push(event.with((key, (slice, 1, accumulator))));
                    continue;
                }
                slice.0 = first_open.clamp(slice.0, slice.1);
            }
            wanted.push((self.held.id(key, slice), event));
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
        self.records += events.len();
        let is_spent = self.allowance.is_spent(self.records, self.held.accumulators());
        let is_full = is_spent || self.held.len() >= MOST_HELD;
        if is_full || turn.task.is_committing || turn.requests.frontier.has_ended() {
            self.records = 0;
            partials.extend(self.held.drain().map(|Group { slice, key, records, accumulator, first }| {
                Event::made(first, (key, (slice, records, accumulator)))
            }));
        }
        turn.emit(0, partials);
        Ok(())
    }
}
