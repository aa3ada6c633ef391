use redbrook_core::Cause;

use super::{Aggregate, Parts, Unmerge};
use crate::event::Stamp;

/// An aggregate whose output goes through a function.
pub(crate) struct Mapped<A, From, To> {
    pub aggregate: A,
    pub map: fn(From) -> Result<To, Cause>,
}

impl<T, A: Aggregate<T>, To: Send + 'static> Aggregate<T> for Mapped<A, A::Output, To> {
    type Accumulator = A::Accumulator;
    type Output = To;

    fn start(&self) -> A::Accumulator {
        self.aggregate.start()
    }

    fn add(&self, accumulator: &mut A::Accumulator, record: &T, stamp: Stamp) {
        self.aggregate.add(accumulator, record, stamp);
    }

    fn merge(&self, accumulator: &mut A::Accumulator, other: &A::Accumulator) {
        self.aggregate.merge(accumulator, other);
    }

    fn finish(&self, accumulator: &A::Accumulator) -> Result<To, Cause> {
        self.aggregate.finish(accumulator).and_then(self.map)
    }

    /// Only windows use a function that can fail.
    fn admit(&self, accumulator: &A::Accumulator, record: &T, stamp: Stamp) -> Result<(), Cause> {
        self.aggregate.admit(accumulator, record, stamp)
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
