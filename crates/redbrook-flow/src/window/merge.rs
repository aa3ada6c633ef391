//! The half of a tumbling window that runs after the shuffle: it merges accumulators, and gives results.

use std::sync::Arc;

use redbrook_core::{Result, Timestamp};

use super::Windowed;
use super::combine::Partial;
use super::grid::{Grid, Slice};
use super::rows::{Rows, hold_back, missed};
use crate::aggregate::Aggregate;
use crate::data::Key;
use crate::event::Event;
use crate::operator::{Operator, RESULTS_PER_TURN, Turn};
use crate::state::{Accumulators, Table};

pub(super) struct Merge<K, T, A: Aggregate<T>> {
    grid: Grid,
    aggregate: Arc<A>,
    /// By the window's number, so the first is the next to close.
    open: Accumulators<i64, K, T, A>,
}

impl<K: Key, T: 'static, A: Aggregate<T>> Merge<K, T, A> {
    pub(super) fn new(grid: Grid, aggregate: Arc<A>) -> Self {
        Self { grid, open: Accumulators::new(aggregate.clone()), aggregate }
    }

    /// The end of the next window, if the watermark has reached it.
    fn next_due(&self, watermark: Timestamp) -> Option<Timestamp> {
        self.open.first_slot().map(|&window| self.grid.end_of(window)).filter(|&end| end <= watermark)
    }
}

impl<K: Key, T: 'static, A: Aggregate<T>> Operator for Merge<K, T, A> {
    fn run(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        for Event { stamp, value: (key, (Slice(_, window), count, partial)), .. } in
            turn.take::<(K, Partial<A::Accumulator>)>(0)
        {
            if self.grid.end_of(window) > turn.previous_watermark {
                self.aggregate.merge(self.open.get_mut(window, key), &partial);
            } else {
                missed(turn, stamp, count, &Windowed::on_time(key, self.grid.span_of(window), partial))?;
            }
        }
        let mut rows = Rows::new();
        for _ in 0..RESULTS_PER_TURN {
            let due = self.next_due(turn.watermark).and_then(|_| self.open.pop_first());
            let Some((window, key, accumulator)) = due else { break };
            let span = self.grid.span_of(window);
            let stamp = rows.stamp(&key, span)?;
            rows.push(turn, &*self.aggregate, stamp, Windowed::on_time(key, span, &accumulator))?;
        }
        rows.emit(turn);
        hold_back(turn, &self.grid, self.next_due(turn.watermark));
        Ok(())
    }

    fn tables(&mut self) -> Vec<&mut dyn Table> {
        vec![&mut self.open]
    }
}
