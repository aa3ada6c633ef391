//! Reads one partition in order, and knows when it has come to the end.

use std::ops::Range;
use std::time::Duration;

use rdkafka::error::RDKafkaErrorCode as Code;
use redbrook_core::{Error, Result};
use tokio::time::Instant;

use super::error::code_of;
use super::{Kafka, KafkaConsumer, KafkaRecord, Seek};

/// The longest wait for a message that is known to be there, and for one that is not.
const WAIT_BEHIND: Duration = Duration::from_millis(100);
const WAIT_AT_END: Duration = Duration::from_secs(1);
/// librdkafka keeps quiet about a leader that is down, so a silent partition is asked for its end this often.
const LOOK_EVERY: Duration = Duration::from_secs(2);
/// What librdkafka fetches ahead for the reader.
const QUEUE_SIZE: &str = "queued.max.messages.kbytes";
const BATCHES_QUEUED: usize = 4;

pub(super) struct PartitionReader {
    pub kafka: Kafka,
    consumer: KafkaConsumer,
    pub topic: String,
    pub partition: u32,
    /// The offset to go on from.
    pub next: u64,
    /// The partition's end at the last look.
    pub end: u64,
    /// The offset before which it stops.
    bound: Option<u64>,
    batch_bytes: usize,
    looked_at: Instant,
}

impl PartitionReader {
    /// Reads `offsets`, and unless `is_bounded`, whatever follows. It neither joins `group` nor commits for it.
    pub(super) async fn open(
        kafka: &Kafka,
        group: &str,
        (topic, partition): (&str, u32),
        offsets: Range<u64>,
        is_bounded: bool,
        batch_bytes: usize,
    ) -> Result<Self> {
        let mut config = kafka.config().for_outsider(Some(group));
        if kafka.config().get(QUEUE_SIZE).is_none() {
            config.set(QUEUE_SIZE, (BATCHES_QUEUED * batch_bytes).div_ceil(1024).to_string());
        }
        let consumer = KafkaConsumer::new(kafka, &config)?;
        consumer.assign(&[(topic, partition, Seek::Offset(offsets.start))]).await?;
        Ok(Self {
            kafka: kafka.clone(),
            consumer,
            topic: topic.to_owned(),
            partition,
            next: offsets.start,
            end: offsets.end,
            bound: is_bounded.then_some(offsets.end),
            batch_bytes,
            looked_at: Instant::now(),
        })
    }

    pub(super) fn is_bounded(&self) -> bool {
        self.bound.is_some()
    }

    pub(super) fn is_at_end(&self) -> bool {
        self.next >= self.end
    }

    /// Up to `limit` records, or none after a short wait. If the offsets have gone, the error is `Unavailable`:
    /// whoever opens the partition again will see what has happened.
    pub(super) async fn read(&mut self, limit: usize) -> Result<Vec<KafkaRecord>> {
        if self.bound.is_some() && self.is_at_end() {
            return Ok(Vec::new());
        }
        let wait = if self.is_at_end() { WAIT_AT_END } else { WAIT_BEHIND };
        let mut records = self.poll(limit, wait).await?;
        let reached = match records.last() {
            Some(last) => last.position.offset + 1,
            None => self.consumer.only_position()?.unwrap_or(0),
        };
        let (before, bound) = (self.next, self.bound.unwrap_or(u64::MAX));
        records.retain(|record| (before..bound).contains(&record.position.offset));
        self.next = reached.clamp(before, bound);
        let has_moved = self.next > before;
        let may_have_grown = has_moved && self.is_at_end() && self.bound.is_none();
        if may_have_grown || (!has_moved && self.looked_at.elapsed() >= LOOK_EVERY) {
            let end = extent(&self.kafka, &self.topic, self.partition).await?.end;
            (self.end, self.looked_at) = (self.bound.unwrap_or(end), Instant::now());
        }
        Ok(records)
    }

    async fn poll(&mut self, limit: usize, wait: Duration) -> Result<Vec<KafkaRecord>> {
        let polled = self.consumer.poll_raw((limit, self.batch_bytes), wait).await;
        let action =
            || format!("read partition {} of `{}` at offset {}", self.partition, self.topic, self.next);
        match polled.as_ref().err().map(code_of) {
            None => self.consumer.explain("read", polled),
            // It reads without the group, and one broker's connection is no outage.
            Some(Some(Code::GroupAuthorizationFailed | Code::BrokerTransportFailure)) => Ok(Vec::new()),
            Some(Some(Code::AutoOffsetReset)) => {
                self.consumer.explain(&action(), polled).map_err(Error::unavailable)
            }
            Some(_) => self.consumer.explain(&action(), polled),
        }
    }
}

pub(super) async fn extent(kafka: &Kafka, topic: &str, partition: u32) -> Result<Range<u64>> {
    let topic = topic.to_owned();
    kafka.metadata_client()?.ask(move |metadata_client| metadata_client.extent(&topic, partition)).await
}

/// What has gone wrong, if a reader that is at `offset` finds that the partition holds `extent`.
pub(super) fn gap(offset: u64, extent: &Range<u64>) -> Option<String> {
    if offset < extent.start {
        Some(format!("offsets {offset} to {} were removed before they were read", extent.start - 1))
    } else if offset > extent.end {
        Some(format!(
            "it was read to offset {offset} and now ends at {}, so it was cut short or made anew",
            extent.end
        ))
    } else {
        None
    }
}
