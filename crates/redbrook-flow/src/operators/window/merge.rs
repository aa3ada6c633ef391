//! The half of a tumbling window that runs after the shuffle: it merges accumulators, and gives results.

use std::sync::Arc;

use redbrook_core::Result;

use super::Windowed;
use super::combine::Partial;
use super::grid::{Grid, Slice};
use super::rows::{Rows, hold_back, missed};
use crate::aggregate::Aggregate;
use crate::data::Key;
use crate::event::Event;
use crate::operators::contract::{Operator, RESULTS_PER_TURN, Turn};
use crate::state::{Accumulators, Agenda, Table};

pub(crate) struct Merge<K, T, A: Aggregate<T>> {
    grid: Grid,
    aggregate: Arc<A>,
    /// By the window's number.
    open: Accumulators<K, i64, T, A>,
    /// `open`, in the order of closing.
    agenda: Agenda<i64>,
}

impl<K: Key, T: 'static, A: Aggregate<T>> Merge<K, T, A> {
    pub(crate) fn new(grid: Grid, aggregate: Arc<A>) -> Self {
        Self { grid, open: Accumulators::new(aggregate.clone()), aggregate, agenda: Agenda::default() }
    }

    fn add(&mut self, window: i64, key: K, partial: &A::Accumulator) {
        let id = self.open.find(&key);
        if let Some(accumulator) = id.and_then(|id| self.open.get_mut_at(id, &window)) {
            return self.aggregate.merge(accumulator, partial);
        }
        let mut accumulator = self.aggregate.start();
        self.aggregate.merge(&mut accumulator, partial);
        let id = self.open.add(id, key, window, accumulator);
        self.agenda.add(self.grid.end_of(window), id, window);
    }
}

impl<K: Key, T: 'static, A: Aggregate<T>> Operator for Merge<K, T, A> {
    fn run(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        let mut partials = turn.take::<(K, Partial<A::Accumulator>)>(0).into_iter();
        while let Some(Event { stamp, value: (key, (Slice(_, window), count, partial)), .. }) =
            self.open.next_of(&mut partials, |partial| &partial.value.0)
        {
            if self.grid.end_of(window) > turn.previous_watermark {
                self.add(window, key, &partial);
            } else {
                missed(turn, stamp, count, &Windowed::on_time(key, self.grid.span_of(window), partial))?;
            }
        }
        let mut rows = Rows::new();
        for _ in 0..RESULTS_PER_TURN {
            let Some((_, key, window)) = self.agenda.pop_due(turn.watermark, &self.open) else { break };
            let Some((key, accumulator)) = self.open.remove_at(key, &window) else { continue };
            let span = self.grid.span_of(window);
            let stamp = rows.stamp(&key, span)?;
            rows.push(turn, &*self.aggregate, stamp, Windowed::on_time(key, span, &accumulator))?;
        }
        rows.emit(turn);
        hold_back(turn, &self.grid, self.agenda.due(turn.watermark));
        Ok(())
    }

    fn tables(&mut self) -> Vec<&mut dyn Table> {
        vec![&mut self.open]
    }

    fn restored(&mut self) -> Result<()> {
        for (key, _, windows) in self.open.iter() {
            windows.range(..).for_each(|(&window, _)| self.agenda.add(self.grid.end_of(window), key, window));
        }
        Ok(())
    }
}
