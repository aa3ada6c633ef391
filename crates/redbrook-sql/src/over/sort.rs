//! Rows with what they are ordered by.

use std::cmp::Ordering;

use redbrook_core::Timestamp;
use redbrook_flow::Data;
use redbrook_flow::ordered::Ordered;
use serde::{Deserialize, Serialize, Serializer};
use smallvec::SmallVec;

use crate::plan::Order;
use crate::value::{Fault, Record, Row, SortKey, Value};

/// A row, and the `inputs` that window functions take from it.
#[derive(Clone, Deserialize)]
#[serde(from = "(Position, Row, I)")]
pub(crate) struct Sortable<I = ()> {
    pub(super) position: Position,
    row: Row,
    pub(super) inputs: I,
}

impl<I> Sortable<I> {
    #[inline]
    pub(crate) fn new(order: &[Order], record: &Record, row: Row, inputs: I) -> Result<Self, Fault> {
        Ok(Self { position: Position::of(order, record)?, row, inputs })
    }
}

impl<I: Data + Clone> Ordered for Sortable<I> {
    type Row = Row;

    fn row(&self) -> &Row {
        &self.row
    }

    #[inline]
    fn is_peer(&self, other: &Self) -> bool {
        self.position.compare(&other.position).is_eq()
    }
}

impl<I> Ord for Sortable<I> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        self.position.compare(&other.position).then_with(|| self.row.cmp(&other.row))
    }
}

impl<I> PartialOrd for Sortable<I> {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<I> PartialEq for Sortable<I> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl<I> Eq for Sortable<I> {}

impl<I: Serialize> Serialize for Sortable<I> {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match serializer.is_human_readable() {
            true => self.row.serialize(serializer),
            false => (&self.position, &self.row, &self.inputs).serialize(serializer),
        }
    }
}

impl<I> From<(Position, Row, I)> for Sortable<I> {
    #[inline]
    fn from((position, row, inputs): (Position, Row, I)) -> Self {
        Self { position, row, inputs }
    }
}

/// A [`SortKey`] in a third of the room. Most orders are by one or two numbers or times, which are then words that compare
/// as they are.
#[derive(Clone, Deserialize)]
#[serde(from = "(u16, i64, i64, Option<Box<SortKey>>)")]
pub(super) enum Position {
    Words([u8; 2], [i64; 2]),
    Other(Box<SortKey>),
}

/// A word's kind is one of these, with its direction. Zero stands for no value.
const NULL: u8 = 1;
const INT: u8 = 2;
const FLOAT: u8 = 3;
const TIMESTAMP: u8 = 4;
const DESCENDING: u8 = 8;
const NULLS_FIRST: u8 = 16;

impl Position {
    #[inline]
    fn of(order: &[Order], record: &Record) -> Result<Self, Fault> {
        let (mut kinds, mut words) = ([0; 2], [0; 2]);
        for (part, Order { by, is_descending, nulls_first }) in order.iter().enumerate() {
            let (kind, word) = match *by.eval(record)? {
                _ if order.len() > words.len() => return Self::other(order, record),
                Value::Null => (NULL, 0),
                Value::Int(number) => (INT, number),
                // The sum has no negative zero.
                Value::Float(number) => (FLOAT, flip_negative((number + 0.0).to_bits().cast_signed())),
                Value::Timestamp(time) => (TIMESTAMP, time.as_micros()),
                _ => return Self::other(order, record),
            };
            kinds[part] = kind + u8::from(*is_descending) * DESCENDING + u8::from(*nulls_first) * NULLS_FIRST;
            words[part] = if *is_descending { !word } else { word };
        }
        Ok(Self::Words(kinds, words))
    }

    fn other(order: &[Order], record: &Record) -> Result<Self, Fault> {
        let part = |it: &Order| Ok((it.by.eval(record)?.into_owned(), it.is_descending, it.nulls_first));
        let parts = order.iter().map(part).collect::<Result<SmallVec<[_; 3]>, Fault>>()?;
        Ok(Self::Other(Box::new(SortKey::new(parts))))
    }

    #[inline]
    pub(super) fn compare(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Words(kinds, left), Self::Words(others, right)) if kinds == others => left.cmp(right),
            (Self::Other(left), Self::Other(right)) => left.cmp(right),
            _ => self.sort_key().cmp(&other.sort_key()),
        }
    }

    fn sort_key(&self) -> SortKey {
        let (kinds, words) = match self {
            Self::Words(kinds, words) => (kinds, words),
            Self::Other(key) => return SortKey::clone(key),
        };
        SortKey::new(kinds.iter().zip(words).filter(|(kind, _)| **kind != 0).map(|(kind, &word)| {
            let is_descending = kind & DESCENDING != 0;
            let word = if is_descending { !word } else { word };
            let value = match kind % DESCENDING {
                INT => Value::Int(word),
                FLOAT => Value::Float(f64::from_bits(flip_negative(word).cast_unsigned())),
                TIMESTAMP => Value::Timestamp(Timestamp::from_micros(word)),
                _ => Value::Null,
            };
            (value, is_descending, kind & NULLS_FIRST != 0)
        }))
    }
}

/// Turns a float's bits into a number that sorts as the float does, and back.
fn flip_negative(bits: i64) -> i64 {
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

impl Serialize for Position {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (kinds, [first, second], other) = match self {
            Self::Words(kinds, words) => (u16::from_le_bytes(*kinds), *words, None),
            Self::Other(key) => (0, [0; 2], Some(key)),
        };
        (kinds, first, second, other).serialize(serializer)
    }
}

impl From<(u16, i64, i64, Option<Box<SortKey>>)> for Position {
    #[inline]
    fn from((kinds, first, second, other): (u16, i64, i64, Option<Box<SortKey>>)) -> Self {
        other.map_or(Self::Words(kinds.to_le_bytes(), [first, second]), Self::Other)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::expr::Expression;
    use crate::schema::{Rest, Schema};
    use crate::value::strategies::record;

    #[test]
    fn positions_sort_as_their_sort_keys_do() {
        assert_eq!(size_of::<Position>(), 24);
        let values = ["null", "-2.5", "-1.5", "-1", "-0.0", "0", "0.0", "1", "1.0", "1.5", "\"a\""];
        let pairs = values.iter().flat_map(|a| ["null", "1", "2"].map(|b| format!(r#"{{"a":{a},"b":{b}}}"#)));
        let records: Vec<_> = pairs.map(|json| record(&json)).collect();
        for (is_descending, nulls_first) in [(false, false), (false, true), (true, false), (true, true)] {
            let by = |name| Arc::new(Expression::compile(name, &Schema::new(Rest::Json)).unwrap());
            let order = ["a", "b"].map(|name| Order { by: by(name), is_descending, nulls_first });
            let both =
                |record| [Position::of(&order, record), Position::other(&order, record)].map(Result::unwrap);
            for [left, left_key] in records.iter().map(both) {
                let left: Position = rmp_serde::from_slice(&rmp_serde::to_vec(&left).unwrap()).unwrap();
                for [right, right_key] in records.iter().map(both) {
                    assert_eq!(left.compare(&right), left_key.compare(&right_key));
                }
            }
        }
    }
}
