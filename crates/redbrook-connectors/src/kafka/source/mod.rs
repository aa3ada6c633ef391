mod fingerprint;
mod reader;

use std::ops::Range;
use std::sync::{Arc, Once};
use std::time::Duration;

use redbrook_core::source::{Extent, Lag, Source, Split};
use redbrook_core::{
    Cause, DEFAULT_MAX_RECORD_SIZE, DeadLetter, Decoder, Error, JobId, Json, Result, Timestamp, TooLarge,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::fingerprint::Fingerprint;
pub use self::reader::KafkaReader;
use super::metadata_client::MetadataClient;
use super::partition::{PartitionReader, extent, gap};
use super::threads::off_thread;
use super::{Kafka, KafkaRecord};

/// The longest that a job's commit waits for its group's offsets to follow.
const CONFIRM_WAIT: Duration = Duration::from_secs(1);

type Decode<T> = Arc<dyn Fn(&KafkaRecord) -> Result<T, Cause> + Send + Sync>;

/// A topic that a job reads, exactly once: the offsets are part of the job's commit. Each partition is a split, and
/// new ones are found while the job runs.
///
/// ```
/// # use redbrook_connectors::kafka::{Kafka, KafkaConfig, KafkaSource, KafkaStart};
/// let kafka = Kafka::new(KafkaConfig::new("127.0.0.1:9092"))?;
/// let source = KafkaSource::<Vec<u32>>::json(&kafka, "orders").start(KafkaStart::End);
/// # Ok::<(), redbrook_core::Error>(())
/// ```
pub struct KafkaSource<T> {
    kafka: Kafka,
    topic: String,
    decode: Decode<T>,
    /// Set if a record is made of the payload alone, which is all that a dead letter keeps.
    payloads: Option<Arc<dyn Decoder<T>>>,
    start: KafkaStart,
    group: Option<String>,
    commits_offsets: bool,
    allows_gaps: bool,
    skips_tombstones: bool,
    max_record_size: usize,
    discovery: Duration,
    /// Commits for the job's group, one call at a time.
    confirmer: Arc<tokio::sync::Mutex<Option<MetadataClient>>>,
    lag_warning: Once,
}

/// Where a job starts on its first run. A partition that is added later is always read from its beginning.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum KafkaStart {
    /// At the oldest message.
    #[default]
    Beginning,
    /// With the next message to be written.
    End,
    /// At the first message of this time or later.
    Time(Timestamp),
    /// Where this consumer group has committed.
    Group(String),
}

/// How far a job has read a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KafkaPosition {
    offset: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    last: Option<Fingerprint>,
}

impl<T: DeserializeOwned + 'static> KafkaSource<T> {
    /// Each payload is a record, as JSON.
    pub fn json(kafka: &Kafka, topic: impl Into<String>) -> Self {
        Self::new(kafka, topic, Json)
    }
}

impl<T: 'static> KafkaSource<T> {
    /// Each payload is a record, as `decoder` reads it. A tombstone has none, and is rejected.
    pub fn new(kafka: &Kafka, topic: impl Into<String>, decoder: impl Decoder<T>) -> Self {
        let decoder: Arc<dyn Decoder<T>> = Arc::new(decoder);
        let payloads = Some(Arc::clone(&decoder));
        Self { payloads, ..Self::with(kafka, topic, move |record| decoder.decode(record.payload()?)) }
    }

    /// `decode` makes a record of each whole message, with its key, headers and offset. An error rejects that one.
    pub fn with(
        kafka: &Kafka,
        topic: impl Into<String>,
        decode: impl Fn(&KafkaRecord) -> Result<T, Cause> + Send + Sync + 'static,
    ) -> Self {
        Self {
            kafka: kafka.clone(),
            topic: topic.into(),
            decode: Arc::new(decode),
            payloads: None,
            start: KafkaStart::Beginning,
            group: None,
            commits_offsets: true,
            allows_gaps: false,
            skips_tombstones: false,
            max_record_size: DEFAULT_MAX_RECORD_SIZE,
            discovery: Duration::from_secs(30),
            confirmer: Arc::default(),
            lag_warning: Once::new(),
        }
    }

    /// Where the job starts on its first run.
    #[must_use]
    pub fn start(self, start: KafkaStart) -> Self {
        Self { start, ..self }
    }

    /// The consumer group whose offsets follow the job's, so that Kafka's tools show its lag. The job never reads them
    /// back. The default is `redbrook-` and the job's name.
    #[must_use]
    pub fn group(self, group: impl Into<String>) -> Self {
        Self { group: Some(group.into()), ..self }
    }

    /// Commits no group's offsets, and so writes nothing to the cluster.
    #[doc(hidden)]
    #[must_use]
    pub fn without_group(self) -> Self {
        Self { commits_offsets: false, ..self }
    }

    /// Goes on, with a warning, when messages were removed before the job had read them, or the topic was made anew.
    /// By default it fails.
    #[must_use]
    pub fn allow_gaps(self) -> Self {
        Self { allows_gaps: true, ..self }
    }

    /// Passes over messages with no payload.
    #[must_use]
    pub fn skip_tombstones(self) -> Self {
        Self { skips_tombstones: true, ..self }
    }

    /// The size, in bytes, past which a message is rejected. The default is 4 MiB.
    #[must_use]
    pub fn max_record_size(self, bytes: usize) -> Self {
        Self { max_record_size: bytes, ..self }
    }

    /// How often to look for new partitions. The default is 30 s.
    #[must_use]
    pub fn discover_every(self, discovery: Duration) -> Self {
        Self { discovery, ..self }
    }

    fn group_of(&self, job: &JobId) -> String {
        self.group.clone().unwrap_or_else(|| format!("redbrook-{}", job.name))
    }

    fn partition_of(&self, split: &str) -> Result<u32> {
        let number = split.rsplit_once(':').and_then(|(_, number)| number.parse().ok());
        number.ok_or_else(|| Error::damaged(format!("{split} is not a partition of `{}`", self.topic)))
    }

    /// What is missing, if the split cannot be read on from `position`. Unless gaps are allowed, that is an error.
    async fn allowed_gap(
        &self,
        split: &Split<KafkaPosition>,
        position: KafkaPosition,
        extent: &Range<u64>,
    ) -> Result<Option<String>> {
        let mut gap = gap(position.offset, extent);
        if let (None, Some(last)) = (&gap, position.last)
            && self.fingerprint(split, last.offset).await?.is_some_and(|found| found != last)
        {
            gap = Some(format!(
                "the message at offset {} is not the one that was read there, so the topic was made anew, or cut \
                 short and refilled",
                last.offset
            ));
        }
        match gap.map(|gap| format!("Kafka partition {}: {gap}", split.name)) {
            Some(gap) if !self.allows_gaps => {
                Err(Error::damaged(format!("{gap}; to go on from the oldest message, set allow_gaps")))
            }
            gap => Ok(gap),
        }
    }

    async fn fingerprint(&self, split: &Split<KafkaPosition>, offset: u64) -> Result<Option<Fingerprint>> {
        let partition = (&*self.topic, self.partition_of(&split.name)?);
        Fingerprint::at(&self.kafka, &self.group_of(&split.job), partition, offset).await
    }

    /// `None` is the beginning.
    async fn first_offset(&self, partition: u32) -> Result<Option<u64>> {
        let topic = self.topic.clone();
        let time = match &self.start {
            KafkaStart::Beginning => return Ok(None),
            KafkaStart::End => None,
            KafkaStart::Time(time) => Some(*time),
            KafkaStart::Group(group) => {
                let count = self.kafka.partitions(&topic).await?.unwrap_or(0);
                let metadata_client = MetadataClient::new(self.kafka.config(), Some(group))?;
                let marks = metadata_client
                    .ask(move |metadata_client| metadata_client.committed(&topic, 0..count))
                    .await?;
                if marks.iter().all(Option::is_none) {
                    let problem =
                        format!("the group `{group}` has no offsets in `{}` to start from", self.topic);
                    return Err(Error::invalid(format!("{problem}; check its name, or start elsewhere")));
                }
                return Ok(marks.get(partition as usize).and_then(|mark| Some(mark.as_ref()?.offset)));
            }
        };
        self.kafka
            .metadata_client()?
            .ask(move |metadata_client| metadata_client.offset_from(&topic, partition, time))
            .await
            .map(Some)
    }
}

impl<T: Send + 'static> Source for KafkaSource<T> {
    type Item = T;
    type Position = KafkaPosition;
    type Reader = KafkaReader<T>;

    fn name(&self) -> String {
        format!("Kafka topic {}", self.topic)
    }

    async fn splits(&self) -> Result<Vec<String>> {
        let (topic, cluster) = (&self.topic, self.kafka.config());
        if self.discovery.is_zero() || self.group.as_deref() == Some("") {
            return Err(Error::invalid(format!(
                "{}: neither discover_every nor group can be empty",
                self.name()
            )));
        }
        if let Some(property) =
            ["auto.offset.reset", "enable.auto.commit"].into_iter().find(|it| cluster.get(it).is_some())
        {
            let fix = "leave it unset, and use `start` and `allow_gaps`";
            return Err(Error::invalid(format!(
                "{}: a job keeps its own offsets, so {property} has no effect; {fix}",
                self.name()
            )));
        }
        let missing =
            || Error::invalid(format!("{cluster} has no topic `{topic}`; check its name, or create it"));
        let count = self.kafka.partitions(topic).await?.ok_or_else(missing)?;
        Ok((0..count).map(|partition| format!("{topic}:{partition}")).collect())
    }

    fn discovery_interval(&self) -> Option<Duration> {
        Some(self.discovery)
    }

    async fn open(&self, split: Split<KafkaPosition>) -> Result<KafkaReader<T>> {
        let partition = self.partition_of(&split.name)?;
        let wanted = match split.position {
            Some(position) => Some(position),
            None if split.is_added => None,
            None => self.first_offset(partition).await?.map(|offset| KafkaPosition { offset, last: None }),
        };
        let mut offsets = extent(&self.kafka, &self.topic, partition).await?;
        let mut last = None;
        if let Some(position) = wanted {
            match self.allowed_gap(&split, position, &offsets).await? {
                Some(gap) => tracing::warn!("{gap}"),
                None => {
                    last = match (position.last, position.offset.checked_sub(1)) {
                        (None, Some(before)) => self.fingerprint(&split, before).await?,
                        (known, _) => known,
                    };
                    offsets.start = position.offset;
                }
            }
        }
        let (group, is_bounded) = (self.group_of(&split.job), split.extent != Extent::All);
        let reader = PartitionReader::open(
            &self.kafka,
            &group,
            (&self.topic, partition),
            offsets,
            is_bounded,
            split.batch_bytes,
        );
        let (decode, limit) = (Arc::clone(&self.decode), self.max_record_size);
        let decode: Decode<T> = Arc::new(move |record| {
            TooLarge::check(record.message.size(), limit).and_then(|()| decode(record))
        });
        Ok(KafkaReader::new(reader.await?, group, last, decode, self.skips_tombstones))
    }

    async fn check(&self, split: Split<KafkaPosition>) -> Result<()> {
        let Some(position) = split.position else { return Ok(()) };
        let offsets = extent(&self.kafka, &self.topic, self.partition_of(&split.name)?).await?;
        self.allowed_gap(&split, position, &offsets).await.map(drop)
    }

    async fn confirm(&self, split: Split<KafkaPosition>) -> Result<()> {
        let Some(KafkaPosition { offset, .. }) = split.position.filter(|_| self.commits_offsets) else {
            return Ok(());
        };
        let (partition, group) = (self.partition_of(&split.name)?, self.group_of(&split.job));
        let commit = async {
            let mut turn = Arc::clone(&self.confirmer).lock_owned().await;
            let metadata_client =
                turn.clone().map_or_else(|| MetadataClient::new(self.kafka.config(), Some(&group)), Ok)?;
            let topic = self.topic.clone();
            off_thread(move || turn.insert(metadata_client).commit(&topic, [(partition, offset)])).await
        };
        // The job does not depend on the group, so it reads on where it may not commit.
        let late = |_| Err(Error::unavailable("its coordinator is slow to answer"));
        if let Err(error) = tokio::time::timeout(CONFIRM_WAIT, commit).await.unwrap_or_else(late) {
            self.lag_warning
                .call_once(|| tracing::warn!("the group {group} may not show the job's lag: {error}"));
        }
        Ok(())
    }

    async fn lag(&self, split: Split<KafkaPosition>) -> Result<Lag> {
        let end = extent(&self.kafka, &self.topic, self.partition_of(&split.name)?).await?.end;
        Ok(Lag::of_records(split.position.map(|position| end.saturating_sub(position.offset))))
    }

    fn can_reread(&self) -> bool {
        self.payloads.is_some()
    }

    async fn reread(&self, _: &str, letters: &[DeadLetter]) -> Result<Vec<Result<T, Cause>>> {
        let decoder =
            self.payloads.as_ref().ok_or_else(|| Error::invalid("a dead letter keeps only the payload"))?;
        Ok(letters.iter().map(|letter| decoder.decode(&letter.origin().raw)).collect())
    }

    fn record_size_limit(&self) -> usize {
        self.max_record_size
    }

    fn has_message_times(&self) -> bool {
        true
    }
}
