//! What one aggregate remembers of one group.

use std::cmp::Ordering;

use redbrook_flow::Stamp;
use redbrook_flow::aggregate::sketch::{Distinct, First, Frequent, Histogram, HyperLogLog, Last};
use redbrook_flow::aggregate::{Counted, Parts, Unmerge};
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::Sum;
use super::call::Call;
use super::exact::{ExactSum, Moments};
use super::function::{Function, Kind};
use super::member::{Member, VALUE_BYTES};
use super::members::Members;
use super::seen::Seen;
use crate::schema::Type;
use crate::value::{Fault, Key, Record, Value};

/// The fields of each item that `top_k` gives.
pub(super) const VALUE: SmolStr = SmolStr::new_inline("value");
pub(super) const COUNT: SmolStr = SmolStr::new_inline("count");

const DAMAGED: &str =
    "its stored state is damaged, and belongs to another function; restore a savepoint or reset the job";

/// Values are counted as keys, so that `1` and `1.0` are one value. The larger ones are boxed, so that they
/// cost nothing to a job that only sums.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "lowercase")]
pub(super) enum Accumulator {
    // These can take records back.
    Count(i64),
    /// How many values are true, and how many false.
    Truths(i64, i64),
    Exact(ExactSum),
    Moments(Box<Moments>),
    Members(Box<Members>),

    // These cannot, and keep less.
    Sum(Sum),
    Min(Value),
    Max(Value),
    First(Box<First<Value>>),
    Last(Box<Last<Value>>),
    /// The least member.
    Pick(Option<Box<Member>>),
    Seen(Seen),
    /// Unlike `Seen`, it can give up a pane of a hopping window.
    Distinct(Box<Distinct<Key>>),
    HyperLogLog(Box<HyperLogLog>),
    Histogram(Box<Histogram>),
    Frequent(Box<Frequent<Key>>),

    /// It has met stored state of another kind under its call's id, and can give no result.
    Damaged,
}

impl Accumulator {
    /// Adds an [input](Call::input) so many times. Null is skipped. A record has a stamp if records come in an order.
    #[inline]
    pub(super) fn add(&mut self, call: &Call, input: &Value, weight: i64, stamp: Option<Stamp>) {
        let key = || Key::of(input);
        match self {
            _ if input.is_null() => {}
            Self::Count(count) => *count = count.wrapping_add(weight),
            Self::Truths(trues, falses) => {
                let count = if matches!(input, Value::Bool(true)) { trues } else { falses };
                *count = count.wrapping_add(weight);
            }
            Self::Exact(sum) => sum.add(input, weight),
            Self::Moments(moments) => moments.add(input, weight),
            Self::Members(members) => members.add(call.member(input, stamp), weight),
            _ if weight < 0 => *self = Self::Damaged,
            Self::Sum(sum) => (0..weight).for_each(|_| sum.add(input)),
            Self::Min(best) => keep_if(best, input, Ordering::Less),
            Self::Max(best) => keep_if(best, input, Ordering::Greater),
            Self::First(first) => stamp.into_iter().for_each(|stamp| first.add(input.clone(), stamp)),
            Self::Last(last) => stamp.into_iter().for_each(|stamp| last.add(input.clone(), stamp)),
            Self::Pick(least) => keep_least(least, &call.member(input, stamp)),
            Self::Seen(seen) => seen.add(input),
            Self::Distinct(distinct) => distinct.add(key()),
            Self::HyperLogLog(sketch) => sketch.add(&key()),
            Self::Histogram(histogram) => {
                (0..weight).filter_map(|_| input.to_f64()).for_each(|number| histogram.add(number));
            }
            Self::Frequent(frequent) => (0..weight).for_each(|_| frequent.add(key())),
            Self::Damaged => {}
        }
    }

    /// Takes in an accumulator of the same call.
    pub(super) fn merge(&mut self, other: &Self) {
        match (self, other) {
            (Self::Count(count), Self::Count(more)) => *count = count.wrapping_add(*more),
            (Self::Truths(trues, falses), Self::Truths(more_trues, more_falses)) => {
                (*trues, *falses) = (trues.wrapping_add(*more_trues), falses.wrapping_add(*more_falses));
            }
            (Self::Exact(sum), Self::Exact(more)) => sum.merge(more),
            (Self::Moments(moments), Self::Moments(more)) => moments.merge(more),
            (Self::Members(members), Self::Members(more)) => members.merge(more, 1),
            (Self::Sum(sum), Self::Sum(more)) => sum.merge(more),
            (_, Self::Min(Value::Null) | Self::Max(Value::Null) | Self::Pick(None)) => {}
            (Self::Min(best), Self::Min(value)) => keep_if(best, value, Ordering::Less),
            (Self::Max(best), Self::Max(value)) => keep_if(best, value, Ordering::Greater),
            (Self::First(first), Self::First(other)) => first.merge(other),
            (Self::Last(last), Self::Last(other)) => last.merge(other),
            (Self::Pick(least), Self::Pick(Some(member))) => keep_least(least, member),
            (Self::Seen(seen), Self::Seen(more)) => seen.merge(more),
            (Self::Distinct(distinct), Self::Distinct(more)) => distinct.merge(more),
            (Self::HyperLogLog(sketch), Self::HyperLogLog(more)) => sketch.merge(more),
            (Self::Histogram(histogram), Self::Histogram(more)) => histogram.merge(more),
            (Self::Frequent(frequent), Self::Frequent(more)) => frequent.merge(more),
            (this, _) => *this = Self::Damaged,
        }
    }

    pub(super) fn can_unmerge(&self) -> Unmerge {
        match self {
            Self::Count(_) => Unmerge::Possible,
            Self::Distinct(_) | Self::Members(_) => Unmerge::Wanted,
            _ => Unmerge::No,
        }
    }

    /// Undoes a merge, of the kinds that allow it.
    pub(super) fn unmerge(&mut self, other: &Self) {
        match (self, other) {
            (Self::Count(count), Self::Count(gone)) => *count = count.wrapping_sub(*gone),
            (Self::Distinct(distinct), Self::Distinct(gone)) => distinct.unmerge(gone),
            (Self::Members(members), Self::Members(gone)) => members.merge(gone, -1),
            (this, _) => *this = Self::Damaged,
        }
    }

    /// What it holds, for someone who does not know its call.
    pub(super) fn summary(&self) -> Record {
        let (name, kind) = match self {
            Self::Count(_) => ("count", Kind::Count),
            Self::Truths(..) => ("count_if", Kind::CountIf),
            Self::Sum(_) | Self::Exact(_) => ("sum", Kind::Sum),
            Self::Moments(_) => ("var_pop", Kind::Variance { is_sample: false, is_root: false }),
            Self::Members(_) => ("values", Kind::Count),
            Self::Min(_) => ("min", Kind::Min),
            Self::Max(_) => ("max", Kind::Max),
            Self::First(_) | Self::Pick(_) => ("first", Kind::First),
            Self::Last(_) => ("last", Kind::Last),
            Self::Seen(_) | Self::Distinct(_) => ("distinct", Kind::Count),
            Self::HyperLogLog(_) => ("approx_distinct", Kind::ApproxCountDistinct),
            Self::Histogram(_) => ("median", Kind::Quantile { fraction: 0.5 }),
            Self::Frequent(_) => ("top", Kind::TopK { k: 10, of: Type::Any }),
            Self::Damaged => ("damaged", Kind::Count),
        };
        let result = self.finish(&Function { kind, is_distinct: false });
        Record::from_iter([(name.into(), result.unwrap_or_else(Value::string))])
    }

    pub(super) fn finish(&self, function: &Function) -> Result<Value, Fault> {
        Ok(match (self, &function.kind) {
            (Self::Count(count), _) => Value::Int(*count),
            (Self::Truths(0, 0), _) => Value::Null,
            (Self::Truths(_, falses), Kind::BoolAnd) => Value::Bool(*falses == 0),
            (Self::Truths(trues, _), Kind::BoolOr) => Value::Bool(*trues != 0),
            (Self::Truths(trues, _), _) if function.is_distinct => Value::Int(trues.signum()),
            (Self::Truths(trues, _), _) => Value::Int(*trues),
            (Self::Exact(sum), Kind::Avg) => sum.mean()?,
            (Self::Exact(sum), _) => sum.total()?,
            (Self::Moments(moments), kind) => kind.spread(moments)?,
            (Self::Members(members), _) => members.finish(function)?,
            (Self::Sum(sum), Kind::Avg) => sum.mean()?,
            (Self::Sum(sum), _) => sum.total()?,
            (Self::Min(value) | Self::Max(value), _) => value.clone(),
            (Self::First(first), _) => first.get().cloned().unwrap_or_default(),
            (Self::Last(last), _) => last.get().cloned().unwrap_or_default(),
            (Self::Pick(least), _) => least.as_ref().map(|member| member.value().clone()).unwrap_or_default(),
            (Self::Seen(seen), _) => int(seen.count()),
            (Self::Distinct(distinct), _) => int(distinct.count()),
            (Self::HyperLogLog(sketch), _) => int(sketch.estimate().map_err(|cause| cause.to_string())?),
            (Self::Histogram(histogram), Kind::Quantile { fraction }) => {
                histogram.quantile(*fraction).map_or(Value::Null, Value::Float)
            }
            (Self::Frequent(frequent), Kind::TopK { k, of }) => {
                let item = |item: &Counted<Key>| {
                    counted(item.value.parts().first().unwrap_or(&Value::Null), item.count, of)
                };
                Value::list(frequent.top(*k).iter().map(item))
            }
            (Self::Histogram(_) | Self::Frequent(_) | Self::Damaged, _) => return Err(DAMAGED.into()),
        })
    }

    /// What [`finish`](Self::finish) would give once `input` was added.
    pub(super) fn finish_with(
        &self,
        call: &Call,
        input: &Value,
        stamp: Option<Stamp>,
    ) -> Result<Value, Fault> {
        match self {
            _ if input.is_null() => self.finish(&call.function),
            Self::Distinct(distinct) => {
                Ok(int(distinct.count() + u64::from(!distinct.contains(&Key::of(input)))))
            }
            Self::Members(members) => members.finish_with(&call.function, call.member(input, stamp)),
            _ => {
                let mut copy = self.clone();
                copy.add(call, input, 1, stamp);
                copy.finish(&call.function)
            }
        }
    }

    /// Whether its [`parts`](Self::parts) can have growth.
    pub(super) fn grows(&self) -> bool {
        matches!(self, Self::Members(_) | Self::Seen(_) | Self::Distinct(_))
    }

    pub(super) fn parts(&mut self) -> Parts<Self> {
        fn each<T>(Parts { head, growth }: Parts<T>, wrap: fn(T) -> Accumulator) -> Parts<Accumulator> {
            Parts { head: wrap(head), growth: growth.map(wrap) }
        }
        match self {
            Self::Members(members) => each(members.parts(), |part| Self::Members(part.into())),
            Self::Seen(seen) => each(seen.parts(), Self::Seen),
            Self::Distinct(distinct) => each(distinct.parts(), |part| Self::Distinct(part.into())),
            _ => Parts { head: self.clone(), growth: None },
        }
    }

    /// About how large it is, if it grows, and how large its stored pieces are.
    pub(super) fn sizes(&self) -> (usize, usize) {
        let values = match self {
            Self::Members(members) => return members.sizes(),
            Self::Seen(seen) => seen.count(),
            Self::Distinct(distinct) => distinct.count() as usize,
            _ => 0,
        };
        (values * VALUE_BYTES, values * VALUE_BYTES)
    }
}

pub(super) fn int(count: impl TryInto<i64>) -> Value {
    Value::Int(count.try_into().unwrap_or(i64::MAX))
}

/// An item of `top_k`, for a part of a key.
pub(super) fn counted(part: &Value, count: impl TryInto<i64>, ty: &Type) -> Value {
    Value::object(Record::from_iter([(VALUE, ty.of_key_part(part)), (COUNT, int(count))]))
}

#[inline]
fn keep_if(best: &mut Value, value: &Value, wins: Ordering) {
    if best.is_null() || value.strict_cmp(best) == wins {
        *best = value.clone();
    }
}

fn keep_least(least: &mut Option<Box<Member>>, member: &Member) {
    if least.as_deref().is_none_or(|least| member < least) {
        *least = Some(Box::new(member.clone()));
    }
}

#[test]
fn state_of_another_kind_gives_an_error_and_no_result() {
    let function = Function { kind: Kind::Count, is_distinct: false };
    for meet in [Accumulator::merge, Accumulator::unmerge] {
        let mut count = Accumulator::Count(1);
        meet(&mut count, &Accumulator::Max(Value::Int(2)));
        count.merge(&Accumulator::Count(1));
        assert_eq!(count.finish(&function), Err(DAMAGED.into()));
    }
    assert_eq!(Accumulator::Histogram(Box::default()).finish(&function), Err(DAMAGED.into()));
}

#[test]
fn an_accumulator_is_four_words() {
    assert_eq!(size_of::<Accumulator>(), 32);
}
