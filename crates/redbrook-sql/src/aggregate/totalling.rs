//! A step's aggregates as one aggregate of the typed API.

use std::borrow::Cow;
use std::sync::Arc;

use redbrook_core::Cause;
use redbrook_flow::aggregate::{Parts, Retract, Unmerge};
use redbrook_flow::{Aggregate, GroupBy, Stamp};
use serde::Serialize;
use smallvec::SmallVec;

use super::accumulator::Accumulator;
use super::function::Usage;
use super::member::size_of_value;
use super::{Aggregates, Contribution, Totals};
use crate::projection::Projection;
use crate::value::{Key, Record, Value};

/// Stored pieces may be this much larger than twice what they add up to.
const SLACK_BYTES: usize = 1024;

/// What the aggregates remember of one group, each under its call's id.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(transparent)]
pub(super) struct Accumulators(pub(super) SmallVec<[(u64, Accumulator); 2]>);

pub(super) struct Totalling {
    aggregates: Arc<Aggregates>,
    by: Projection,
    usage: Usage,
    /// Those of no records.
    empty: Accumulators,
    grows: bool,
}

impl Totalling {
    pub(super) fn new(aggregates: Arc<Aggregates>, by: Projection, usage: Usage) -> Self {
        // Only a window's or a running step's state outlives an edit. Other ids can be short.
        let calls = (0..).zip(&aggregates.calls);
        let id = |place, own| if usage == Usage::Appends { own } else { place };
        let empty = Accumulators(
            calls.map(|(place, call)| (id(place, call.id), call.function.start(usage))).collect(),
        );
        let grows = empty.0.iter().any(|(_, accumulator)| accumulator.grows());
        Self { aggregates, by, usage, empty, grows }
    }

    #[inline]
    fn stamp(&self, stamp: Stamp) -> Option<Stamp> {
        self.usage.has_order().then_some(stamp)
    }

    #[inline]
    fn align(&self, accumulators: &mut Accumulators) {
        if !self.is_aligned(accumulators) {
            self.realign(accumulators);
        }
    }

    fn realign(&self, accumulators: &mut Accumulators) {
        if accumulators.0.is_empty() {
            accumulators.0.reserve_exact(self.empty.0.len());
            return accumulators.0.extend(self.empty.0.iter().cloned());
        }
        *accumulators = self.aligned(accumulators).into_owned();
    }

    #[inline]
    fn is_aligned(&self, accumulators: &Accumulators) -> bool {
        accumulators.0.len() == self.empty.0.len()
            && accumulators.0.iter().zip(&self.empty.0).all(|(own, empty)| own.0 == empty.0)
    }

    /// `accumulators` with one accumulator for each call, in order. Only new state, a piece of growth, and state that
    /// an earlier version of the job stored, differ from that.
    fn aligned<'a>(&'a self, accumulators: &'a Accumulators) -> Cow<'a, Accumulators> {
        if self.is_aligned(accumulators) {
            return Cow::Borrowed(accumulators);
        }
        let stored =
            |empty: &'a (u64, _)| accumulators.0.iter().find(|own| own.0 == empty.0).unwrap_or(empty);
        Cow::Owned(Accumulators(self.empty.0.iter().map(stored).cloned().collect()))
    }
}

impl Aggregate<Contribution> for Totalling {
    type Accumulator = Accumulators;
    type Output = Totals;

    fn start(&self) -> Accumulators {
        Accumulators::default()
    }

    #[inline]
    fn add(&self, accumulators: &mut Accumulators, record: &Contribution, stamp: Stamp) {
        self.add_weighted(accumulators, record, 1, stamp);
    }

    fn merge(&self, accumulators: &mut Accumulators, other: &Accumulators) {
        self.align(accumulators);
        if self.is_aligned(other) {
            return accumulators.0.iter_mut().zip(&other.0).for_each(|(own, more)| own.1.merge(&more.1));
        }
        for (id, more) in &other.0 {
            accumulators.0.iter_mut().filter(|own| own.0 == *id).for_each(|own| own.1.merge(more));
        }
    }

    /// The outputs may read the key, so they wait for [`Grouping::row`](super::Grouping::row).
    fn finish(&self, accumulators: &Accumulators) -> Result<Totals, Cause> {
        let (calls, accumulators) = (&self.aggregates.calls, self.aligned(accumulators));
        let mut totals = SmallVec::with_capacity(calls.len());
        for (call, (_, accumulator)) in calls.iter().zip(&accumulators.0) {
            totals.push(accumulator.finish(&call.function).map_err(|fault| call.blame(fault))?);
        }
        Ok(Totals(totals))
    }

    fn admit(&self, accumulators: &Accumulators, record: &Contribution, stamp: Stamp) -> Result<(), Cause> {
        let Aggregates { calls, computes, .. } = &*self.aggregates;
        let (accumulators, mut totals) = (self.aligned(accumulators), Totals::default());
        for ((call, (_, accumulator)), input) in calls.iter().zip(&accumulators.0).zip(&record.inputs.0) {
            if *computes || call.function.can_overflow() {
                let total = accumulator.finish_with(call, input, self.stamp(stamp));
                totals.0.push(total.map_err(|fault| call.blame(fault))?);
            }
        }
        if *computes { self.row(&record.by, &totals).map(drop) } else { Ok(()) }
    }

    fn can_unmerge(&self) -> Unmerge {
        self.empty.0.iter().map(|(_, empty)| empty.can_unmerge()).fold(Unmerge::Possible, Unmerge::and)
    }

    fn unmerge(&self, accumulators: &mut Accumulators, other: &Accumulators) {
        let other = self.aligned(other);
        let pairs = accumulators.0.iter_mut().zip(&other.0);
        pairs
            .filter(|(own, _)| own.1.can_unmerge() != Unmerge::No)
            .for_each(|(own, gone)| own.1.unmerge(&gone.1));
    }

    fn remainder(&self, accumulators: &Accumulators) -> Accumulators {
        let aligned = self.aligned(accumulators);
        let pairs = aligned.0.iter().zip(&self.empty.0);
        let parts = pairs.map(|(own, empty)| if own.1.can_unmerge() == Unmerge::No { own } else { empty });
        Accumulators(parts.cloned().collect())
    }

    fn set_remainder(&self, accumulators: &mut Accumulators, mut remainder: Accumulators) {
        self.align(accumulators);
        self.align(&mut remainder);
        let parts = accumulators.0.iter_mut().zip(remainder.0);
        parts.filter(|(own, _)| own.1.can_unmerge() == Unmerge::No).for_each(|(own, part)| *own = part);
    }

    /// A piece of growth has only the accumulators that grew.
    fn parts(&self, accumulators: &mut Accumulators) -> Option<Parts<Accumulators>> {
        if !self.grows {
            return None;
        }
        let (mut heads, mut grown) = (SmallVec::with_capacity(accumulators.0.len()), SmallVec::new());
        for (id, accumulator) in &mut accumulators.0 {
            let Parts { head, growth } = accumulator.parts();
            heads.push((*id, head));
            grown.extend(growth.map(|growth| (*id, growth)));
        }
        Some(Parts { head: Accumulators(heads), growth: (!grown.is_empty()).then_some(Accumulators(grown)) })
    }

    fn is_worth_rewriting(&self, accumulators: &Accumulators) -> bool {
        let sizes = accumulators.0.iter().map(|(_, accumulator)| accumulator.sizes());
        let (live, stored) = sizes.fold((0, 0), |all, one| (all.0 + one.0, all.1 + one.1));
        stored > 2 * live + SLACK_BYTES
    }
}

impl Retract<Contribution> for Totalling {
    #[inline]
    fn add_weighted(
        &self,
        accumulators: &mut Accumulators,
        record: &Contribution,
        weight: i64,
        stamp: Stamp,
    ) {
        self.align(accumulators);
        let (inputs, stamp) = (self.aggregates.calls.iter().zip(&record.inputs.0), self.stamp(stamp));
        for ((_, accumulator), (call, input)) in accumulators.0.iter_mut().zip(inputs) {
            accumulator.add(call, input, weight, stamp);
        }
    }
}

impl GroupBy<Contribution> for Totalling {
    type Key = Key;
    type Row = Record;

    #[inline]
    fn key(&self, record: &Contribution) -> Key {
        record.key()
    }

    fn only_key(&self) -> Option<Key> {
        self.by.is_empty().then(|| std::iter::empty::<Value>().collect())
    }

    #[inline]
    fn row(&self, key: &Key, totals: &Totals) -> Result<Record, Cause> {
        Ok(self.aggregates.row(totals, self.by.values_of_key(key))?)
    }

    fn describe(&self, key: &Key) -> Record {
        Record::of(self.by.names(), self.by.values_of_key(key))
    }

    #[inline]
    fn size_of(&self, totals: &Totals) -> usize {
        totals.0.iter().map(size_of_value).sum()
    }
}
