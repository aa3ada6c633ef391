//! Numbers as people and spreadsheets write them: `1,234.5`, `1.234,5`, `1 234,5`.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::value::{Fault, excerpt};

/// What separates a number's fraction: the value of the `decimal` option.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[schemars(inline)]
pub enum DecimalMark {
    #[serde(rename = ".", alias = "point")]
    Point,
    #[serde(rename = ",", alias = "comma")]
    Comma,
}

/// What is known of how a source writes numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Notation {
    Stated(DecimalMark),
    /// Spreadsheets separate cells with `;` where the comma is the decimal mark.
    Semicolons,
    Unstated,
}

impl Notation {
    /// The text with no grouping, and with a point for its decimal mark.
    #[inline]
    pub(super) fn plain(self, text: &str) -> Result<Cow<'_, str>, Fault> {
        let point_is_clear = matches!(self, Self::Unstated | Self::Stated(DecimalMark::Point));
        if text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'-') || (byte == b'.' && point_is_clear))
            && text.bytes().filter(|byte| *byte == b'.').count() < 2
        {
            return Ok(text.into());
        }
        let readings = match self {
            Self::Stated(DecimalMark::Point) => (read(text, '.', ','), None),
            Self::Stated(DecimalMark::Comma) => (None, read(text, ',', '.')),
            _ => (read(text, '.', ','), read(text, ',', '.')),
        };
        match readings {
            (Some(only), None) | (None, Some(only)) => Ok(only.into()),
            (Some(point), Some(comma)) if point == comma => Ok(point.into()),
            (Some(_), Some(comma)) if self == Self::Semicolons && text.contains(',') => Ok(comma.into()),
            (Some(point), Some(comma)) => Err(format!(
                "{} could be {point} or {comma}; set `decimal` to \".\" or \",\" in the source",
                excerpt(text)
            )),
            (None, None) if matches!(self, Self::Stated(_)) && text.contains(['.', ',']) => {
                Err(format!("{} is not a number with the decimal mark that `decimal` names", excerpt(text)))
            }
            (None, None) => Err(not_a_number(text)),
        }
    }
}

pub(super) fn not_a_number(text: &str) -> Fault {
    let fix = if text.contains(char::is_numeric) {
        "declare the field as `string`, and convert it in a `set` step with `replace` and `cast`"
    } else {
        "if it stands for no value, list it in `nulls`"
    };
    format!("{} is not a number; {fix}", excerpt(text))
}

/// Reads `text` with the given decimal mark. Thousands may be grouped by `other_mark`, a space or `'`.
fn read(text: &str, mark: char, other_mark: char) -> Option<String> {
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let (sign, unsigned) = text.split_at(usize::from(text.starts_with(['-', '+'])));
    let (mantissa, exponent) = unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
    let (whole, fraction) = mantissa.split_once(mark).unwrap_or((mantissa, ""));
    let separator = whole.chars().find(|c| [other_mark, ' ', '\u{a0}', '\u{202f}', '\'', '’'].contains(c));
    let groups: Vec<_> = whole.split(|c| Some(c) == separator).collect();
    let grouped_by_three = (1..=3).contains(&groups[0].len())
        && !whole.starts_with('0')
        && groups[1..].iter().all(|group| group.len() == 3);
    let digits = groups.concat();
    let valid = (separator.is_none() || (grouped_by_three && exponent.is_empty()))
        && is_digits(&digits)
        && is_digits(fraction)
        && digits.len() + fraction.len() > 0;
    let point = if fraction.is_empty() { "" } else { "." };
    valid.then(|| format!("{sign}{digits}{point}{fraction}{exponent}"))
}

#[cfg(test)]
mod tests {
    use super::DecimalMark::{Comma, Point};
    use super::Notation::{Semicolons, Stated, Unstated};

    #[test]
    fn a_number_with_one_reading_is_read() {
        for (notation, text, plain) in [
            (Unstated, "1.234", "1.234"),
            (Unstated, "-1,234.5", "-1234.5"),
            (Unstated, "1,234,567", "1234567"),
            (Unstated, "1.234.567", "1234567"),
            (Unstated, "10,5", "10.5"),
            (Unstated, "0,125", "0.125"),
            (Unstated, "+1.5e-3", "+1.5e-3"),
            (Unstated, "1.250E+01", "1.250E+01"),
            (Unstated, "1,250E+01", "1.250E+01"),
            (Semicolons, "1,234", "1.234"),
            (Semicolons, "1.234,5", "1234.5"),
            (Semicolons, "10.5", "10.5"),
            (Semicolons, "1\u{a0}234", "1234"),
            (Stated(Point), "1,234", "1234"),
            (Stated(Comma), "1.234", "1234"),
            (Stated(Comma), "1,234", "1.234"),
        ] {
            assert_eq!(notation.plain(text).as_deref(), Ok(plain), "{notation:?} {text}");
        }
    }

    #[test]
    fn a_number_with_two_readings_or_the_wrong_mark_names_the_option() {
        for (notation, text) in
            [(Unstated, "1,234"), (Semicolons, "1.234"), (Stated(Point), "10,5"), (Stated(Comma), "10.5")]
        {
            assert!(notation.plain(text).unwrap_err().contains("`decimal`"), "{notation:?} {text}");
        }
    }

    #[test]
    fn only_text_without_digits_is_offered_as_a_null() {
        assert!(Unstated.plain("n/a").unwrap_err().contains("`nulls`"));
        for text in ["$4", "(7.25)", "−7.25", "７"] {
            assert!(Unstated.plain(text).unwrap_err().contains("`replace`"), "{text}");
        }
    }

    #[test]
    fn other_text_is_no_number() {
        for text in ["ten", "NaN", "inf", "1,23,4", "1 2", "$5", ",", "1,234 567"] {
            assert!(Unstated.plain(text).unwrap_err().contains("not a number"), "{text}");
        }
    }
}
