use std::time::{Duration, Instant};

use redbrook_core::source::{Batch, Flow, Origins, Reader};
use redbrook_core::{Error, Origin, Result, Timestamp};

use super::fingerprint::Fingerprint;
use super::{Decode, KafkaPosition};
use crate::kafka::KafkaRecord;
use crate::kafka::partition::PartitionReader;

/// A reader that keeps fetching sees its topic go. One that is held up for this long may have missed that.
const ABSENCE: Duration = Duration::from_secs(5);

/// Reads one partition for a [`KafkaSource`](super::KafkaSource).
pub struct KafkaReader<T> {
    partition: PartitionReader,
    group: String,
    decode: Decode<T>,
    skips_tombstones: bool,
    first: u64,
    last: Option<Fingerprint>,
    has_read: bool,
    polled_at: Instant,
    was_absent: bool,
}

impl<T> KafkaReader<T> {
    pub(super) fn new(
        partition: PartitionReader,
        group: String,
        last: Option<Fingerprint>,
        decode: Decode<T>,
        skips_tombstones: bool,
    ) -> Self {
        let (first, polled_at) = (partition.next, Instant::now());
        Self {
            first,
            last,
            partition,
            group,
            decode,
            skips_tombstones,
            has_read: false,
            polled_at,
            was_absent: false,
        }
    }

    /// If the topic was made anew, the error is `Unavailable`: whoever opens the partition again will see that.
    async fn poll(&mut self, limit: usize) -> Result<Vec<KafkaRecord>> {
        let found = self.partition.read(limit).await?;
        self.was_absent |= self.polled_at.elapsed() >= ABSENCE;
        if !found.is_empty()
            && std::mem::take(&mut self.was_absent)
            && let Some(last) = self.last
        {
            let PartitionReader { kafka, topic, partition, .. } = &self.partition;
            let now = Fingerprint::at(kafka, &self.group, (topic, *partition), last.offset).await?;
            if now.is_some_and(|now| now != last) {
                let offset = last.offset;
                return Err(Error::unavailable(format!(
                    "Kafka partition {topic}:{partition}: the message at offset {offset} has changed since it was read"
                )));
            }
        }
        self.polled_at = Instant::now();
        Ok(found)
    }
}

impl<T: Send + 'static> Reader<T, KafkaPosition> for KafkaReader<T> {
    async fn read(&mut self, limit: usize) -> Result<Batch<T, KafkaPosition>> {
        // A job that starts at the end must commit where that was, without waiting for a message.
        let is_news = !std::mem::replace(&mut self.has_read, true) && self.partition.is_at_end();
        let found = if is_news { Vec::new() } else { self.poll(limit).await? };
        let flow = match (self.partition.is_at_end(), self.partition.is_bounded()) {
            (false, _) => Flow::Behind,
            (true, false) => Flow::CaughtUp,
            (true, true) => Flow::Ended,
        };
        let PartitionReader { next, end, .. } = self.partition;
        self.last = found.last().map(Fingerprint::of).or(self.last);
        let position = KafkaPosition { offset: next, last: self.last };
        let mut batch = Batch::new(Vec::with_capacity(found.len()), position, flow);
        batch.share = self.partition.is_bounded().then(|| (next - self.first, end - self.first));
        let mut read = Vec::with_capacity(found.len());
        for record in
            found.into_iter().filter(|record| record.message.payload.is_some() || !self.skips_tombstones)
        {
            batch.bytes += record.message.size();
            match record.defect.map_or_else(|| (self.decode)(&record), |defect| Err(defect.into())) {
                Ok(item) => {
                    batch.records.push(item);
                    batch.times.push(record.time.unwrap_or(Timestamp::MIN));
                    read.push(record);
                }
                Err(cause) => batch.reject(origin(&record), cause),
            }
        }
        batch.origins = Some(Box::new(Read(read)));
        Ok(batch)
    }
}

struct Read(Vec<KafkaRecord>);

impl Origins for Read {
    fn origin(&self, index: usize) -> Origin {
        self.0.get(index).map(origin).unwrap_or_default()
    }
}

fn origin(record: &KafkaRecord) -> Origin {
    let raw = record.message.payload.as_deref().unwrap_or_default().to_vec();
    Origin { place: format!("{}:{}", record.topic, record.position), raw }
}

#[cfg(test)]
mod tests {
    use redbrook_core::source::{Extent, Source, Split};
    use redbrook_core::{JobId, Message};
    use redbrook_testkit::KafkaCluster;

    use super::*;
    use crate::kafka::{Kafka, KafkaSource};

    /// The mock cannot delete a topic, so the reader is made to remember another message.
    #[tokio::test]
    async fn after_an_absence_the_last_message_must_still_be_the_same() {
        let cluster = KafkaCluster::mock();
        let (kafka, topic) = (Kafka::connect(&cluster.url("")).await.unwrap(), cluster.topic(1));
        let producer = kafka.producer().unwrap();
        for payload in ["1", "2", "3"] {
            producer.send(&topic, &Message::new(payload)).await.unwrap();
        }
        let split =
            Split::new(JobId { name: "job".into(), generation: 1 }, format!("{topic}:0"), None, Extent::All);
        let mut reader = KafkaSource::<u32>::json(&kafka, &topic).open(split).await.unwrap();
        let next = async |reader: &mut KafkaReader<u32>| {
            reader.polled_at -= ABSENCE;
            loop {
                if let Some(&number) = reader.read(1).await?.records.first() {
                    return Ok::<_, Error>(number);
                }
            }
        };
        assert_eq!([next(&mut reader).await, next(&mut reader).await], [Ok(1), Ok(2)]);
        reader.last.as_mut().unwrap().offset = 0;
        assert!(next(&mut reader).await.unwrap_err().to_string().contains("has changed"));
    }
}
