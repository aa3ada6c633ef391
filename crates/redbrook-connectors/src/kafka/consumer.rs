use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use rdkafka::consumer::{CommitMode, Consumer, StreamConsumer};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::Message as _;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use redbrook_core::{Error, ErrorKind, Result, Timestamp};

use super::error::Witness;
use super::metadata_client::{Mark, TIMEOUT, absolute};
use super::record::{Copier, partition_number, time_of};
use super::threads::{Detached, off_thread};
use super::{Kafka, KafkaRecord, Position, names};

/// Reads topics with no help: its owner polls, commits, and keeps within `max.poll.interval.ms`.
///
/// ```no_run
/// # async fn example(kafka: redbrook_connectors::kafka::Kafka) -> redbrook_core::Result<()> {
/// let mut consumer = kafka.consumer("audit")?;
/// consumer.subscribe(&["orders"])?;
/// loop {
///     let records = consumer.poll(500, std::time::Duration::from_secs(1)).await?;
///     records.iter().for_each(|record| println!("{}", record.position));
///     consumer.commit(&records).await?;
/// }
/// # }
/// ```
pub struct KafkaConsumer {
    kafka: Kafka,
    client: Arc<Detached<StreamConsumer<Witness>>>,
    copier: Copier,
    /// That of the last record, to be shared with the next.
    topic: Arc<str>,
    /// It came behind records, and waits for the next poll.
    failure: Option<KafkaError>,
}

/// A place to read a partition from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Seek {
    /// Its oldest message.
    Beginning,
    /// The next message to be written.
    End,
    /// This offset.
    Offset(u64),
    /// Its first message of this time or later.
    Time(Timestamp),
    /// Where the group has committed, or else where `auto.offset.reset` says.
    Committed,
}

/// How far a consumer is behind in one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lag {
    /// The topic.
    pub topic: String,
    /// The partition.
    pub partition: u32,
    /// The offset that follows the last one polled, if any has been.
    pub position: Option<u64>,
    /// The offset that the group has committed, if it has.
    pub committed: Option<u64>,
    /// The offset of the next message to be written.
    pub end: u64,
    /// How many offsets lie between `committed`, or else the oldest message, and `end`.
    pub messages: u64,
}

impl KafkaConsumer {
    pub(super) fn new(kafka: &Kafka, config: &ClientConfig) -> Result<Self> {
        let client: StreamConsumer<Witness> = Witness::new(kafka.config()).create(config)?;
        let (kafka, client) = (kafka.clone(), Arc::new(client.into()));
        Ok(Self { kafka, client, copier: Copier::default(), topic: "".into(), failure: None })
    }

    /// Joins the group, for these topics in place of any others. One that starts with `^` is a regular expression.
    pub fn subscribe(&self, topics: &[&str]) -> Result<()> {
        for topic in topics.iter().filter(|topic| !topic.starts_with('^') || topic.contains('\0')) {
            names::topic(topic)?;
        }
        self.explain("subscribe", self.client.subscribe(topics))
    }

    /// Leaves the group.
    pub fn unsubscribe(&self) {
        self.client.unsubscribe();
    }

    /// Reads these partitions in place of any others, without joining the group.
    pub async fn assign(&self, partitions: &[(&str, u32, Seek)]) -> Result<()> {
        let list = self.locate(partitions).await?;
        self.call("assign partitions", move |client| client.assign(&list)).await
    }

    /// The topics and partitions that it reads now.
    pub fn assignment(&self) -> Result<Vec<(String, u32)>> {
        let list = self.explain("list its partitions", self.client.assignment())?;
        Ok(list.elements().iter().map(|it| (it.topic().to_owned(), it.partition().cast_unsigned())).collect())
    }

    /// Up to `limit` records. It waits for the first, for at most `wait`. Dropping the call loses nothing.
    ///
    /// After an [`Unavailable`](ErrorKind::Unavailable) error, poll again: it reconnects by itself.
    pub async fn poll(&mut self, limit: usize, wait: Duration) -> Result<Vec<KafkaRecord>> {
        let polled = self.poll_raw((limit, usize::MAX), wait).await;
        self.explain("read", polled)
    }

    /// Makes the next poll of a partition that it reads go on from elsewhere.
    pub async fn seek(&self, topic: &str, partition: u32, to: Seek) -> Result<()> {
        let list = self.locate(&[(topic, partition, to)]).await?;
        let action = format!("seek in partition {partition} of `{topic}`, which it must be reading");
        self.call(action, move |client| {
            client.seek_partitions(list, TIMEOUT)?.elements().iter().try_for_each(|entry| entry.error())
        })
        .await
    }

    /// Commits that these records, and all before them in their partitions, are done.
    pub async fn commit(&self, records: &[KafkaRecord]) -> Result<()> {
        let mut ends = std::collections::BTreeMap::new();
        for KafkaRecord { topic, position, .. } in records {
            let end = ends.entry((&**topic, position.partition)).or_default();
            *end = (position.offset + 1).max(*end);
        }
        let ends = ends.into_iter().map(|((topic, partition), offset)| (topic, partition, offset));
        self.commit_offsets(&ends.collect::<Vec<_>>()).await
    }

    /// Commits, for each topic and partition, the offset at which the group is to go on.
    pub async fn commit_offsets(&self, offsets: &[(&str, u32, u64)]) -> Result<()> {
        if offsets.is_empty() {
            return Ok(());
        }
        let mut list = TopicPartitionList::new();
        for &(topic, partition, offset) in offsets {
            Mark::at(offset).add_to(&mut list, names::topic(topic)?, partition)?;
        }
        self.call("commit", move |client| client.commit(&list, CommitMode::Sync)).await
    }

    /// Takes no more from a partition until it is [resumed](Self::resume), even if it is revoked and given back.
    pub fn pause(&self, topic: &str, partition: u32) -> Result<()> {
        self.switch("pause", topic, partition, StreamConsumer::pause)
    }

    /// Ends a [`pause`](Self::pause).
    pub fn resume(&self, topic: &str, partition: u32) -> Result<()> {
        self.switch("resume", topic, partition, StreamConsumer::resume)
    }

    /// How far behind it is in each partition that it reads.
    pub async fn lag(&self) -> Result<Vec<Lag>> {
        let lists = |client: &StreamConsumer<Witness>| {
            let positions = client.position()?;
            if positions.count() == 0 {
                return Ok((TopicPartitionList::new(), positions));
            }
            let committed = client.committed_offsets(positions.clone(), TIMEOUT)?;
            committed.elements().iter().try_for_each(|entry| entry.error())?;
            Ok((committed, positions))
        };
        let (committed, positions) = self.call("read the group's offsets", lists).await?;
        let lags = move |metadata_client: &super::MetadataClient| {
            let mut lags = Vec::new();
            for (committed, at) in committed.elements().iter().zip(positions.elements()) {
                let (topic, partition) = (at.topic().to_owned(), at.partition().cast_unsigned());
                let (extent, committed) =
                    (metadata_client.extent(&topic, partition)?, absolute(committed.offset()));
                let messages = extent.end.saturating_sub(committed.unwrap_or(0).max(extent.start));
                let position = absolute(at.offset());
                lags.push(Lag { topic, partition, position, committed, end: extent.end, messages });
            }
            Ok(lags)
        };
        self.kafka.metadata_client()?.ask(lags).await
    }

    /// Leaves the group, and waits until it has. Dropping the consumer does the same in the background.
    pub async fn close(self) -> Result<()> {
        let client = Arc::into_inner(self.client).map(Detached::into_inner);
        off_thread(move || {
            drop(client);
            Ok(())
        })
        .await
    }

    /// At most so many records, and none after the one that brings them to so many bytes.
    pub(super) async fn poll_raw(
        &mut self,
        (limit, most_bytes): (usize, usize),
        wait: Duration,
    ) -> KafkaResult<Vec<KafkaRecord>> {
        self.failure.take().map_or(Ok(()), Err)?;
        let (mut records, mut bytes, mut stream) = (Vec::new(), 0, self.client.stream());
        while records.len() < limit && bytes < most_bytes {
            let next = match records.is_empty() {
                true => tokio::time::timeout(wait, stream.next()).await.ok(),
                false => stream.next().now_or_never(),
            };
            let raw = match next.flatten() {
                Some(Ok(raw)) => raw,
                Some(Err(KafkaError::PartitionEOF(_))) | None => break,
                Some(Err(error)) if records.is_empty() => return Err(error),
                Some(Err(error)) => {
                    self.failure = Some(error);
                    break;
                }
            };
            if *self.topic != *raw.topic() {
                self.topic = raw.topic().into();
            }
            let (topic, (message, defect)) = (Arc::clone(&self.topic), self.copier.message(&raw));
            bytes += message.size();
            records.push(KafkaRecord {
                topic,
                position: Position::of(&raw),
                time: time_of(&raw),
                message,
                defect,
            });
        }
        Ok(records)
    }

    /// The offset after all that it has taken from its one partition, the markers of transactions too.
    pub(super) fn only_position(&self) -> Result<Option<u64>> {
        let positions = self.explain("find its position", self.client.position())?;
        Ok(positions.elements().first().and_then(|entry| absolute(entry.offset())))
    }

    pub(super) fn explain<T>(&self, action: &str, result: KafkaResult<T>) -> Result<T> {
        result.map_err(|error| self.client.context().explain(action, &error))
    }

    async fn locate(&self, partitions: &[(&str, u32, Seek)]) -> Result<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        for &(topic, partition, seek) in partitions {
            let exact = |offset| i64::try_from(offset).map_or(Offset::End, Offset::Offset);
            let offset = match seek {
                Seek::Beginning => Offset::Beginning,
                Seek::Committed => Offset::Stored,
                Seek::Offset(offset) => exact(offset),
                // Found now rather than at the first fetch, which would pass over what is written meanwhile.
                Seek::End | Seek::Time(_) => {
                    let time = if let Seek::Time(time) = seek { Some(time) } else { None };
                    let topic = names::topic(topic)?.to_owned();
                    exact(
                        self.kafka
                            .metadata_client()?
                            .ask(move |it| it.offset_from(&topic, partition, time))
                            .await?,
                    )
                }
            };
            list.add_partition_offset(names::topic(topic)?, partition_number(partition)?, offset)
                .map_err(Error::invalid)?;
        }
        Ok(list)
    }

    fn switch(
        &self,
        action: &str,
        topic: &str,
        partition: u32,
        switch: fn(&StreamConsumer<Witness>, &TopicPartitionList) -> KafkaResult<()>,
    ) -> Result<()> {
        let mut list = TopicPartitionList::new();
        list.add_partition(names::topic(topic)?, partition_number(partition)?);
        let switched = switch(&self.client, &list).and_then(|()| list.elements()[0].error());
        let action = format!("{action} partition {partition} of `{topic}`");
        self.explain(&action, switched).map_err(|error| Error::new(ErrorKind::Invalid, error))
    }

    async fn call<T: Send + 'static>(
        &self,
        action: impl std::fmt::Display + Send + 'static,
        call: impl FnOnce(&StreamConsumer<Witness>) -> KafkaResult<T> + Send + 'static,
    ) -> Result<T> {
        let client = Arc::clone(&self.client);
        off_thread(move || call(&client).map_err(|error| client.context().explain(action, &error))).await
    }
}
