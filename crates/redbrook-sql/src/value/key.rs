//! Grouping keys.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::de::value::SeqAccessDeserializer;
use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smallvec::SmallVec;

use super::order::present_fields;
use super::{Decimal, Interval, Value};

/// The values of a step's `by` fields.
///
/// Each value is held in one canonical form, so keys that SQL calls equal (`1`, `1.0`, `1.00`) are
/// serialised to the same bytes, and therefore reach the same partition and the same state.
#[derive(Clone, Debug)]
pub struct Key(Parts);

/// Keys are copied into several tables, so the size of one matters more than the allocation for a compound one.
#[derive(Clone, Debug, PartialEq)]
enum Parts {
    One(Value),
    Other(Arc<[Value]>),
}

impl Key {
    #[inline]
    pub fn of(value: &Value) -> Self {
        Self::of_one(value.clone())
    }

    #[inline]
    pub fn of_one(value: Value) -> Self {
        Self(Parts::One(into_canonical(value)))
    }

    #[inline]
    pub fn parts(&self) -> &[Value] {
        match &self.0 {
            Parts::One(only) => std::slice::from_ref(only),
            Parts::Other(parts) => parts,
        }
    }

    #[inline]
    fn of_canonical(parts: impl Iterator<Item = Value>) -> Self {
        let mut parts = parts.fuse();
        Self(match (parts.next(), parts.next(), parts.next()) {
            (None, ..) => Parts::Other(Arc::default()),
            (Some(only), None, _) => Parts::One(only),
            (Some(first), Some(second), None) => Parts::Other(Arc::new([first, second])),
            (Some(first), Some(second), Some(third)) => {
                Parts::Other([first, second, third].into_iter().chain(parts).collect())
            }
        })
    }
}

impl<V: Borrow<Value>> FromIterator<V> for Key {
    #[inline]
    fn from_iter<I: IntoIterator<Item = V>>(values: I) -> Self {
        Self::of_canonical(values.into_iter().map(|value| canonical(value.borrow())))
    }
}

impl Serialize for Key {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Parts::One(only) => (only,).serialize(serializer),
            Parts::Other(parts) => parts.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Key {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_tuple(1, KeyVisitor)
    }
}

struct KeyVisitor;

impl<'de> Visitor<'de> for KeyVisitor {
    type Value = Key;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a key")
    }

    #[inline]
    fn visit_seq<A: SeqAccess<'de>>(self, mut parts: A) -> Result<Key, A::Error> {
        if parts.size_hint() == Some(1) {
            return Ok(Key::of_one(parts.next_element()?.unwrap_or_default()));
        }
        SmallVec::<[Value; 3]>::deserialize(SeqAccessDeserializer::new(parts))
            .map(|all| Key::of_canonical(all.into_iter()))
    }
}

#[inline]
pub(super) fn into_canonical(value: Value) -> Value {
    if matches!(value, Value::Int(_) | Value::String(_) | Value::Timestamp(_)) {
        value
    } else {
        canonical(&value)
    }
}

/// A whole number is an int, or else a decimal. A fraction is a float, unless a float would change it.
fn canonical(value: &Value) -> Value {
    if let Some(int) = value.to_i64() {
        return Value::Int(int);
    }
    match value {
        Value::Float(number) if number.fract() == 0.0 => {
            Decimal::new(*number as i128, 0).map_or(Value::Float(*number), Value::Decimal)
        }
        Value::Decimal(number) => {
            let (number, float) = (number.normalized(), number.to_f64());
            let is_float = number.scale() > 0 && Decimal::from_f64(float) == Some(number);
            if is_float { Value::Float(float) } else { Value::Decimal(number) }
        }
        Value::Interval(interval) => {
            Value::Interval(interval.total_micros().try_into().map_or(*interval, Interval::from_micros))
        }
        Value::List(items) => Value::list(items.iter().map(canonical)),
        Value::Object(object) => {
            let fields = present_fields(object).into_iter();
            Value::object(fields.map(|(name, value)| (name.into(), canonical(value))).collect())
        }
        other => other.clone(),
    }
}

impl PartialEq for Key {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Parts::One(Value::Int(left)), Parts::One(Value::Int(right))) => left == right,
            (Parts::One(Value::String(left)), Parts::One(Value::String(right))) => left == right,
            (left, right) => left == right,
        }
    }
}

impl Eq for Key {}

impl Hash for Key {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self.parts() {
            [Value::Int(number)] => number.hash(state),
            [Value::String(text)] => text.hash(state),
            parts => parts.iter().for_each(|part| hash(part, state)),
        }
    }
}

#[inline]
pub(super) fn hash(value: &Value, state: &mut impl Hasher) {
    match value {
        Value::Null => state.write_u8(2),
        Value::Bool(value) => value.hash(state),
        Value::Int(number) => number.hash(state),
        Value::Float(number) => number.to_bits().hash(state),
        Value::Decimal(number) => number.hash(state),
        Value::String(text) => text.hash(state),
        Value::Timestamp(time) => time.hash(state),
        Value::Interval(interval) => interval.hash(state),
        // Without lengths and names, any number of different keys could have one hash.
        Value::List(items) => {
            state.write_usize(items.len());
            items.iter().for_each(|item| hash(item, state));
        }
        Value::Object(object) => {
            state.write_usize(object.len());
            for (name, value) in object.iter() {
                name.hash(state);
                hash(value, state);
            }
        }
    }
}

impl Ord for Key {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        match (&self.0, &other.0) {
            (Parts::One(Value::String(left)), Parts::One(Value::String(right))) => left.cmp(right),
            (Parts::One(Value::Int(left)), Parts::One(Value::Int(right))) => left.cmp(right),
            _ => super::order::in_turn(self.parts(), other.parts(), order),
        }
    }
}

/// [`Value::total_cmp`] of canonical values. Their fields are sorted already, so it takes the time of the smaller one.
pub(super) fn order(left: &Value, right: &Value) -> Ordering {
    match (left, right) {
        (Value::List(left), Value::List(right)) => super::order::in_turn(left, right, order),
        (Value::Object(left), Value::Object(right)) => {
            let mut pairs =
                left.iter().zip(right.iter()).map(|(a, b)| a.0.cmp(b.0).then_with(|| order(a.1, b.1)));
            pairs.find(|order| order.is_ne()).unwrap_or_else(|| left.len().cmp(&right.len()))
        }
        _ => left.total_cmp(right),
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use std::hash::BuildHasher;

    use proptest::prelude::*;

    use super::super::json::parse;
    use super::super::strategies::{seeded, value};
    use super::*;

    fn bytes(key: &Key) -> Vec<u8> {
        rmp_serde::to_vec_named(key).unwrap()
    }

    fn decimal(text: &str) -> Value {
        Value::Decimal(Decimal::parse(text).unwrap())
    }

    #[test]
    fn one_value_is_one_key_however_it_is_written() {
        let hasher = foldhash::fast::FixedState::default();
        for same in [
            vec![Value::Int(1), Value::Float(1.0), decimal("1.00")],
            vec![Value::Int(0), Value::Float(-0.0), decimal("-0.0")],
            vec![Value::Float(0.1), decimal("0.10")],
            vec![Value::Float(1e19), decimal("10000000000000000000.0")],
            vec![parse(r#"{"a":[1],"b":2,"c":null}"#).unwrap(), parse(r#"{"b":2.0,"a":[1.0]}"#).unwrap()],
        ] {
            let keys: Vec<_> = same.iter().map(|value| Key::from_iter([value])).collect();
            for key in &keys {
                assert_eq!((key, bytes(key)), (&keys[0], bytes(&keys[0])));
                assert_eq!(hasher.hash_one(key), hasher.hash_one(&keys[0]));
            }
        }
    }

    #[test]
    fn near_values_stay_different_keys() {
        for (left, right) in [
            (vec![Value::Int(1)], vec![Value::string("1")]),
            (vec![Value::Null], vec![Value::string("")]),
            (vec![decimal("18446744073709551615")], vec![decimal("18446744073709551614")]),
            (vec![Value::Float(0.1)], vec![decimal("0.10000000000000000001")]),
            (vec![Value::string("a:"), Value::string("b")], vec![Value::string("a"), Value::string(":b")]),
        ] {
            let (left, right) = (Key::from_iter(&left), Key::from_iter(&right));
            assert!(left != right && left.cmp(&right).is_ne() && bytes(&left) != bytes(&right), "{left:?}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn equality_order_and_bytes_agree(values in prop::collection::vec(value(), 2..12)) {
            let mut keys: Vec<_> = values.iter().map(|value| Key::from_iter([value])).collect();
            keys.sort();
            for (i, left) in keys.iter().enumerate() {
                prop_assert_eq!(&rmp_serde::from_slice::<Key>(&bytes(left)).unwrap(), left);
                for right in &keys[i..] {
                    prop_assert!(left <= right);
                    prop_assert_eq!(left == right, left.cmp(right).is_eq());
                    prop_assert_eq!(left == right, bytes(left) == bytes(right));
                }
            }
        }

        #[test]
        fn a_key_holds_the_value_it_was_made_from(value in value()) {
            prop_assert!(Key::from_iter([&value]).parts()[0].is_same(&value));
        }
    }
}
