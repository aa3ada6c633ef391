//! One key's slices of a hopping window, merged into rows at a cost that does not grow with the number of panes.
//!
//! Slices that are in the current window form a queue, kept as two stacks. The older ones have a running merge
//! from the newest of them back, so dropping the oldest is a pop. The newer ones share one accumulator. A row is
//! the two together, and when the older ones run out, the newer ones take their place. All of it is derived from
//! the stored slices.
//!
//! The stacks copy an accumulator for each slice and each row, which is too dear for one that grows, such as a set. An
//! aggregate that wants to be [unmerged](Aggregate::unmerge) has a single accumulator instead, which slices enter and
//! leave. One that wants that only in part has both, and the stacks hold just its other parts.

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
    /// All current slices, for an aggregate that unmerges.
    all: Option<C>,
    /// The size of the largest accumulator that came. Thousands of rows may each hold a copy of a value in it.
    pub largest: usize,
}

impl<C: Clone> Lane<C> {
    pub(super) fn insert(&mut self, slice: Slice, bytes: usize) {
        self.ahead.insert(slice);
        self.largest = self.largest.max(bytes);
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
        let unmerge = aggregate.can_unmerge();
        let stacked = |slice| match unmerge {
            Unmerge::Partly => stored(slice).map(|whole| Cow::Owned(aggregate.remainder(whole))),
            _ => stored(slice).map(Cow::Borrowed),
        };
        while let Some(slice) = self.ahead.first().copied().filter(|slice| slice.0 <= window) {
            self.ahead.pop_first();
            self.current.insert(self.current.partition_point(|other| other.1 <= slice.1), slice);
            if let (Unmerge::Wanted | Unmerge::Partly, Some(whole)) = (unmerge, stored(slice)) {
                aggregate.merge(self.all.get_or_insert_with(|| aggregate.start()), whole);
            }
            if self.older.first().is_some_and(|&(last, _)| last <= slice.1) {
                self.newer = Some(merged(aggregate, self.newer.take(), stacked(slice)));
            } else {
                // It missed its first windows, and must leave before some of the older ones.
                self.older.clear();
            }
        }
        let rest = match unmerge {
            Unmerge::No | Unmerge::Possible => {
                return Cow::Owned(self.pop_stacks(window, aggregate, stacked));
            }
            Unmerge::Partly => Some(self.pop_stacks(window, aggregate, stacked)),
            Unmerge::Wanted => None,
        };
        let all = self.all.get_or_insert_with(|| aggregate.start());
        rest.into_iter().for_each(|rest| aggregate.set_remainder(all, rest));
        Cow::Borrowed(all)
    }

    /// The two stacks together. What is in no later window leaves them.
    fn pop_stacks<'a, T>(
        &mut self,
        window: i64,
        aggregate: &impl Aggregate<T, Accumulator = C>,
        stacked: impl Fn(Slice) -> Option<Cow<'a, C>>,
    ) -> C
    where
        C: 'a,
    {
        if self.older.is_empty() {
            self.newer = None;
            for &slice in self.current.iter().rev() {
                let so_far = self.older.last().map(|(_, so_far)| so_far.clone());
                self.older.push((slice.1, merged(aggregate, so_far, stacked(slice))));
            }
        }
        let mut oldest = None;
        while let Some((_, so_far)) = self.older.pop_if(|(last, _)| *last <= window) {
            oldest.get_or_insert(so_far);
        }
        let older = oldest.or_else(|| self.older.last().map(|(_, so_far)| so_far.clone()));
        merged(aggregate, older, self.newer.as_ref().map(Cow::Borrowed))
    }

    /// Hears that a spent slice with this accumulator is gone.
    pub(super) fn forget<T>(&mut self, slice: &C, aggregate: &impl Aggregate<T, Accumulator = C>) {
        if let Some(all) = &mut self.all {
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
        Self {
            ahead: BTreeSet::new(),
            current: VecDeque::new(),
            older: Vec::new(),
            newer: None,
            all: None,
            largest: 0,
        }
    }
}

fn merged<T, A: Aggregate<T>>(
    aggregate: &A,
    so_far: Option<A::Accumulator>,
    next: Option<Cow<'_, A::Accumulator>>,
) -> A::Accumulator {
    match (so_far, next) {
        (Some(mut so_far), Some(next)) => {
            aggregate.merge(&mut so_far, &next);
            so_far
        }
        (so_far, next) => so_far.or_else(|| next.map(Cow::into_owned)).unwrap_or_else(|| aggregate.start()),
    }
}
