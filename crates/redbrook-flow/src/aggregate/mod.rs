//! Aggregates: what a window makes of its records.
//!
//! A tuple of aggregates is an aggregate, whose output is the tuple of their outputs.

mod basic;
mod mapped;
mod number;
pub mod sketch;
mod sketched;
mod tuple;

pub use basic::{avg, count, filtered, max, min, reduce, sum};
pub(crate) use mapped::Mapped;
pub use number::Number;
use redbrook_core::Cause;
pub use sketch::Counted;
pub use sketched::{
    Visits, approx_count_distinct, approx_quantile, approx_quantiles, approx_visits, count_distinct, first,
    last, top_k, visits,
};

use crate::data::Data;
use crate::event::Stamp;

/// An aggregate that can take records back.
#[doc(hidden)]
pub trait Retract<T>: Aggregate<T> {
    /// Adds so many copies of a record, or with a negative `weight` takes them back. An accumulator may be given the
    /// retraction of a record that another has, and the two cancel when they are merged.
    fn add_weighted(&self, accumulator: &mut Self::Accumulator, record: &T, weight: i64, stamp: Stamp);
}

/// Folds records into an accumulator that can be merged and stored.
///
/// Records are added where they are read, and only accumulators cross the shuffle. So the result must not depend
/// on the order of adding, nor on how records were divided between accumulators. Where order matters, use the
/// [`Stamp`].
///
/// ```
/// # use redbrook_core::Cause;
/// # use redbrook_flow::{Aggregate, Stamp};
/// /// Which of 64 flags were ever set.
/// struct AnyFlags;
///
/// impl Aggregate<u64> for AnyFlags {
///     type Accumulator = u64;
///     type Output = u64;
///
///     fn start(&self) -> u64 { 0 }
///     fn add(&self, seen: &mut u64, flags: &u64, _: Stamp) { *seen |= flags }
///     fn merge(&self, seen: &mut u64, other: &u64) { *seen |= other }
///     fn finish(&self, seen: &u64) -> Result<u64, Cause> { Ok(*seen) }
/// }
/// ```
pub trait Aggregate<T>: Send + Sync + 'static {
    /// What it keeps for one key and window.
    type Accumulator: Data + Clone;
    /// What it gives.
    type Output: Send + 'static;

    /// The accumulator of no records.
    fn start(&self) -> Self::Accumulator;

    /// Adds a record.
    fn add(&self, accumulator: &mut Self::Accumulator, record: &T, stamp: Stamp);

    /// Adds the records of `other`.
    fn merge(&self, accumulator: &mut Self::Accumulator, other: &Self::Accumulator);

    /// The result so far. An error, such as an overflow, sends the accumulator to the dead letters.
    fn finish(&self, accumulator: &Self::Accumulator) -> Result<Self::Output, Cause>;

    /// Fails if [`finish`](Self::finish) would, once the record was added. A running aggregate then rejects the record,
    /// and stays as it was. The default tries it on a copy, so give a quicker answer where accumulators are large.
    fn admit(&self, accumulator: &Self::Accumulator, record: &T, stamp: Stamp) -> Result<(), Cause> {
        let mut copy = accumulator.clone();
        self.add(&mut copy, record, stamp);
        self.finish(&copy).map(drop)
    }

    /// For an accumulator that grows with its input, such as a set: what a commit must write now. With `None`, the
    /// default, each commit that changes the accumulator writes all of it.
    fn parts(&self, _accumulator: &mut Self::Accumulator) -> Option<Parts<Self::Accumulator>> {
        None
    }

    /// Whether the [`parts`](Self::parts) given so far are much larger than the accumulator, as when they cancel. A commit
    /// then drops them, and stores instead a new accumulator into which this one was merged.
    fn is_worth_rewriting(&self, _accumulator: &Self::Accumulator) -> bool {
        false
    }

    /// Whether a hopping window should keep one accumulator, and [`unmerge`](Self::unmerge) each slice that leaves it.
    /// That pays where accumulators are large, since the other way merges several of a window's size for each row.
    fn can_unmerge(&self) -> Unmerge {
        Unmerge::No
    }

    /// Takes out exactly the records of `other`, which was [merged](Self::merge) into `accumulator` before.
    fn unmerge(&self, _accumulator: &mut Self::Accumulator, _other: &Self::Accumulator) {}

    /// For one that unmerges [partly](Unmerge::Partly): a copy with only the parts that cannot be unmerged.
    fn remainder(&self, accumulator: &Self::Accumulator) -> Self::Accumulator {
        accumulator.clone()
    }

    /// Replaces those parts with the ones in `remainder`.
    fn set_remainder(&self, accumulator: &mut Self::Accumulator, remainder: Self::Accumulator) {
        *accumulator = remainder;
    }

    /// Finds a mistake in its settings, which the job then reports before anything runs.
    fn check(&self) -> Result<(), Cause> {
        Ok(())
    }
}

/// Whether an aggregate can [`unmerge`](Aggregate::unmerge).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unmerge {
    /// It can, and gains nothing by it.
    Possible,
    /// It can, and should.
    Wanted,
    /// It cannot.
    No,
    /// It has parts that should, and parts that cannot, which `unmerge` leaves as they are.
    Partly,
}

impl Unmerge {
    /// The answer of two aggregates together.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Wanted, Self::No) | (Self::No, Self::Wanted) => Self::Partly,
            _ => self.max(other),
        }
    }
}

/// An accumulator, divided for storing. Merging the last `head` with every `growth` so far must give it back.
#[derive(Clone, Debug)]
pub struct Parts<A> {
    /// The small part, which is written every time.
    pub head: A,
    /// What has been added since the last call, if anything. It is written once.
    pub growth: Option<A>,
}
