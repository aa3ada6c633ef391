//! A row on its way to a shuffle, with the key by which it is sent.

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::value::{Key, Row, Value};

/// The shuffle sends the key by itself, so `by` stays behind. The row has the key's fields, for a dead letter to show.
#[derive(Clone, Deserialize)]
pub(super) struct Keyed {
    #[serde(deserialize_with = "left_behind")]
    pub by: Key,
    pub record: Row,
}

impl Serialize for Keyed {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match serializer.is_human_readable() {
            true => self.record.serialize(serializer),
            false => ((), &self.record).serialize(serializer),
        }
    }
}

#[inline]
fn left_behind<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Key, D::Error> {
    IgnoredAny::deserialize(deserializer).map(|_| Key::of_one(Value::Int(0)))
}
