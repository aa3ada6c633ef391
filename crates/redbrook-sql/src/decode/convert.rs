//! Converting a field to the type that `fields` declares.

use super::number::{Notation, not_a_number};
use super::time::TimeReader;
use crate::schema::{Rest, Schema, Type};
use crate::value::json::{self, Token};
use crate::value::{Decimal, Fault, Value, excerpt};

/// What a field is converted to.
#[derive(Clone, Debug)]
pub enum Conversion {
    /// Not declared: JSON keeps its types, and text stays text.
    Keep,
    Bool,
    Int,
    Float,
    Decimal,
    String,
    Timestamp(TimeReader),
    List,
    Object,
}

impl Conversion {
    pub fn ty(&self) -> Type {
        match self {
            Self::Keep => Type::Any,
            Self::Bool => Type::Bool,
            Self::Int => Type::Int,
            Self::Float => Type::Float,
            Self::Decimal => Type::Decimal,
            Self::String => Type::String,
            Self::Timestamp(_) => Type::Timestamp,
            Self::List => Type::list(Type::Any),
            Self::Object => Type::Object(Schema::new(Rest::Json).into()),
        }
    }

    #[inline(always)]
    pub(super) fn token(&self, token: Token, notation: Notation) -> Result<Value, Fault> {
        match token {
            Token::String(text) => self.text(&text, notation),
            Token::Number(digits) => self.number(digits),
            Token::Other(value) => self.other(value),
        }
    }

    #[inline]
    pub(super) fn text(&self, text: &str, notation: Notation) -> Result<Value, Fault> {
        match self {
            Self::Keep | Self::String => Ok(Value::string(text)),
            Self::Int if let Ok(number) = text.parse() => Ok(Value::Int(number)),
            _ => self.parse(text.trim(), notation),
        }
    }

    pub fn value(&self, value: &Value) -> Result<Value, Fault> {
        match (self, value) {
            (Self::Keep, _) | (Self::Timestamp(_), Value::Timestamp(_)) => Ok(value.clone()),
            (_, Value::String(text)) => self.text(text, Notation::Unstated),
            (_, Value::Int(_) | Value::Float(_) | Value::Decimal(_)) => self.number(&value.to_text()),
            _ => self.other(value.clone()),
        }
    }

    fn parse(&self, text: &str, notation: Notation) -> Result<Value, Fault> {
        match self {
            Self::Int | Self::Float | Self::Decimal => self.number(&notation.plain(text)?),
            Self::Timestamp(reader) => reader.text_value(text),
            Self::List | Self::Object => self.other(json::parse(text)?),
            _ => read_bool(text)
                .map(Value::Bool)
                .ok_or_else(|| format!("{} is not true or false", excerpt(text))),
        }
    }

    #[inline(always)]
    fn number(&self, digits: &str) -> Result<Value, Fault> {
        let value = match self {
            Self::Keep => return json::number(digits),
            Self::Timestamp(reader) => return reader.number_value(digits),
            Self::String => Some(Value::string(digits)),
            Self::Int => digits.parse().ok().or_else(|| Decimal::parse(digits)?.to_i64()).map(Value::Int),
            Self::Float => digits.parse().ok().and_then(|float| Value::float(float).ok()),
            Self::Decimal => Decimal::parse(digits).map(Value::Decimal),
            Self::Bool => read_bool(digits).map(Value::Bool),
            Self::List | Self::Object => None,
        };
        value.ok_or_else(|| self.does_not_hold(digits))
    }

    #[cold]
    fn does_not_hold(&self, digits: &str) -> Fault {
        let shown = excerpt(digits);
        match self {
            _ if digits.parse::<f64>().is_err() => not_a_number(digits),
            Self::Int => {
                format!("{shown} is not a whole number of 64 bits; declare the field as `float` or `decimal`")
            }
            Self::Float => format!("{shown} is too large for a float"),
            Self::Decimal => format!("{shown} has more than the 38 digits of a decimal"),
            _ => format!("expected {}, found the number {shown}", self.ty().describe()),
        }
    }

    fn other(&self, value: Value) -> Result<Value, Fault> {
        match (self, &value) {
            (Self::Keep, _)
            | (_, Value::Null)
            | (Self::Bool, Value::Bool(_))
            | (Self::List, Value::List(_))
            | (Self::Object, Value::Object(_)) => Ok(value),
            (Self::String, _) => Ok(Value::String(value.to_text())),
            _ => Err(format!("expected {}, found {}", self.ty().describe(), value.describe())),
        }
    }
}

/// The spellings of true and false that PostgreSQL reads.
pub fn read_bool(text: &str) -> Option<bool> {
    let is_one_of = |words: [&str; 6]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    let is_true = is_one_of(["true", "t", "yes", "y", "on", "1"]);
    (is_true || is_one_of(["false", "f", "no", "n", "off", "0"])).then_some(is_true)
}
