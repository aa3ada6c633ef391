use std::sync::OnceLock;

use bytes::Bytes;
use redbrook_core::sink::{Delivery, Opening, Receipt, Sink};
use redbrook_core::{Cause, Encoder, Error, Json, Message, Result};
use serde::Serialize;

use super::Kafka;

/// The header that is the same in every repeat of a record.
const ID_HEADER: &str = "redbrook-id";
/// Room for that header and for Kafka's own framing.
const OVERHEAD: usize = 512;

/// In the job's outbox a record is one of these bytes, then the key's length and the key if it has one, then the payload.
const WITHOUT_KEY: u8 = 1;
const WITH_KEY: u8 = 2;

type Key<T> = Box<dyn Fn(&T) -> Result<Option<Vec<u8>>, Cause> + Send + Sync>;

/// A topic that a job writes to, at least once. A record that is sent again has the same `redbrook-id` header.
///
/// ```
/// # use redbrook_connectors::kafka::{Kafka, KafkaConfig, KafkaSink};
/// let kafka = Kafka::new(KafkaConfig::new("127.0.0.1:9092"))?;
/// let sink = KafkaSink::json(&kafka, "totals").by(|(shop, _): &(String, u64)| shop.clone());
/// # Ok::<(), redbrook_core::Error>(())
/// ```
pub struct KafkaSink<T> {
    kafka: Kafka,
    topic: String,
    encoder: Box<dyn Encoder<T>>,
    key: Key<T>,
    largest: OnceLock<Result<usize>>,
}

impl<T: Serialize + 'static> KafkaSink<T> {
    /// Each record is a payload, as JSON.
    pub fn json(kafka: &Kafka, topic: impl Into<String>) -> Self {
        Self::new(kafka, topic, Json)
    }
}

impl<T: 'static> KafkaSink<T> {
    /// Each record is a payload, as `encoder` writes it.
    pub fn new(kafka: &Kafka, topic: impl Into<String>, encoder: impl Encoder<T>) -> Self {
        let (kafka, topic, encoder) = (kafka.clone(), topic.into(), Box::new(encoder));
        Self { kafka, topic, encoder, key: Box::new(|_| Ok(None)), largest: OnceLock::new() }
    }

    /// Gives each message a key, which chooses its partition.
    #[must_use]
    pub fn by<K: Into<Vec<u8>>>(self, key: impl Fn(&T) -> K + Send + Sync + 'static) -> Self {
        self.try_by(move |record| Ok(Some(key(record).into())))
    }

    /// Like [`by`](Self::by), where a record may have no key, and an error rejects it.
    #[must_use]
    pub fn try_by(self, key: impl Fn(&T) -> Result<Option<Vec<u8>>, Cause> + Send + Sync + 'static) -> Self {
        Self { key: Box::new(key), ..self }
    }
}

impl<T: Send + 'static> Sink for KafkaSink<T> {
    type Item = T;

    fn name(&self) -> String {
        format!("Kafka topic {}", self.topic)
    }

    fn encode(&self, record: &T, out: &mut Vec<u8>) -> Result<(), Cause> {
        let start = out.len();
        match (self.key)(record)? {
            None => out.push(WITHOUT_KEY),
            Some(key) => {
                out.push(WITH_KEY);
                out.extend(u32::try_from(key.len())?.to_le_bytes());
                out.extend(key);
            }
        }
        self.encoder.encode(record, out)?;
        // Once committed, a record that Kafka refuses would stop the job for good.
        let largest =
            self.largest.get_or_init(|| self.kafka.config().effective("message.max.bytes")).clone()?;
        match out.len() - start {
            size if size + OVERHEAD > largest => Err(format!(
                "its {size} bytes do not fit in a message; raise message.max.bytes from {largest}"
            )
            .into()),
            _ => Ok(()),
        }
    }

    fn show(&self, encoded: &[u8]) -> String {
        let encoded = Bytes::copy_from_slice(encoded);
        let payload = decode(&encoded, &encoded).and_then(|message| message.payload);
        String::from_utf8_lossy(&payload.unwrap_or_default()).into_owned()
    }

    async fn open(&self, _: &Opening) -> Result<()> {
        self.kafka.producer_for(&self.topic).await.map(drop)
    }

    async fn deliver(&self, delivery: &Delivery) -> Result<Receipt> {
        let message = |(index, record)| {
            let message = decode(delivery.records.bytes(), record);
            let unreadable =
                || Error::damaged(format!("a record for {} is in an unknown format", self.name()));
            Ok(message.ok_or_else(unreadable)?.with_header(ID_HEADER, delivery.record_id(index)))
        };
        let messages: Vec<_> = delivery.records.iter().enumerate().map(message).collect::<Result<_>>()?;
        let sent = self.kafka.shared_producer()?.send_all(&self.topic, &Vec::from_iter(&messages)).await;
        sent.into_iter().try_for_each(|result| result.map(drop)).map(|()| Receipt::Taken)
    }
}

/// `record` is a part of `all`.
fn decode(all: &Bytes, record: &[u8]) -> Option<Message> {
    match record.split_first()? {
        (&WITHOUT_KEY, payload) => Some(Message::new(all.slice_ref(payload))),
        (&WITH_KEY, rest) => {
            let (length, rest) = rest.split_first_chunk()?;
            let (key, payload) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
            Some(Message::new(all.slice_ref(payload)).with_key(all.slice_ref(key)))
        }
        _ => None,
    }
}
