//! The weighted rows of one update, kept together.

use std::fmt;

use serde::de::value::MapAccessDeserializer;
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smallvec::SmallVec;

use crate::Weighted;

/// The retraction of an old row, the addition of a new one, or both in that order. A step that gets them as one record shows
/// nothing in between.
#[derive(Clone)]
pub(crate) struct Replacement<V>(SmallVec<[Weighted<V>; 2]>);

impl<V> Replacement<V> {
    /// It is `None` if there is neither.
    #[inline]
    pub(crate) fn of(old: Option<V>, new: Option<V>) -> Option<Self> {
        let changes: Self =
            old.map(Weighted::retracted).into_iter().chain(new.map(Weighted::added)).collect();
        (!changes.0.is_empty()).then_some(changes)
    }

    /// By how much it changes the number of rows.
    pub(crate) fn weight(&self) -> i64 {
        self.0.iter().map(|change| change.weight).sum()
    }
}

impl<V> FromIterator<Weighted<V>> for Replacement<V> {
    #[inline]
    fn from_iter<I: IntoIterator<Item = Weighted<V>>>(changes: I) -> Self {
        Self(changes.into_iter().collect())
    }
}

impl<V> IntoIterator for Replacement<V> {
    type Item = Weighted<V>;
    type IntoIter = smallvec::IntoIter<[Weighted<V>; 2]>;

    #[inline]
    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<V: Serialize> Serialize for Replacement<V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(&self.0)
    }
}

impl<'de, V: Deserialize<'de>> Deserialize<'de> for Replacement<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(SmallVec::new()))
    }
}

impl<'de, V: Deserialize<'de>> Visitor<'de> for Replacement<V> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of weighted rows")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut changes: A) -> Result<Self, A::Error> {
        while let Some(change) = changes.next_element()? {
            self.0.push(change);
        }
        Ok(self)
    }

    /// A stored job of either format may hold one in this form, in a queue or on its way to a group.
    fn visit_map<A: MapAccess<'de>>(mut self, variant: A) -> Result<Self, A::Error> {
        #[derive(Deserialize)]
        enum Stored<V> {
            Add(V),
            Remove(V),
            Replace { old: V, new: V },
        }
        match Stored::deserialize(MapAccessDeserializer::new(variant))? {
            Stored::Add(new) => self.0.push(Weighted::added(new)),
            Stored::Remove(old) => self.0.push(Weighted::retracted(old)),
            Stored::Replace { old, new } => self.0.extend([Weighted::retracted(old), Weighted::added(new)]),
        }
        Ok(self)
    }
}

#[test]
fn each_stored_variant_is_read_as_its_weighted_rows() {
    let read = |json| Vec::from_iter(serde_json::from_str::<Replacement<u8>>(json).unwrap());
    assert_eq!(read(r#"{"Add":1}"#), [Weighted::added(1)]);
    assert_eq!(read(r#"{"Remove":1}"#), [Weighted::retracted(1)]);
    assert_eq!(read(r#"{"Replace":{"old":1,"new":2}}"#), [Weighted::retracted(1), Weighted::added(2)]);
}
