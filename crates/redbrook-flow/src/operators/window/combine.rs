//! The half of a window that runs before the shuffle, so that accumulators cross it rather than records.

use std::sync::Arc;

use redbrook_core::{Result, Timestamp};

use super::grid::{Grid, Slice};
use crate::aggregate::Aggregate;
use crate::data::Key;
use crate::event::Event;
use crate::operators::combine::{Combiner, Group};
use crate::operators::contract::{Operator, Turn};

/// Some windows, the number of records that one task saw of them in one commit, and their accumulator.
pub(crate) type Partial<A> = (Slice, u64, A);

pub(crate) struct Combine<K, T, A: Aggregate<T>> {
    grid: Grid,
    allows_lateness: bool,
    key: Arc<dyn Fn(&T) -> K + Send + Sync>,
    aggregate: Arc<A>,
    combiner: Combiner<K, Slice, A::Accumulator>,
}

impl<K: Key, T, A: Aggregate<T>> Combine<K, T, A> {
    pub(crate) fn new(
        grid: Grid,
        allows_lateness: bool,
        key: Arc<dyn Fn(&T) -> K + Send + Sync>,
        aggregate: Arc<A>,
    ) -> Self {
        Self { grid, allows_lateness, key, combiner: Combiner::new(&*aggregate), aggregate }
    }
}

impl<K: Key, T: 'static, A: Aggregate<T>> Operator for Combine<K, T, A> {
    fn run(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        let events = turn.take::<T>(0);
        let (alone, combined) =
            if self.combiner.passes(events.len()) { (events.len(), 0) } else { (0, events.len()) };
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
                wanted.push((self.combiner.id(key, slice), event));
            }
        }
        self.combiner.add(&*self.aggregate, wanted);
        if let Some(due) = self.combiner.take_due(turn) {
            partials.extend(due.map(|Group { slice, key, records, accumulator, first }| {
                Event::made(first, (key, (slice, records, accumulator)))
            }));
        }
        turn.emit(0, partials);
        Ok(())
    }
}
