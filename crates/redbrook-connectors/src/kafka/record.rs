use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::str::FromStr;

use bytes::{Bytes, BytesMut};
use rdkafka::message::{BorrowedMessage, Headers, Message as _};
use redbrook_core::broker::MessageId;
use redbrook_core::{Cause, Error, Message, Result, Timestamp};

/// Small messages share allocations of this size. A message that is kept keeps no more than this alive.
const CHUNK: usize = 8 << 10;

/// Where a message is in its topic. As text it is `PARTITION:OFFSET`, which is the message's id.
///
/// ```
/// # use redbrook_connectors::kafka::Position;
/// assert_eq!("2:41".parse(), Ok(Position { partition: 2, offset: 41 }));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position {
    /// The partition.
    pub partition: u32,
    /// The offset in it.
    pub offset: u64,
}

impl Position {
    pub(super) fn of(message: &BorrowedMessage<'_>) -> Self {
        Self { partition: message.partition().cast_unsigned(), offset: message.offset().cast_unsigned() }
    }

    /// The same text as `to_string` gives, in a fraction of the time.
    pub(super) fn id(self) -> MessageId {
        MessageId::from_iter([
            itoa::Buffer::new().format(self.partition),
            ":",
            itoa::Buffer::new().format(self.offset),
        ])
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.id())
    }
}

impl FromStr for Position {
    type Err = Error;

    fn from_str(id: &str) -> Result<Self> {
        let parts = id.split_once(':').and_then(|(left, right)| left.parse().ok().zip(right.parse().ok()));
        let wrong =
            || Error::invalid(format!("{id:?} is not a place in a Kafka topic; write PARTITION:OFFSET"));
        parts.map(|(partition, offset)| Self { partition, offset }).ok_or_else(wrong)
    }
}

/// A message, as it was read from a topic.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KafkaRecord {
    /// Its topic.
    pub topic: std::sync::Arc<str>,
    /// Its partition and offset.
    pub position: Position,
    /// The time that its producer or its broker gave it.
    pub time: Option<Timestamp>,
    /// Its payload, key and headers. A header with no value has an empty one.
    pub message: Message,
    /// Why `message` is not whole, if it is not.
    pub defect: Option<&'static str>,
}

impl KafkaRecord {
    /// Its payload. For a tombstone, the cause for which a job rejects it.
    pub fn payload(&self) -> Result<&[u8], Cause> {
        let tombstone = "it is a tombstone, which has no payload; to pass over them, set skip_tombstones";
        self.message.payload.as_deref().ok_or_else(|| tombstone.into())
    }
}

/// Copies messages out of librdkafka's buffers, any one of which would keep a whole fetch in memory.
#[derive(Default)]
pub(super) struct Copier(BytesMut);

impl Copier {
    /// With its defect, if it has one.
    pub(super) fn message(&mut self, raw: &BorrowedMessage<'_>) -> (Message, Option<&'static str>) {
        let mut message = Message::default();
        message.payload = raw.payload().map(|bytes| self.copy(bytes));
        message.key = raw.key().map(|bytes| self.copy(bytes));
        let mut defect = None;
        let Some(headers) = raw.headers() else { return (message, defect) };
        for index in 0..headers.count() {
            // rdkafka panics at such a name, and has no other way to read a header.
            match catch_unwind(AssertUnwindSafe(|| headers.try_get(index))) {
                Ok(Some(header)) => {
                    message
                        .headers
                        .push((header.key.to_owned(), self.copy(header.value.unwrap_or_default())));
                }
                _ => defect = Some("the name of one of its headers is not UTF-8"),
            }
        }
        (message, defect)
    }

    fn copy(&mut self, bytes: &[u8]) -> Bytes {
        if bytes.len() > CHUNK / 8 {
            return Bytes::copy_from_slice(bytes);
        }
        if self.0.capacity() < bytes.len() {
            self.0 = BytesMut::with_capacity(CHUNK);
        }
        self.0.extend_from_slice(bytes);
        self.0.split().freeze()
    }
}

pub(super) fn time_of(message: &BorrowedMessage<'_>) -> Option<Timestamp> {
    message.timestamp().to_millis().map(Timestamp::from_millis)
}

pub(super) fn partition_number(partition: u32) -> Result<i32> {
    i32::try_from(partition).map_err(|_| Error::invalid(format!("no Kafka topic has {partition} partitions")))
}
