//! A group's dead letters are messages in partition 0 of a topic, and their ids are their offsets.
//!
//! Kafka deletes no single message. A letter is taken off the list by a later message in the same partition that names
//! it, so retention never removes that before the letter.

use std::collections::{BTreeSet, HashSet};
use std::ops::ControlFlow;

use redbrook_core::broker::{DeadLetterQueue, DeadMessage, Delivery, Membership};
use redbrook_core::source::DEFAULT_BATCH_BYTES;
use redbrook_core::{Error, Message, Result};

use super::partition::{PartitionReader, extent};
use super::{Kafka, KafkaRecord, Placement, Position, names};
use crate::headers::{bury, exhume};

/// Marks a message whose payload lists the ids that are off the list. Its value is the format.
const STRUCK_HEADER: &str = "redbrook-struck";
const FORMAT: &str = "1";
const STRUCK_AT_ONCE: usize = 10_000;
/// On a replayed message: the id that it first had.
pub(super) const REPLAY_HEADER: &str = "redbrook-replay-of";

/// The message to write to the topic of dead letters.
pub(super) fn letter(delivery: &Delivery, membership: &Membership, attempts: u32, cause: &str) -> Message {
    let mut delivery = delivery.clone();
    // A replayed message is on record under the partition that it first came from.
    if let Ok(first) = first_id(&delivery.id).parse::<Position>() {
        delivery.partition = first.partition;
    }
    in_first_partition(bury(&delivery, membership, attempts, cause))
}

fn first_id(id: &str) -> &str {
    id.split_once('+').map_or(id, |(first, _)| first)
}

fn in_first_partition(message: Message) -> Message {
    message.with_extension(Placement::default().partition(0))
}

pub(super) struct DeadLetters<'a> {
    kafka: &'a Kafka,
    queue: &'a DeadLetterQueue,
    topic: String,
}

impl<'a> DeadLetters<'a> {
    pub(super) fn of(kafka: &'a Kafka, queue: &'a DeadLetterQueue) -> Result<Self> {
        Ok(Self {
            kafka,
            queue,
            topic: names::dead(&queue.topic, &queue.group, queue.destination.as_deref())?,
        })
    }

    pub(super) async fn page(&self, after: Option<&str>, limit: usize) -> Result<Vec<DeadMessage>> {
        let from = after.map(|id| id.parse::<u64>().map_err(|_| not_an_id(id))).transpose()?;
        self.list(from.map_or(0, |offset| offset.saturating_add(1)), (limit, DeadMessage::PAGE_BYTES), |_| {
            true
        })
        .await
    }

    pub(super) async fn find(&self, ids: &[String]) -> Result<Vec<DeadMessage>> {
        let offsets = ids.iter().map(|id| id.parse().map_err(|_| not_an_id(id)));
        let offsets: BTreeSet<u64> = offsets.collect::<Result<_>>()?;
        let Some(&first) = offsets.first() else { return Ok(Vec::new()) };
        self.list(first, (offsets.len(), usize::MAX), |offset| offsets.contains(&offset)).await
    }

    /// A crash between its two writes leaves letters that are replayed and still listed.
    pub(super) async fn replay(&self, ids: &[String]) -> Result<u64> {
        let (bare, whole): (Vec<_>, Vec<_>) =
            self.find(ids).await?.into_iter().partition(|it| it.payload_omitted);
        let again = |letter: &DeadMessage| {
            let first = first_id(&letter.message_id).to_owned();
            in_first_partition(letter.message.clone().with_header(REPLAY_HEADER, first))
        };
        let topic = names::replay(&self.queue.topic, &self.queue.group)?;
        self.write(&topic, &Vec::from_iter(whole.iter().map(again))).await?;
        let count = self.strike_off(&whole).await?;
        match bare.first() {
            None => Ok(count),
            Some(DeadMessage { id, .. }) => Err(Error::invalid(format!(
                "dead letter {id} was kept without its payload, so it cannot be replayed; {count} others were"
            ))),
        }
    }

    pub(super) async fn strike_off(&self, letters: &[DeadMessage]) -> Result<u64> {
        let note = |letters: &[DeadMessage]| {
            let ids = Vec::from_iter(letters.iter().map(|letter| letter.id.as_str())).join(" ");
            in_first_partition(Message::new(ids).with_header(STRUCK_HEADER, FORMAT))
        };
        self.write(&self.topic, &Vec::from_iter(letters.chunks(STRUCK_AT_ONCE).map(note))).await?;
        Ok(letters.len() as u64)
    }

    async fn write(&self, topic: &str, messages: &[Message]) -> Result<()> {
        if messages.is_empty() {
            return Ok(());
        }
        let sent = self.kafka.producer_for(topic).await?.send_all(topic, &Vec::from_iter(messages)).await;
        sent.into_iter().try_for_each(|result| result.map(drop))
    }

    /// It reads the topic twice, so that it holds no more letters than it returns.
    async fn list(
        &self,
        from: u64,
        (limit, most_bytes): (usize, usize),
        is_wanted: impl Fn(u64) -> bool,
    ) -> Result<Vec<DeadMessage>> {
        if limit == 0 || self.kafka.partitions(&self.topic).await?.is_none() {
            return Ok(Vec::new());
        }
        let mut offsets = extent(self.kafka, &self.topic, 0).await?;
        offsets.start = offsets.start.max(from);
        let (mut struck, mut letters, mut bytes) = (HashSet::new(), Vec::new(), 0);
        self.scan(offsets.clone(), |record| {
            struck.extend(self.struck_by(&record)?.into_iter().flatten());
            Ok(ControlFlow::Continue(()))
        })
        .await?;
        self.scan(offsets, |record| {
            let offset = record.position.offset;
            if is_wanted(offset) && !struck.contains(&offset) {
                let letter = exhume(&offset.to_string(), &record.message)?;
                let letter = letter.filter(|it| it.topic == self.queue.topic && it.group == self.queue.group);
                bytes += letter.as_ref().map_or(0, DeadMessage::size);
                letters.extend(letter);
            }
            Ok(if letters.len() < limit && bytes < most_bytes {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            })
        })
        .await?;
        Ok(letters)
    }

    /// The ids that a message takes off the list, if it is such a one. A letter has more headers, whatever its own are.
    fn struck_by(&self, record: &KafkaRecord) -> Result<Option<Vec<u64>>> {
        let [(name, format)] = &record.message.headers[..] else { return Ok(None) };
        if name != STRUCK_HEADER {
            return Ok(None);
        }
        let text = record.message.payload.as_deref().and_then(|payload| str::from_utf8(payload).ok());
        let ids = text
            .filter(|_| format == FORMAT)
            .and_then(|text| text.split(' ').map(|id| id.parse().ok()).collect());
        let (topic, position) = (&self.topic, record.position);
        let unknown = || {
            Error::damaged(format!("{position} of `{topic}` is in an unknown format; use a newer Redbrook"))
        };
        ids.ok_or_else(unknown).map(Some)
    }

    async fn scan(
        &self,
        offsets: std::ops::Range<u64>,
        mut visit: impl FnMut(KafkaRecord) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        if offsets.is_empty() {
            return Ok(());
        }
        let mut reader = PartitionReader::open(
            self.kafka,
            &self.queue.group,
            (&self.topic, 0),
            offsets,
            true,
            DEFAULT_BATCH_BYTES,
        )
        .await?;
        while !reader.is_at_end() {
            for record in reader.read(1000).await? {
                if visit(record)?.is_break() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}

fn not_an_id(id: &str) -> Error {
    Error::invalid(format!("{id:?} is not the id of a dead letter; on Kafka that is a number"))
}
