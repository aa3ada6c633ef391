//! Values through serde: plain JSON for people, and an exact form for state and shuffles.
//!
//! MessagePack has its own types for most values. The other three are byte strings, which no value
//! uses otherwise: a tag, then little-endian numbers. Stored state depends on these bytes.

use std::fmt;

use redbrook_core::Timestamp;
use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::ser::{self, Serialize, SerializeMap, Serializer};
use serde_json::value::RawValue;
use smallvec::SmallVec;

use super::{Decimal, Interval, Record, Value};

const DECIMAL: u8 = 1;
const TIMESTAMP: u8 = 2;
/// Months, then microseconds, of which each whole 24 hours are a day.
const INTERVAL: u8 = 3;
/// Months, days and microseconds, for an interval that the shorter form would change, such as 36 hours.
const INTERVAL_WITH_DAYS: u8 = 4;

impl Serialize for Value {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let readable = serializer.is_human_readable();
        match self {
            Self::Null => serializer.serialize_unit(),
            Self::Bool(value) => serializer.serialize_bool(*value),
            Self::Int(number) => serializer.serialize_i64(*number),
            Self::Float(number) => serializer.serialize_f64(*number),
            Self::String(text) => serializer.serialize_str(text),
            Self::List(items) => items.serialize(serializer),
            Self::Object(fields) => fields.serialize(serializer),
            Self::Decimal(number) if readable => {
                RawValue::from_string(number.to_string()).map_err(ser::Error::custom)?.serialize(serializer)
            }
            Self::Timestamp(_) | Self::Interval(_) if readable => serializer.serialize_str(&self.to_text()),
            Self::Decimal(number) => {
                tagged(serializer, &[DECIMAL, number.scale() as u8], &number.digits().to_le_bytes())
            }
            Self::Timestamp(time) => tagged(serializer, &[TIMESTAMP], &time.as_micros().to_le_bytes()),
            Self::Interval(interval) => {
                let ([a, b, c, d], [e, f, g, h]) =
                    (interval.months.to_le_bytes(), interval.days.to_le_bytes());
                match i64::try_from(interval.exact_micros()) {
                    Ok(micros) if Interval::from_micros(micros).days == interval.days => {
                        tagged(serializer, &[INTERVAL, a, b, c, d], &micros.to_le_bytes())
                    }
                    _ => {
                        let head = [INTERVAL_WITH_DAYS, a, b, c, d, e, f, g, h];
                        tagged(serializer, &head, &interval.micros.to_le_bytes())
                    }
                }
            }
        }
    }
}

fn tagged<S: Serializer>(serializer: S, head: &[u8], tail: &[u8]) -> Result<S::Ok, S::Error> {
    let mut bytes = SmallVec::<[u8; 18]>::from_slice(head);
    bytes.extend_from_slice(tail);
    serializer.serialize_bytes(&bytes)
}

fn untagged(bytes: &[u8]) -> Option<Value> {
    Some(match *bytes {
        [DECIMAL, scale, ref digits @ ..] => {
            Value::Decimal(Decimal::new(i128::from_le_bytes(digits.try_into().ok()?), scale.into())?)
        }
        [TIMESTAMP, ref micros @ ..] => {
            Value::Timestamp(Timestamp::from_micros(i64::from_le_bytes(micros.try_into().ok()?)))
        }
        [INTERVAL, a, b, c, d, ref micros @ ..] => Value::Interval(Interval {
            months: i32::from_le_bytes([a, b, c, d]),
            ..Interval::from_micros(i64::from_le_bytes(micros.try_into().ok()?))
        }),
        [INTERVAL_WITH_DAYS, a, b, c, d, e, f, g, h, ref micros @ ..] => Value::Interval(Interval {
            months: i32::from_le_bytes([a, b, c, d]),
            days: i32::from_le_bytes([e, f, g, h]),
            micros: i64::from_le_bytes(micros.try_into().ok()?),
        }),
        _ => return None,
    })
}

impl Serialize for Record {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(self.len()))?;
        for (name, value) in self.iter() {
            map.serialize_entry(name.as_str(), value)?;
        }
        map.end()
    }
}

impl<'de> Deserialize<'de> for Value {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ValueVisitor)
    }
}

impl<'de> Deserialize<'de> for Record {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(RecordVisitor)
    }
}

struct RecordVisitor;

impl<'de> Visitor<'de> for RecordVisitor {
    type Value = Record;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a record")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Record, A::Error> {
        let mut record = Record::with_capacity(map.size_hint().unwrap_or(0).min(64));
        while let Some((name, value)) = map.next_entry()? {
            record.push(name, value);
        }
        Ok(record)
    }
}

struct ValueVisitor;

impl<'de> Visitor<'de> for ValueVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(Value::Bool(value))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(Value::Int(number))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Value, E> {
        number.try_into().map(Value::Int).map_err(E::custom)
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Value, E> {
        Value::float(number).map_err(E::custom)
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(Value::string(text))
    }

    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Value, E> {
        untagged(bytes).ok_or_else(|| E::invalid_value(de::Unexpected::Bytes(bytes), &self))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Value, A::Error> {
        Vec::deserialize(de::value::SeqAccessDeserializer::new(items)).map(|items| Value::List(items.into()))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Value, A::Error> {
        RecordVisitor.visit_map(map).map(Value::object)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::strategies::{seeded, value};
    use super::*;

    fn sample() -> Record {
        Record::from_iter([
            ("d".into(), Value::Decimal(Decimal::parse("1.50").unwrap())),
            ("t".into(), Value::Timestamp(Timestamp::from_micros(1_500_000))),
            ("i".into(), Value::Interval(Interval { months: 1, days: 0, micros: 2 })),
            ("l".into(), Value::list([Value::Null, Value::Int(1), Value::Float(1.0)])),
        ])
    }

    #[test]
    fn output_is_plain_json_in_field_order() {
        assert_eq!(
            serde_json::to_string(&sample()).unwrap(),
            r#"{"d":1.50,"t":"1970-01-01T00:00:01.5Z","i":"1 month 00:00:00.000002","l":[null,1,1.0]}"#
        );
    }

    #[test]
    fn the_stored_form_does_not_change() {
        let stored = b"\x84\xa1d\xc4\x12\x01\x02\x96\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\
            \xa1t\xc4\x09\x02\x60\xe3\x16\0\0\0\0\0\
            \xa1i\xc4\x0d\x03\x01\0\0\0\x02\0\0\0\0\0\0\0\
            \xa1l\x93\xc0\x01\xcb\x3f\xf0\0\0\0\0\0\0";
        assert_eq!(rmp_serde::to_vec_named(&sample()).unwrap(), stored);
        assert_eq!(rmp_serde::from_slice::<Record>(stored).unwrap(), sample());
    }

    #[test]
    fn an_interval_of_over_a_day_keeps_its_stored_form_and_its_key() {
        let stored = b"\xc4\x0d\x03\0\0\0\0\x00\x10\xc3\x2c\x1e\0\0\0";
        let value: Value = rmp_serde::from_slice(stored).unwrap();
        assert_eq!(value.to_string(), "1 day 12:00:00");
        assert_eq!(rmp_serde::to_vec(&value).unwrap(), stored);
        let key = super::super::Key::of(&Value::Interval(Interval::parse("36 hours").unwrap()));
        assert_eq!(rmp_serde::to_vec(&key).unwrap(), [b"\x91", &stored[..]].concat());
    }

    #[test]
    fn an_unknown_tag_is_an_error() {
        assert!(rmp_serde::from_slice::<Value>(b"\xc4\x02\x09\x00").is_err());
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn state_round_trips_exactly(value in value()) {
            let record = Record::from_iter([("field".into(), value)]);
            let stored = rmp_serde::to_vec_named(&record).unwrap();
            prop_assert_eq!(rmp_serde::from_slice::<Record>(&stored).unwrap(), record);
        }
    }
}
