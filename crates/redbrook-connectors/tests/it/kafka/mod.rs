//! Kafka, on librdkafka's mock cluster or on the cluster that `REDBROOK_KAFKA` names. Tests that inject faults always
//! use the mock.

mod conformance;
mod consumer;
mod faults;
mod jobs;
mod kills;
mod peer;
mod producer;
mod settings;

use std::ops::Range;
use std::time::Duration;

use redbrook_connectors::kafka::{Kafka, KafkaConfig, KafkaConsumer, KafkaRecord, Placement, Seek};
use redbrook_core::Message;
use redbrook_queue::Consumer;
use redbrook_testkit::{KafkaCluster, eventually};

const GROUP: &str = "workers";
/// The default group protocol, with the shortest session that brokers allow. On the mock, that is also the length of
/// a rebalance.
const CLASSIC: &str = "session.timeout.ms=6000&heartbeat.interval.ms=300";
/// Kafka 4's group protocol, in which a first member has its partitions at once.
const INCREMENTAL: &str = "group.protocol=consumer";

/// A process that another test starts inherits the mock's connections, and keeps them open when the mock goes down. So
/// an outage can be silent, and clients must time out.
const IMPATIENT: &str = "fetch.wait.max.ms=50&reconnect.backoff.max.ms=500&socket.timeout.ms=4000";

fn client(cluster: &KafkaCluster, properties: &str) -> Kafka {
    let url = cluster.url(&format!("{IMPATIENT}&{properties}"));
    Kafka::new(KafkaConfig::from_url(&url).unwrap()).unwrap()
}

/// A new topic, and a client for it.
struct Site {
    kafka: Kafka,
    topic: String,
    cluster: KafkaCluster,
}

impl Site {
    fn new(partitions: u32, properties: &str) -> Self {
        Self::on(KafkaCluster::start(), partitions, properties)
    }

    fn mocked(partitions: u32, properties: &str) -> Self {
        Self::on(KafkaCluster::mock(), partitions, properties)
    }

    fn on(cluster: KafkaCluster, partitions: u32, properties: &str) -> Self {
        Self { kafka: client(&cluster, properties), topic: cluster.topic(partitions), cluster }
    }

    async fn send(&self, messages: impl IntoIterator<Item = Message>) {
        let producer = self.kafka.producer().unwrap();
        for message in messages {
            drop(producer.enqueue(&self.topic, &message).await.unwrap());
        }
        producer.flush().await.unwrap();
    }

    /// Deals the numbers out over the first `partitions`.
    async fn send_numbers(&self, numbers: Range<u32>, partitions: u32) {
        let placed = |number: u32| Placement::default().partition(number % partitions);
        self.send(numbers.map(|number| Message::new(number.to_string()).with_extension(placed(number))))
            .await;
    }

    /// Writes `count` messages of 100 kB, each a number. Beyond 5 MB, the mock drops a partition's oldest.
    async fn overflow(&self, count: usize) {
        self.send(vec![Message::new(format!("{}0", " ".repeat(100_000))); count]).await;
    }

    fn consumer(&self) -> Consumer {
        Consumer::new(self.kafka.clone(), &self.topic, GROUP)
    }

    /// A plain consumer at the beginning of the first `partitions`.
    async fn reader(&self, partitions: u32) -> KafkaConsumer {
        let consumer = self.kafka.consumer(GROUP).unwrap();
        let all = (0..partitions).map(|partition| (&*self.topic, partition, Seek::Beginning));
        consumer.assign(&Vec::from_iter(all)).await.unwrap();
        consumer
    }

    async fn committed(&self) -> Option<i64> {
        let (cluster, topic) = (self.cluster.clone(), self.topic.clone());
        tokio::task::spawn_blocking(move || cluster.committed(GROUP, &topic, 0)).await.unwrap()
    }

    async fn commit_reaches(&self, offset: i64) {
        eventually(&format!("a commit at {offset}"), async || self.committed().await == Some(offset)).await;
    }
}

async fn poll(consumer: &mut KafkaConsumer, count: usize) -> Vec<KafkaRecord> {
    let mut records = Vec::new();
    eventually(&format!("{count} records"), async || {
        records.extend(consumer.poll(count - records.len(), Duration::from_millis(200)).await.unwrap());
        records.len() == count
    })
    .await;
    records
}

fn numbers(records: &[KafkaRecord]) -> Vec<u32> {
    records.iter().map(|record| serde_json::from_slice(record.payload().unwrap()).unwrap()).collect()
}
