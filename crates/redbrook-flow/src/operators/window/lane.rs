//! One key's slices of a hopping window, merged into rows at a cost that does not grow with the number of panes.
//!
//! Slices that are in the current window form a queue, kept as two stacks. The older ones have a running merge
//! from the newest of them back, so dropping the oldest is a pop. The newer ones share one accumulator. A row is
//! the two together, and when the older ones run out, the newer ones take their place. All of it is derived from
//! the stored slices.
//!
//! An aggregate that wants to be [unmerged](Aggregate::unmerge) has no older ones: all share one accumulator.

use std::borrow::Cow;
use std::collections::{BTreeSet, VecDeque};

use super::grid::Slice;
use crate::aggregate::{Aggregate, Unmerge};

pub(super) struct Lane<C> {
    /// Slices whose first window is still to come. Only these can gain records.
    ahead: BTreeSet<Slice>,
    /// The rest, in the order of their last windows.
    current: VecDeque<Slice>,
    /// For each older slice, newest first: its last window, and its records with those of the entries before it.
    older: Vec<(i64, C)>,
    newer: Option<C>,
}

impl<C: Clone> Lane<C> {
    pub(super) fn insert(&mut self, slice: Slice) {
        self.ahead.insert(slice);
    }

    /// The first window after `window` that has records.
    pub(super) fn next_after(&self, window: i64) -> Option<i64> {
        if self.current.is_empty() { self.ahead.first().map(|slice| slice.0) } else { Some(window + 1) }
    }

    /// The accumulator of `window`, which is the next that has records.
    pub(super) fn merge<'a, T>(
        &mut self,
        window: i64,
        aggregate: &impl Aggregate<T, Accumulator = C>,
        stored: impl Fn(Slice) -> Option<&'a C>,
    ) -> Cow<'_, C>
    where
        C: 'a,
    {
        if aggregate.can_unmerge() == Unmerge::Wanted {
            let all = self.newer.get_or_insert_with(|| aggregate.start());
            while let Some(slice) = self.ahead.first().copied().filter(|slice| slice.0 <= window) {
                self.ahead.pop_first();
                self.current.insert(self.current.partition_point(|other| other.1 <= slice.1), slice);
                stored(slice).into_iter().for_each(|slice| aggregate.merge(all, slice));
            }
            return Cow::Borrowed(all);
        }
        let with = |so_far: Option<C>, next: Option<&C>| match (so_far, next) {
            (Some(mut so_far), Some(next)) => {
                aggregate.merge(&mut so_far, next);
                so_far
            }
            (so_far, next) => so_far.or_else(|| next.cloned()).unwrap_or_else(|| aggregate.start()),
        };
        while let Some(slice) = self.ahead.first().copied().filter(|slice| slice.0 <= window) {
            self.ahead.pop_first();
            self.current.insert(self.current.partition_point(|other| other.1 <= slice.1), slice);
            if self.older.first().is_some_and(|&(last, _)| last <= slice.1) {
                self.newer = Some(with(self.newer.take(), stored(slice)));
            } else {
                // It missed its first windows, and must leave before some of the older ones.
                self.older.clear();
            }
        }
        if self.older.is_empty() {
            self.newer = None;
            for &slice in self.current.iter().rev() {
                let merged = with(self.older.last().map(|(_, merged)| merged.clone()), stored(slice));
                self.older.push((slice.1, merged));
            }
        }
        let mut oldest = None;
        while let Some((_, merged)) = self.older.pop_if(|(last, _)| *last <= window) {
            oldest.get_or_insert(merged);
        }
        Cow::Owned(with(
            oldest.or_else(|| self.older.last().map(|(_, merged)| merged.clone())),
            self.newer.as_ref(),
        ))
    }

    /// Hears that a spent slice with this accumulator is gone.
    pub(super) fn forget<T>(&mut self, slice: &C, aggregate: &impl Aggregate<T, Accumulator = C>) {
        if let Some(all) = self.newer.as_mut().filter(|_| aggregate.can_unmerge() == Unmerge::Wanted) {
            aggregate.unmerge(all, slice);
        }
    }

    /// Takes a slice that is in no window after `window`, once that is merged.
    pub(super) fn pop_spent(&mut self, window: i64) -> Option<Slice> {
        self.current.pop_front_if(|slice| slice.1 <= window)
    }
}

impl<C> Default for Lane<C> {
    fn default() -> Self {
        Self { ahead: BTreeSet::new(), current: VecDeque::new(), older: Vec::new(), newer: None }
    }
}
