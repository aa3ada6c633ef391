//! Count, sum, mean, least and greatest. A function that returns `None` skips the record, as SQL skips nulls.

use std::cmp::Ordering;
use std::marker::PhantomData;

use redbrook_core::Cause;

use super::{Aggregate, Number, Parts, Unmerge};
use crate::data::Data;
use crate::event::Stamp;

/// The number of records.
pub fn count<T>() -> impl Aggregate<T, Output = u64> {
    Count
}

/// The sum of a number in each record. A result too large for `N` goes to the dead letters.
pub fn sum<T, N: Number>(value: impl Fn(&T) -> N + Send + Sync + 'static) -> impl Aggregate<T, Output = N> {
    Total {
        value: move |record: &T| Some(value(record)),
        finish: |_, total| N::narrow(total),
        number: PhantomData,
    }
}

/// The mean of the numbers that `value` finds, or `None` if it finds none.
pub fn avg<T, N: Number>(
    value: impl Fn(&T) -> Option<N> + Send + Sync + 'static,
) -> impl Aggregate<T, Output = Option<f64>> {
    let finish = |count, total| Ok((count > 0).then(|| N::approximate(total) / count as f64));
    Total { value, finish, number: PhantomData }
}

/// The least of the values that `value` finds, or `None` if it finds none. It skips NaN.
pub fn min<T, V: Data + Clone + PartialOrd>(
    value: impl Fn(&T) -> Option<V> + Send + Sync + 'static,
) -> impl Aggregate<T, Output = Option<V>> {
    extreme(value, Ordering::Less)
}

/// The greatest of the values that `value` finds, or `None` if it finds none. It skips NaN.
pub fn max<T, V: Data + Clone + PartialOrd>(
    value: impl Fn(&T) -> Option<V> + Send + Sync + 'static,
) -> impl Aggregate<T, Output = Option<V>> {
    extreme(value, Ordering::Greater)
}

/// All records combined into one, two at a time and in any order. It is `None` only if there are none.
pub fn reduce<T: Data + Clone>(
    combine: impl Fn(T, T) -> T + Send + Sync + 'static,
) -> impl Aggregate<T, Output = Option<T>> {
    Reduce { value: |record: &T| Some(record.clone()), combine }
}

/// An aggregate of only the records for which `keep` is true.
pub fn filtered<T, A: Aggregate<T>>(
    aggregate: A,
    keep: impl Fn(&T) -> bool + Send + Sync + 'static,
) -> impl Aggregate<T, Output = A::Output> {
    Filtered { aggregate, keep }
}

fn extreme<T, V: Data + Clone + PartialOrd>(
    value: impl Fn(&T) -> Option<V> + Send + Sync + 'static,
    wanted: Ordering,
) -> impl Aggregate<T, Output = Option<V>> {
    Reduce {
        value: move |record: &T| value(record).filter(|value| value.partial_cmp(value).is_some()),
        combine: move |best: V, next: V| if next.partial_cmp(&best) == Some(wanted) { next } else { best },
    }
}

struct Count;

impl<T> Aggregate<T> for Count {
    type Accumulator = u64;
    type Output = u64;

    fn start(&self) -> u64 {
        0
    }

    fn add(&self, count: &mut u64, _: &T, _: Stamp) {
        *count += 1;
    }

    fn merge(&self, count: &mut u64, other: &u64) {
        *count += other;
    }

    fn finish(&self, count: &u64) -> Result<u64, Cause> {
        Ok(*count)
    }

    fn can_unmerge(&self) -> Unmerge {
        Unmerge::Possible
    }

    fn unmerge(&self, count: &mut u64, other: &u64) {
        *count -= other;
    }
}

struct Total<V, N: Number, O> {
    value: V,
    finish: fn(u64, N::Total) -> Result<O, Cause>,
    number: PhantomData<N>,
}

impl<T, V, N: Number, O: Send + 'static> Aggregate<T> for Total<V, N, O>
where
    V: Fn(&T) -> Option<N> + Send + Sync + 'static,
{
    type Accumulator = (u64, N::Total);
    type Output = O;

    fn start(&self) -> Self::Accumulator {
        Default::default()
    }

    fn add(&self, accumulator: &mut Self::Accumulator, record: &T, _: Stamp) {
        if let Some(number) = (self.value)(record) {
            self.merge(accumulator, &(1, number.widen()));
        }
    }

    fn merge(&self, (count, total): &mut Self::Accumulator, other: &Self::Accumulator) {
        *count += other.0;
        *total += other.1;
    }

    fn finish(&self, &(count, total): &Self::Accumulator) -> Result<O, Cause> {
        (self.finish)(count, total)
    }
}

struct Reduce<F, C> {
    value: F,
    combine: C,
}

impl<F, C> Reduce<F, C> {
    fn fold<V>(&self, accumulator: &mut Option<(V,)>, next: Option<V>)
    where
        C: Fn(V, V) -> V,
    {
        *accumulator = match (accumulator.take(), next) {
            (Some((so_far,)), Some(next)) => Some(((self.combine)(so_far, next),)),
            (so_far, next) => so_far.or(next.map(|next| (next,))),
        };
    }
}

impl<T, V: Data + Clone, F, C> Aggregate<T> for Reduce<F, C>
where
    F: Fn(&T) -> Option<V> + Send + Sync + 'static,
    C: Fn(V, V) -> V + Send + Sync + 'static,
{
    /// The tuple keeps a `V` that serialises as null apart from no value at all.
    type Accumulator = Option<(V,)>;
    type Output = Option<V>;

    fn start(&self) -> Self::Accumulator {
        None
    }

    fn add(&self, accumulator: &mut Self::Accumulator, record: &T, _: Stamp) {
        self.fold(accumulator, (self.value)(record));
    }

    fn merge(&self, accumulator: &mut Self::Accumulator, other: &Self::Accumulator) {
        self.fold(accumulator, other.clone().map(|(value,)| value));
    }

    fn finish(&self, accumulator: &Self::Accumulator) -> Result<Option<V>, Cause> {
        Ok(accumulator.clone().map(|(value,)| value))
    }

    fn admit(&self, _: &Self::Accumulator, _: &T, _: Stamp) -> Result<(), Cause> {
        Ok(())
    }
}

struct Filtered<A, F> {
    aggregate: A,
    keep: F,
}

impl<T, A: Aggregate<T>, F: Fn(&T) -> bool + Send + Sync + 'static> Aggregate<T> for Filtered<A, F> {
    type Accumulator = A::Accumulator;
    type Output = A::Output;

    fn start(&self) -> A::Accumulator {
        self.aggregate.start()
    }

    fn add(&self, accumulator: &mut A::Accumulator, record: &T, stamp: Stamp) {
        if (self.keep)(record) {
            self.aggregate.add(accumulator, record, stamp);
        }
    }

    fn merge(&self, accumulator: &mut A::Accumulator, other: &A::Accumulator) {
        self.aggregate.merge(accumulator, other);
    }

    fn finish(&self, accumulator: &A::Accumulator) -> Result<A::Output, Cause> {
        self.aggregate.finish(accumulator)
    }

    fn admit(&self, accumulator: &A::Accumulator, record: &T, stamp: Stamp) -> Result<(), Cause> {
        if (self.keep)(record) { self.aggregate.admit(accumulator, record, stamp) } else { Ok(()) }
    }

    fn parts(&self, accumulator: &mut A::Accumulator) -> Option<Parts<A::Accumulator>> {
        self.aggregate.parts(accumulator)
    }

    fn is_worth_rewriting(&self, accumulator: &A::Accumulator) -> bool {
        self.aggregate.is_worth_rewriting(accumulator)
    }

    fn can_unmerge(&self) -> Unmerge {
        self.aggregate.can_unmerge()
    }

    fn unmerge(&self, accumulator: &mut A::Accumulator, other: &A::Accumulator) {
        self.aggregate.unmerge(accumulator, other);
    }

    fn remainder(&self, accumulator: &A::Accumulator) -> A::Accumulator {
        self.aggregate.remainder(accumulator)
    }

    fn set_remainder(&self, accumulator: &mut A::Accumulator, remainder: A::Accumulator) {
        self.aggregate.set_remainder(accumulator, remainder);
    }

    fn check(&self) -> Result<(), Cause> {
        self.aggregate.check()
    }
}
