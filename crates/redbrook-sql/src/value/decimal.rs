//! Exact decimal numbers.

use std::cmp::Ordering;
use std::fmt;

use ethnum::I256;
use serde::{Deserialize, Serialize};
use smol_str::ToSmolStr;

const MAX_DIGITS: u32 = 38;

/// A number of up to 38 digits, `scale` of them after the point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Decimal {
    /// An `i128`, kept as bytes: its alignment would double the size of every value.
    digits: [u8; 16],
    scale: u8,
}

#[derive(Clone, Copy)]
pub enum Rounding {
    HalfAwayFromZero,
    TowardZero,
    Floor,
    Ceiling,
}

impl Decimal {
    #[inline]
    pub fn new(digits: i128, scale: u32) -> Option<Self> {
        let fits = digits.unsigned_abs() < const { 10u128.pow(MAX_DIGITS) } && scale <= MAX_DIGITS;
        fits.then(|| Self { digits: digits.to_le_bytes(), scale: scale as u8 })
    }

    pub fn digits(self) -> i128 {
        i128::from_le_bytes(self.digits)
    }

    pub fn scale(self) -> u32 {
        self.scale.into()
    }

    /// Reads `-12.50` or `1.25e3`. A number that needs more than 38 digits is `None`, never rounded.
    pub fn parse(text: &str) -> Option<Self> {
        let (mantissa, exponent) = match text.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, exponent.parse::<i16>().ok()?),
            None => (text, 0),
        };
        let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        if whole.is_empty() && fraction.is_empty() {
            return None;
        }
        let mut digits = I256::ZERO;
        for byte in whole.bytes().chain(fraction.bytes()) {
            if !byte.is_ascii_digit() || digits > I256::MAX >> 4 {
                return None;
            }
            digits = digits * 10 + I256::from(byte - b'0');
        }
        let digits = if mantissa.starts_with('-') { -digits } else { digits };
        let scale = i64::try_from(fraction.len()).ok()? - i64::from(exponent);
        let magnitude = u32::try_from(scale.unsigned_abs()).ok()?;
        if scale < 0 {
            Self::narrow(digits.checked_mul(I256::new(10).checked_pow(magnitude)?)?, 0)
        } else {
            Self::narrow(digits, magnitude)
        }
    }

    /// The shortest decimal that reads back as `number`.
    pub fn from_f64(number: f64) -> Option<Self> {
        Self::parse(&smol_str::format_smolstr!("{number:e}"))
    }

    /// The nearest float.
    pub fn to_f64(self) -> f64 {
        // Both operands are exact here, so the one division rounds correctly.
        if self.digits().unsigned_abs() < 1 << f64::MANTISSA_DIGITS && self.scale <= 22 {
            return self.digits() as f64 / 10i128.pow(self.scale()) as f64;
        }
        self.to_smolstr().parse().expect("a decimal prints as a valid float")
    }

    /// The same number as an integer, if it is one.
    pub fn to_i64(self) -> Option<i64> {
        let unit = 10i128.pow(self.scale());
        (self.digits() % unit == 0).then(|| i64::try_from(self.digits() / unit).ok()).flatten()
    }

    /// The same number with no zeros at the end of its fraction.
    pub fn normalized(self) -> Self {
        let (mut digits, mut scale) = (self.digits(), self.scale);
        while scale > 0 && digits % 10 == 0 {
            (digits, scale) = (digits / 10, scale - 1);
        }
        Self { digits: digits.to_le_bytes(), scale }
    }

    pub fn negated(self) -> Self {
        Self { digits: (-self.digits()).to_le_bytes(), ..self }
    }

    #[inline]
    pub fn checked_add(self, other: Self) -> Option<Self> {
        if let Some((left, right, scale)) = self.align_small(other) {
            return Self::new(left + right, scale);
        }
        let (left, right, scale) = self.align(other);
        Self::narrow(left + right, scale)
    }

    #[inline]
    pub fn checked_mul(self, other: Self) -> Option<Self> {
        let scale = self.scale() + other.scale();
        let small = || Self::new(i128::from(self.small()?) * i128::from(other.small()?), scale);
        small().or_else(|| Self::narrow(I256::new(self.digits()) * other.digits(), scale))
    }

    /// The whole part of the quotient.
    pub fn checked_div_whole(self, other: Self) -> Option<Self> {
        let (left, right, _) = self.align(other);
        Self::narrow(left.checked_div(right)?, 0)
    }

    pub fn checked_rem(self, other: Self) -> Option<Self> {
        let (left, right, scale) = self.align(other);
        Self::narrow(left.checked_rem(right)?, scale)
    }

    #[inline]
    pub fn compare(self, other: Self) -> Ordering {
        if let Some((left, right, _)) = self.align_small(other) {
            return left.cmp(&right);
        }
        let (left, right, _) = self.align(other);
        left.cmp(&right)
    }

    /// Rounds to `places` after the point, or before it when negative. Never adds places.
    pub fn round(self, places: i64, rounding: Rounding) -> Option<Self> {
        // Past 38 places before the point every number rounds to zero, so the clamp changes nothing.
        let places = places.clamp(-i64::from(MAX_DIGITS) - 1, self.scale.into());
        let dropped = (i64::from(self.scale) - places) as u32;
        let unit = power_of_ten(dropped.min(2 * MAX_DIGITS));
        let digits = I256::new(self.digits());
        let (kept, rest) = (digits / unit, digits % unit);
        let away_from_zero = match rounding {
            Rounding::HalfAwayFromZero => rest.abs() * 2 >= unit,
            Rounding::TowardZero => false,
            Rounding::Floor => rest < 0,
            Rounding::Ceiling => rest > 0,
        };
        let kept = if away_from_zero { kept + rest.signum() } else { kept };
        Self::narrow(kept * power_of_ten((-places).max(0) as u32), places.max(0) as u32)
    }

    /// The number as SQL's `decimal(precision, scale)` holds it.
    pub fn fitted(self, precision: u32, scale: u32) -> Option<Self> {
        let rounded = self.round(scale.into(), Rounding::HalfAwayFromZero)?;
        let digits = rounded.digits().checked_mul(10i128.checked_pow(scale - rounded.scale())?)?;
        Self::new(digits, scale).filter(|_| digits.unsigned_abs() < 10u128.pow(precision.min(MAX_DIGITS)))
    }

    /// Its digits, if they fit 64 bits. Most do, and then need no arithmetic in 256.
    #[inline]
    fn small(self) -> Option<i64> {
        self.digits().try_into().ok()
    }

    /// Each side has at most 37 digits, so their sum fits too.
    #[inline]
    fn align_small(self, other: Self) -> Option<(i128, i128, u32)> {
        let scale = self.scale().max(other.scale());
        let widen = |number: Self| {
            Some(i128::from(number.small()?) * i128::from(10i64.checked_pow(scale - number.scale())?))
        };
        Some((widen(self)?, widen(other)?, scale))
    }

    fn align(self, other: Self) -> (I256, I256, u32) {
        let scale = self.scale().max(other.scale());
        let widen = |number: Self| I256::new(number.digits()) * power_of_ten(scale - number.scale());
        (widen(self), widen(other), scale)
    }

    /// Fits a wide result into 38 digits, giving up only zeros at the end of its fraction.
    fn narrow(mut digits: I256, mut scale: u32) -> Option<Self> {
        loop {
            if let Some(fitted) = i128::try_from(digits).ok().and_then(|digits| Self::new(digits, scale)) {
                return Some(fitted);
            }
            if scale == 0 || digits % 10 != 0 {
                return None;
            }
            (digits, scale) = (digits / 10, scale - 1);
        }
    }
}

fn power_of_ten(exponent: u32) -> I256 {
    I256::new(10).pow(exponent)
}

impl From<i64> for Decimal {
    fn from(number: i64) -> Self {
        Self { digits: i128::from(number).to_le_bytes(), scale: 0 }
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (digits, unit) = (self.digits().unsigned_abs(), 10u128.pow(self.scale()));
        let sign = if self.digits() < 0 { "-" } else { "" };
        match usize::from(self.scale) {
            0 => write!(f, "{sign}{digits}"),
            width => write!(f, "{sign}{}.{:0width$}", digits / unit, digits % unit),
        }
    }
}

/// A running total with 76 digits, so that a sum overflows by its result and not by its order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WideDecimal {
    high: i128,
    low: i128,
    scale: u8,
}

impl WideDecimal {
    pub fn checked_add(self, other: Self) -> Option<Self> {
        let scale = self.scale.max(other.scale);
        let widen = |number: Self| number.digits().checked_mul(power_of_ten((scale - number.scale).into()));
        Some(Self::new(widen(self)?.checked_add(widen(other)?)?, scale))
    }

    pub fn to_decimal(self) -> Option<Decimal> {
        Decimal::narrow(self.digits(), self.scale.into())
    }

    pub fn to_f64(self) -> f64 {
        let approximate = || self.digits().as_f64() / 10f64.powi(self.scale.into());
        self.to_decimal().map_or_else(approximate, Decimal::to_f64)
    }

    fn new(digits: I256, scale: u8) -> Self {
        let (high, low) = digits.into_words();
        Self { high, low, scale }
    }

    fn digits(self) -> I256 {
        I256::from_words(self.high, self.low)
    }
}

impl From<Decimal> for WideDecimal {
    fn from(number: Decimal) -> Self {
        Self::new(number.digits().into(), number.scale)
    }
}

impl From<i128> for WideDecimal {
    fn from(number: i128) -> Self {
        Self::new(number.into(), 0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::strategies::{decimal, seeded};
    use super::*;

    fn parse(text: &str) -> Decimal {
        Decimal::parse(text).unwrap()
    }

    #[test]
    fn large_database_numbers_are_exact() {
        for text in ["18446744073709551615", "-99999999999999999999999999.9999", &"9".repeat(38), "0.0010"] {
            assert_eq!(parse(text).to_string(), text);
        }
    }

    #[test]
    fn text_that_is_no_number_or_needs_rounding_is_refused() {
        let long = "9".repeat(39);
        for text in ["", "-", ".", "1.2.3", "1e", "--1", "1e39", "1e-39", "1e999999", &long, &long.repeat(9)]
        {
            assert_eq!(Decimal::parse(text), None, "{text}");
        }
        assert_eq!(parse("1.25e3").to_string(), "1250");
        assert_eq!(parse(&format!("1.5{}", "0".repeat(50))).normalized().to_string(), "1.5");
    }

    #[test]
    fn rounds_in_every_direction() {
        let round = |text, places, rounding| parse(text).round(places, rounding).unwrap().to_string();
        assert_eq!(round("-2.5", 0, Rounding::HalfAwayFromZero), "-3");
        assert_eq!(round("1250.7", -2, Rounding::HalfAwayFromZero), "1300");
        assert_eq!(round("-2.59", 1, Rounding::TowardZero), "-2.5");
        assert_eq!(round("-0.01", 0, Rounding::Floor), "-1");
        assert_eq!(round("0.01", 0, Rounding::Ceiling), "1");
        assert_eq!(round("1.5", i64::MAX, Rounding::Floor), "1.5");
        assert_eq!(round("1e-38", i64::MIN, Rounding::HalfAwayFromZero), "0");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn text_round_trips(number in decimal()) {
            prop_assert_eq!(Decimal::parse(&number.to_string()), Some(number));
            prop_assert_eq!(number.to_f64(), number.to_string().parse::<f64>().unwrap());
        }

        #[test]
        fn subtracting_undoes_adding(a in decimal(), b in decimal()) {
            if let Some(sum) = a.checked_add(b) {
                prop_assert!(sum.checked_add(b.negated()).unwrap().compare(a).is_eq());
            }
        }

        #[test]
        fn quotient_and_remainder_rebuild_the_number(a in decimal(), b in decimal()) {
            if let Some(product) = a.checked_div_whole(b).and_then(|whole| whole.checked_mul(b)) {
                prop_assert!(product.checked_add(a.checked_rem(b).unwrap()).unwrap().compare(a).is_eq());
            }
        }
    }
}
