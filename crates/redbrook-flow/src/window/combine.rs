//! The half of a window that runs before the shuffle, so that accumulators cross it rather than records.

use std::sync::Arc;

use redbrook_core::{Result, Timestamp};

use super::Tumbling;
use crate::aggregate::Aggregate;
use crate::data::Key;
use crate::event::{Event, Stamp};
use crate::operator::{Operator, Turn};

/// Past this many accumulators, keys repeat too seldom for waiting to pay.
const MOST_HELD: usize = 16_384;

/// The end of a window, the number of records that one task saw of it in one commit, and their accumulator.
pub(super) type Partial<A> = (Timestamp, u64, A);

/// Needs no stored state: it lets go of everything before each commit.
pub(super) struct Combine<K, T, A: Aggregate<T>> {
    windows: Tumbling,
    key: Arc<dyn Fn(&T) -> K + Send + Sync>,
    aggregate: Arc<A>,
    held: foldhash::HashMap<(K, Timestamp), (Stamp, u64, A::Accumulator)>,
}

impl<K, T, A: Aggregate<T>> Combine<K, T, A> {
    pub(super) fn new(windows: Tumbling, key: Arc<dyn Fn(&T) -> K + Send + Sync>, aggregate: Arc<A>) -> Self {
        Self { windows, key, aggregate, held: foldhash::HashMap::default() }
    }
}

impl<K: Key, T: 'static, A: Aggregate<T>> Operator for Combine<K, T, A> {
    fn run(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        for Event { stamp, value, .. } in &turn.take::<T>(0) {
            let id = ((self.key)(value), self.windows.end_of(stamp.time));
            let (_, count, accumulator) =
                self.held.entry(id).or_insert_with(|| (*stamp, 0, self.aggregate.start()));
            *count += 1;
            self.aggregate.add(accumulator, value, *stamp);
        }
        if turn.task.is_committing || turn.requests.frontier.has_ended() || self.held.len() >= MOST_HELD {
            let partials = self.held.drain().map(|((key, end), (first, count, accumulator))| {
                Event::<(K, Partial<A::Accumulator>)>::made(first, (key, (end, count, accumulator)))
            });
            turn.emit(0, partials.collect());
        }
        Ok(())
    }
}
