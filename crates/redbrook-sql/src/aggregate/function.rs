//! The aggregate functions: what each takes, and what it gives.

use std::sync::Arc;

use redbrook_flow::aggregate::sketch::Frequent;
use smol_str::SmolStr;

use super::Sum;
use super::accumulator::{Accumulator, COUNT, VALUE};
use super::exact::Moments;
use crate::expr::{Expression, SortedBy, Want};
use crate::problem::Problem;
use crate::schema::{Rest, Schema, Type};
use crate::value::{Fault, Key, Value};

/// The names that make a call an aggregate.
#[rustfmt::skip]
pub const NAMES: &[&str] = &[
    "count", "count_if", "countif", "sum", "avg", "mean", "min", "max", "bool_and", "bool_or",
    "median", "stddev", "stddev_samp", "stddev_pop", "variance", "var_samp", "var_pop",
    "first", "last", "any_value",
    "arg_min", "argmin", "min_by", "arg_min_null", "arg_max", "argmax", "max_by", "arg_max_null",
    "array_agg", "list", "string_agg", "group_concat", "listagg",
    "approx_count_distinct", "approx_quantile", "top_k",
];

pub(super) struct Function {
    pub kind: Kind,
    /// It is false where that makes no difference.
    pub is_distinct: bool,
}

pub(super) enum Kind {
    Count,
    CountIf,
    ApproxCountDistinct,
    Sum,
    Avg,
    Variance {
        is_sample: bool,
        is_root: bool,
    },
    Min,
    Max,
    BoolAnd,
    BoolOr,
    /// By the records' stamps.
    First,
    Last,
    /// The value that is first in the call's order. With `needs_key`, rows whose first key is null are skipped.
    Pick {
        keeps_nulls: bool,
        needs_key: bool,
    },
    Median,
    Quantile {
        fraction: f64,
    },
    TopK {
        k: usize,
        of: Type,
    },
    List,
    /// A null separator makes the result null.
    Join {
        separator: Option<SmolStr>,
    },
}

/// What accumulators are for, which decides what they keep.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Usage {
    /// Windows and running aggregates.
    Appends,
    /// Groups of records that are never taken back. Later steps compare their rows, so even floats must not vary by run.
    Groups {
        has_order: bool,
    },
    Changes,
}

impl Usage {
    /// Whether the records' stamps put them in an order.
    #[inline]
    pub(super) fn has_order(self) -> bool {
        matches!(self, Self::Appends | Self::Groups { has_order: true })
    }
}

impl Function {
    /// Checks a call. Gives the function, its argument unless that is `*`, and the result's type. In `order` it leaves
    /// what the function goes by.
    pub(super) fn check(
        name: &str,
        is_distinct: bool,
        arguments: Vec<Expression>,
        order: &mut Vec<SortedBy>,
    ) -> Result<(Self, Option<Expression>, Type), Problem> {
        check_count(name, is_distinct, arguments.len())?;
        let mut arguments = arguments.into_iter();
        let (Some(argument), second) = (arguments.next(), arguments.next()) else {
            order.clear();
            return Ok((Self { kind: Kind::Count, is_distinct: false }, None, Type::Int));
        };
        let (ty, setting) = (argument.ty().clone(), second.as_ref().and_then(Expression::constant));
        let (kind, wanted, ty) = match name {
            "count" => (Kind::Count, Want::Any, Type::Int),
            "count_if" | "countif" => (Kind::CountIf, Want::Bool, Type::Int),
            "approx_count_distinct" => (Kind::ApproxCountDistinct, Want::Any, Type::Int),
            "sum" => (Kind::Sum, Want::Number, if ty.is_number() { ty } else { Type::Number }),
            "avg" | "mean" => (Kind::Avg, Want::Number, Type::Float),
            "stddev" | "stddev_samp" | "stddev_pop" | "variance" | "var_samp" | "var_pop" => {
                let (is_sample, is_root) = (!name.ends_with("_pop"), name.starts_with("stddev"));
                (Kind::Variance { is_sample, is_root }, Want::Number, Type::Float)
            }
            "min" | "max" | "median" => {
                ty.check_orderable()?;
                match name {
                    "min" => (Kind::Min, Want::Any, ty),
                    "max" => (Kind::Max, Want::Any, ty),
                    _ => (Kind::Median, Want::Any, if ty == Type::Int { Type::Float } else { ty }),
                }
            }
            "bool_and" => (Kind::BoolAnd, Want::Bool, Type::Bool),
            "bool_or" => (Kind::BoolOr, Want::Bool, Type::Bool),
            "first" if order.is_empty() => (Kind::First, Want::Any, ty),
            "last" if order.is_empty() => (Kind::Last, Want::Any, ty),
            "any_value" if order.is_empty() => (Kind::Min, Want::Any, ty),
            "first" | "last" | "any_value" => {
                for part in order.iter_mut().filter(|_| name == "last") {
                    (part.is_descending, part.nulls_first) = (!part.is_descending, !part.nulls_first);
                }
                (Kind::Pick { keeps_nulls: name != "any_value", needs_key: false }, Want::Any, ty)
            }
            "array_agg" | "list" => (Kind::List, Want::Any, Type::list(ty)),
            "string_agg" | "group_concat" | "listagg" => {
                (Kind::Join { separator: separator(name, second.as_ref())? }, Want::Any, Type::String)
            }
            "approx_quantile" => (Kind::Quantile { fraction: fraction(setting)? }, Want::Number, Type::Float),
            "top_k" => (Kind::TopK { k: how_many(setting)?, of: ty.clone() }, Want::Any, counted_list(ty)),
            _ => {
                let Some(by) = second else {
                    return Err(Problem::unknown("aggregate", name, NAMES.iter().copied()));
                };
                order.insert(0, SortedBy { by, is_descending: name.contains("max"), nulls_first: false });
                (Kind::Pick { keeps_nulls: name.ends_with("_null"), needs_key: true }, Want::Any, ty)
            }
        };
        if !matches!(kind, Kind::Pick { .. } | Kind::List | Kind::Join { .. }) {
            order.clear();
        }
        order.iter().try_for_each(|part| part.by.ty().check_orderable())?;
        let function = Self { is_distinct: is_distinct && kind.counts_repeats(), kind };
        Ok((function, Some(argument.expect(wanted)?), ty))
    }

    /// Refuses what has no meaning unless rows come in an order.
    pub(super) fn check_needs_no_order(&self) -> Result<(), Problem> {
        let name = match self.kind {
            Kind::First => "first",
            Kind::Last => "last",
            _ => return Ok(()),
        };
        Err(Problem::new(format!(
            "`{name}` needs an order here, since rows that change or were joined have none"
        ))
        .help(format!("give it one, as in `{name}(status order by updated_at)`, or use `any_value`"))
        .about(name))
    }

    #[inline]
    pub(super) fn check_input(&self, value: &Value) -> Result<(), Fault> {
        match (&self.kind, value) {
            (Kind::Sum | Kind::Avg | Kind::Variance { .. } | Kind::Quantile { .. }, _) => Sum::check(value),
            (_, Value::Null | Value::Bool(_)) => Ok(()),
            (Kind::CountIf | Kind::BoolAnd | Kind::BoolOr, _) => Err(value.is_not("a bool")),
            _ => Ok(()),
        }
    }

    /// Whether its result can be too large.
    pub(super) fn can_overflow(&self) -> bool {
        use Kind::{Avg, Join, List, Median, Variance};
        matches!(self.kind, Kind::Sum | Avg | Variance { .. } | Median | List | Join { .. })
    }

    pub(super) fn start(&self, usage: Usage) -> Accumulator {
        let members = || Accumulator::Members(Box::default());
        match (&self.kind, usage) {
            (Kind::CountIf | Kind::BoolAnd | Kind::BoolOr, _) => Accumulator::Truths(0, 0),
            (Kind::Count, Usage::Appends) if self.is_distinct => Accumulator::Distinct(Box::default()),
            (Kind::Count, Usage::Groups { .. }) if self.is_distinct => Accumulator::Seen(Default::default()),
            _ if self.is_distinct => members(),
            (Kind::Count, _) => Accumulator::Count(0),
            (Kind::Sum | Kind::Avg, Usage::Appends) => Accumulator::Sum(Sum::default()),
            (Kind::Sum | Kind::Avg, _) => Accumulator::Exact(Default::default()),
            (Kind::Variance { .. }, _) => Accumulator::Moments(Box::default()),
            // Past its limit the sketch of `top_k` depends on the batches.
            (Kind::Median | Kind::List | Kind::Join { .. }, _)
            | (Kind::TopK { .. }, Usage::Groups { .. })
            | (_, Usage::Changes) => members(),
            (Kind::ApproxCountDistinct, _) => Accumulator::HyperLogLog(Box::default()),
            (Kind::Min, _) => Accumulator::Min(Value::Null),
            (Kind::Max, _) => Accumulator::Max(Value::Null),
            (Kind::First, _) => Accumulator::First(Default::default()),
            (Kind::Last, _) => Accumulator::Last(Default::default()),
            (Kind::Pick { .. }, _) => Accumulator::Pick(None),
            (Kind::Quantile { .. }, _) => Accumulator::Histogram(Box::default()),
            (Kind::TopK { .. }, _) => Accumulator::Frequent(Box::default()),
        }
    }
}

impl Kind {
    /// A variance, or its root.
    pub(super) fn spread(&self, moments: &Moments) -> Result<Value, Fault> {
        let variance = moments.variance(matches!(self, Self::Variance { is_sample: true, .. }));
        let is_root = matches!(self, Self::Variance { is_root: true, .. });
        variance.map_or(Ok(Value::Null), |variance| {
            Value::float(if is_root { variance.sqrt() } else { variance })
        })
    }

    fn counts_repeats(&self) -> bool {
        use Kind::{ApproxCountDistinct, BoolAnd, BoolOr, First, Last, Max, Min, Pick};
        !matches!(self, ApproxCountDistinct | Min | Max | BoolAnd | BoolOr | First | Last | Pick { .. })
    }
}

fn check_count(name: &str, is_distinct: bool, arguments: usize) -> Result<(), Problem> {
    let (takes, words, example) = match name {
        "count" if !is_distinct => (0..=1, "one argument", "amount"),
        "count_if" | "countif" | "bool_and" | "bool_or" => (1..=1, "one argument", "amount > 0"),
        "approx_quantile" => (2..=2, "two arguments", "amount, 0.9"),
        "top_k" => (2..=2, "two arguments", "page, 3"),
        "string_agg" | "group_concat" | "listagg" => (1..=2, "one or two arguments", "page, ', '"),
        _ if name.starts_with("arg") || name.ends_with("_by") => (2..=2, "two arguments", "bidder, price"),
        _ => (1..=1, "one argument", "amount"),
    };
    if takes.contains(&arguments) {
        return Ok(());
    }
    Err(Problem::new(format!("`{name}` takes {words}, as in `{name}({example})`")))
}

fn separator(name: &str, given: Option<&Expression>) -> Result<Option<SmolStr>, Problem> {
    match given.map(Expression::constant) {
        None => Ok(Some(",".into())),
        Some(Some(Value::Null)) => Ok(None),
        Some(Some(Value::String(text))) => Ok(Some(text.clone())),
        Some(_) => Err(Problem::new(format!("the second argument of `{name}` is constant text"))
            .help(format!("to put a comma and a space between the values, write `{name}(page, ', ')`"))),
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
