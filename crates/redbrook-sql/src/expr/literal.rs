//! Values written in an expression.

use smol_str::SmolStr;
use sqlparser::ast::{self, DictionaryField};

use super::arithmetic::{self, Operator};
use super::code::Code;
use super::compile::{Compiler, unsupported};
use super::size::{bounded_list, bounded_object};
use super::typed::{Typed, Want};
use crate::problem::Problem;
use crate::schema::{Rest, Schema, Type};
use crate::value::{Decimal, Interval, Value, json};

pub(super) fn scalar(literal: &ast::Value) -> Result<Typed, Problem> {
    Ok(Typed::constant(match literal {
        ast::Value::Null => Value::Null,
        ast::Value::Boolean(truth) => Value::Bool(*truth),
        ast::Value::SingleQuotedString(text) | ast::Value::EscapedStringLiteral(text) => Value::string(text),
        ast::Value::Number(digits, false) => number(&digits.replace('_', ""))?,
        _ => return Err(unsupported()),
    }))
}

/// As in PostgreSQL and DuckDB, `0.1` is an exact decimal.
fn number(digits: &str) -> Result<Value, Problem> {
    let exact = digits.contains('.') && !digits.contains(['e', 'E']);
    match Decimal::parse(digits).filter(|_| exact) {
        Some(number) => Ok(Value::Decimal(number)),
        None => Ok(json::number(digits)?),
    }
}

pub(super) fn list(items: Vec<Typed>) -> Result<Typed, Problem> {
    let item = items.iter().try_fold(Type::Null, |common, item| common.either(&item.ty)).unwrap_or(Type::Any);
    let codes = items.into_iter().map(|item| item.code).collect();
    Ok(Typed::new(
        Code::apply(codes, |items| bounded_list(items.iter().copied().cloned()))?,
        Type::list(item),
    ))
}

impl Compiler<'_> {
    pub(super) fn object(&mut self, fields: &[DictionaryField]) -> Result<Typed, Problem> {
        let names: Vec<SmolStr> = fields.iter().map(|field| field.key.value.as_str().into()).collect();
        let values = self.all(fields.iter().map(|field| &*field.value))?;
        let mut schema = Schema::new(Rest::Nothing);
        names.iter().zip(&values).for_each(|(name, value)| schema.set(name, value.ty.clone()));
        let code = Code::apply(values.into_iter().map(|value| value.code).collect(), move |values| {
            bounded_object(names.iter().cloned().zip(values.iter().copied().cloned()).collect())
        })?;
        Ok(Typed::new(code, Type::Object(schema.into())))
    }

    /// `interval '90 minutes'`, `interval 90 minute` or `interval (delay) minute`.
    pub(super) fn interval(&mut self, interval: &ast::Interval) -> Result<Typed, Problem> {
        let ast::Interval {
            value,
            leading_field,
            leading_precision: _,
            last_field: None,
            fractional_seconds_precision: None,
        } = interval
        else {
            return Err(unsupported());
        };
        let amount = self.compile(value)?;
        let Some(unit) = leading_field else {
            return amount
                .expect(Want::Interval)
                .map_err(|problem| problem.help("write it as in `interval '30 minutes'`"));
        };
        let unit = unit.to_string().to_lowercase();
        let one = Interval::unit(&unit).ok_or_else(|| format!("`{unit}` is not a unit of an interval"))?;
        arithmetic::binary(Operator::Multiply, vec![Typed::constant(Value::Interval(one)), amount])
    }
}
