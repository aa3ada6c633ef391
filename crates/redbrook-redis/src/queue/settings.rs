use std::time::Duration;

use redbrook_core::{Error, Result};
use serde::{Deserialize, Serialize};

const MOST_PARTITIONS: u32 = 1024;

/// How a topic is laid out and what it keeps. They are stored with it, so all producers and consumers agree.
/// See [`Topic::configure`](super::Topic::configure).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct TopicSettings {
    /// From 1 to 1,024. Without any, the topic is one stream. The number can only grow.
    pub partitions: Option<u32>,
    /// What each of its streams keeps. Default: everything.
    pub retention: Retention,
    /// What an acknowledgement does to an entry.
    pub after_ack: AfterAck,
    /// How long a dedupe id is remembered. Default: an hour.
    #[serde(rename = "dedupe_for_ms", with = "millis")]
    pub dedupe_for: Duration,
}

impl Default for TopicSettings {
    fn default() -> Self {
        let (partitions, retention, after_ack) = Default::default();
        Self { partitions, retention, after_ack, dedupe_for: Duration::from_secs(3600) }
    }
}

impl TopicSettings {
    pub(super) fn check(&self) -> Result<()> {
        let problem = if self.partitions.is_some_and(|count| !(1..=MOST_PARTITIONS).contains(&count)) {
            &format!("partitions must be from 1 to {MOST_PARTITIONS}")
        } else if self.retention.max_len == Some(0) || self.retention.max_age == Some(Duration::ZERO) {
            "a max_len or max_age of 0 would keep nothing; to drop what has been handled, set after_ack"
        } else if self.dedupe_for.is_zero() {
            "a dedupe_for of 0 would remember no id; give it a time that covers a resend"
        } else {
            return Ok(());
        };
        Err(Error::invalid(problem))
    }
}

/// Limits on each stream of a topic. Unless they are [forced](Self::force), they spare every entry from the oldest
/// that some group has not acknowledged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Retention {
    /// The oldest entries beyond this many go.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_len: Option<u64>,
    /// Entries older than this, by their ids, go.
    #[serde(rename = "max_age_ms", with = "optional_millis", skip_serializing_if = "Option::is_none")]
    pub max_age: Option<Duration>,
    /// Whether entries go even if a group has not acknowledged them.
    pub force: bool,
}

impl Retention {
    /// Sets [`max_len`](Self::max_len).
    #[must_use]
    pub fn keep_last(self, count: u64) -> Self {
        Self { max_len: Some(count), ..self }
    }

    /// Sets [`max_age`](Self::max_age).
    #[must_use]
    pub fn keep_for(self, age: Duration) -> Self {
        Self { max_age: Some(age), ..self }
    }

    /// Sets [`force`](Self::force).
    #[must_use]
    pub fn forced(self) -> Self {
        Self { force: true, ..self }
    }
}

/// What becomes of an entry that a group has acknowledged, or given up as a dead letter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AfterAck {
    /// It stays, until [`Retention`] removes it.
    #[default]
    Keep,
    /// It is deleted at once, whether or not other groups have had it.
    Delete,
    /// It is deleted once every group has acknowledged it.
    DeleteWhenAllAcked,
}

pub(super) mod millis {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serializer};

    pub(crate) fn serialize<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(crate::script::millis(*duration))
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
        u64::deserialize(deserializer).map(Duration::from_millis)
    }
}

mod optional_millis {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub(super) fn serialize<S: Serializer>(
        duration: &Option<Duration>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        duration.map(crate::script::millis).serialize(serializer)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Option<Duration>, D::Error> {
        Ok(Option::deserialize(deserializer)?.map(Duration::from_millis))
    }
}
