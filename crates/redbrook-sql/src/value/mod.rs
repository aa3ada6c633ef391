//! The values that records hold and expressions compute.

mod change;
mod decimal;
mod interval;
pub mod json;
mod key;
mod number;
mod order;
mod print;
mod record;
mod row;
mod sort_key;
pub mod spelling;
#[cfg(test)]
pub mod strategies;
mod wire;

use std::fmt;
use std::sync::Arc;

use redbrook_core::Timestamp;
pub use redbrook_flow::Names;
use smol_str::{SmolStr, ToSmolStr};

pub use self::change::ChangeEvent;
pub use self::decimal::{Decimal, Rounding, WideDecimal};
pub use self::interval::Interval;
pub use self::key::Key;
pub use self::number::Numbers;
pub use self::print::JsonObject;
pub use self::record::{Field, FieldWriter, Record};
pub use self::row::{Packer, Row};
pub use self::sort_key::SortKey;

/// Why a record cannot be read or evaluated, in the words that go to the dead letters.
pub type Fault = String;

/// A value of any type. Cloning one never allocates.
///
/// `==` compares representations, so `1` differs from `1.0`; [`Value::compare`] is SQL's comparison.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    Int(i64),
    /// Always finite, because JSON has no way to write the others.
    Float(f64),
    Decimal(Decimal),
    String(SmolStr),
    Timestamp(Timestamp),
    Interval(Interval),
    List(Arc<Vec<Value>>),
    Object(Arc<Record>),
}

impl Value {
    #[inline]
    pub fn string(text: impl AsRef<str>) -> Self {
        Self::String(SmolStr::new(text))
    }

    pub fn float(number: f64) -> Result<Self, Fault> {
        if number.is_finite() {
            Ok(Self::Float(number))
        } else if number.is_nan() {
            Err("the result is not a real number".into())
        } else {
            Err("overflow: the result is too large for a float".into())
        }
    }

    pub fn list(items: impl IntoIterator<Item = Value>) -> Self {
        Self::List(Arc::new(items.into_iter().collect()))
    }

    pub fn object(fields: Record) -> Self {
        Self::Object(Arc::new(fields))
    }

    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// The value as `cast(… as text)` gives it.
    pub fn to_text(&self) -> SmolStr {
        match self {
            Self::String(text) => text.clone(),
            other => other.to_smolstr(),
        }
    }

    /// The value's type and the start of its text, for a message.
    pub fn describe(&self) -> String {
        match self {
            Self::Null => "null".into(),
            Self::Bool(value) => value.to_string(),
            Self::Int(_) | Self::Float(_) | Self::Decimal(_) => format!("the number {self}"),
            Self::String(text) => format!("the text {}", excerpt(text)),
            Self::Timestamp(_) => format!("the timestamp {self}"),
            Self::Interval(_) => format!("the interval {self}"),
            Self::List(_) => "a list".into(),
            Self::Object(_) => "an object".into(),
        }
    }

    /// The fault for a value that is not of the `wanted` kind.
    #[cold]
    pub fn is_not(&self, wanted: &str) -> Fault {
        let fix = match self {
            Self::String(_) => "; declare the field's type under `fields`, or use `cast`",
            _ => "",
        };
        format!("expected {wanted}, found {}{fix}", self.describe())
    }
}

/// The start of `text` in quotes, with control characters escaped: safe to show on a terminal.
pub fn excerpt(text: &str) -> String {
    const SHOWN_CHARS: usize = 60;
    match text.char_indices().nth(SHOWN_CHARS) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// Text, times and intervals print bare; everything else prints as JSON.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(number) => number.fmt(f),
            Self::Decimal(number) => number.fmt(f),
            Self::String(text) => f.write_str(text),
            Self::Timestamp(time) => time.fmt(f),
            Self::Interval(interval) => interval.fmt(f),
            other => f.write_str(&serde_json::to_string(other).map_err(|_| fmt::Error)?),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_three_words() {
        assert_eq!(size_of::<Value>(), 24);
    }

    #[test]
    fn messages_show_only_the_start_of_long_text_and_no_control_characters() {
        let shown = Value::string(format!("\u{1b}[2J{}", "é".repeat(1000))).describe();
        assert!(shown.starts_with("the text \"\\u{1b}[2Jé") && shown.ends_with("é\"…"), "{shown}");
        assert!(shown.chars().count() < 100);
    }
}
