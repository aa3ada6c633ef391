//! The median of an even number of values.

use redbrook_core::Timestamp;

use crate::value::{Decimal, Fault, Interval, Numbers, Rounding, Value};

/// What lies halfway between two values, as DuckDB rounds it. Where nothing does, as with text, it is the lower.
pub(super) fn middle(low: &Value, high: &Value) -> Result<Value, Fault> {
    Ok(match (low, high, Numbers::of(low, high)) {
        (.., Some(Numbers::Ints(low, high))) => {
            Value::Float((i128::from(low) + i128::from(high)) as f64 / 2.0)
        }
        (.., Some(Numbers::Floats(low, high))) => Value::Float(low.midpoint(high)),
        (.., Some(Numbers::Decimals(low, high))) if low.scale() == high.scale() => {
            Decimal::new(low.digits().midpoint(high.digits()), low.scale())
                .map_or(Value::Null, Value::Decimal)
        }
        (.., Some(Numbers::Decimals(low, high))) => {
            let half =
                low.checked_add(high).zip(Decimal::new(5, 1)).and_then(|(sum, half)| sum.checked_mul(half));
            let half =
                half.and_then(|half| half.round(low.scale().max(high.scale()).into(), Rounding::TowardZero));
            Value::Decimal(half.ok_or("overflow: the median needs more than 38 digits")?)
        }
        (Value::Timestamp(low), Value::Timestamp(high), _) => {
            let sum = i128::from(low.as_micros()) + i128::from(high.as_micros());
            Value::Timestamp(Timestamp::from_micros(((sum + sum.signum()) / 2) as i64))
        }
        (Value::Interval(low), Value::Interval(high), _) => {
            let sum = low.total_micros() + high.total_micros();
            let micros =
                ((sum + sum.signum()) / 2).try_into().map_err(|_| "overflow: the median is too long")?;
            Value::Interval(Interval::from_micros(micros))
        }
        _ => low.clone(),
    })
}
