//! A topic that is deleted and made again reuses its offsets, and rdkafka does not give a topic's id. So a position
//! names the last message before it, which must still be the same when the job goes on.

use redbrook_core::Result;
use redbrook_core::source::DEFAULT_BATCH_BYTES;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::kafka::partition::{PartitionReader, extent};
use crate::kafka::{Kafka, KafkaRecord};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Fingerprint {
    pub(super) offset: u64,
    /// Of the time, the key and the payload. It is stored, so the function never changes.
    hash: u64,
}

impl Fingerprint {
    pub(super) fn of(KafkaRecord { position, time, message, .. }: &KafkaRecord) -> Self {
        let time = time.map_or(0, |time| time.as_millis().cast_unsigned());
        let parts = [&message.key, &message.payload].map(|part| part.as_deref().unwrap_or_default());
        Self {
            offset: position.offset,
            hash: parts.iter().fold(time, |hash, part| xxh3_64_with_seed(part, hash)),
        }
    }

    /// `None` if no message has that offset, as after retention or compaction, or at the marker of a transaction.
    pub(super) async fn at(
        kafka: &Kafka,
        group: &str,
        partition: (&str, u32),
        offset: u64,
    ) -> Result<Option<Self>> {
        if !extent(kafka, partition.0, partition.1).await?.contains(&offset) {
            return Ok(None);
        }
        let mut reader =
            PartitionReader::open(kafka, group, partition, offset..offset + 1, true, DEFAULT_BATCH_BYTES)
                .await?;
        while !reader.is_at_end() {
            if let Some(record) = reader.read(1).await?.first() {
                return Ok(Some(Self::of(record)));
            }
        }
        Ok(None)
    }
}
