//! What the operators ask of the functions that they compute.

use std::collections::VecDeque;
use std::hash::Hash;
use std::ops::Range;
use std::time::Duration;

use redbrook_core::Cause;

use crate::aggregate::Parts;
use crate::data::Data;
use crate::state::Partition;

/// Gives a row's result from the rows of its partition.
pub trait WindowFunction<T>: Send + Sync + 'static {
    /// What is added to the row.
    type Output: Data + Clone + Eq + Hash;
    /// What it keeps for a partition from one row to the next, such as the accumulator of the last frame.
    type Memo: Data + Clone + Default;

    /// A row that has no result is left out. An error makes a dead letter of it.
    fn result(
        &self,
        rows: &Partition<'_, T>,
        index: usize,
        memo: &mut Self::Memo,
    ) -> Result<Option<Self::Output>, Cause>;
}

/// A function whose results follow changes. Its memo is not stored.
pub trait Revise<T>: WindowFunction<T> {
    /// Notes that a row has come to this index or, with the weight -1, has left it.
    fn note(&self, memo: &mut Self::Memo, index: usize, row: &T, weight: i64);

    /// The rows whose results may differ since the last call. After a restore it is called with no changes.
    fn affected(&self, rows: &Partition<'_, T>, changes: &[Changed<T>], memo: &mut Self::Memo) -> Affected;

    /// Drops what is not worth its memory until the partition's next change.
    fn rest(&self, _memo: &mut Self::Memo) {}
}

/// A function whose results are given once each, in order.
pub trait Settle<T>: WindowFunction<T> {
    /// The first row that results from the index `next` on can need. The row before `next` is still there.
    fn first_needed(&self, rows: &Partition<'_, T>, next: usize, memo: &Self::Memo) -> usize;

    /// How long after its last row a partition has no bearing on later ones, if that ever is so.
    fn lifetime(&self) -> Option<Duration>;

    /// What a commit must write of a memo: all that the rows which are needed do not give back.
    fn parts(&self, memo: &mut Self::Memo) -> Parts<Self::Memo>;

    /// Adds a piece of growth to a restored head, or a whole memo to a new one.
    fn merge(&self, memo: &mut Self::Memo, other: &Self::Memo);

    /// See [`Aggregate::is_worth_rewriting`](crate::Aggregate::is_worth_rewriting).
    fn is_worth_rewriting(&self, _memo: &Self::Memo) -> bool {
        false
    }
}

/// A row that has come or gone.
pub struct Changed<T> {
    /// The row.
    pub row: T,
    /// Where its new copies are. For one that has gone it is empty, and where that would be.
    pub at: Range<usize>,
}

/// The rows whose results are worked out again, beside those that are new.
#[derive(Default)]
pub struct Affected {
    /// Rows near the changes. The ranges may overlap. An empty one only divides `far`.
    pub near: Vec<Range<usize>>,
    /// Rows that a change reaches from any distance. `near` and the changes divide them into stretches.
    pub far: Range<usize>,
    /// Whether a result that is as it was shows that those in the rest of its stretch are too.
    pub is_steady: bool,
}

/// Rows that are worked out one after another.
pub(super) struct Stretch {
    pub rows: Range<usize>,
    /// Whether the first result that is as it was ends it.
    pub is_steady: bool,
}

impl Affected {
    /// The rows in order, each once.
    pub(super) fn stretches(self) -> VecDeque<Stretch> {
        let Self { mut near, far, is_steady } = self;
        near.sort_unstable_by_key(|rows| rows.start);
        let (mut stretches, mut next) = (VecDeque::new(), 0);
        for rows in near.into_iter().chain(std::iter::once(far.end..far.end)) {
            let gap = Stretch { rows: next.max(far.start)..rows.start.min(far.end), is_steady };
            let own = Stretch { rows: next.max(rows.start)..rows.end, is_steady: false };
            stretches.extend([gap, own].into_iter().filter(|stretch| !stretch.rows.is_empty()));
            next = next.max(rows.end);
        }
        stretches
    }
}

/// Keeps `rows` on the same rows when one comes to `index`, or leaves it. Says whether that one is among them.
pub fn follow(rows: &mut Range<usize>, index: usize, weight: i64) -> bool {
    let is_before = if weight > 0 { index <= rows.start } else { index < rows.start };
    let is_among = !is_before && index < rows.end;
    let shifted =
        |bound: usize, moves| if moves { bound.wrapping_add_signed(weight as isize) } else { bound };
    *rows = shifted(rows.start, is_before)..shifted(rows.end, is_before || is_among);
    is_among
}
