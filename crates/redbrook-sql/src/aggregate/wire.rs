//! How accumulators are shuffled and stored: as a list with each one's id and contents.

use std::fmt;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Accumulator, Accumulators, Sum};

impl<'de> Deserialize<'de> for Accumulators {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut accumulators = Self::default();
        deserializer.deserialize_tuple(0, &mut accumulators)?;
        Ok(accumulators)
    }
}

/// It fills the list in place, which is too large to be passed back through each of serde's layers.
impl<'de> Visitor<'de> for &mut Accumulators {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of accumulators")
    }

    #[inline]
    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        self.0.reserve_exact(items.size_hint().unwrap_or(0).min(64));
        while let Some(item) = items.next_element()? {
            self.0.push(item);
        }
        Ok(())
    }
}

/// The two that most jobs use go without their names: a count as a number, and a sum of ints as a pair.
impl Serialize for Accumulator {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Count(count) => serializer.serialize_i64(*count),
            Self::Sum(sum) if let Some(ints) = sum.as_ints() => ints.serialize(serializer),
            named => Self::serialize(named, serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Accumulator {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AccumulatorVisitor)
    }
}

struct AccumulatorVisitor;

impl<'de> Visitor<'de> for AccumulatorVisitor {
    type Value = Accumulator;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an accumulator")
    }

    #[inline]
    fn visit_i64<E>(self, count: i64) -> Result<Accumulator, E> {
        Ok(Accumulator::Count(count))
    }

    #[inline]
    fn visit_u64<E: de::Error>(self, count: u64) -> Result<Accumulator, E> {
        count.try_into().map(Accumulator::Count).map_err(E::custom)
    }

    #[inline]
    fn visit_seq<A: SeqAccess<'de>>(self, pair: A) -> Result<Accumulator, A::Error> {
        let (count, total) = Deserialize::deserialize(SeqAccessDeserializer::new(pair))?;
        Ok(Accumulator::Sum(Sum::of_ints(count, total)))
    }

    fn visit_str<E: de::Error>(self, name: &str) -> Result<Accumulator, E> {
        Accumulator::deserialize(name.into_deserializer())
    }

    #[inline(never)]
    fn visit_map<A: MapAccess<'de>>(self, named: A) -> Result<Accumulator, A::Error> {
        Accumulator::deserialize(MapAccessDeserializer::new(named))
    }
}
