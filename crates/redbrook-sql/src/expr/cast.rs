//! `cast` and `try_cast`.

use std::borrow::Cow;

use sqlparser::ast::{DataType, ExactNumberInfo};

use super::functions::start_of_day;
use super::typed::Typed;
use crate::decode::{TimeReader, read_bool};
use crate::problem::Problem;
use crate::schema::Type;
use crate::value::{Decimal, Fault, Interval, Rounding, Value, json};

#[derive(Clone, Copy)]
pub(super) enum Target {
    Bool,
    Int,
    Float,
    /// With a precision and a scale, or exact.
    Decimal(Option<(u32, u32)>),
    Text,
    Timestamp,
    Date,
    Interval,
    Json,
}

const TARGETS: &[(&[&str], Target)] = &[
    (&["bool", "boolean"], Target::Bool),
    (&["int", "integer", "bigint", "smallint", "tinyint", "int2", "int4", "int8"], Target::Int),
    (&["float", "double", "double precision", "real", "float4", "float8"], Target::Float),
    (&["decimal", "numeric"], Target::Decimal(None)),
    (&["text", "string", "varchar"], Target::Text),
    (
        &["timestamp", "timestamptz", "timestamp with time zone", "timestamp without time zone", "datetime"],
        Target::Timestamp,
    ),
    (&["date"], Target::Date),
    (&["interval"], Target::Interval),
    (&["json", "jsonb"], Target::Json),
];

/// With `lenient`, a value that cannot be converted gives null.
pub(super) fn cast(value: Typed, data_type: &DataType, lenient: bool) -> Result<Typed, Problem> {
    let target = Target::of(data_type)?;
    if matches!((target, &value.ty), (Target::Json, Type::Json)) {
        return Ok(value);
    }
    let code = value.code.map(move |value| match target.cast(value) {
        Err(_) if lenient => Ok(Value::Null),
        result => result,
    })?;
    Ok(Typed::new(code, target.ty()))
}

impl Target {
    fn of(data_type: &DataType) -> Result<Self, Problem> {
        let (precision, scale) = match data_type {
            DataType::Decimal(size) | DataType::Numeric(size) => match *size {
                ExactNumberInfo::None => return Ok(Self::Decimal(None)),
                ExactNumberInfo::Precision(precision) => (precision, 0),
                ExactNumberInfo::PrecisionAndScale(precision, scale) => (precision, scale),
            },
            // As in DuckDB, a length neither cuts nor pads.
            DataType::Varchar(_)
            | DataType::Nvarchar(_)
            | DataType::CharacterVarying(_)
            | DataType::CharVarying(_)
            | DataType::Character(_)
            | DataType::Char(_) => return Ok(Self::Text),
            DataType::Array(_) => {
                return Err(Problem::new("a cast to a list is not supported").help("cast to `json`"));
            }
            _ => return Self::named(&data_type.to_string().to_lowercase()),
        };
        if !(1..=38).contains(&precision) || !(0..=precision as i64).contains(&scale) {
            return Err(Problem::new(
                "a decimal's precision is from 1 to 38, and its scale from 0 to the precision",
            ));
        }
        Ok(Self::Decimal(Some((precision as u32, scale as u32))))
    }

    fn named(name: &str) -> Result<Self, Problem> {
        let found = TARGETS.iter().find(|(names, _)| names.contains(&name));
        let all = TARGETS.iter().flat_map(|(names, _)| names.iter().copied());
        found.map(|(_, target)| *target).ok_or_else(|| Problem::unknown("type", name, all))
    }

    fn ty(self) -> Type {
        match self {
            Self::Bool => Type::Bool,
            Self::Int => Type::Int,
            Self::Float => Type::Float,
            Self::Decimal(_) => Type::Decimal,
            Self::Text => Type::String,
            Self::Timestamp | Self::Date => Type::Timestamp,
            Self::Interval => Type::Interval,
            Self::Json => Type::Json,
        }
    }

    pub(super) fn cast(self, value: &Value) -> Result<Value, Fault> {
        let converted = match (self, value) {
            (Self::Text, _) => Some(Value::String(value.to_text())),
            (Self::Json, Value::String(text)) => Some(json::parse(text)?),
            (_, Value::String(text)) => self.parse(text.trim()),
            (Self::Json, _)
            | (Self::Bool, Value::Bool(_))
            | (Self::Timestamp, Value::Timestamp(_))
            | (Self::Interval, Value::Interval(_)) => Some(value.clone()),
            (Self::Date, Value::Timestamp(time)) => Some(start_of_day(*time)),
            (Self::Bool, _) => value.to_f64().map(|number| Value::Bool(number != 0.0)),
            (Self::Int | Self::Float | Self::Decimal(_), Value::Bool(truth)) => {
                return self.cast(&Value::Int((*truth).into()));
            }
            (Self::Int, Value::Float(number)) => {
                Value::Float(number.round_ties_even()).to_i64().map(Value::Int)
            }
            (Self::Int, _) => {
                let whole = value.to_decimal().and_then(|number| number.round(0, Rounding::HalfAwayFromZero));
                whole.and_then(Decimal::to_i64).map(Value::Int)
            }
            (Self::Float, _) => value.to_f64().map(Value::Float),
            (Self::Decimal(None), _) => value.to_decimal().map(Value::Decimal),
            (Self::Decimal(Some((precision, scale))), _) => {
                value.to_decimal().and_then(|number| number.fitted(precision, scale)).map(Value::Decimal)
            }
            _ => None,
        };
        converted.ok_or_else(|| format!("cannot cast {} to {}", value.describe(), self.name()))
    }

    fn parse(self, text: &str) -> Option<Value> {
        let value = match self {
            Self::Bool => Value::Bool(read_bool(text)?),
            Self::Int => Value::Int(int(&ungrouped(text))?),
            Self::Float => Value::float(ungrouped(text).parse().ok()?).ok()?,
            Self::Decimal(_) => Value::Decimal(Decimal::parse(&ungrouped(text))?),
            Self::Timestamp => Value::Timestamp(TimeReader::default().read_text(text).ok()?),
            // The date as it is written, whatever the offset after it.
            Self::Date => {
                let time = Self::Timestamp.parse(text)?;
                Self::Timestamp.parse(text.split([' ', 'T']).next()?).unwrap_or(time)
            }
            Self::Interval => Value::Interval(Interval::parse(text)?),
            Self::Text | Self::Json => return None,
        };
        self.cast(&value).ok()
    }

    fn name(self) -> String {
        match self {
            Self::Decimal(Some((precision, scale))) => format!("decimal({precision}, {scale})"),
            _ => {
                let same = |(_, target): &&(_, Self)| {
                    std::mem::discriminant(target) == std::mem::discriminant(&self)
                };
                TARGETS.iter().find(same).map_or("", |(names, _)| names[0]).into()
            }
        }
    }
}

/// Without the underscores that may stand between digits.
fn ungrouped(text: &str) -> Cow<'_, str> {
    let is_digit = |c: char| c.is_ascii_digit();
    let is_between_digits =
        |(at, _): (usize, &str)| text[..at].ends_with(is_digit) && text[at + 1..].starts_with(is_digit);
    if text.contains('_') && text.match_indices('_').all(is_between_digits) {
        text.replace('_', "").into()
    } else {
        text.into()
    }
}

fn int(text: &str) -> Option<i64> {
    let (digits, radix) = match text.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (digits, 16),
        Some(("0b" | "0B", digits)) => (digits, 2),
        _ => return text.parse().ok(),
    };
    i64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with(['+', '-']))
}
