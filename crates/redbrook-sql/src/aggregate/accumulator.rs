//! What one aggregate remembers of one group.

use std::cmp::Ordering;

use redbrook_flow::Stamp;
use redbrook_flow::aggregate::sketch::{Distinct, First, Frequent, Histogram, HyperLogLog, Last};
use redbrook_flow::aggregate::{Counted, Parts};
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::Sum;
use super::function::Function;
use crate::schema::Type;
use crate::value::{Fault, Key, Record, Value};

/// The fields of each item that `top_k` gives.
pub(super) const VALUE: SmolStr = SmolStr::new_inline("value");
pub(super) const COUNT: SmolStr = SmolStr::new_inline("count");

const DAMAGED: &str =
    "its stored state is damaged, and belongs to another function; restore a savepoint or reset the job";

/// Values are counted as keys, so that `1` and `1.0` are one value. The larger sketches are boxed, so that they
/// cost nothing to a job that only sums.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "lowercase")]
pub(super) enum Accumulator {
    Count(i64),
    Sum(Sum),
    Min(Value),
    Max(Value),
    First(Box<First<Value>>),
    Last(Box<Last<Value>>),
    Distinct(Box<Distinct<Key>>),
    HyperLogLog(Box<HyperLogLog>),
    Histogram(Box<Histogram>),
    Frequent(Box<Frequent<Key>>),
    /// It has met stored state of another kind under its call's id, and can give no result.
    Damaged,
}

impl Accumulator {
    /// Null is skipped.
    #[inline]
    pub(super) fn add(&mut self, value: &Value, stamp: Stamp) {
        let key = || Key::of(value);
        match self {
            _ if value.is_null() => {}
            Self::Count(count) => *count += 1,
            Self::Sum(sum) => sum.add(value),
            Self::Min(best) => keep_if(best, value, Ordering::Less),
            Self::Max(best) => keep_if(best, value, Ordering::Greater),
            Self::First(first) => first.add(value.clone(), stamp),
            Self::Last(last) => last.add(value.clone(), stamp),
            Self::Distinct(distinct) => distinct.add(key()),
            Self::HyperLogLog(sketch) => sketch.add(&key()),
            Self::Histogram(histogram) => value.to_f64().into_iter().for_each(|number| histogram.add(number)),
            Self::Frequent(frequent) => frequent.add(key()),
            Self::Damaged => {}
        }
    }

    /// Takes in an accumulator of the same call.
    pub(super) fn merge(&mut self, other: &Self) {
        match (self, other) {
            (Self::Count(count), Self::Count(more)) => *count += more,
            (Self::Sum(sum), Self::Sum(more)) => sum.merge(more),
            (_, Self::Min(Value::Null) | Self::Max(Value::Null)) => {}
            (Self::Min(best), Self::Min(value)) => keep_if(best, value, Ordering::Less),
            (Self::Max(best), Self::Max(value)) => keep_if(best, value, Ordering::Greater),
            (Self::First(first), Self::First(other)) => first.merge(other),
            (Self::Last(last), Self::Last(other)) => last.merge(other),
            (Self::Distinct(distinct), Self::Distinct(more)) => distinct.merge(more),
            (Self::HyperLogLog(sketch), Self::HyperLogLog(more)) => sketch.merge(more),
            (Self::Histogram(histogram), Self::Histogram(more)) => histogram.merge(more),
            (Self::Frequent(frequent), Self::Frequent(more)) => frequent.merge(more),
            (this, _) => *this = Self::Damaged,
        }
    }

    pub(super) fn can_unmerge(&self) -> bool {
        matches!(self, Self::Count(_) | Self::Distinct(_))
    }

    /// Undoes a merge, of the two kinds that allow it.
    pub(super) fn unmerge(&mut self, other: &Self) {
        match (self, other) {
            (Self::Count(count), Self::Count(gone)) => *count -= gone,
            (Self::Distinct(distinct), Self::Distinct(gone)) => distinct.unmerge(gone),
            (this, _) => *this = Self::Damaged,
        }
    }

    /// What it holds, for someone who does not know its call.
    pub(super) fn summary(&self) -> Record {
        let kind = match self {
            Self::Count(_) => "count",
            Self::Sum(_) => "sum",
            Self::Min(_) => "min",
            Self::Max(_) => "max",
            Self::First(_) => "first",
            Self::Last(_) => "last",
            Self::Distinct(_) => "distinct",
            Self::HyperLogLog(_) => "approx_distinct",
            Self::Histogram(_) => "median",
            Self::Frequent(_) => "top",
            Self::Damaged => "damaged",
        };
        let function = match self {
            Self::Frequent(_) => Function::TopK { k: 10, of: Type::Any },
            _ => Function::Quantile { fraction: 0.5 },
        };
        Record::from_iter([(kind.into(), self.finish(&function).unwrap_or_else(Value::string))])
    }

    pub(super) fn finish(&self, function: &Function) -> Result<Value, Fault> {
        Ok(match (self, function) {
            (Self::Count(count), _) => Value::Int(*count),
            (Self::Sum(sum), Function::Avg) => sum.mean()?,
            (Self::Sum(sum), _) => sum.total()?,
            (Self::Min(value) | Self::Max(value), _) => value.clone(),
            (Self::First(first), _) => first.get().cloned().unwrap_or_default(),
            (Self::Last(last), _) => last.get().cloned().unwrap_or_default(),
            (Self::Distinct(distinct), _) => int(distinct.count()),
            (Self::HyperLogLog(sketch), _) => int(sketch.estimate().map_err(|cause| cause.to_string())?),
            (Self::Histogram(histogram), Function::Quantile { fraction }) => {
                histogram.quantile(*fraction).map_or(Value::Null, Value::Float)
            }
            (Self::Frequent(frequent), Function::TopK { k, of }) => {
                Value::list(frequent.top(*k).iter().map(|counted| item(counted, of)))
            }
            (Self::Histogram(_) | Self::Frequent(_) | Self::Damaged, _) => return Err(DAMAGED.into()),
        })
    }

    /// What [`finish`](Self::finish) would give once `value` was added.
    pub(super) fn finish_with(
        &self,
        function: &Function,
        value: &Value,
        stamp: Stamp,
    ) -> Result<Value, Fault> {
        if let Self::Distinct(distinct) = self {
            let is_new = !value.is_null() && !distinct.contains(&Key::of(value));
            return Ok(int(distinct.count() + u64::from(is_new)));
        }
        let mut copy = self.clone();
        copy.add(value, stamp);
        copy.finish(function)
    }

    pub(super) fn parts(&mut self) -> Parts<Self> {
        let Self::Distinct(distinct) = self else { return Parts { head: self.clone(), growth: None } };
        let Parts { head, growth } = distinct.parts();
        Parts { head: Self::Distinct(head.into()), growth: growth.map(|new| Self::Distinct(new.into())) }
    }
}

fn int(count: u64) -> Value {
    Value::Int(count.try_into().unwrap_or(i64::MAX))
}

fn item(counted: &Counted<Key>, ty: &Type) -> Value {
    let value = counted.value.parts().first().map(|part| ty.of_key_part(part)).unwrap_or_default();
    Value::object(Record::from_iter([(VALUE, value), (COUNT, int(counted.count))]))
}

#[inline]
fn keep_if(best: &mut Value, value: &Value, wins: Ordering) {
    if best.is_null() || value.total_cmp(best) == wins {
        *best = value.clone();
    }
}

#[test]
fn state_of_another_kind_gives_an_error_and_no_result() {
    for meet in [Accumulator::merge, Accumulator::unmerge] {
        let mut count = Accumulator::Count(1);
        meet(&mut count, &Accumulator::Max(Value::Int(2)));
        count.merge(&Accumulator::Count(1));
        assert_eq!(count.finish(&Function::Count), Err(DAMAGED.into()));
    }
    assert_eq!(Accumulator::Histogram(Box::default()).finish(&Function::Count), Err(DAMAGED.into()));
}
