//! Sums and means.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::value::{Fault, Value, WideDecimal};

/// Most sums are of one type of number, and then take half the room of a total for each type.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Totals")]
pub struct Sum(Form);

/// With the number of values.
#[derive(Clone, Debug, PartialEq)]
enum Form {
    Ints(u64, i64),
    Floats(u64, f64),
    Mixed(Box<Totals>),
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

    #[inline]
    pub(super) fn of_ints(count: u64, total: i64) -> Self {
        Self(Form::Ints(count, total))
    }

    /// The number of values and their total, if that is all that it holds.
    #[inline]
    pub(super) fn as_ints(&self) -> Option<(u64, i64)> {
        if let Form::Ints(count, total) = self.0 { Some((count, total)) } else { None }
    }

    /// Adds a value that passed [`Sum::check`].
    #[inline]
    pub fn add(&mut self, value: &Value) {
        match (&mut self.0, value) {
            (Form::Ints(count, total), Value::Int(more)) if let Some(sum) = total.checked_add(*more) => {
                (*count, *total) = (*count + 1, sum);
            }
            (Form::Floats(count, total), Value::Float(more)) => {
                (*count, *total) = (*count + 1, *total + more)
            }
            (Form::Ints(0, _), Value::Float(first)) => self.0 = Form::Floats(1, *first + 0.0),
            (Form::Mixed(totals), _) => totals.add(value),
            _ => self.mix(|totals| totals.add(value)),
        }
    }

    #[inline]
    pub fn merge(&mut self, other: &Self) {
        match (&mut self.0, &other.0) {
            (Form::Ints(count, total), Form::Ints(others, more))
                if let Some(sum) = total.checked_add(*more) =>
            {
                (*count, *total) = (*count + others, sum);
            }
            (Form::Floats(count, total), Form::Floats(others, more)) => {
                (*count, *total) = (*count + others, *total + more)
            }
            (Form::Mixed(totals), _) => totals.merge(&other.totals()),
            _ => self.mix(|totals| totals.merge(&other.totals())),
        }
    }

    /// An int if all were ints, a float if any was a float, and otherwise a decimal.
    pub fn total(&self) -> Result<Value, Fault> {
        self.totals().total()
    }

    pub fn mean(&self) -> Result<Value, Fault> {
        self.totals().mean()
    }

    fn mix(&mut self, change: impl FnOnce(&mut Totals)) {
        let mut totals = self.totals().into_owned();
        change(&mut totals);
        *self = totals.into();
    }

    #[inline]
    fn totals(&self) -> Cow<'_, Totals> {
        match self.0 {
            Form::Ints(count, total) => {
                Cow::Owned(Totals { count, ints: Wide(total.into()), ..Totals::default() })
            }
            Form::Floats(count, total) => {
                Cow::Owned(Totals { count, floats: Some(total), ..Totals::default() })
            }
            Form::Mixed(ref totals) => Cow::Borrowed(totals),
        }
    }
}

impl Default for Sum {
    fn default() -> Self {
        Self(Form::Ints(0, 0))
    }
}

impl From<Totals> for Sum {
    #[inline]
    fn from(totals: Totals) -> Self {
        Self(match (i64::try_from(totals.ints.0), totals.floats, &totals.decimals) {
            (Ok(total), None, None) => Form::Ints(totals.count, total),
            (Ok(0), Some(total), None) => Form::Floats(totals.count, total),
            _ => Form::Mixed(totals.into()),
        })
    }
}

impl Serialize for Sum {
    #[inline]
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.totals().serialize(serializer)
    }
}

/// A total for each type of number. Ints and decimals are summed exactly, with room to spare, so only
/// the result can overflow, and the order of adding and merging does not matter.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Totals {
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

impl Totals {
    #[inline]
    fn add(&mut self, value: &Value) {
        match value {
            Value::Int(number) => self.ints.0 += i128::from(*number),
            Value::Float(number) => self.add_float(*number),
            Value::Decimal(number) => self.add_decimal((*number).into()),
            _ => return,
        }
        self.count += 1;
    }

    fn merge(&mut self, other: &Self) {
        self.count += other.count;
        self.ints.0 += other.ints.0;
        other.floats.iter().for_each(|total| self.add_float(*total));
        other.decimals.iter().for_each(|total| self.add_decimal(**total));
    }

    fn total(&self) -> Result<Value, Fault> {
        let total = match (self.count, self.floats, &self.decimals) {
            (0, ..) => Some(Value::Null),
            (_, None, None) => self.ints.0.try_into().ok().map(Value::Int),
            (_, None, Some(_)) => self.exact().and_then(WideDecimal::to_decimal).map(Value::Decimal),
            (_, Some(_), _) => self.approximate().map(Value::Float),
        };
        total.ok_or_else(overflow)
    }

    fn mean(&self) -> Result<Value, Fault> {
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

pub(super) fn overflow() -> Fault {
    "overflow in the sum; a sum of ints has room for 38 digits if the field is declared as `decimal`".into()
}
