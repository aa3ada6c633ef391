//! A stage's `times`.

use std::fmt;

use schemars::JsonSchema;
use serde::de::{self, Deserialize, Deserializer};

use crate::yaml::described_as;

const FORMS: &str = r#"a count such as 3, 2..4, 2.., "+", "*" or "?""#;

#[derive(Clone, Copy)]
pub(super) struct Times {
    pub(super) least: u32,
    pub(super) most: Option<u32>,
}

impl Times {
    fn parse(text: &str) -> Option<Self> {
        let count = |text: &str| text.trim().parse().ok();
        let (least, most) = match (text.trim(), text.split_once("..")) {
            ("+", _) => (1, None),
            ("*", _) => (0, None),
            ("?", _) => (0, Some(1)),
            (_, Some((least, most))) if most.trim().is_empty() => (count(least)?, None),
            (_, Some((least, most))) => (count(least)?, Some(count(most)?)),
            (exactly, None) => (count(exactly)?, count(exactly)),
        };
        Some(Self { least, most })
    }
}

impl Default for Times {
    fn default() -> Self {
        Self { least: 1, most: Some(1) }
    }
}

impl JsonSchema for Times {
    described_as!(|_| { "type": "string", "description": FORMS });
}

impl<'de> Deserialize<'de> for Times {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_string(TimesVisitor)
    }
}

struct TimesVisitor;

impl de::Visitor<'_> for TimesVisitor {
    type Value = Times;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(FORMS)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Times, E> {
        Times::parse(text).ok_or_else(|| E::custom(format!("{text:?} is not {FORMS}")))
    }
}
