//! Apache Kafka, through librdkafka.
//!
//! A [`Kafka`] is a [`Broker`](redbrook_core::broker::Broker), so the consumers and producers that run on Redis run on
//! it too. It also makes a [`KafkaProducer`] and a plain [`KafkaConsumer`], which speak of partitions and offsets.
//! Jobs read a [`KafkaSource`] and write to a [`KafkaSink`].
//!
//! ```no_run
//! # async fn example() -> redbrook_core::Result<()> {
//! use redbrook_connectors::kafka::Kafka;
//! use redbrook_core::Message;
//!
//! let kafka = Kafka::connect("kafka://127.0.0.1:9092?compression.type=zstd").await?;
//! let position = kafka.producer()?.send("orders", &Message::new("hello").with_key("ann")).await?;
//! println!("partition {}, offset {}", position.partition, position.offset);
//! # Ok(()) }
//! ```

mod broker;
mod config;
mod consumer;
mod dead;
mod error;
mod group;
mod metadata_client;
mod names;
mod partition;
mod producer;
mod record;
mod sink;
mod source;
mod threads;

use std::collections::HashSet;
use std::fmt;
use std::sync::{Arc, Mutex};

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use redbrook_core::{Error, Result};

pub use self::config::KafkaConfig;
pub use self::consumer::{KafkaConsumer, Lag, Seek};
use self::error::Witness;
use self::metadata_client::MetadataClient;
pub use self::producer::{KafkaProducer, Placement, Receipt};
pub use self::record::{KafkaRecord, Position};
pub use self::sink::KafkaSink;
pub use self::source::{KafkaPosition, KafkaReader, KafkaSource, KafkaStart};
use self::threads::{Detached, lock};

/// A Kafka cluster. Clones share their connections, which are made on first use and again after any outage.
#[derive(Clone)]
pub struct Kafka(Arc<Inner>);

struct Inner {
    config: KafkaConfig,
    metadata_client: Mutex<Option<MetadataClient>>,
    producer: Mutex<Option<KafkaProducer>>,
    known_topics: Mutex<HashSet<String>>,
}

impl Kafka {
    /// The cluster at a [URL](KafkaConfig::from_url), once one of its brokers has answered.
    pub async fn connect(url: &str) -> Result<Self> {
        let kafka = Self::new(KafkaConfig::from_url(url)?)?;
        kafka.ping().await?;
        Ok(kafka)
    }

    /// Checks the names and values of the properties, and does no I/O.
    pub fn new(config: KafkaConfig) -> Result<Self> {
        config.check()?;
        Ok(Self(Arc::new(Inner {
            config,
            metadata_client: Mutex::default(),
            producer: Mutex::default(),
            known_topics: Mutex::default(),
        })))
    }

    /// Waits up to five seconds for a broker to answer.
    pub async fn ping(&self) -> Result<()> {
        self.metadata_client()?.ask(MetadataClient::ping).await
    }

    /// A producer with a queue and connections of its own.
    pub fn producer(&self) -> Result<KafkaProducer> {
        KafkaProducer::new(self.config())
    }

    /// A plain consumer, which commits in the name of `group`. It needs a Tokio runtime.
    pub fn consumer(&self, group: &str) -> Result<KafkaConsumer> {
        KafkaConsumer::new(self, &self.config().for_member(group)?)
    }

    /// Whether Kafka allows this name for a topic.
    pub fn check_topic(name: &str) -> Result<()> {
        names::topic(name).map(drop)
    }

    /// How many partitions a topic has, or `None` if there is no such topic.
    pub async fn partitions(&self, topic: &str) -> Result<Option<u32>> {
        let topic = names::topic(topic)?.to_owned();
        self.metadata_client()?.ask(move |metadata_client| metadata_client.partitions(&topic)).await
    }

    /// Makes a topic, unless it exists, with the cluster's default replication. `None` is its default number of
    /// partitions.
    pub async fn create_topic(&self, topic: &str, partitions: Option<u32>) -> Result<()> {
        const DEFAULT: i32 = -1;
        let count = partitions.map_or(Ok(DEFAULT), record::partition_number)?;
        let new = NewTopic::new(names::topic(topic)?, count, TopicReplication::Fixed(DEFAULT));
        let witness = Witness::new(self.config());
        let admin: Detached<_> = witness.create::<AdminClient<_>>(&self.config().for_admin())?.into();
        let options = AdminOptions::new().request_timeout(Some(2 * metadata_client::TIMEOUT));
        let failure = match admin.create_topics([&new], &options).await.map(|mut results| results.pop()) {
            Ok(None | Some(Ok(_) | Err((_, RDKafkaErrorCode::TopicAlreadyExists)))) => return Ok(()),
            Ok(Some(Err((_, code)))) => KafkaError::AdminOp(code),
            Err(error) => error,
        };
        Err(witness.explain(format_args!("create the topic `{topic}`"), &failure))
    }

    /// The shared producer, once `topic` is known to exist.
    async fn producer_for(&self, topic: &str) -> Result<KafkaProducer> {
        if !lock(&self.0.known_topics).contains(topic) {
            self.ensure_topic(topic).await?;
            lock(&self.0.known_topics).insert(topic.to_owned());
        }
        self.shared_producer()
    }

    /// Makes a missing topic as the cluster's own clients would: by asking for it, and failing that, outright.
    async fn ensure_topic(&self, topic: &str) -> Result<()> {
        if self.partitions(topic).await?.is_some() || self.shared_producer()?.ask_for(topic).await? {
            return Ok(());
        }
        if !self.config().may_create_topics() {
            let problem = format!("there is no topic `{topic}`, and allow.auto.create.topics is false");
            return Err(Error::invalid(format!("{}: {problem}; create it", self.config())));
        }
        self.create_topic(topic, None).await
    }

    fn config(&self) -> &KafkaConfig {
        &self.0.config
    }

    fn metadata_client(&self) -> Result<MetadataClient> {
        match &mut *lock(&self.0.metadata_client) {
            Some(metadata_client) => Ok(metadata_client.clone()),
            vacant => Ok(vacant.insert(MetadataClient::new(self.config(), None)?).clone()),
        }
    }

    fn shared_producer(&self) -> Result<KafkaProducer> {
        match &mut *lock(&self.0.producer) {
            Some(producer) if !producer.is_broken() => Ok(producer.clone()),
            vacant => Ok(vacant.insert(self.producer()?).clone()),
        }
    }
}

impl fmt::Debug for Kafka {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kafka").field(self.config()).finish()
    }
}
