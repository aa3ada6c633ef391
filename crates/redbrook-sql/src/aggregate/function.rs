//! The aggregate functions: what each takes, and what it gives.

use std::sync::Arc;

use redbrook_flow::aggregate::sketch::Frequent;

use super::Sum;
use super::accumulator::{Accumulator, COUNT, VALUE};
use crate::expr::{Expression, Want};
use crate::problem::Problem;
use crate::schema::{Rest, Schema, Type};
use crate::value::{Fault, Key, Value};

/// The names that make a call an aggregate.
pub const NAMES: &[&str] = &[
    "count",
    "sum",
    "avg",
    "min",
    "max",
    "first",
    "last",
    "approx_count_distinct",
    "approx_quantile",
    "top_k",
];

pub(super) enum Function {
    Count,
    CountDistinct,
    ApproxCountDistinct,
    Sum,
    Avg,
    Min,
    Max,
    First,
    Last,
    Quantile { fraction: f64 },
    TopK { k: usize, of: Type },
}

impl Function {
    /// Checks a call. Gives the function, its argument unless that is `*`, and the result's type.
    pub(super) fn check(
        name: &str,
        distinct: bool,
        mut arguments: Vec<Expression>,
    ) -> Result<(Self, Option<Expression>, Type), Problem> {
        if distinct && (name != "count" || arguments.is_empty()) {
            return Err(Problem::new("`distinct` goes only in `count`, as in `count(distinct user)`")
                .about("distinct"));
        }
        let (takes, example) = match name {
            "count" if arguments.is_empty() => return Ok((Self::Count, None, Type::Int)),
            "approx_quantile" => (2, "two arguments, as in `approx_quantile(amount, 0.9)`".to_owned()),
            "top_k" => (2, "two arguments, as in `top_k(page, 3)`".to_owned()),
            _ => (1, format!("one argument, as in `{name}(amount)`")),
        };
        if arguments.len() != takes {
            return Err(Problem::new(format!("`{name}` takes {example}")));
        }
        let argument = arguments.remove(0);
        let setting = arguments.first().and_then(Expression::constant);
        let ty = argument.ty().clone();
        let (function, wanted, ty) = match name {
            "count" if distinct => (Self::CountDistinct, Want::Any, Type::Int),
            "count" => (Self::Count, Want::Any, Type::Int),
            "approx_count_distinct" => (Self::ApproxCountDistinct, Want::Any, Type::Int),
            "sum" => (Self::Sum, Want::Number, if ty.is_number() { ty } else { Type::Number }),
            "avg" => (Self::Avg, Want::Number, Type::Float),
            "min" | "max" => {
                ty.check_orderable()?;
                (if name == "min" { Self::Min } else { Self::Max }, Want::Any, ty)
            }
            "first" => (Self::First, Want::Any, ty),
            "last" => (Self::Last, Want::Any, ty),
            "approx_quantile" => (Self::Quantile { fraction: fraction(setting)? }, Want::Number, Type::Float),
            "top_k" => (Self::TopK { k: how_many(setting)?, of: ty.clone() }, Want::Any, counted_list(ty)),
            _ => return Err(Problem::unknown("aggregate", name, NAMES.iter().copied())),
        };
        Ok((function, Some(argument.expect(wanted)?), ty))
    }

    #[inline]
    pub(super) fn check_input(&self, value: &Value) -> Result<(), Fault> {
        if matches!(self, Self::Sum | Self::Avg | Self::Quantile { .. }) { Sum::check(value) } else { Ok(()) }
    }

    pub(super) fn start(&self) -> Accumulator {
        match self {
            Self::Count => Accumulator::Count(0),
            Self::CountDistinct => Accumulator::Distinct(Box::default()),
            Self::ApproxCountDistinct => Accumulator::HyperLogLog(Box::default()),
            Self::Sum | Self::Avg => Accumulator::Sum(Sum::default()),
            Self::Min => Accumulator::Min(Value::Null),
            Self::Max => Accumulator::Max(Value::Null),
            Self::First => Accumulator::First(Default::default()),
            Self::Last => Accumulator::Last(Default::default()),
            Self::Quantile { .. } => Accumulator::Histogram(Box::default()),
            Self::TopK { .. } => Accumulator::Frequent(Box::default()),
        }
    }
}

fn fraction(setting: Option<&Value>) -> Result<f64, Problem> {
    setting.and_then(Value::to_f64).filter(|fraction| (0.0..=1.0).contains(fraction)).ok_or_else(|| {
        Problem::new("the second argument of `approx_quantile` is a constant from 0 to 1")
            .help("for the 90th percentile, write `approx_quantile(amount, 0.9)`")
    })
}

fn how_many(setting: Option<&Value>) -> Result<usize, Problem> {
    let most = Frequent::<Key>::MOST;
    let k = setting.and_then(Value::to_i64).and_then(|k| usize::try_from(k).ok());
    k.filter(|k| (1..=most).contains(k)).ok_or_else(|| {
        Problem::new(format!("the second argument of `top_k` is a constant whole number from 1 to {most}"))
            .help("for the three most frequent values, write `top_k(page, 3)`")
    })
}

fn counted_list(value: Type) -> Type {
    let mut item = Schema::new(Rest::Nothing);
    item.set(&VALUE, value);
    item.set(&COUNT, Type::Int);
    Type::list(Type::Object(Arc::new(item)))
}
