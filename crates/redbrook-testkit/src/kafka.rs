use std::sync::mpsc;
use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use crate::{PATIENCE, eventually_blocking};

const REAL: &str = "REDBROOK_KAFKA";
const EVERY_BROKER: i32 = -1;

type Mock = MockCluster<'static, DefaultProducerContext>;
type Order = Box<dyn FnOnce(&Mock) + Send>;

/// librdkafka's mock cluster, which speaks Kafka's protocol on loopback, or a real one. A mock stops with its last clone.
#[derive(Clone, Debug)]
pub struct KafkaCluster {
    servers: String,
    /// A mock cannot leave its thread.
    mock: Option<mpsc::Sender<Order>>,
}

impl KafkaCluster {
    /// The cluster whose `HOST:PORT` is in `REDBROOK_KAFKA`, or else a new mock.
    pub fn start() -> Self {
        std::env::var(REAL).map_or_else(|_| Self::mock(), |servers| Self { servers, mock: None })
    }

    /// Whether [`start`](Self::start) gives a mock.
    pub fn is_mocked() -> bool {
        std::env::var(REAL).is_err()
    }

    /// A new mock of one broker, for a test that injects faults.
    pub fn mock() -> Self {
        let ((orders, received), (tell, told)) = (mpsc::channel::<Order>(), mpsc::channel());
        std::thread::spawn(move || {
            let mock = Mock::new(1).expect("cannot start a mock cluster");
            tell.send(mock.bootstrap_servers()).unwrap();
            received.into_iter().for_each(|order| order(&mock));
        });
        Self { servers: told.recv().unwrap(), mock: Some(orders) }
    }

    /// Its `bootstrap.servers`.
    pub fn servers(&self) -> &str {
        &self.servers
    }

    /// Its URL, with properties such as `linger.ms=0&acks=all`.
    pub fn url(&self, properties: &str) -> String {
        format!("kafka://{}?{properties}", self.servers)
    }

    /// For a client that is not Redbrook's.
    pub fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.servers);
        config
    }

    /// Makes a topic with a random name.
    pub fn topic(&self, partitions: u32) -> String {
        let topic = format!("topic-{:016x}", fastrand::u64(..));
        self.create_topic(&topic, partitions);
        topic
    }

    /// Makes a topic, and waits until it can be used.
    pub fn create_topic(&self, topic: &str, partitions: u32) {
        let count = i32::try_from(partitions).unwrap();
        if self.mock.is_some() {
            let topic = topic.to_owned();
            return self.order(move |mock| mock.create_topic(&topic, count, 1).unwrap());
        }
        let admin: AdminClient<_> = self.config().create().unwrap();
        let new = NewTopic::new(topic, count, TopicReplication::Fixed(-1));
        // The request is sent by the call itself, and the loop below sees its outcome.
        let _answer = admin.create_topics([&new], &AdminOptions::new());
        let observer = self.observer("observer");
        eventually_blocking("the new topic", || {
            (0..count)
                .all(|partition| observer.fetch_watermarks(topic, partition, Duration::from_secs(1)).is_ok())
        });
    }

    /// The offset that a group has committed.
    pub fn committed(&self, group: &str, topic: &str, partition: i32) -> Option<i64> {
        let mut list = TopicPartitionList::new();
        list.add_partition(topic, partition);
        match self.observer(group).committed_offsets(list, PATIENCE).unwrap().elements()[0].offset() {
            Offset::Offset(offset) => Some(offset),
            _ => None,
        }
    }

    /// The oldest offset that a partition still holds.
    pub fn oldest(&self, topic: &str, partition: i32) -> i64 {
        self.observer("observer").fetch_watermarks(topic, partition, PATIENCE).unwrap().0
    }

    /// Closes a mock's connections, and takes no new ones.
    pub fn go_down(&self) {
        self.order(|mock| mock.broker_down(EVERY_BROKER).unwrap());
    }

    /// Ends [`go_down`](Self::go_down), with all messages and offsets as they were.
    pub fn come_up(&self) {
        self.order(|mock| mock.broker_up(EVERY_BROKER).unwrap());
    }

    /// Makes a mock answer its next requests of one kind with `errors`, in place of any that it still had.
    pub fn fail(&self, request: RDKafkaApiKey, errors: &[RDKafkaRespErr]) {
        let errors = errors.to_vec();
        self.order(move |mock| {
            mock.clear_request_errors(request);
            mock.request_errors(request, &errors);
        });
    }

    fn observer(&self, group: &str) -> BaseConsumer {
        self.config().set("group.id", group).set("enable.auto.commit", "false").create().unwrap()
    }

    fn order(&self, order: impl FnOnce(&Mock) + Send + 'static) {
        let (tell, told) = mpsc::channel();
        let order = move |mock: &Mock| {
            order(mock);
            tell.send(()).unwrap();
        };
        self.mock.as_ref().expect("only a mock takes faults").send(Box::new(order)).unwrap();
        told.recv().expect("the mock cluster refused");
    }
}
