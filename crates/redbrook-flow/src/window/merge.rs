//! The half of a window that runs after the shuffle: it merges accumulators, and gives results.

use std::sync::Arc;
use std::time::Duration;

use redbrook_core::{Result, Timestamp};

use super::combine::Partial;
use super::{Tumbling, Windowed};
use crate::aggregate::Aggregate;
use crate::data::Key;
use crate::event::{Event, Stamp};
use crate::operator::{Operator, RESULTS_PER_TURN, Turn};
use crate::state::{Accumulators, Table};

pub(super) struct Merge<K, T, A: Aggregate<T>> {
    windows: Tumbling,
    aggregate: Arc<A>,
    /// By the window's end, so the first is the next to close.
    open: Accumulators<Timestamp, K, T, A>,
}

/// The event time of the result of the window that ends at `end`.
fn result_time(end: Timestamp) -> Timestamp {
    end - Duration::from_millis(1)
}

impl<K: Key, T: 'static, A: Aggregate<T>> Merge<K, T, A> {
    pub(super) fn new(windows: Tumbling, aggregate: Arc<A>) -> Self {
        Self { windows, open: Accumulators::new(aggregate.clone()), aggregate }
    }

    fn windowed<V>(&self, key: K, window_end: Timestamp, value: V) -> Windowed<K, V> {
        Windowed { key, window_start: self.windows.start_of(window_end), window_end, value }
    }

    fn next_due(&self, watermark: Timestamp) -> Option<Timestamp> {
        self.open.first_slot().copied().filter(|&end| end <= watermark)
    }
}

impl<K: Key, T: 'static, A: Aggregate<T>> Operator for Merge<K, T, A> {
    fn run(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        for Event { stamp, value: (key, (end, count, partial)), .. } in
            turn.take::<(K, Partial<A::Accumulator>)>(0)
        {
            if end > turn.previous_watermark {
                self.aggregate.merge(self.open.get_mut(end, key), &partial);
            } else {
                // Its split was idle when the window closed, and had not heard of that when it woke.
                turn.late(stamp, &self.windowed(key, end, partial), turn.previous_watermark)?;
                turn.task.counts.late += count.saturating_sub(1);
            }
        }
        let (mut results, mut scratch) = (Vec::new(), Vec::new());
        for _ in 0..RESULTS_PER_TURN {
            let due = self.next_due(turn.watermark).and_then(|_| self.open.pop_first());
            let Some((end, key, accumulator)) = due else { break };
            let stamp = Stamp::of_key(result_time(end), &key, &mut scratch)?;
            match self.aggregate.finish(&accumulator) {
                Ok(value) => results.push(Event::made(stamp, self.windowed(key, end, value))),
                Err(cause) => turn.reject(stamp, &self.windowed(key, end, accumulator), cause)?,
            }
        }
        turn.emit(0, results);
        match self.next_due(turn.watermark) {
            Some(end) => turn.unfinished(result_time(end)),
            None => turn.hold(result_time(self.windows.end_of(turn.watermark))),
        }
        Ok(())
    }

    fn tables(&mut self) -> Vec<&mut dyn Table> {
        vec![&mut self.open]
    }
}
