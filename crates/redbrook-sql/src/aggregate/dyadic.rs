//! Exact arithmetic on floats.

use num_bigint::{BigInt, Sign};
use num_traits::{Float, ToPrimitive};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// `digits` × 2^`exponent`. Every float is such a number, and so are their sums and products, with no rounding.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub(super) struct Dyadic {
    digits: Digits,
    exponent: i32,
}

/// Sums of numbers of like size are narrow, and need no allocation. Zero always is.
#[derive(Clone, Debug)]
enum Digits {
    Narrow(i128),
    Wide(BigInt),
}

impl Dyadic {
    pub(super) fn is_zero(&self) -> bool {
        matches!(self.digits, Digits::Narrow(0))
    }

    pub(super) fn add(&mut self, other: &Self) {
        if other.is_zero() {
            return;
        }
        if self.is_zero() {
            return self.clone_from(other);
        }
        let exponent = self.exponent.min(other.exponent);
        let narrow = self.narrow_at(exponent).zip(other.narrow_at(exponent));
        *self = match narrow.and_then(|(left, right)| left.checked_add(right)) {
            Some(sum) => Self { digits: Digits::Narrow(sum), exponent },
            None => Self::of_wide(self.wide_at(exponent) + other.wide_at(exponent), exponent),
        };
    }

    pub(super) fn times(&self, other: &Self) -> Self {
        let exponent = self.exponent + other.exponent;
        if let (Digits::Narrow(left), Digits::Narrow(right)) = (&self.digits, &other.digits)
            && let Some(product) = left.checked_mul(*right)
        {
            return Self { digits: Digits::Narrow(product), exponent };
        }
        Self::of_wide(self.wide_at(self.exponent) * other.wide_at(other.exponent), exponent)
    }

    /// The number, rounded to the digits of a float, divided by `divisor`. Only the quotient can overflow.
    pub(super) fn over(&self, divisor: f64) -> f64 {
        /// Far enough from the limits of a float that only the last step of scaling can round.
        const STEP: i32 = 500;
        let (leading, exponent) = match &self.digits {
            Digits::Narrow(digits) => (*digits, self.exponent),
            Digits::Wide(digits) => {
                // Wide digits are odd, so what is dropped is never zero. The last bit says so to the rounding.
                let dropped = digits.bits().saturating_sub(100);
                ((digits >> dropped).to_i128().unwrap_or_default() | 1, self.exponent + dropped as i32)
            }
        };
        let power = |exponent: i32| f64::from_bits(u64::from((1023 + exponent).cast_unsigned()) << 52);
        let start = leading as f64 / divisor * power(exponent % STEP);
        (0..exponent.abs() / STEP).fold(start, |number, _| number * power(STEP * exponent.signum()))
    }

    /// For a whole number.
    pub(super) fn to_i128(&self) -> Option<i128> {
        self.narrow_at(0)
    }

    /// For a whole number.
    pub(super) fn to_integer(&self) -> BigInt {
        self.wide_at(0)
    }

    /// Its digits under an exponent that is no higher than its own.
    fn narrow_at(&self, exponent: i32) -> Option<i128> {
        let Digits::Narrow(digits) = self.digits else { return None };
        let shift = if digits == 0 { 0 } else { (self.exponent - exponent).cast_unsigned() };
        (shift < digits.unsigned_abs().leading_zeros()).then(|| digits << shift)
    }

    fn wide_at(&self, exponent: i32) -> BigInt {
        let shift = (self.exponent - exponent).max(0);
        match &self.digits {
            Digits::Narrow(digits) => BigInt::from(*digits) << shift,
            Digits::Wide(digits) => digits << shift,
        }
    }

    fn of_wide(digits: BigInt, exponent: i32) -> Self {
        let Some(zeros) = digits.trailing_zeros() else { return Self::default() };
        let digits = digits >> zeros;
        let digits = digits.to_i128().map_or(Digits::Wide(digits), Digits::Narrow);
        Self { digits, exponent: exponent + zeros as i32 }
    }
}

impl Default for Dyadic {
    fn default() -> Self {
        0i128.into()
    }
}

impl From<i128> for Dyadic {
    fn from(number: i128) -> Self {
        Self { digits: Digits::Narrow(number), exponent: 0 }
    }
}

impl From<i64> for Dyadic {
    fn from(number: i64) -> Self {
        i128::from(number).into()
    }
}

impl From<f64> for Dyadic {
    fn from(number: f64) -> Self {
        let (digits, exponent, sign) = number.integer_decode();
        let zeros = digits.trailing_zeros().min(52);
        let digits = Digits::Narrow(i128::from(digits >> zeros) * i128::from(sign));
        Self { digits, exponent: i32::from(exponent) + zeros as i32 }
    }
}

/// The exponent, and the digits in two's complement, lowest word first.
#[derive(Serialize, Deserialize)]
struct Stored(i16, SmallVec<[i64; 2]>);

impl From<Dyadic> for Stored {
    fn from(Dyadic { digits, exponent }: Dyadic) -> Self {
        let words = match digits {
            Digits::Narrow(digits) => SmallVec::from_buf([digits as i64, (digits >> 64) as i64]),
            Digits::Wide(digits) => {
                let mut bytes = digits.to_signed_bytes_le();
                bytes.resize(
                    bytes.len().next_multiple_of(8),
                    if digits.sign() == Sign::Minus { 0xff } else { 0 },
                );
                bytes.as_chunks().0.iter().copied().map(i64::from_le_bytes).collect()
            }
        };
        Self(exponent as i16, words)
    }
}

impl From<Stored> for Dyadic {
    fn from(Stored(exponent, words): Stored) -> Self {
        if let [low, high] = words[..] {
            let digits = Digits::Narrow(i128::from(high) << 64 | i128::from(low.cast_unsigned()));
            return Self { digits, exponent: exponent.into() };
        }
        let bytes = Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
        Self::of_wide(BigInt::from_signed_bytes_le(&bytes), exponent.into())
    }
}

#[cfg(test)]
mod tests {
    use proptest::num::f64::{NEGATIVE, NORMAL, POSITIVE, SUBNORMAL, ZERO};
    use proptest::prelude::*;

    use super::*;
    use crate::value::strategies::seeded;

    fn float() -> impl Strategy<Value = f64> {
        prop_oneof![POSITIVE | NEGATIVE | NORMAL | SUBNORMAL | ZERO, -1e3..1e3, -1e-25..1e-25]
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_sum_is_rounded_once_and_forgets_what_has_left(a in float(), b in float(), gone in float()) {
            let mut sum = Dyadic::default();
            for number in [a, gone, b, -gone] {
                sum.add(&number.into());
                sum = rmp_serde::from_slice(&rmp_serde::to_vec(&sum).unwrap()).unwrap();
            }
            prop_assert_eq!(sum.over(1.0), a + b);
        }
    }
}
