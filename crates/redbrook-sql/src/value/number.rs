//! Ints, decimals and floats, used together.

use super::{Decimal, Value};

/// Two numbers in the type that SQL computes them in: int, else decimal, else float.
pub enum Numbers {
    Ints(i64, i64),
    Decimals(Decimal, Decimal),
    Floats(f64, f64),
}

impl Numbers {
    #[inline]
    pub fn of(left: &Value, right: &Value) -> Option<Self> {
        Some(match (left, right) {
            (Value::Int(left), Value::Int(right)) => Self::Ints(*left, *right),
            (Value::Float(_), _) | (_, Value::Float(_)) => Self::Floats(left.to_f64()?, right.to_f64()?),
            _ => Self::Decimals(left.to_decimal()?, right.to_decimal()?),
        })
    }
}

impl Value {
    /// The nearest float, if this is a number.
    pub fn to_f64(&self) -> Option<f64> {
        match self {
            Self::Int(number) => Some(*number as f64),
            Self::Float(number) => Some(*number),
            Self::Decimal(number) => Some(number.to_f64()),
            _ => None,
        }
    }

    /// The same number as a decimal, if this is a number that 38 digits can hold.
    #[inline]
    pub fn to_decimal(&self) -> Option<Decimal> {
        match self {
            Self::Int(number) => Some((*number).into()),
            Self::Float(number) => Decimal::from_f64(*number),
            Self::Decimal(number) => Some(*number),
            _ => None,
        }
    }

    /// The same number as an int, if this is a whole number that 64 bits can hold.
    #[inline]
    pub fn to_i64(&self) -> Option<i64> {
        match self {
            Self::Int(number) => Some(*number),
            Self::Float(number) if number.fract() == 0.0 => i64::try_from(*number as i128).ok(),
            Self::Decimal(number) => number.to_i64(),
            _ => None,
        }
    }
}
