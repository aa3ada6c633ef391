//! Arithmetic on numbers, timestamps and intervals. Nothing wraps or saturates.

use super::compile::exactly;
use super::typed::{Typed, Want};
use crate::problem::Problem;
use crate::schema::Type;
use crate::value::{Decimal, Fault, Interval, Numbers, Value};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    DivideWhole,
    Remainder,
}

use Operator::{Add, Divide, DivideWhole, Multiply, Remainder, Subtract};

pub(super) fn binary(operator: Operator, operands: Vec<Typed>) -> Result<Typed, Problem> {
    let [left, right] = exactly(operands)?;
    let (left_wanted, right_wanted) = operator.wants(&left, &right);
    let (left, right) = (left.expect(left_wanted)?, right.expect(right_wanted)?);
    let ty = operator.gives(&left.ty, &right.ty);
    Ok(Typed::new(left.code.zip(right.code, move |left, right| operator.apply(left, right))?, ty))
}

pub(super) fn negate(operand: Typed) -> Result<Typed, Problem> {
    // 9223372036854775808 is a decimal, but with its sign it is the least int.
    if let Some(Value::Decimal(number)) = operand.code.constant()
        && number.negated() == i64::MIN.into()
    {
        return Ok(Typed::constant(Value::Int(i64::MIN)));
    }
    binary(Multiply, vec![operand, Typed::constant(Value::Int(-1))])
}

impl Operator {
    fn wants(self, left: &Typed, right: &Typed) -> (Want, Want) {
        let adds = matches!(self, Add | Subtract);
        let is_interval = |text| Interval::parse(text).is_some();
        match (&left.ty, &right.ty) {
            (open, Type::Interval) | (Type::Timestamp | Type::Interval, open) if adds && open.is_open() => {
                (Want::Any, Want::Any)
            }
            (left, right) if adds && left.is_open() && right.is_open() => (Want::Any, Want::Any),
            (Type::Timestamp, Type::Timestamp | Type::String | Type::Undeclared(_))
                if self == Subtract && !right.text_constant().is_some_and(is_interval) =>
            {
                (Want::Any, Want::Timestamp)
            }
            (Type::Timestamp, _) if adds => (Want::Any, Want::Interval),
            (_, Type::Timestamp) if self == Subtract => (Want::Timestamp, Want::Any),
            (_, Type::Timestamp) if self == Add => (Want::Interval, Want::Any),
            (Type::Interval, _) if adds => (Want::Any, Want::Interval),
            (_, Type::Interval) if adds => (Want::Timestamp, Want::Any),
            (Type::Interval, _) if matches!(self, Multiply | Divide) => (Want::Any, Want::Number),
            (_, Type::Interval) if self == Multiply => (Want::Number, Want::Any),
            _ => (Want::Number, Want::Number),
        }
    }

    fn gives(self, left: &Type, right: &Type) -> Type {
        match (left, right) {
            (Type::Timestamp, Type::Timestamp) | (Type::Interval, Type::Interval) => Type::Interval,
            (Type::Interval, _) | (_, Type::Interval) if matches!(self, Multiply | Divide) => Type::Interval,
            (Type::Timestamp, Type::Interval) | (Type::Interval, Type::Timestamp) => Type::Timestamp,
            _ if !left.is_number() || !right.is_number() => Type::Any,
            (Type::Float, _) | (_, Type::Float) => Type::Float,
            _ if self == Divide => Type::Float,
            (Type::Number, _) | (_, Type::Number) => Type::Number,
            (Type::Int, Type::Int) => Type::Int,
            _ => Type::Decimal,
        }
    }

    pub(super) fn apply(self, left: &Value, right: &Value) -> Result<Value, Fault> {
        if let (Value::Int(left), Value::Int(right)) = (left, right)
            && *right != 0
            && let Some(result) = self.ints(*left, *right)
        {
            return Ok(result);
        }
        if matches!(self, Divide | DivideWhole | Remainder) && right.to_f64() == Some(0.0) {
            return Err("division by zero".into());
        }
        let result = match Numbers::of(left, right) {
            Some(Numbers::Ints(left, right)) => self.ints(left, right),
            Some(Numbers::Decimals(left, right)) => self.decimals(left, right),
            Some(Numbers::Floats(left, right)) => self.floats(left, right),
            None => self.times(left, right)?,
        };
        result.ok_or_else(|| format!("overflow in {left} {} {right}", self.symbol()))
    }

    fn ints(self, left: i64, right: i64) -> Option<Value> {
        Some(Value::Int(match self {
            Add => left.checked_add(right)?,
            Subtract => left.checked_sub(right)?,
            Multiply => left.checked_mul(right)?,
            Divide => return self.floats(left as f64, right as f64),
            DivideWhole => left.checked_div(right)?,
            // Only the quotient of the least int and -1 overflows; the remainder is 0.
            Remainder => left.wrapping_rem(right),
        }))
    }

    fn decimals(self, left: Decimal, right: Decimal) -> Option<Value> {
        Some(Value::Decimal(match self {
            Add => left.checked_add(right)?,
            Subtract => left.checked_add(right.negated())?,
            Multiply => left.checked_mul(right)?,
            Divide => return self.floats(left.to_f64(), right.to_f64()),
            DivideWhole => left.checked_div_whole(right)?,
            Remainder => left.checked_rem(right)?,
        }))
    }

    fn floats(self, left: f64, right: f64) -> Option<Value> {
        let result = match self {
            Add => left + right,
            Subtract => left - right,
            Multiply => left * right,
            Divide => left / right,
            DivideWhole => (left / right).trunc(),
            Remainder => left % right,
        };
        Value::float(result).ok()
    }

    /// Everything that is not two numbers. `None` is overflow.
    fn times(self, left: &Value, right: &Value) -> Result<Option<Value>, Fault> {
        let signed = |interval: Interval| interval.times(if self == Add { 1 } else { -1 });
        Ok(match (left, self, right) {
            (Value::Timestamp(time), Add | Subtract, Value::Interval(interval))
            | (Value::Interval(interval), Add, Value::Timestamp(time)) => {
                signed(*interval).and_then(|interval| interval.after(*time)).map(Value::Timestamp)
            }
            (Value::Timestamp(left), Subtract, Value::Timestamp(right)) => left
                .as_micros()
                .checked_sub(right.as_micros())
                .map(Interval::from_micros)
                .map(Value::Interval),
            (Value::Interval(left), Add | Subtract, Value::Interval(right)) => {
                signed(*right).and_then(|right| left.checked_add(right)).map(Value::Interval)
            }
            (Value::Interval(interval), Multiply, factor) | (factor, Multiply, Value::Interval(interval))
                if let Some(float) = factor.to_f64() =>
            {
                match factor.to_i64() {
                    Some(whole) => interval.times(whole).map(Value::Interval),
                    None => interval.scaled(|part| part * float).map(Value::Interval),
                }
            }
            (Value::Interval(interval), Divide, divisor) if let Some(divisor) = divisor.to_f64() => {
                interval.scaled(|part| part / divisor).map(Value::Interval)
            }
            (text @ Value::String(_), _, other) | (other, _, text @ Value::String(_)) => {
                return Err(text.is_not(if other.to_f64().is_some() {
                    "a number"
                } else {
                    "a number or a time"
                }));
            }
            _ => {
                return Err(format!(
                    "cannot apply `{}` to {} and {}",
                    self.symbol(),
                    left.describe(),
                    right.describe()
                ));
            }
        })
    }

    fn symbol(self) -> &'static str {
        match self {
            Add => "+",
            Subtract => "-",
            Multiply => "*",
            Divide => "/",
            DivideWhole => "//",
            Remainder => "%",
        }
    }
}
