//! Number functions. Those that can be exact keep their argument's type.

use std::cmp::Ordering;

use super::{Arguments, FLOAT, Function, INT, SAME, compiled, strict};
use crate::expr::Want::Number;
use crate::expr::arithmetic::{self, Operator};
use crate::value::{Decimal, Fault, Rounding, Value};

pub(super) const FUNCTIONS: &[Function] = &[
    strict("abs", &[Number], SAME, |a| match a.value(0) {
        Value::Float(number) => Ok(Value::Float(number.abs())),
        number if a.float(0)? < 0.0 => Operator::Subtract.apply(&Value::Int(0), number),
        number => Ok(number.clone()),
    }),
    strict("sign", &[Number], INT, |a| {
        Ok(Value::Int(a.float(0)?.partial_cmp(&0.0).unwrap_or(Ordering::Equal) as i64))
    }),
    strict("round", &[Number, Number], SAME, |a| round(a, Rounding::HalfAwayFromZero, f64::round))
        .optional(1),
    strict("trunc", &[Number, Number], SAME, |a| round(a, Rounding::TowardZero, f64::trunc)).optional(1),
    strict("floor", &[Number], SAME, |a| round(a, Rounding::Floor, f64::floor)),
    strict("ceil ceiling", &[Number], SAME, |a| round(a, Rounding::Ceiling, f64::ceil)),
    compiled("mod", &[Number, Number], |a| arithmetic::binary(Operator::Remainder, a)),
    compiled("div", &[Number, Number], |a| arithmetic::binary(Operator::DivideWhole, a)),
    strict("pow power", &[Number, Number], FLOAT, |a| Value::float(a.float(0)?.powf(a.float(1)?))),
    strict("sqrt", &[Number], FLOAT, |a| real(a, f64::sqrt)),
    strict("cbrt", &[Number], FLOAT, |a| real(a, f64::cbrt)),
    strict("exp", &[Number], FLOAT, |a| real(a, f64::exp)),
    strict("ln", &[Number], FLOAT, |a| Value::float(positive(a, 0)?.ln())),
    strict("log2", &[Number], FLOAT, |a| Value::float(positive(a, 0)?.log2())),
    strict("log10", &[Number], FLOAT, |a| Value::float(positive(a, 0)?.log10())),
    strict("log", &[Number, Number], FLOAT, |a| match a.0.len() {
        1 => Value::float(positive(a, 0)?.log10()),
        _ => Value::float(positive(a, 1)?.log10() / positive(a, 0)?.log10()),
    })
    .optional(1),
    strict("gcd", &[Number, Number], INT, |a| fitted(gcd(a.int(0)?, a.int(1)?).into())),
    strict("lcm", &[Number, Number], INT, |a| {
        let (left, right) = (a.int(0)?, a.int(1)?);
        let product = u128::from(left.unsigned_abs()) * u128::from(right.unsigned_abs());
        fitted(product.checked_div(gcd(left, right).into()).unwrap_or(0))
    }),
    strict("random", &[], FLOAT, |_| Ok(Value::Float(fastrand::f64()))).volatile(),
    strict("pi", &[], FLOAT, |_| Ok(Value::Float(std::f64::consts::PI))),
    strict("degrees", &[Number], FLOAT, |a| real(a, f64::to_degrees)),
    strict("radians", &[Number], FLOAT, |a| real(a, f64::to_radians)),
    strict("sin", &[Number], FLOAT, |a| real(a, f64::sin)),
    strict("cos", &[Number], FLOAT, |a| real(a, f64::cos)),
    strict("tan", &[Number], FLOAT, |a| real(a, f64::tan)),
    strict("asin", &[Number], FLOAT, |a| real(a, f64::asin)),
    strict("acos", &[Number], FLOAT, |a| real(a, f64::acos)),
    strict("atan", &[Number], FLOAT, |a| real(a, f64::atan)),
    strict("atan2", &[Number, Number], FLOAT, |a| Value::float(a.float(0)?.atan2(a.float(1)?))),
];

fn real(a: Arguments, f: fn(f64) -> f64) -> Result<Value, Fault> {
    Value::float(f(a.float(0)?))
}

fn gcd(left: i64, right: i64) -> u64 {
    let (mut left, mut right) = (left.unsigned_abs(), right.unsigned_abs());
    while right != 0 {
        (left, right) = (right, left % right);
    }
    left
}

fn fitted(number: u128) -> Result<Value, Fault> {
    i64::try_from(number).map(Value::Int).map_err(|_| format!("overflow: {number} is too large for an int"))
}

fn positive(a: Arguments, index: usize) -> Result<f64, Fault> {
    let number = a.float(index)?;
    if number > 0.0 { Ok(number) } else { Err(format!("{} has no logarithm", a.value(index))) }
}

fn round(a: Arguments, rounding: Rounding, whole: fn(f64) -> f64) -> Result<Value, Fault> {
    let places = a.or(1, Arguments::int, 0)?;
    let rounded = match a.value(0) {
        Value::Int(number) => {
            Decimal::from(*number).round(places, rounding).and_then(Decimal::to_i64).map(Value::Int)
        }
        Value::Decimal(number) => number.round(places, rounding).map(Value::Decimal),
        Value::Float(number) => {
            let unit = 10f64.powf(places.unsigned_abs().min(f64::MAX_10_EXP as u64) as f64);
            let scaled = if places < 0 { number / unit } else { number * unit };
            // Scaling can make an exact half of what is just below one, as the float nearest to 2.675 is.
            let lost =
                if places < 0 { scaled.mul_add(-unit, *number) } else { number.mul_add(unit, -scaled) };
            let is_below_half = scaled.fract().abs() == 0.5 && lost * scaled < 0.0;
            let rounded = if is_below_half { scaled.trunc() } else { whole(scaled) };
            match places {
                ..0 => Value::float(rounded * unit).ok(),
                // A number too large to scale has no digits at that place.
                _ => Some(Value::float(rounded / unit).unwrap_or(Value::Float(*number))),
            }
        }
        other => return Err(other.is_not("a number")),
    };
    rounded.ok_or_else(|| format!("overflow in rounding {}", a.value(0)))
}
