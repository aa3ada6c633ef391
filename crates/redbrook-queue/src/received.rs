use std::sync::Arc;

use bytes::Bytes;
use redbrook_core::broker::{Delivery, Membership};
use redbrook_core::{Message, Timestamp};

/// A message as it was received: its raw bytes and all that is known of it. Clones are cheap.
#[derive(Clone, Debug)]
pub struct Received {
    pub(crate) delivery: Arc<Delivery>,
    pub(crate) membership: Arc<Membership>,
    pub(crate) attempt: u32,
}

impl Received {
    /// The whole message, with its headers and the [extension](Message::extension) of its broker.
    pub fn message(&self) -> &Message {
        &self.delivery.message
    }

    /// The payload. A tombstone's is empty.
    pub fn payload(&self) -> &Bytes {
        static EMPTY: Bytes = Bytes::new();
        self.message().payload.as_ref().unwrap_or(&EMPTY)
    }

    /// Whether it has no payload at all, which says that its key is deleted.
    pub fn is_tombstone(&self) -> bool {
        self.message().payload.is_none()
    }

    /// The key.
    pub fn key(&self) -> Option<&Bytes> {
        self.message().key.as_ref()
    }

    /// The value of the last header of this name.
    pub fn header(&self, name: &str) -> Option<&Bytes> {
        self.message().header(name)
    }

    /// The broker's name for it, unique in its partition and the same at each attempt.
    pub fn id(&self) -> &str {
        &self.delivery.id
    }

    /// The topic.
    pub fn topic(&self) -> &str {
        &self.membership.topic
    }

    /// Its partition, or 0 where there are none.
    pub fn partition(&self) -> u32 {
        self.delivery.partition
    }

    /// The consumer's group.
    pub fn group(&self) -> &str {
        &self.membership.group
    }

    /// The consumer's name.
    pub fn consumer(&self) -> &str {
        &self.membership.consumer
    }

    /// Which attempt this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// Whether a handler may have seen it before. The reverse is no proof: a replayed dead letter starts afresh, and
    /// not every broker remembers a crash.
    pub fn redelivered(&self) -> bool {
        self.attempt > 1
    }

    /// When it was published, if the broker knows.
    pub fn published_at(&self) -> Option<Timestamp> {
        self.delivery.published_at
    }
}
