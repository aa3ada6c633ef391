use std::time::Duration;

use crate::{Message, Timestamp};

/// Where a group's dead letters go, and what is kept of them. By default: in a place of the group's own, whole, for ever.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeadLetterPolicy {
    /// A stream, queue or topic that the user names. Groups may share one.
    pub destination: Option<String>,
    /// Whether payloads are left out. Such dead letters cannot be replayed.
    pub omit_payload: bool,
    /// The oldest are dropped beyond about this many.
    pub max_len: Option<u64>,
    /// They are dropped some time after this age.
    pub max_age: Option<Duration>,
}

impl DeadLetterPolicy {
    /// Sets [`destination`](Self::destination).
    #[must_use]
    pub fn to(self, destination: impl Into<String>) -> Self {
        Self { destination: Some(destination.into()), ..self }
    }

    /// Sets [`omit_payload`](Self::omit_payload).
    #[must_use]
    pub fn without_payload(self) -> Self {
        Self { omit_payload: true, ..self }
    }

    /// Sets [`max_len`](Self::max_len). Needs [`Ability::DeadLetterRetention`](super::Ability::DeadLetterRetention).
    #[must_use]
    pub fn keep_last(self, count: u64) -> Self {
        Self { max_len: Some(count), ..self }
    }

    /// Sets [`max_age`](Self::max_age). Needs [`Ability::DeadLetterRetention`](super::Ability::DeadLetterRetention).
    #[must_use]
    pub fn keep_for(self, age: Duration) -> Self {
        Self { max_age: Some(age), ..self }
    }
}

/// Names the dead letters of one group of one topic.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeadLetterQueue {
    /// The topic.
    pub topic: String,
    /// The group.
    pub group: String,
    /// The [destination](DeadLetterPolicy::destination) that its consumers named, if any. Other groups' letters in it
    /// are passed over.
    pub destination: Option<String>,
}

impl DeadLetterQueue {
    /// The dead letters in the group's own place.
    pub fn new(topic: impl Into<String>, group: impl Into<String>) -> Self {
        Self { topic: topic.into(), group: group.into(), destination: None }
    }

    /// Sets [`destination`](Self::destination).
    #[must_use]
    pub fn at(self, destination: impl Into<String>) -> Self {
        Self { destination: Some(destination.into()), ..self }
    }
}

/// A dead letter: a message that a group gave up.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DeadMessage {
    /// Its id among the dead letters.
    pub id: String,
    /// The topic that it came from.
    pub topic: String,
    /// The group that gave it up.
    pub group: String,
    /// The partition that it came from.
    pub partition: u32,
    /// The id that it had there.
    pub message_id: String,
    /// How many attempts were made.
    pub attempts: u32,
    /// Why the last one failed.
    pub cause: String,
    /// When it was given up.
    pub at: Timestamp,
    /// Its key, its headers and, unless that was omitted, its payload.
    pub message: Message,
    /// Whether the payload was left out.
    pub payload_omitted: bool,
}

impl DeadMessage {
    /// The [size](Self::size) at which a broker may end a page of dead letters.
    pub const PAGE_BYTES: usize = 16 << 20;

    /// About how much memory it takes.
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.cause.len() + self.message.size()
    }
}
