//! Three-valued logic, comparisons and conditionals.

use std::cmp::Ordering;

use smol_str::SmolStr;
use sqlparser::ast::{CaseWhen, Expr};

use super::code::Code;
use super::compile::{Compiler, exactly};
use super::typed::{Typed, Want, unify};
use crate::problem::Problem;
use crate::schema::Type;
use crate::value::{Fault, Record, Value};

#[derive(Clone, Copy)]
pub(super) enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Comparison {
    #[inline]
    fn test(self, left: &Value, right: &Value) -> Result<Option<bool>, Fault> {
        let order = match (self, left, right) {
            (_, Value::Int(left), Value::Int(right)) => left.cmp(right),
            (_, Value::Timestamp(left), Value::Timestamp(right)) => left.cmp(right),
            (Self::Equal, Value::String(left), Value::String(right)) => return Ok(Some(left == right)),
            (_, Value::Null, _) | (_, _, Value::Null) => return Ok(None),
            _ => left.compare(right)?,
        };
        Ok(Some(match self {
            Self::Equal => order.is_eq(),
            Self::NotEqual => order.is_ne(),
            Self::Less => order.is_lt(),
            Self::LessOrEqual => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::GreaterOrEqual => order.is_ge(),
        }))
    }
}

pub(super) fn compare(operands: Vec<Typed>, comparison: Comparison) -> Result<Typed, Problem> {
    if !matches!(comparison, Comparison::Equal | Comparison::NotEqual) {
        check_order_is_known(&operands)?;
    }
    let [left, right] = exactly(unify(operands)?.0)?;
    Ok(Typed::condition(Code::condition(move |record| {
        comparison.test(&*left.eval(record)?, &*right.eval(record)?)
    })))
}

/// `name < 'm'` plainly compares text, but `price < cost` between undeclared columns hardly means to.
fn check_order_is_known(operands: &[Typed]) -> Result<(), Problem> {
    match operands {
        [first, ..] if operands.iter().all(|part| matches!(part.ty, Type::Undeclared(_))) => {
            first.ty.check_orderable()
        }
        _ => Ok(()),
    }
}

/// `and`, which a false operand decides, or `or`, which a true one does.
pub(super) fn connect(operands: Vec<Typed>, decider: bool) -> Result<Typed, Problem> {
    let [left, right] = exactly(operands)?;
    let (left, right) = (left.expect(Want::Bool)?.code, right.expect(Want::Bool)?.code);
    Ok(Typed::condition(Code::condition(move |record| {
        either(decider, left.test(record)?, || right.test(record))
    })))
}

#[inline]
fn either(
    decider: bool,
    first: Option<bool>,
    second: impl FnOnce() -> Result<Option<bool>, Fault>,
) -> Result<Option<bool>, Fault> {
    if first == Some(decider) {
        return Ok(first);
    }
    let second = second()?;
    Ok(if second == Some(decider) { second } else { first.and(second) })
}

pub(super) fn not(operand: Typed) -> Result<Typed, Problem> {
    let operand = operand.expect(Want::Bool)?.code;
    Ok(Typed::condition(Code::condition(move |record| Ok(operand.test(record)?.map(|truth| !truth)))))
}

pub(super) fn is_null(operand: Typed) -> Typed {
    Typed::condition(Code::condition(move |record| Ok(Some(operand.code.eval(record)?.is_null()))))
}

pub(super) fn is(operand: Typed, truth: Option<bool>) -> Result<Typed, Problem> {
    let operand = operand.expect(Want::Bool)?.code;
    Ok(Typed::condition(Code::condition(move |record| Ok(Some(operand.test(record)? == truth)))))
}

/// `is not distinct from`.
pub(super) fn same(operands: Vec<Typed>) -> Result<Typed, Problem> {
    let [left, right] = exactly(unify(operands)?.0)?;
    Ok(Typed::condition(Code::condition(move |record| {
        let (left, right) = (left.eval(record)?, right.eval(record)?);
        Ok(Comparison::Equal.test(&left, &right)?.or(Some(left.is_null() && right.is_null())))
    })))
}

/// Whether the first operand is one of the others.
pub(super) fn is_in(operands: Vec<Typed>) -> Result<Typed, Problem> {
    let (codes, _) = unify(operands)?;
    let constants = Constants::of(&codes[1..]);
    Ok(Typed::condition(Code::condition(move |record| {
        let value = codes[0].eval(record)?;
        match (&constants, &*value) {
            (Some(Constants::Ints(all)), Value::Int(number)) => return Ok(Some(all.contains(number))),
            (Some(Constants::Texts(all)), Value::String(text)) => return Ok(Some(all.contains(text))),
            _ => {}
        }
        codes[1..].iter().try_fold(Some(false), |found, candidate| {
            either(true, found, || Comparison::Equal.test(&value, &*candidate.eval(record)?))
        })
    })))
}

/// The list of an `in`, if it is all constant ints or all constant text.
enum Constants {
    Ints(foldhash::HashSet<i64>),
    Texts(foldhash::HashSet<SmolStr>),
}

impl Constants {
    fn of(codes: &[Code]) -> Option<Self> {
        let values = || codes.iter().map(Code::constant);
        let ints = values().map(|it| if let Value::Int(number) = it? { Some(*number) } else { None });
        let texts = values().map(|it| if let Value::String(text) = it? { Some(text.clone()) } else { None });
        ints.collect::<Option<_>>().map(Self::Ints).or_else(|| texts.collect::<Option<_>>().map(Self::Texts))
    }
}

pub(super) fn between(operands: Vec<Typed>) -> Result<Typed, Problem> {
    check_order_is_known(&operands)?;
    let [value, low, high] = exactly(unify(operands)?.0)?;
    Ok(Typed::condition(Code::condition(move |record| {
        let value = value.eval(record)?;
        let above = Comparison::GreaterOrEqual.test(&value, &*low.eval(record)?)?;
        either(false, above, || Comparison::LessOrEqual.test(&value, &*high.eval(record)?))
    })))
}

pub(super) fn coalesce(choices: Vec<Typed>) -> Result<Typed, Problem> {
    let (choices, ty) = unify(choices)?;
    let code = Code::value(move |record| {
        for choice in &choices {
            let value = choice.eval(record)?;
            if !value.is_null() {
                return Ok(value.into_owned());
            }
        }
        Ok(Value::Null)
    });
    Ok(Typed::new(code, ty))
}

pub(super) fn null_if(operands: Vec<Typed>) -> Result<Typed, Problem> {
    let (codes, ty) = unify(operands)?;
    let code = Code::apply(codes, |values| match Comparison::Equal.test(values[0], values[1])? {
        Some(true) => Ok(Value::Null),
        _ => Ok(values[0].clone()),
    })?;
    Ok(Typed::new(code, ty))
}

/// `greatest` or `least`: the value that compares as `wins` to the others. Nulls are skipped.
pub(super) fn extreme(operands: Vec<Typed>, wins: Ordering) -> Result<Typed, Problem> {
    let (codes, ty) = unify(operands)?;
    ty.check_orderable()?;
    Ok(Typed::new(Code::apply(codes, move |values| extreme_of(values.iter().copied(), wins))?, ty))
}

pub(super) fn extreme_of<'a>(
    values: impl IntoIterator<Item = &'a Value>,
    wins: Ordering,
) -> Result<Value, Fault> {
    let mut best = &Value::Null;
    for value in values.into_iter().filter(|value| !value.is_null()) {
        if best.is_null() || value.compare(best)? == wins {
            best = value;
        }
    }
    Ok(best.clone())
}

/// The result that goes with the first true condition. One more result than conditions is the `else`.
pub(super) fn choose(conditions: Vec<Typed>, results: Vec<Typed>) -> Result<Typed, Problem> {
    let conditions = conditions.into_iter().map(|condition| Ok(condition.expect(Want::Bool)?.code));
    let conditions = conditions.collect::<Result<Vec<_>, Problem>>()?;
    pick(results, move |record| {
        for (index, condition) in conditions.iter().enumerate() {
            if condition.test(record)? == Some(true) {
                return Ok(index);
            }
        }
        Ok(conditions.len())
    })
}

/// Like [`choose`], by which of the other `operands` equals the first.
fn switch(operands: Vec<Typed>, results: Vec<Typed>) -> Result<Typed, Problem> {
    let (codes, _) = unify(operands)?;
    pick(results, move |record| {
        let value = codes[0].eval(record)?;
        for (index, candidate) in codes[1..].iter().enumerate() {
            if Comparison::Equal.test(&value, &*candidate.eval(record)?)? == Some(true) {
                return Ok(index);
            }
        }
        Ok(codes.len() - 1)
    })
}

fn pick(
    results: Vec<Typed>,
    index: impl Fn(&Record) -> Result<usize, Fault> + Send + Sync + 'static,
) -> Result<Typed, Problem> {
    let (results, ty) = unify(results)?;
    let code = Code::value(move |record| match results.get(index(record)?) {
        Some(result) => Ok(result.eval(record)?.into_owned()),
        None => Ok(Value::Null),
    });
    Ok(Typed::new(code, ty))
}

impl Compiler<'_> {
    pub(super) fn case(
        &mut self,
        operand: Option<&Expr>,
        branches: &[CaseWhen],
        otherwise: Option<&Expr>,
    ) -> Result<Typed, Problem> {
        let tests = self.all(operand.into_iter().chain(branches.iter().map(|branch| &branch.condition)))?;
        let results = self.all(branches.iter().map(|branch| &branch.result).chain(otherwise))?;
        if operand.is_some() { switch(tests, results) } else { choose(tests, results) }
    }
}
