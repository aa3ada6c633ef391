//! The half of a tumbling window that runs after the shuffle: it merges accumulators, and gives results.

use std::collections::BTreeSet;
use std::sync::Arc;

use redbrook_core::{Result, Timestamp};

use super::Windowed;
use super::combine::Partial;
use super::grid::{Grid, Slice};
use super::rows::{Rows, hold_back, missed};
use crate::aggregate::Aggregate;
use crate::data::Key;
use crate::event::Event;
use crate::operators::contract::{Operator, RESULTS_PER_TURN, Turn};
use crate::state::{Accumulators, Table};

pub(crate) struct Merge<K, T, A: Aggregate<T>> {
    grid: Grid,
    aggregate: Arc<A>,
    /// By the window's number.
    open: Accumulators<i64, K, T, A>,
    /// `open`, in the order of closing.
    agenda: BTreeSet<(i64, K)>,
}

impl<K: Key, T: 'static, A: Aggregate<T>> Merge<K, T, A> {
    pub(crate) fn new(grid: Grid, aggregate: Arc<A>) -> Self {
        Self { grid, open: Accumulators::new(aggregate.clone()), aggregate, agenda: BTreeSet::new() }
    }

    fn add(&mut self, window: i64, key: K, partial: &A::Accumulator) {
        let known = self.open.len();
        self.aggregate.merge(self.open.get_mut(window, key.clone()), partial);
        if self.open.len() > known {
            self.agenda.insert((window, key));
        }
    }

    /// The end of the next window, if the watermark has reached it.
    fn next_due(&self, watermark: Timestamp) -> Option<Timestamp> {
        self.agenda.first().map(|&(window, _)| self.grid.end_of(window)).filter(|&end| end <= watermark)
    }
}

impl<K: Key, T: 'static, A: Aggregate<T>> Operator for Merge<K, T, A> {
    fn run(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        for Event { stamp, value: (key, (Slice(_, window), count, partial)), .. } in
            turn.take::<(K, Partial<A::Accumulator>)>(0)
        {
            if self.grid.end_of(window) > turn.previous_watermark {
                self.add(window, key, &partial);
            } else {
                missed(turn, stamp, count, &Windowed::on_time(key, self.grid.span_of(window), partial))?;
            }
        }
        let mut rows = Rows::new();
        for _ in 0..RESULTS_PER_TURN {
            let due = self.next_due(turn.watermark).and_then(|_| self.agenda.pop_first());
            let Some((window, key)) = due else { break };
            let accumulator = self.open.remove(window, key.clone()).unwrap_or_else(|| self.aggregate.start());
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

    fn restored(&mut self) -> Result<()> {
        self.agenda = self.open.ids().cloned().collect();
        Ok(())
    }
}
