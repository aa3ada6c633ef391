//! Questions about topics and groups.

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::metadata::Metadata;
use rdkafka::{Offset, TopicPartitionList};
use redbrook_core::{Error, Result, Timestamp};

use super::KafkaConfig;
use super::error::{Witness, code_of};
use super::record::partition_number;
use super::threads::{Detached, off_thread};

/// How long one question may take.
pub(super) const TIMEOUT: Duration = Duration::from_secs(5);

/// A client that fetches nothing, so that its questions never wait behind a fetch or a rebalance. Its calls block.
#[derive(Clone)]
pub(super) struct MetadataClient(Arc<Detached<BaseConsumer<Witness>>>);

/// What a group has committed for a partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Mark {
    /// The first offset that is not done.
    pub offset: u64,
    pub note: String,
}

impl Mark {
    pub(super) fn at(offset: u64) -> Self {
        Self { offset, note: String::new() }
    }

    pub(super) fn add_to(&self, list: &mut TopicPartitionList, topic: &str, partition: u32) -> Result<()> {
        let offset =
            i64::try_from(self.offset).map_err(|_| Error::invalid("an offset is too large for Kafka"))?;
        let mut entry = list.add_partition(topic, partition_number(partition)?);
        if !self.note.is_empty() {
            entry.set_metadata(&self.note);
        }
        entry.set_offset(Offset::Offset(offset)).map_err(Error::invalid)
    }
}

impl MetadataClient {
    /// Only with a group can it see and move that group's offsets.
    pub(super) fn new(config: &KafkaConfig, group: Option<&str>) -> Result<Self> {
        let client: BaseConsumer<Witness> = Witness::new(config).create(&config.for_outsider(group))?;
        Ok(Self(Arc::new(client.into())))
    }

    pub(super) async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let metadata_client = self.clone();
        off_thread(move || question(&metadata_client)).await
    }

    pub(super) fn ping(&self) -> Result<()> {
        match self.answer("connect", self.0.fetch_metadata(None, TIMEOUT)) {
            Err(error) if self.0.context().saw_refusal() => Err(Error::invalid(error)),
            answer => answer.map(drop),
        }
    }

    pub(super) fn partitions(&self, topic: &str) -> Result<Option<u32>> {
        let count = self.0.fetch_metadata(Some(topic), TIMEOUT).and_then(|found| partitions_in(&found));
        self.answer(format_args!("look up the topic `{topic}`"), count)
    }

    /// From its oldest offset to that of the next message.
    pub(super) fn extent(&self, topic: &str, partition: u32) -> Result<Range<u64>> {
        let extent = self.0.fetch_watermarks(topic, partition_number(partition)?, TIMEOUT);
        let (low, high) =
            self.answer(format_args!("find the end of partition {partition} of `{topic}`"), extent)?;
        Ok(low.max(0).cast_unsigned()..high.max(0).cast_unsigned())
    }

    /// The first offset whose message is of this time or later, or else the end.
    pub(super) fn offset_from(&self, topic: &str, partition: u32, time: Option<Timestamp>) -> Result<u64> {
        // The end comes first, so that no message can slip in between the two answers.
        let end = self.extent(topic, partition)?.end;
        let Some(millis) = time.map(Timestamp::as_millis) else { return Ok(end) };
        let mut list = TopicPartitionList::new();
        let asked =
            list.add_partition_offset(topic, partition_number(partition)?, Offset::Offset(millis.max(0)));
        let found = asked.and_then(|()| marks_in(&self.0.offsets_for_times(list, TIMEOUT)?));
        let mut found =
            self.answer(format_args!("search partition {partition} of `{topic}` by time"), found)?;
        Ok(found.pop().flatten().map_or(end, |mark| mark.offset))
    }

    /// One for each of `partitions`.
    pub(super) fn committed(&self, topic: &str, partitions: Range<u32>) -> Result<Vec<Option<Mark>>> {
        let mut list = TopicPartitionList::new();
        for partition in partitions {
            list.add_partition(topic, partition_number(partition)?);
        }
        self.committed_of(list)
    }

    pub(super) fn committed_of(&self, list: TopicPartitionList) -> Result<Vec<Option<Mark>>> {
        if list.count() == 0 {
            return Ok(Vec::new());
        }
        let marks = self.0.committed_offsets(list, TIMEOUT).and_then(|list| marks_in(&list));
        self.answer("read the group's offsets", marks)
    }

    /// The broker allows it only while the group has no members.
    pub(super) fn commit(&self, topic: &str, offsets: impl IntoIterator<Item = (u32, u64)>) -> Result<()> {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in offsets {
            Mark::at(offset).add_to(&mut list, topic, partition)?;
        }
        self.answer(format_args!("commit offsets of `{topic}`"), self.0.commit(&list, CommitMode::Sync))
    }

    fn answer<T>(&self, action: impl Display, result: KafkaResult<T>) -> Result<T> {
        // Nothing else polls this client, and its errors reach the witness no other way. A poll that is given no time
        // takes one event at most.
        let wait = if result.is_ok() { Duration::ZERO } else { Duration::from_millis(10) };
        while self.0.poll(wait).is_some() {}
        result.map_err(|error| match (code_of(&error), self.0.context().explain(action, &error)) {
            // librdkafka says this of any partition whose leader it cannot reach.
            (Some(RDKafkaErrorCode::UnknownPartition), explained) => Error::unavailable(explained),
            (_, explained) => explained,
        })
    }
}

/// Of the one topic that was asked for.
pub(super) fn partitions_in(metadata: &Metadata) -> KafkaResult<Option<u32>> {
    let Some(topic) = metadata.topics().first() else { return Ok(None) };
    match topic.error().map(RDKafkaErrorCode::from) {
        None => Ok(Some(topic.partitions().len() as u32).filter(|&count| count > 0)),
        Some(RDKafkaErrorCode::UnknownTopicOrPartition) => Ok(None),
        Some(code) => Err(KafkaError::MetadataFetch(code)),
    }
}

fn marks_in(list: &TopicPartitionList) -> KafkaResult<Vec<Option<Mark>>> {
    let mark = |entry: rdkafka::topic_partition_list::TopicPartitionListElem<'_>| {
        entry.error()?;
        Ok(absolute(entry.offset()).map(|offset| Mark { offset, note: entry.metadata().to_owned() }))
    };
    list.elements().into_iter().map(mark).collect()
}

/// The number, unless it stands for an end or for no offset.
pub(super) fn absolute(offset: Offset) -> Option<u64> {
    offset.to_raw().and_then(|raw| u64::try_from(raw).ok())
}
