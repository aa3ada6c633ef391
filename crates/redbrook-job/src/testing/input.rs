//! The records that a test gives to a job's sources.

use std::fmt;

use redbrook_core::{Error, Result};
use redbrook_sql::problem::Problem;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};

use super::stage::Side;
use crate::yaml::{Entries, JsonText, described_as};

pub(super) enum Input {
    /// For the job's `source`, or for its only one of `sources`.
    Records(Vec<JsonText>),
    Named(Entries<Vec<JsonText>>),
}

impl Input {
    /// Each list of records, with the one of the job's `sources` that it is for.
    pub(super) fn lists<'a>(&'a self, sources: &[Side]) -> Result<Vec<(Side, &'a [JsonText])>> {
        match (self, sources) {
            (Self::Records(records), _) if sources.contains(&None) => Ok(vec![(None, records)]),
            (Self::Records(records), [only]) => Ok(vec![(only.clone(), records)]),
            (Self::Records(records), _) if records.is_empty() => Ok(Vec::new()),
            (Self::Records(_), _) => {
                let names =
                    Vec::from_iter(sources.iter().flatten().map(|name| format!("{name}: […]"))).join(", ");
                Err(Error::invalid(format!("the job has several sources; write `input: {{{names}}}`")))
            }
            (Self::Named(lists), _) => by_name(lists, sources).map_err(|error| error.at("`input`")),
        }
    }
}

pub(super) fn by_name<'a>(
    lists: &'a Entries<Vec<JsonText>>,
    sources: &[Side],
) -> Result<Vec<(Side, &'a [JsonText])>> {
    let names = || sources.iter().flatten().map(|name| name.as_str());
    match lists.0.iter().find(|(name, _)| names().all(|own| own != name.as_str())) {
        Some((name, _)) => Err(Error::invalid(Problem::unknown("source", name, names()))),
        None => Ok(lists.0.iter().map(|(name, records)| (Some((**name).clone()), &records[..])).collect()),
    }
}

impl Default for Input {
    fn default() -> Self {
        Self::Records(Vec::new())
    }
}

impl JsonSchema for Input {
    described_as!(|all| {
        "anyOf": [all.subschema_for::<Vec<JsonText>>(), all.subschema_for::<Entries<Vec<JsonText>>>()]
    });
}

impl<'de> Deserialize<'de> for Input {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(InputVisitor)
    }
}

struct InputVisitor;

impl<'de> Visitor<'de> for InputVisitor {
    type Value = Input;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of records, or such a list under each source's name")
    }

    fn visit_unit<E>(self) -> Result<Input, E> {
        Ok(Input::default())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, records: A) -> Result<Input, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(records)).map(Input::Records)
    }

    fn visit_map<A: MapAccess<'de>>(self, lists: A) -> Result<Input, A::Error> {
        Entries::deserialize(MapAccessDeserializer::new(lists)).map(Input::Named)
    }
}
