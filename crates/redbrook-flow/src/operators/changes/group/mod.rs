//! Groups that are kept up to date: `combine` before the shuffle, and `merge` or `distinct` after it.

pub(crate) mod combine;
pub(crate) mod distinct;
pub(crate) mod merge;

use redbrook_core::Cause;
use serde::Serialize;

use crate::Weighted;
use crate::aggregate::{Aggregate, Parts, Retract};
use crate::data::Key;
use crate::event::Stamp;

/// How records are grouped, and how a group's row is made.
///
/// A row is taken back by making it again, so an accumulator must give the same output after it was stored, and equal
/// outputs the same row.
pub trait GroupBy<T>: Retract<T, Output: PartialEq> {
    /// What a group's records share.
    type Key: Key;
    /// What a group gives.
    type Row: Serialize + Send + 'static;

    /// The key of a record's group.
    fn key(&self, record: &T) -> Self::Key;

    /// The key of all records, if they make one group. That has a row even when it has no records.
    fn only_key(&self) -> Option<Self::Key>;

    /// The row of a group.
    fn row(&self, key: &Self::Key, output: &Self::Output) -> Result<Self::Row, Cause>;

    /// What the dead letters show of a group that has no row.
    fn describe(&self, key: &Self::Key) -> Self::Row;

    /// About how many bytes an output has.
    fn size_of(&self, output: &Self::Output) -> usize;
}

/// A number of records, or the change in it, and their accumulator.
pub(crate) type Counted<A> = (i64, A);

/// Counts a group's records beside its accumulator, to tell when none is left.
pub(crate) struct Counting<G>(pub G);

impl<T, G: Retract<T>> Aggregate<Weighted<T>> for Counting<G> {
    type Accumulator = Counted<G::Accumulator>;
    type Output = G::Output;

    fn start(&self) -> Self::Accumulator {
        (0, self.0.start())
    }

    #[inline]
    fn add(&self, (records, accumulator): &mut Self::Accumulator, change: &Weighted<T>, stamp: Stamp) {
        *records = records.wrapping_add(change.weight);
        self.0.add_weighted(accumulator, &change.row, change.weight, stamp);
    }

    #[inline]
    fn merge(&self, (records, accumulator): &mut Self::Accumulator, other: &Self::Accumulator) {
        *records = records.wrapping_add(other.0);
        self.0.merge(accumulator, &other.1);
    }

    fn finish(&self, (_, accumulator): &Self::Accumulator) -> Result<G::Output, Cause> {
        self.0.finish(accumulator)
    }

    fn parts(&self, (records, accumulator): &mut Self::Accumulator) -> Option<Parts<Self::Accumulator>> {
        let Parts { head, growth } = self.0.parts(accumulator)?;
        Some(Parts { head: (*records, head), growth: growth.map(|growth| (0, growth)) })
    }

    fn is_worth_rewriting(&self, (_, accumulator): &Self::Accumulator) -> bool {
        self.0.is_worth_rewriting(accumulator)
    }
}
