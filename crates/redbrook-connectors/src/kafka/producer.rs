use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{DeliveryResult, Header, Message as _, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer, ProducerContext, ThreadedProducer};
use redbrook_core::{Error, Message, Result, Timestamp};
use tokio::sync::{Notify, oneshot};

use super::config::{QUEUE_KBYTES, QUEUE_SIZE};
use super::error::{Witness, code_of, misconfigured};
use super::metadata_client::{TIMEOUT, partitions_in};
use super::record::partition_number;
use super::threads::{Detached, lock, off_thread};
use super::{KafkaConfig, Position, names};

/// How often to try a full queue again. Room comes a moment after the report that announces it.
const WHEN_FULL: Duration = Duration::from_millis(5);

/// Writes to any topic. Clones share one queue.
///
/// It is idempotent, so its own retries neither repeat nor reorder messages, and it puts a key in the partition that
/// Java's producer would. Messages that are still queued when the last clone is dropped are not sent:
/// [`flush`](Self::flush) first.
#[derive(Clone)]
pub struct KafkaProducer(Arc<Detached<ThreadedProducer<Reports>>>);

/// A message's [extension](Message::with_extension) that overrules the producer.
///
/// ```
/// # use redbrook_connectors::kafka::Placement;
/// let message = redbrook_core::Message::new("hello").with_extension(Placement::default().partition(3));
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Placement {
    partition: Option<u32>,
    time: Option<Timestamp>,
}

impl Placement {
    /// The partition, whatever the key.
    #[must_use]
    pub fn partition(self, partition: u32) -> Self {
        Self { partition: Some(partition), ..self }
    }

    /// The message's time, in place of the present.
    #[must_use]
    pub fn time(self, time: Timestamp) -> Self {
        Self { time: Some(time), ..self }
    }
}

/// Resolves when the cluster has a queued message, or when the producer gives up. Dropping it cancels nothing.
#[derive(Debug)]
pub struct Receipt(oneshot::Receiver<Result<Position>>);

impl Future for Receipt {
    type Output = Result<Position>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let dropped =
            |_| Err(Error::unavailable("the Kafka producer was dropped with a message unconfirmed"));
        Pin::new(&mut self.0).poll(context).map(|received| received.unwrap_or_else(dropped))
    }
}

impl KafkaProducer {
    pub(super) fn new(config: &KafkaConfig) -> Result<Self> {
        let queue_kbytes = config.get(QUEUE_SIZE).map(|_| config.effective::<u64>(QUEUE_SIZE)).transpose()?;
        if queue_kbytes.unwrap_or(QUEUE_KBYTES) * 1024 < config.effective("message.max.bytes")? {
            let problem = "the largest message would wait for ever for room in the queue";
            return Err(Error::invalid(format!(
                "{config}: {problem}; raise {QUEUE_SIZE} to message.max.bytes"
            )));
        }
        let reports = Reports {
            witness: Witness::new(config),
            awaited: AtomicUsize::new(0),
            none_awaited: Notify::new(),
            first_failure: Mutex::default(),
        };
        let client = config.for_producer().create_with_context::<_, ThreadedProducer<_>>(reports);
        Ok(Self(Arc::new(client.map_err(|error| misconfigured(config, &config.mask(), &error))?.into())))
    }

    /// Writes a message, and says where it is once the cluster has it. After an
    /// [`Unavailable`](redbrook_core::ErrorKind::Unavailable) error it may or may not have been written.
    pub async fn send(&self, topic: &str, message: &Message) -> Result<Position> {
        self.queue(topic, message, false).await?.await
    }

    /// Queues a message, and waits only if the queue is full. The next [`flush`](Self::flush) reports its failure too,
    /// so the receipt may be dropped.
    pub async fn enqueue(&self, topic: &str, message: &Message) -> Result<Receipt> {
        self.queue(topic, message, true).await
    }

    /// Waits until the queue is empty. It gives the first failure of a message that was
    /// [enqueued](Self::enqueue), if there has been one since the last flush.
    pub async fn flush(&self) -> Result<()> {
        let reports = self.0.context();
        let mut emptied = pin!(reports.none_awaited.notified());
        emptied.as_mut().enable();
        if reports.awaited.load(Ordering::SeqCst) > 0 {
            emptied.await;
        }
        lock(&reports.first_failure).take().map_or(Ok(()), Err)
    }

    /// One result for each message.
    pub(super) async fn send_all(&self, topic: &str, messages: &[&Message]) -> Vec<Result<Position>> {
        let mut receipts = Vec::with_capacity(messages.len());
        for message in messages {
            receipts.push(self.queue(topic, message, false).await);
        }
        let mut results = Vec::with_capacity(receipts.len());
        for receipt in receipts {
            results.push(async { receipt?.await }.await);
        }
        results
    }

    /// Whether a topic exists once it has been asked for, which makes most clusters create it.
    pub(super) async fn ask_for(&self, topic: &str) -> Result<bool> {
        let (client, topic) = (Arc::clone(&self.0), topic.to_owned());
        off_thread(move || {
            let found =
                client.client().fetch_metadata(Some(&topic), TIMEOUT).and_then(|it| partitions_in(&it));
            let explain =
                |error| client.context().witness.explain(format_args!("make the topic `{topic}`"), &error);
            Ok(found.map_err(explain)?.is_some())
        })
        .await
    }

    /// After a fatal error, librdkafka's producer refuses everything.
    pub(super) fn is_broken(&self) -> bool {
        self.0.client().fatal_error().is_some()
    }

    async fn queue(&self, topic: &str, message: &Message, flush_reports: bool) -> Result<Receipt> {
        let (sender, receiver) = oneshot::channel();
        let mut record = record(names::topic(topic)?, message, Waiter { sender, flush_reports })?;
        let reports = self.0.context();
        loop {
            reports.awaited.fetch_add(1, Ordering::SeqCst);
            let Err((error, returned)) = self.0.send(record) else { return Ok(Receipt(receiver)) };
            reports.await_one_fewer();
            if code_of(&error) != Some(RDKafkaErrorCode::QueueFull) {
                return Err(reports.failure(topic, &error));
            }
            record = returned;
            tokio::time::sleep(WHEN_FULL).await;
        }
    }
}

fn record<'a>(
    topic: &'a str,
    message: &'a Message,
    waiter: Waiter,
) -> Result<BaseRecord<'a, [u8], [u8], Box<Waiter>>> {
    let placement = match message.extension::<Placement>() {
        Some(placement) => *placement,
        None if !message.has_extension() => Placement::default(),
        None => {
            return Err(Error::invalid("the message has an extension of another kind of broker; remove it"));
        }
    };
    let add = |headers: OwnedHeaders, (name, value): &(String, bytes::Bytes)| {
        headers.insert(Header { key: name, value: Some(&value[..]) })
    };
    let headers = || message.headers.iter().fold(OwnedHeaders::new_with_capacity(message.headers.len()), add);
    let timestamp = placement.time.map(Timestamp::as_millis);
    if timestamp.is_some_and(|millis| millis <= 0) {
        return Err(Error::invalid("a Kafka message's time must be after the start of 1970"));
    }
    Ok(BaseRecord {
        topic,
        partition: placement.partition.map(partition_number).transpose()?,
        payload: message.payload.as_deref(),
        key: message.key.as_deref(),
        timestamp,
        headers: (!message.headers.is_empty()).then(headers),
        delivery_opaque: Box::new(waiter),
    })
}

struct Waiter {
    sender: oneshot::Sender<Result<Position>>,
    flush_reports: bool,
}

struct Reports {
    witness: Witness,
    awaited: AtomicUsize,
    none_awaited: Notify,
    first_failure: Mutex<Option<Error>>,
}

impl Reports {
    fn failure(&self, topic: &str, error: &KafkaError) -> Error {
        self.witness.explain(format_args!("write to `{topic}`"), error)
    }

    fn await_one_fewer(&self) {
        if self.awaited.fetch_sub(1, Ordering::SeqCst) == 1 {
            self.none_awaited.notify_waiters();
        }
    }
}

impl ClientContext for Reports {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.witness.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.witness.error(error, reason);
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = Box<Waiter>;

    fn delivery(&self, result: &DeliveryResult<'_>, waiter: Box<Waiter>) {
        let result = match result {
            Ok(message) => Ok(Position::of(message)),
            Err((error, message)) => Err(self.failure(message.topic(), error)),
        };
        if let (Err(error), true) = (&result, waiter.flush_reports) {
            lock(&self.first_failure).get_or_insert_with(|| error.clone());
        }
        drop(waiter.sender.send(result));
        self.await_one_fewer();
    }
}
