//! Sums and means.

use serde::{Deserialize, Serialize};

use crate::value::{Fault, Value, WideDecimal};

/// A total for each type of number. Ints and decimals are summed exactly, with room to spare, so only
/// the result can overflow, and the order of adding and merging does not matter.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sum {
    #[serde(rename = "n")]
    count: u64,
    #[serde(rename = "i")]
    ints: Wide,
    #[serde(rename = "f", default, skip_serializing_if = "Option::is_none")]
    floats: Option<f64>,
    #[serde(rename = "d", default, skip_serializing_if = "Option::is_none")]
    decimals: Option<Box<WideDecimal>>,
}

/// An `i128` without its alignment, which would pad every accumulator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[repr(C, packed(8))]
#[serde(from = "i128")]
struct Wide(i128);

impl From<i128> for Wide {
    fn from(number: i128) -> Self {
        Self(number)
    }
}

impl Serialize for Wide {
    #[inline]
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match i64::try_from(self.0) {
            Ok(narrow) => serializer.serialize_i64(narrow),
            Err(_) => serializer.serialize_i128(self.0),
        }
    }
}

impl Sum {
    /// Whether the value may be added. Checked apart, so that a record is rejected before it changes state.
    #[inline]
    pub fn check(value: &Value) -> Result<(), Fault> {
        match value {
            Value::Null | Value::Int(_) | Value::Float(_) | Value::Decimal(_) => Ok(()),
            other => Err(other.is_not("a number")),
        }
    }

    /// Adds a value that passed [`Sum::check`].
    #[inline]
    pub fn add(&mut self, value: &Value) {
        match value {
            Value::Int(number) => self.ints.0 += i128::from(*number),
            Value::Float(number) => self.add_float(*number),
            Value::Decimal(number) => self.add_decimal((*number).into()),
            _ => return,
        }
        self.count += 1;
    }

    pub fn merge(&mut self, other: &Self) {
        self.count += other.count;
        self.ints.0 += other.ints.0;
        other.floats.iter().for_each(|total| self.add_float(*total));
        other.decimals.iter().for_each(|total| self.add_decimal(**total));
    }

    /// An int if all were ints, a float if any was a float, and otherwise a decimal.
    pub fn total(&self) -> Result<Value, Fault> {
        let total = match (self.count, self.floats, &self.decimals) {
            (0, ..) => Some(Value::Null),
            (_, None, None) => self.ints.0.try_into().ok().map(Value::Int),
            (_, None, Some(_)) => self.exact().and_then(WideDecimal::to_decimal).map(Value::Decimal),
            (_, Some(_), _) => self.approximate().map(Value::Float),
        };
        total.ok_or_else(overflow)
    }

    pub fn mean(&self) -> Result<Value, Fault> {
        if self.count == 0 {
            return Ok(Value::Null);
        }
        self.approximate().map(|total| Value::Float(total / self.count as f64)).ok_or_else(overflow)
    }

    fn add_float(&mut self, number: f64) {
        *self.floats.get_or_insert(0.0) += number;
    }

    fn add_decimal(&mut self, number: WideDecimal) {
        let total = self.decimals.get_or_insert_default();
        match total.checked_add(number) {
            Some(sum) => **total = sum,
            // Infinity survives every later addition, and is reported when the sum is read.
            None => self.add_float(f64::INFINITY),
        }
    }

    fn exact(&self) -> Option<WideDecimal> {
        self.decimals.as_deref().copied().unwrap_or_default().checked_add(self.ints.0.into())
    }

    fn approximate(&self) -> Option<f64> {
        Some(self.exact()?.to_f64() + self.floats.unwrap_or(0.0)).filter(|total| total.is_finite())
    }
}

fn overflow() -> Fault {
    "overflow in the sum; a sum of ints has room for 38 digits if the field is declared as `decimal`".into()
}
