use std::ops::Range;
use std::time::Duration;

use redbrook_connectors::rabbitmq::RabbitMq;
use redbrook_connectors::rabbitmq::lapin::options::QueueDeclareOptions;
use redbrook_connectors::rabbitmq::lapin::types::{AMQPValue, FieldTable};
use redbrook_core::broker::{Broker, DeadLetterQueue, DeadMessage, Membership};
use redbrook_core::{Backoff, ErrorKind, Message, Result};
use redbrook_queue::{Consumer, Json, Producer, Stats};
use redbrook_testkit::RabbitMqServer;
use redbrook_testkit::brokers::{Log, patiently};

pub(super) const GROUP: &str = "workers";

pub(super) fn rabbit() -> RabbitMq {
    RabbitMq::new(&RabbitMqServer::shared().url()).unwrap()
}

pub(super) fn fresh_name() -> String {
    format!("name-{:016x}", fastrand::u64(..))
}

pub(super) fn text(text: &str) -> AMQPValue {
    AMQPValue::LongString(text.into())
}

pub(super) async fn found(rabbit: &RabbitMq, topic: &str, group: &str) {
    rabbit.subscribe(&Membership::new(topic, group, "founder")).await.unwrap().close().await.unwrap();
}

/// A new topic, whose group has the numbers below `count` to read.
pub(super) async fn topic_of(rabbit: &RabbitMq, count: u32) -> String {
    let topic = fresh_name();
    found(rabbit, &topic, GROUP).await;
    send(rabbit, &topic, 0..count).await;
    topic
}

pub(super) async fn send(rabbit: &RabbitMq, topic: &str, numbers: Range<u32>) {
    let producer = Producer::new(rabbit.clone(), topic);
    for number in numbers {
        producer.enqueue(Message::new(number.to_string())).await.unwrap();
    }
    producer.flush().await.unwrap();
}

/// With three attempts, close together.
pub(super) fn consumer(rabbit: &RabbitMq, topic: &str) -> Consumer {
    Consumer::new(rabbit.clone(), topic, GROUP).retry(Backoff::fixed(Duration::from_millis(20)).attempts(3))
}

/// The numbers that `consumer` has left, in order.
pub(super) async fn drain(consumer: Consumer) -> Vec<u32> {
    let seen = Log::default();
    patiently(consumer.until_empty().run(async |Json(number): Json<u32>| seen.push(number))).await.unwrap();
    seen.all()
}

/// Runs `running` for as long as `script` does.
pub(super) async fn beside(running: impl Future<Output = Result<Stats>>, script: impl Future<Output = ()>) {
    tokio::select! {
        ended = running => panic!("the consumer ended: {ended:?}"),
        () = patiently(script) => {}
    }
}

pub(super) async fn dead(rabbit: &RabbitMq, topic: &str) -> Vec<DeadMessage> {
    rabbit.dead_letters(&DeadLetterQueue::new(topic, GROUP), None, 1000).await.unwrap()
}

pub(super) async fn declare(rabbit: &RabbitMq, queue: &str, arguments: FieldTable) {
    let channel = rabbit.channel().await.unwrap();
    channel.queue_declare(queue.into(), QueueDeclareOptions::durable(), arguments).await.unwrap();
}

/// A queue's ready messages and its consumers, or `None` if the broker does not show it.
pub(super) async fn counts(rabbit: &RabbitMq, queue: &str) -> Option<(u32, u32)> {
    let (channel, options) = (rabbit.channel().await.ok()?, QueueDeclareOptions::default().passive());
    let queue = channel.queue_declare(queue.into(), options, FieldTable::default()).await.ok()?;
    Some((queue.message_count(), queue.consumer_count()))
}

/// The other columns of the rows that `rabbitmqctl` lists with `first` in the first.
pub(super) fn listed(server: &RabbitMqServer, command: &[&str], first: &str) -> Vec<String> {
    let rows = tokio::task::block_in_place(|| server.control(command));
    rows.lines().filter_map(|row| Some(row.strip_prefix(first)?.strip_prefix('\t')?.to_owned())).collect()
}

#[track_caller]
pub(super) fn assert_fails<T>(result: Result<T>, kind: ErrorKind, words: &str) {
    let error = result.map(drop).unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}
