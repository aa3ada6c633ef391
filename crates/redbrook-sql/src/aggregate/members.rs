//! The aggregates that keep every value: medians and lists, and whatever else must find its result again when a value
//! is taken back.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::{Mutex, MutexGuard, PoisonError};

use redbrook_flow::aggregate::Parts;
use serde::{Deserialize, Serialize};

use super::accumulator::{counted, int};
use super::exact::{ExactSum, Moments};
use super::function::{Function, Kind};
use super::member::Member;
use super::middle::middle;
use super::multiset::{ALL, Bounds, Multiset};
use crate::expr::{bounded_list, check_size};
use crate::value::{Fault, Value};

/// The lock lets a result, which is asked through a shared reference, leave an [`Index`] for the next.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct Members(Mutex<Indexed>);

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
struct Indexed {
    set: Multiset,
    /// With whether it takes each value once. Only a large set keeps one, and only once it has given a result.
    #[serde(skip)]
    index: Option<Box<(Index, bool)>>,
}

/// What follows each change to a set, so that a result needs no pass over it.
#[derive(Debug)]
enum Index {
    Cursor(Cursor),
    Sum(ExactSum),
    Moments(Moments),
    Counts(BTreeSet<(Reverse<i64>, Member)>),
}

/// Where the last search for a rank ended. The next starts there, and has about as far to go as there were changes.
#[derive(Debug, Default)]
struct Cursor {
    at: Option<Member>,
    /// How many values come before it, and how many there are.
    before: i64,
    total: i64,
}

/// A set as one call counts it.
#[derive(Clone, Copy)]
struct View<'a> {
    set: &'a Multiset,
    is_distinct: bool,
}

impl Members {
    pub(super) fn add(&mut self, member: Member, weight: i64) {
        self.get_mut().add(member, weight);
    }

    /// Adds the members of `other` or, with a `sign` of -1, takes them back.
    pub(super) fn merge(&mut self, other: &Self, sign: i64) {
        for (member, weight) in other.lock().set.range(ALL) {
            self.add(member.clone(), weight.wrapping_mul(sign));
        }
    }

    pub(super) fn finish(&self, function: &Function) -> Result<Value, Fault> {
        self.lock().finish(function)
    }

    /// What [`finish`](Self::finish) would give with one more member.
    pub(super) fn finish_with(&self, function: &Function, member: Member) -> Result<Value, Fault> {
        let mut indexed = self.lock();
        indexed.add(member.clone(), 1);
        let result = indexed.finish(function);
        indexed.add(member, -1);
        result
    }

    pub(super) fn sizes(&self) -> (usize, usize) {
        self.lock().set.sizes()
    }

    pub(super) fn parts(&mut self) -> Parts<Self> {
        let Parts { head, growth } = self.get_mut().set.parts();
        Parts { head: Self::of(head), growth: growth.map(Self::of) }
    }

    fn of(set: Multiset) -> Self {
        Self(Mutex::new(Indexed { set, index: None }))
    }

    fn lock(&self) -> MutexGuard<'_, Indexed> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn get_mut(&mut self) -> &mut Indexed {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Clone for Members {
    fn clone(&self) -> Self {
        Self::of(self.lock().set.clone())
    }
}

impl Indexed {
    fn add(&mut self, member: Member, weight: i64) {
        match self.index.as_deref_mut() {
            _ if weight == 0 => {}
            None => _ = self.set.add(member, weight),
            Some((index, false)) => {
                let old = self.set.add(member.clone(), weight);
                index.recount(&member, old.max(0), old.wrapping_add(weight).max(0));
            }
            Some((index, true)) => {
                let old = first_spelling(&self.set, &member).cloned();
                self.set.add(member.clone(), weight);
                let new = first_spelling(&self.set, &member);
                if old.as_ref() != new {
                    old.iter().for_each(|old| index.recount(old, 1, 0));
                    new.into_iter().for_each(|new| index.recount(new, 0, 1));
                }
            }
        }
    }

    fn finish(&mut self, Function { kind, is_distinct }: &Function) -> Result<Value, Fault> {
        let view = View { set: &self.set, is_distinct: *is_distinct };
        let value = |found: Option<(&Member, i64)>| found.map(|(member, _)| member.value().clone());
        let mut index = match kind {
            Kind::Count | Kind::ApproxCountDistinct => return Ok(int(self.set.present())),
            Kind::Max => return Ok(value(view.range(ALL).next_back()).unwrap_or_default()),
            Kind::List => return view.list(),
            Kind::Join { separator } => return view.join(separator.as_deref()),
            _ if let Some(index) = self.index.take() => index,
            Kind::Median | Kind::Quantile { .. } => view.fill(Index::Cursor(Cursor::default())),
            Kind::Sum | Kind::Avg => view.fill(Index::Sum(ExactSum::default())),
            Kind::Variance { .. } => view.fill(Index::Moments(Moments::default())),
            Kind::TopK { .. } => view.fill(Index::Counts(BTreeSet::new())),
            _ => return Ok(value(view.range(ALL).next()).unwrap_or_default()),
        };
        let result = index.0.finish(kind, view);
        self.index = (!self.set.is_small()).then_some(index);
        result
    }
}

/// Of the members that have the same value, such as `1` and `1.0`, the one that stands for all.
fn first_spelling<'a>(set: &'a Multiset, member: &Member) -> Option<&'a Member> {
    let is_same = |(other, _): &(&Member, i64)| other.value().is_same(member.value());
    let is_present = |(_, weight): &(&Member, i64)| *weight > 0;
    let earlier =
        set.range((Unbounded, Excluded(member))).rev().take_while(is_same).filter(is_present).last();
    let later = || set.range((Included(member), Unbounded)).take_while(is_same).find(is_present);
    earlier.or_else(later).map(|(member, _)| member)
}

impl<'a> View<'a> {
    fn range(self, bounds: Bounds) -> impl DoubleEndedIterator<Item = (&'a Member, i64)> + use<'a> {
        self.set.range(bounds).filter(|(_, weight)| *weight > 0).filter_map(
            move |(member, weight)| match self.is_distinct {
                true => (first_spelling(self.set, member) == Some(member)).then_some((member, 1)),
                false => Some((member, weight)),
            },
        )
    }

    fn values(self) -> impl Iterator<Item = &'a Value> {
        self.range(ALL).flat_map(|(member, count)| (0..count).map(move |_| member.value()))
    }

    fn fill(self, mut index: Index) -> Box<(Index, bool)> {
        self.range(ALL).for_each(|(member, count)| index.recount(member, 0, count));
        Box::new((index, self.is_distinct))
    }

    fn list(self) -> Result<Value, Fault> {
        if self.set.present() == 0 { Ok(Value::Null) } else { bounded_list(self.values().cloned()) }
    }

    fn join(self, separator: Option<&str>) -> Result<Value, Fault> {
        let Some(separator) = separator.filter(|_| self.set.present() > 0) else { return Ok(Value::Null) };
        let mut text = String::new();
        for (place, value) in self.values().enumerate() {
            text.extend([if place > 0 { separator } else { "" }, &value.to_text()]);
            // Any number of empty texts would fit.
            check_size(text.len().max(place))?;
        }
        Ok(Value::string(text))
    }
}

impl Index {
    fn recount(&mut self, member: &Member, old: i64, new: i64) {
        let change = new - old;
        match self {
            Self::Cursor(Cursor { at, before, total }) => {
                *total = total.wrapping_add(change);
                if at.as_ref().is_some_and(|at| member < at) {
                    *before = before.wrapping_add(change);
                }
            }
            Self::Sum(sum) => sum.add(member.value(), change),
            Self::Moments(moments) => moments.add(member.value(), change),
            Self::Counts(counts) => {
                counts.remove(&(Reverse(old), member.clone()));
                counts.extend((new > 0).then(|| (Reverse(new), member.clone())));
            }
        }
    }

    fn finish(&mut self, kind: &Kind, view: View) -> Result<Value, Fault> {
        match (self, kind) {
            (Self::Cursor(Cursor { total: ..=0, .. }), _) => Ok(Value::Null),
            (Self::Cursor(cursor), Kind::Quantile { fraction }) => {
                let rank = ((fraction * cursor.total as f64).ceil() as i64).clamp(1, cursor.total) - 1;
                Ok(cursor.seek(rank, view).to_f64().map_or(Value::Null, |number| Value::Float(number + 0.0)))
            }
            (Self::Cursor(cursor), _) => {
                middle(&cursor.seek((cursor.total - 1) / 2, view), &cursor.seek(cursor.total / 2, view))
            }
            (Self::Sum(sum), Kind::Avg) => sum.mean(),
            (Self::Sum(sum), _) => sum.total(),
            (Self::Moments(moments), _) => kind.spread(moments),
            (Self::Counts(counts), Kind::TopK { k, of }) => {
                let item =
                    |(Reverse(count), member): &(Reverse<i64>, Member)| counted(member.value(), *count, of);
                Ok(Value::list(counts.iter().take(*k).map(item)))
            }
            (Self::Counts(_), _) => Ok(Value::Null),
        }
    }
}

impl Cursor {
    /// The value that has so many before it.
    fn seek(&mut self, rank: i64, view: View) -> Value {
        let mut found = None;
        if self.before > rank {
            for (member, count) in view.range((Unbounded, self.at.as_ref().map_or(Unbounded, Excluded))).rev()
            {
                (self.before, found) = (self.before - count, Some(member));
                if self.before <= rank {
                    break;
                }
            }
        } else {
            for (member, count) in view.range((self.at.as_ref().map_or(Unbounded, Included), Unbounded)) {
                if count > rank - self.before {
                    found = Some(member);
                    break;
                }
                self.before += count;
            }
        }
        self.at = found.cloned();
        found.map(|member| member.value().clone()).unwrap_or_default()
    }
}
