//! The managed consumer on librdkafka's mock cluster: its memory behind a stuck handler, its rate beside bare rdkafka
//! loops, and what its pool gains on one partition.

use std::cell::Cell;
use std::future::pending;
use std::hint::black_box;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer as _, StreamConsumer};
use rdkafka::{ClientConfig, Message as _};
use redbrook_connectors::kafka::{Kafka, KafkaConfig, Placement};
use redbrook_core::Message;
use redbrook_queue::{Consumer, Order, Received};
use redbrook_testkit::figures::{self, about, heading, median};
use redbrook_testkit::{KafkaCluster, eventually};
use tokio::time::sleep;

/// The mock keeps 5 MB of each partition.
const PARTITIONS: u32 = 32;
const MESSAGES: u64 = if cfg!(debug_assertions) { 32_000 } else { 1_000_000 };
const ROUNDS: usize = 5;
const KEYS: u64 = 1000;
const KEYED_MESSAGES: u64 = 20_000;
const SERIAL_MESSAGES: u64 = 200;
const HANDLER_TIME: Duration = Duration::from_millis(10);

/// For every consumer here. The first lets a member start at once, and the others are Redbrook's defaults.
const PROPERTIES: [(&str, &str); 3] = [
    ("group.protocol", "consumer"),
    ("queued.max.messages.kbytes", "16384"),
    ("fetch.queue.backoff.ms", "10"),
];

/// The mock walks a partition's batches at each fetch. With many small ones it is the limit, and any consumer keeps up.
const FULL_BATCHES: [(&str, &str); 2] = [("batch.num.messages", "1000"), ("linger.ms", "1000")];

struct Bench {
    cluster: KafkaCluster,
    kafka: Kafka,
    groups: Cell<u32>,
}

/// Times `count` messages from the first, which leaves out the joining of the group.
struct Meter {
    count: u64,
    seen: AtomicU64,
    ends: Mutex<Vec<Instant>>,
}

impl Meter {
    fn new(count: u64) -> Self {
        Self { count, seen: AtomicU64::new(0), ends: Mutex::default() }
    }

    /// Says whether that was the last.
    fn tick(&self) -> bool {
        let seen = self.seen.fetch_add(1, Ordering::Relaxed) + 1;
        if seen == 1 || seen == self.count {
            self.ends.lock().unwrap().push(Instant::now());
        }
        seen == self.count
    }

    fn rate(&self) -> f64 {
        let ends = self.ends.lock().unwrap();
        (self.count - 1) as f64 / (ends[1] - ends[0]).as_secs_f64()
    }
}

impl Bench {
    /// Each payload has 100 bytes, and starts with the message's number.
    async fn topic(&self, partitions: u32, count: u64) -> String {
        let producer = connect(&self.cluster, &FULL_BATCHES).producer().unwrap();
        let topic = self.cluster.topic(partitions);
        for number in 0..count {
            let placement = Placement::default().partition(number as u32 % partitions);
            let message = Message::new(format!("{number:<100}")).with_key((number % KEYS).to_string());
            drop(producer.enqueue(&topic, &message.with_extension(placement)).await.unwrap());
        }
        producer.flush().await.unwrap();
        topic
    }

    fn group(&self) -> String {
        format!("group-{}", self.groups.replace(self.groups.get() + 1))
    }

    fn consumer(&self, topic: &str) -> Consumer {
        Consumer::new(self.kafka.clone(), topic, self.group())
    }

    /// It commits by itself, as librdkafka does by default.
    fn bare(&self) -> ClientConfig {
        let mut config = self.cluster.config();
        config.extend(PROPERTIES.map(|(name, value)| (name.to_owned(), value.to_owned())));
        config.set("group.id", self.group()).set("auto.offset.reset", "earliest");
        config
    }

    async fn bare_stream(&self, topic: &str, count: u64, handler_time: Option<Duration>) -> f64 {
        let (consumer, meter): (StreamConsumer, _) = (self.bare().create().unwrap(), Meter::new(count));
        consumer.subscribe(&[topic]).unwrap();
        loop {
            black_box(consumer.recv().await.unwrap().payload());
            if meter.tick() {
                return meter.rate();
            }
            if let Some(time) = handler_time {
                sleep(time).await;
            }
        }
    }

    fn bare_blocking(&self, topic: &str) -> f64 {
        let (consumer, meter): (BaseConsumer, _) = (self.bare().create().unwrap(), Meter::new(MESSAGES));
        consumer.subscribe(&[topic]).unwrap();
        for message in consumer.iter().take(MESSAGES as usize) {
            black_box(message.unwrap().payload());
            meter.tick();
        }
        meter.rate()
    }

    async fn managed(&self, topic: &str) -> f64 {
        let (consumer, meter) = (self.consumer(topic), Meter::new(MESSAGES));
        let handle = consumer.handle();
        let handler = async |message: Received| {
            black_box(message.payload());
            if meter.tick() {
                handle.stop();
            }
        };
        assert_eq!(consumer.run(handler).await.unwrap().acked, MESSAGES);
        meter.rate()
    }

    async fn pooled(&self, topic: &str) -> f64 {
        let consumer = self.consumer(topic).order(Order::Key).concurrency(256);
        let (handle, meter) = (consumer.handle(), Meter::new(KEYED_MESSAGES));
        let due = Vec::from_iter((0..KEYS).map(AtomicU64::new));
        let handler = async |message: Received| {
            sleep(HANDLER_TIME).await;
            let number = number_of(&message);
            assert_eq!(
                due[(number % KEYS) as usize].fetch_add(KEYS, Ordering::Relaxed),
                number,
                "out of order"
            );
            if meter.tick() {
                handle.stop();
            }
        };
        let stats = consumer.on_panic(redbrook_queue::OnFailure::Stop).run(handler).await.unwrap();
        assert_eq!(stats.acked, KEYED_MESSAGES);
        meter.rate()
    }

    async fn memory(&self, topic: &str) {
        let consumer = self.consumer(topic);
        let handle = consumer.handle();
        let watch = async {
            eventually("the handler", async || handle.stats().running == 1).await;
            for _ in 0..4 {
                sleep(Duration::from_secs(2)).await;
                print!(" {:.0}", resident_megabytes());
            }
        };
        heading("The process, with its mock cluster | MB");
        print!("| Before | {:.0} |\n| Every 2 s, with the only handler stuck |", resident_megabytes());
        tokio::select! {
            ended = consumer.run(async |_: Received| pending::<()>().await) => panic!("{ended:?}"),
            () = watch => println!(" |"),
        }

        let consumer = self.consumer(topic).concurrency(2);
        let (passed, all_passed) = (AtomicU64::new(0), tokio::sync::Notify::new());
        let handler = async |message: Received| {
            let passed = passed.fetch_add(1, Ordering::Relaxed) + 1;
            if passed.is_multiple_of(MESSAGES / 5) {
                print!(" {:.0}", resident_megabytes());
            }
            if passed == MESSAGES {
                all_passed.notify_one();
            }
            if number_of(&message) == 0 {
                pending::<()>().await;
            }
        };
        print!("| After each fifth of the messages has passed a stuck one |");
        tokio::select! {
            ended = consumer.run(handler) => panic!("{ended:?}"),
            () = all_passed.notified() => println!(" |"),
        }
    }
}

fn connect(cluster: &KafkaCluster, properties: &[(&str, &str)]) -> Kafka {
    let set = |config: KafkaConfig, &(name, value): &(&str, &str)| config.set(name, value);
    Kafka::new(properties.iter().fold(KafkaConfig::new(cluster.servers()), set)).unwrap()
}

fn number_of(message: &Received) -> u64 {
    serde_json::from_slice(message.payload()).unwrap()
}

fn resident_megabytes() -> f64 {
    figures::resident_megabytes(std::process::id())
}

#[tokio::main]
async fn main() {
    let cluster = KafkaCluster::start();
    let kafka = connect(&cluster, &PROPERTIES);
    let bench = Bench { cluster, kafka, groups: Cell::new(fastrand::u32(..1 << 30)) };
    let topic = bench.topic(PARTITIONS, MESSAGES).await;
    bench.memory(&topic).await;

    let (mut stream, mut blocking, mut managed) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        stream.push(bench.bare_stream(&topic, MESSAGES, None).await);
        blocking.push(bench.bare_blocking(&topic));
        managed.push(bench.managed(&topic).await);
    }
    let [stream, blocking, managed] = [stream, blocking, managed].map(median);
    heading("Work | Messages a second | The consumer is this many times that");
    for (name, rate) in [
        ("A consumer with an empty handler, over 32 partitions", managed),
        ("rdkafka's `StreamConsumer`, bare", stream),
        ("rdkafka's `BaseConsumer`, bare", blocking),
    ] {
        println!("| {name} | {} | {:.2} |", about(rate), managed / rate);
    }

    let topic = bench.topic(1, KEYED_MESSAGES).await;
    let serial = bench.bare_stream(&topic, SERIAL_MESSAGES, Some(HANDLER_TIME)).await;
    let pooled = bench.pooled(&topic).await;
    println!("| A handler of 10 ms on one partition, in key order | {} | 1.00 |", about(pooled));
    println!("| The same, one at a time | {} | {:.0} |", about(serial), pooled / serial);
}
