//! The half of a hopping window that runs after the shuffle. It stores each slice once, however many windows share it.

use std::collections::BTreeSet;
use std::sync::Arc;

use redbrook_core::{Result, Timestamp};

use super::Windowed;
use super::combine::Partial;
use super::grid::{Grid, Slice};
use super::lane::Lane;
use super::rows::{Rows, hold_back, missed};
use crate::aggregate::Aggregate;
use crate::data::{self, Key};
use crate::event::Event;
use crate::operators::contract::{Operator, Quota, Turn};
use crate::state::{Accumulators, Table, Values};

pub(crate) struct Slide<K, T, A: Aggregate<T>> {
    grid: Grid,
    aggregate: Arc<A>,
    slices: Accumulators<K, Slice, T, A>,
    /// The window of each key's next row.
    next: Values<K, i64>,
    /// `next`, in order.
    agenda: BTreeSet<(i64, K)>,
    lanes: foldhash::HashMap<K, Lane<A::Accumulator>>,
}

impl<K: Key, T: 'static, A: Aggregate<T>> Slide<K, T, A> {
    pub(crate) fn new(grid: Grid, aggregate: Arc<A>) -> Self {
        Self {
            grid,
            slices: Accumulators::new(aggregate.clone()),
            aggregate,
            next: Values::default(),
            agenda: BTreeSet::new(),
            lanes: foldhash::HashMap::default(),
        }
    }

    fn add(&mut self, key: K, slice: Slice, partial: &A::Accumulator) {
        let next = self.next.get(&key).copied();
        if next.is_none_or(|next| slice.0 < next) {
            if let Some(next) = next {
                self.agenda.remove(&(next, key.clone()));
            }
            self.schedule(key.clone(), slice.0);
        }
        self.lanes.entry(key.clone()).or_default().insert(slice, data::size_of(&(&key, &partial)));
        self.slices.merge(&key, &slice, partial);
    }

    fn schedule(&mut self, key: K, window: i64) {
        self.next.insert(key.clone(), window);
        self.agenda.insert((window, key));
    }

    /// Gives the row of a key's next window, which is then closed.
    fn close(
        &mut self,
        key: K,
        window: i64,
        rows: &mut Rows<K, A::Output>,
        quota: &mut Quota,
        turn: &mut Turn<'_>,
    ) -> Result<()> {
        let (lane, span) = (self.lanes.entry(key.clone()).or_default(), self.grid.span_of(window));
        quota.spend(lane.largest);
        let merged = lane.merge(window, &*self.aggregate, |slice| self.slices.get(&key, &slice));
        let stamp = rows.stamp(&key, span)?;
        rows.push(turn, &*self.aggregate, stamp, Windowed::on_time(key.clone(), span, &*merged))?;
        while let Some(slice) = lane.pop_spent(window) {
            if let Some(spent) = self.slices.remove(&key, &slice) {
                lane.forget(&spent, &*self.aggregate);
            }
        }
        match lane.next_after(window) {
            Some(next) => self.schedule(key, next),
            None => {
                self.lanes.remove(&key);
                self.next.remove(&key);
            }
        }
        Ok(())
    }

    /// The end of the next window, if the watermark has reached it.
    fn next_due(&self, watermark: Timestamp) -> Option<Timestamp> {
        self.agenda.first().map(|&(window, _)| self.grid.end_of(window)).filter(|&end| end <= watermark)
    }
}

impl<K: Key, T: 'static, A: Aggregate<T>> Operator for Slide<K, T, A> {
    fn run(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        let first_open = self.grid.first_open(turn.previous_watermark);
        for Event { stamp, value: (key, (Slice(first, last), count, partial)), .. } in
            turn.take::<(K, Partial<A::Accumulator>)>(0)
        {
            if first_open <= last {
                self.add(key, Slice(first.max(first_open), last).checked()?, &partial);
            } else {
                missed(turn, stamp, count, &Windowed::on_time(key, self.grid.span_of(last), partial))?;
            }
        }
        let (mut rows, mut quota) = (Rows::new(), Quota::new(turn, 0));
        while !quota.is_spent() {
            let due = self.next_due(turn.watermark).and_then(|_| self.agenda.pop_first());
            let Some((window, key)) = due else { break };
            self.close(key, window, &mut rows, &mut quota, turn)?;
        }
        rows.emit(turn);
        hold_back(turn, &self.grid, self.next_due(turn.watermark));
        Ok(())
    }

    fn tables(&mut self) -> Vec<&mut dyn Table> {
        vec![&mut self.slices, self.next.table()]
    }

    fn restored(&mut self) -> Result<()> {
        for (_, key, slices) in self.slices.iter() {
            let lane = self.lanes.entry(key.clone()).or_default();
            for (slice, _) in slices.range(..) {
                lane.insert(slice.checked()?, data::size_of(&(key, self.slices.get(key, slice))));
            }
        }
        self.agenda = self.lanes.keys().filter_map(|key| Some((*self.next.get(key)?, key.clone()))).collect();
        Ok(())
    }
}
