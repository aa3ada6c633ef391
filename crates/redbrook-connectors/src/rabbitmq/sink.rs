use bytes::Bytes;
use lapin::BasicProperties;
use lapin::types::ShortString;
use redbrook_core::sink::{Delivery, Opening, Receipt, Sink};
use redbrook_core::{Cause, Encoder, Error, Json, Message, Result};
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_128;

use super::RabbitMq;
use super::declare::{Declarer, short};

/// In the job's outbox a record is this byte, the routing key's length in one byte, the routing key, and the payload.
const FORMAT: u8 = 1;
/// How many messages wait for their confirms at once.
const WINDOW: usize = 1000;

type Key<T> = Box<dyn Fn(&T) -> String + Send + Sync>;

/// A topic that a job writes to, at least once. A record that is sent again has the same `message_id`.
///
/// ```
/// # use redbrook_connectors::rabbitmq::{RabbitMq, RabbitMqSink};
/// let rabbit = RabbitMq::new("amqp://127.0.0.1")?;
/// let sink = RabbitMqSink::json(&rabbit, "totals").by(|(shop, _): &(String, u64)| shop.clone());
/// # Ok::<(), redbrook_core::Error>(())
/// ```
pub struct RabbitMqSink<T> {
    rabbit: RabbitMq,
    topic: String,
    encoder: Box<dyn Encoder<T>>,
    key: Key<T>,
    properties: BasicProperties,
}

impl<T: Serialize + 'static> RabbitMqSink<T> {
    /// Each record is a payload, as JSON.
    pub fn json(rabbit: &RabbitMq, topic: impl Into<String>) -> Self {
        let properties = BasicProperties::default().with_content_type("application/json".into());
        Self::new(rabbit, topic, Json).properties(properties)
    }
}

impl<T: 'static> RabbitMqSink<T> {
    /// Each record is a payload, as `encoder` writes it.
    pub fn new(rabbit: &RabbitMq, topic: impl Into<String>, encoder: impl Encoder<T>) -> Self {
        let (rabbit, topic, encoder) = (rabbit.clone(), topic.into(), Box::new(encoder));
        Self {
            rabbit,
            topic,
            encoder,
            key: Box::new(|_| String::new()),
            properties: BasicProperties::default(),
        }
    }

    /// Gives each message a routing key. A record whose key is over 255 bytes is rejected.
    #[must_use]
    pub fn by<K: Into<String>>(self, key: impl Fn(&T) -> K + Send + Sync + 'static) -> Self {
        Self { key: Box::new(move |record| key(record).into()), ..self }
    }

    /// The properties of every message, apart from its `message_id`.
    #[must_use]
    pub fn properties(self, properties: BasicProperties) -> Self {
        Self { properties, ..self }
    }

    /// `record` is a part of `all`.
    fn message(&self, all: &Bytes, record: &[u8], id: &str) -> Option<Message> {
        let [FORMAT, length, rest @ ..] = record else { return None };
        let (key, payload) = rest.split_at_checked(usize::from(*length))?;
        // A step's id can be of any length.
        let id =
            ShortString::try_new(id).unwrap_or_else(|_| format!("{:032x}", xxh3_128(id.as_bytes())).into());
        let mut message = Message::new(all.slice_ref(payload));
        message.key = (!key.is_empty()).then(|| all.slice_ref(key));
        Some(message.with_extension(self.properties.clone().with_message_id(id)))
    }
}

impl<T: Send + 'static> Sink for RabbitMqSink<T> {
    type Item = T;

    fn name(&self) -> String {
        format!("RabbitMQ topic {}", self.topic)
    }

    fn encode(&self, record: &T, out: &mut Vec<u8>) -> Result<(), Cause> {
        let key = short("a routing key", &(self.key)(record))?;
        out.extend([FORMAT, u8::try_from(key.len())?]);
        out.extend(key.as_str().as_bytes());
        let start = out.len();
        self.encoder.encode(record, out)?;
        // Once committed, a record that the broker refuses would stop the job for good.
        Ok(self.rabbit.check_size(out.len() - start)?)
    }

    fn show(&self, encoded: &[u8]) -> String {
        let payload = encoded.get(1).and_then(|&key_size| encoded.get(2 + usize::from(key_size)..));
        String::from_utf8_lossy(payload.unwrap_or_default()).into_owned()
    }

    async fn open(&self, _: &Opening) -> Result<()> {
        let mut declarer = Declarer::new(&self.rabbit.shared.consuming.connection().await?);
        declarer.exchange(&short("a topic", &self.topic)?, &self.rabbit.exchange).await.map(drop)
    }

    async fn deliver(&self, delivery: &Delivery) -> Result<Receipt> {
        let unreadable = || Error::damaged(format!("a record for {} is in an unknown format", self.name()));
        let pack = |&(index, record): &(usize, &[u8])| {
            let message = self.message(delivery.records.bytes(), record, &delivery.record_id(index));
            self.rabbit.pack(&self.topic, &message.ok_or_else(unreadable)?)
        };
        let records: Vec<_> = delivery.records.iter().enumerate().collect();
        for window in records.chunks(WINDOW) {
            let publications = window.iter().map(pack).collect::<Result<Vec<_>>>()?;
            self.rabbit
                .send(&self.topic, &publications)
                .await
                .into_iter()
                .try_for_each(|sent| sent.map(drop))?;
        }
        Ok(Receipt::Taken)
    }
}
