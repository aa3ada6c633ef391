//! The aggregate functions, and what each remembers.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use super::Sum;
use crate::expr::{Expression, Want};
use crate::problem::Problem;
use crate::shape::Type;
use crate::value::{Fault, Value};

/// The names that make a call an aggregate.
pub(crate) const NAMES: &[&str] = &["count", "sum", "avg", "min", "max"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Function {
    Count,
    Sum,
    Avg,
    Min,
    Max,
}

/// What one aggregate remembers of one group.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Accumulator {
    Count(i64),
    Sum(Sum),
    Min(Value),
    Max(Value),
}

impl Function {
    /// Checks a call. Gives the function, its argument unless that is `*`, and the result's type.
    pub(super) fn check(
        name: &str,
        mut arguments: Vec<Expression>,
    ) -> Result<(Self, Option<Expression>, Type), Problem> {
        let argument = match (name, arguments.pop()) {
            ("count", None) => return Ok((Self::Count, None, Type::Int)),
            (_, Some(argument)) if arguments.is_empty() => argument,
            _ => return Err(Problem::new(format!("`{name}` takes one argument, as in `{name}(amount)`"))),
        };
        let ty = argument.ty().clone();
        let (function, wanted, ty) = match name {
            "count" => (Self::Count, Want::Any, Type::Int),
            "sum" => (Self::Sum, Want::Number, if ty.is_number() { ty } else { Type::Number }),
            "avg" => (Self::Avg, Want::Number, Type::Float),
            "min" | "max" => {
                ty.check_orderable()?;
                (if name == "min" { Self::Min } else { Self::Max }, Want::Any, ty)
            }
            _ => return Err(Problem::unknown("aggregate", name, NAMES.iter().copied())),
        };
        Ok((function, Some(argument.expect(wanted)?), ty))
    }

    #[inline]
    pub(super) fn check_input(self, value: &Value) -> Result<(), Fault> {
        if matches!(self, Self::Sum | Self::Avg) { Sum::check(value) } else { Ok(()) }
    }

    pub(super) fn start(self) -> Accumulator {
        match self {
            Self::Count => Accumulator::Count(0),
            Self::Sum | Self::Avg => Accumulator::Sum(Sum::default()),
            Self::Min => Accumulator::Min(Value::Null),
            Self::Max => Accumulator::Max(Value::Null),
        }
    }

    pub(super) fn finish(self, accumulator: &Accumulator) -> Result<Value, Fault> {
        match accumulator {
            Accumulator::Count(count) => Ok(Value::Int(*count)),
            Accumulator::Sum(sum) if self == Self::Avg => sum.mean(),
            Accumulator::Sum(sum) => sum.total(),
            Accumulator::Min(value) | Accumulator::Max(value) => Ok(value.clone()),
        }
    }
}

impl Accumulator {
    /// Null is skipped.
    #[inline]
    pub(super) fn add(&mut self, value: &Value) {
        match self {
            _ if value.is_null() => {}
            Self::Count(count) => *count += 1,
            Self::Sum(sum) => sum.add(value),
            Self::Min(best) => keep_if(best, value, Ordering::Less),
            Self::Max(best) => keep_if(best, value, Ordering::Greater),
        }
    }

    /// Takes in an accumulator of the same call.
    pub(super) fn merge(&mut self, other: &Self) {
        match (self, other) {
            (Self::Count(count), Self::Count(more)) => *count += more,
            (Self::Sum(sum), Self::Sum(more)) => sum.merge(more),
            (this, Self::Min(value) | Self::Max(value)) => this.add(value),
            (_, Self::Count(_) | Self::Sum(_)) => unreachable!("a call's id fixes its function"),
        }
    }
}

#[inline]
fn keep_if(best: &mut Value, value: &Value, wins: Ordering) {
    if best.is_null() || value.total_cmp(best) == wins {
        *best = value.clone();
    }
}
