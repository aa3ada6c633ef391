//! Sums and variances that round only their result. So no order of adding changes them, and a value that is taken back
//! leaves no trace.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::dyadic::Dyadic;
use super::sum::overflow;
use crate::value::{Decimal, Fault, Value};

/// The number of values, the total of the ints, and a total for each other kind of number that is among them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct ExactSum(i64, i64, Option<Box<SmallVec<[Part; 1]>>>);

/// A kind, the number of its values, and their total.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Part(Kind, i64, Dyadic);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    /// What 64 bits could not hold. They are not counted.
    Ints,
    Floats,
    /// Of this scale. The total is that of their digits.
    Decimals(u8),
}

impl ExactSum {
    /// Adds a number so many times.
    #[inline]
    pub(super) fn add(&mut self, value: &Value, weight: i64) {
        let weighted = |number: Dyadic| if weight == 1 { number } else { number.times(&weight.into()) };
        match value {
            Value::Int(number) => self.add_ints(i128::from(*number) * i128::from(weight)),
            Value::Float(number) => self.add_part(Kind::Floats, weight, &weighted((*number).into())),
            Value::Decimal(number) => {
                self.add_part(
                    Kind::Decimals(number.scale() as u8),
                    weight,
                    &weighted(number.digits().into()),
                );
            }
            _ => return,
        }
        self.0 = self.0.wrapping_add(weight);
    }

    #[inline]
    pub(super) fn merge(&mut self, other: &Self) {
        self.0 = self.0.wrapping_add(other.0);
        self.add_ints(other.1.into());
        other.parts().iter().for_each(|Part(kind, count, total)| self.add_part(*kind, *count, total));
    }

    /// An int if all are ints, a float if any is a float, and otherwise a decimal.
    #[inline]
    pub(super) fn total(&self) -> Result<Value, Fault> {
        let total = match self {
            Self(0, ..) => Some(Value::Null),
            Self(_, ints, None) => Some(Value::Int(*ints)),
            _ if self.floats().is_some() => Value::float(self.over(1.0)).ok(),
            _ => match self.digits() {
                (digits, None) => digits.to_i128().and_then(|int| int.try_into().ok()).map(Value::Int),
                (digits, Some(scale)) => {
                    let plain = digits.to_i128().and_then(|digits| Decimal::new(digits, scale));
                    // It may still fit, without the zeros at the end of its fraction.
                    let shortened = || Decimal::parse(&format!("{}e-{scale}", digits.to_integer()));
                    plain.or_else(shortened).map(Value::Decimal)
                }
            },
        };
        total.ok_or_else(overflow)
    }

    #[inline]
    pub(super) fn mean(&self) -> Result<Value, Fault> {
        match self {
            Self(0, ..) => Ok(Value::Null),
            Self(count, ints, None) => Ok(Value::Float(*ints as f64 / *count as f64)),
            Self(count, ..) => Value::float(self.over(*count as f64)),
        }
    }

    #[inline]
    fn add_ints(&mut self, more: i128) {
        let total = more + i128::from(self.1);
        match total.try_into() {
            Ok(total) => self.1 = total,
            Err(_) => {
                self.1 = 0;
                self.add_part(Kind::Ints, 0, &total.into());
            }
        }
    }

    fn add_part(&mut self, kind: Kind, count: i64, total: &Dyadic) {
        let parts = self.2.get_or_insert_default();
        let place = parts.iter().position(|part| part.0 == kind).unwrap_or_else(|| {
            parts.push(Part(kind, 0, Dyadic::default()));
            parts.len() - 1
        });
        let Part(_, own_count, own_total) = &mut parts[place];
        *own_count = own_count.wrapping_add(count);
        own_total.add(total);
        if *own_count == 0 && own_total.is_zero() {
            parts.remove(place);
        }
        self.2.take_if(|parts| parts.is_empty());
    }

    fn parts(&self) -> &[Part] {
        self.2.as_deref().map_or(&[], SmallVec::as_slice)
    }

    fn floats(&self) -> Option<&Dyadic> {
        self.parts().iter().find(|part| part.0 == Kind::Floats).map(|part| &part.2)
    }

    /// The total of all but the floats: its digits and, if there are decimals, their greatest scale.
    fn digits(&self) -> (Dyadic, Option<u32>) {
        let scale_of =
            |part: &Part| if let Kind::Decimals(scale) = part.0 { Some(u32::from(scale)) } else { None };
        let greatest = self.parts().iter().filter_map(scale_of).max();
        let widened = |digits: &Dyadic, scale: Option<u32>| {
            digits.times(&power_of_ten(greatest.unwrap_or(0) - scale.unwrap_or(0)).into())
        };
        let mut digits = widened(&self.1.into(), None);
        for part in self.parts().iter().filter(|part| part.0 != Kind::Floats) {
            digits.add(&widened(&part.2, scale_of(part)));
        }
        (digits, greatest)
    }

    fn over(&self, divisor: f64) -> f64 {
        let (mut digits, scale) = self.digits();
        let unit = power_of_ten(scale.unwrap_or(0));
        self.floats().into_iter().for_each(|floats| digits.add(&floats.times(&unit.into())));
        digits.over(divisor * unit as f64)
    }
}

fn power_of_ten(exponent: u32) -> i128 {
    10i128.saturating_pow(exponent)
}

/// The number of values, their total, and the total of their squares.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Moments(i64, Dyadic, Dyadic);

impl Moments {
    /// Adds a number so many times. A decimal counts as the nearest float.
    pub(super) fn add(&mut self, value: &Value, weight: i64) {
        let number = match value {
            Value::Int(number) => Dyadic::from(*number),
            other => other.to_f64().unwrap_or_default().into(),
        };
        let total = number.times(&weight.into());
        let squares = total.times(&number);
        self.merge(&Self(weight, total, squares));
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.0 = self.0.wrapping_add(other.0);
        self.1.add(&other.1);
        self.2.add(&other.2);
    }

    /// `None` if there are too few values. In exact numbers the textbook's formula loses nothing.
    pub(super) fn variance(&self, is_sample: bool) -> Option<f64> {
        let Self(count, total, squares) = self;
        let freedom = Some(count.saturating_sub(is_sample.into())).filter(|freedom| *freedom > 0)?;
        let mut spread = squares.times(&(*count).into());
        spread.add(&total.times(total).times(&(-1i64).into()));
        Some(spread.over(*count as f64 * freedom as f64))
    }
}
