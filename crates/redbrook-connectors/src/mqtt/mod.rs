//! MQTT 5 and 3.1.1: a source for the messages of devices.
//!
//! ```
//! use redbrook_connectors::mqtt::MqttSource;
//!
//! let source = MqttSource::<serde_json::Value>::json("mqtt://localhost", ["sensors/+/temperature"])?;
//! # Ok::<(), redbrook_core::Error>(())
//! ```

mod address;
mod client;
mod session;
mod topics;

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use redbrook_core::source::{Batch, Extent, Flow, KnownOrigins, Source, Split};
use redbrook_core::{
    Cause, DEFAULT_MAX_RECORD_SIZE, DeadLetter, Decoder, Error, Guarantee, Json, Origin, Result, Timestamp,
    TooLarge,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::Receiver;
use tokio::time::timeout;

use self::address::Address;
use self::client::Publish;
use self::session::{Arrival, Session};
use self::topics::Topics;
use crate::reading::{Outlet, Reading};

/// A broker does not say how much it has, so a run that is to end does so after this much silence.
const SILENCE: Duration = Duration::from_secs(1);

type Decode<T> = Arc<dyn Fn(&str, &[u8]) -> Result<T, Cause> + Send + Sync>;

/// Subscribes to topics. Messages that were published with QoS 1 or 2 are read at least once: each is acknowledged when
/// the job has committed it. Its time is that of its arrival.
#[must_use = "a source does nothing until a job reads it"]
pub struct MqttSource<T> {
    address: Address,
    name: String,
    topics: Topics,
    client_id: Option<String>,
    max_record_size: usize,
    decode: Decode<T>,
    session: Mutex<Option<Arc<Session>>>,
}

/// How many messages an [`MqttSource`] has read on a connection.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct MqttPosition {
    connection: u64,
    count: u64,
}

impl<T: 'static> MqttSource<T> {
    /// Takes a URL such as `mqtt://user:password@host:1883` or `mqtts://host?tls_ca=ca.pem`, topics that may hold `+`
    /// and `#`, and a function that makes a record of a message's topic and payload.
    pub fn new(
        url: &str,
        topics: impl IntoIterator<Item = impl Into<String>>,
        decode: impl Fn(&str, &[u8]) -> Result<T, Cause> + Send + Sync + 'static,
    ) -> Result<Self> {
        let topics: Vec<String> = topics.into_iter().map(Into::into).collect();
        let address = Address::new(url)?;
        let (name, topics) = (format!("mqtt {}", topics.join(" ")), Topics::new(&topics, address.protocol)?);
        Ok(Self {
            address,
            name,
            topics,
            client_id: None,
            max_record_size: DEFAULT_MAX_RECORD_SIZE,
            decode: Arc::new(decode),
            session: Mutex::default(),
        })
    }

    /// Reads each payload as JSON, through serde.
    pub fn json(url: &str, topics: impl IntoIterator<Item = impl Into<String>>) -> Result<Self>
    where
        T: DeserializeOwned,
    {
        Self::new(url, topics, |_, payload| Json.decode(payload))
    }

    /// The name of its session on the broker, which no other client may use. By default it is made of the job's name and
    /// the topics.
    pub fn client_id(self, id: impl Into<String>) -> Self {
        Self { client_id: Some(id.into()), ..self }
    }

    /// The size, in bytes, past which a message is rejected. The default is 4 MiB.
    pub fn max_record_size(self, bytes: usize) -> Self {
        Self { max_record_size: bytes, ..self }
    }
}

impl<T: Send + 'static> Source for MqttSource<T> {
    type Item = T;
    type Position = MqttPosition;
    type Reader = Reading<T, MqttPosition>;

    fn name(&self) -> String {
        self.name.clone()
    }

    fn record_size_limit(&self) -> usize {
        self.max_record_size
    }

    fn is_consumed(&self) -> bool {
        true
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::AtLeastOnce
    }

    fn has_message_times(&self) -> bool {
        true
    }

    async fn open(&self, split: Split<MqttPosition>) -> Result<Self::Reader> {
        // A session keeps its subscriptions, so other topics need another.
        let default_id =
            || format!("redbrook-{}-{:08x}", split.job.name, crc32fast::hash(self.name().as_bytes()));
        let client_id = self.client_id.clone().unwrap_or_else(default_id);
        if client_id.is_empty() {
            return Err(Error::invalid("`client_id` is empty").at(self.name()));
        }
        let (session, arrivals) =
            Session::open(&self.address, &client_id, &self.topics, split.position.is_some()).await?;
        let session = Arc::new(session);
        *self.session.lock().unwrap_or_else(PoisonError::into_inner) = Some(session.clone());
        let (decode, limit) = (self.decode.clone(), self.max_record_size);
        let decode: Decode<T> = Arc::new(move |topic, payload| {
            TooLarge::check(payload.len(), limit).and_then(|()| decode(topic, payload))
        });
        Ok(Reading::new(|outlet| read(session, arrivals, decode, split, outlet)))
    }

    fn can_reread(&self) -> bool {
        true
    }

    async fn reread(&self, _: &str, letters: &[DeadLetter]) -> Result<Vec<Result<T, Cause>>> {
        let reread = |letter: &DeadLetter| {
            (self.decode)(letter.place.strip_prefix("mqtt ").unwrap_or_default(), &letter.origin().raw)
        };
        Ok(letters.iter().map(reread).collect())
    }

    async fn confirm(&self, split: Split<MqttPosition>) -> Result<()> {
        let session = self.session.lock().unwrap_or_else(PoisonError::into_inner).clone();
        if let Some((session, position)) =
            session.zip(split.position).filter(|(session, at)| session.id == at.connection)
        {
            session.confirm(position.count).await;
        }
        Ok(())
    }
}

async fn read<T>(
    session: Arc<Session>,
    mut arrivals: Receiver<Arrival>,
    decode: Decode<T>,
    Split { extent, batch_bytes, .. }: Split<MqttPosition>,
    mut outlet: Outlet<T, MqttPosition>,
) -> Result<()> {
    let (mut position, mut flow) = (MqttPosition { connection: session.id, count: 0 }, Flow::Behind);
    loop {
        let patience = if flow == Flow::CaughtUp && extent == Extent::All { Duration::MAX } else { SILENCE };
        // Until the last ones are acknowledged, the broker may be holding more back.
        let is_awaited = !session.unconfirmed.lock().await.0.is_empty();
        let arrived = match timeout(patience, arrivals.recv()).await {
            Ok(Some(first)) => gather(first, &mut arrivals, outlet.limit(), batch_bytes),
            Ok(None) => return Err(Error::unavailable("the connection to the MQTT broker has ended")),
            Err(_) => Vec::new(),
        };
        let is_silent = arrived.is_empty();
        flow = match (is_silent && !is_awaited && extent != Extent::All, arrivals.is_empty()) {
            (true, _) => Flow::Ended,
            (_, true) => Flow::CaughtUp,
            _ => Flow::Behind,
        };
        let (mut batch, mut origins) = (Batch::new(Vec::new(), position, flow), KnownOrigins::default());
        let mut failure = Ok(());
        for arrival in arrived {
            let Ok((Publish { topic, payload, packet_id }, _room)) =
                arrival.map_err(|error| failure = Err(error))
            else {
                break;
            };
            position.count += 1;
            let record = decode(&topic, &payload);
            origins.add(&mut batch, Origin { place: format!("mqtt {topic}"), raw: payload.into() }, record);
            if let Some(packet_id) = packet_id {
                session.unconfirmed.lock().await.0.push_back((position.count, packet_id));
            }
        }
        (batch.position, batch.times) = (position, vec![Timestamp::now(); batch.records.len()]);
        batch.origins = Some(Box::new(origins));
        outlet.give(batch).await;
        failure?;
    }
}

/// `first` and those that have come after it, up to a batch.
fn gather(first: Arrival, rest: &mut Receiver<Arrival>, limit: usize, batch_bytes: usize) -> Vec<Arrival> {
    let size = |arrival: &Arrival| arrival.as_ref().map_or(0, |(message, _)| message.payload.len());
    let (mut bytes, mut arrived) = (size(&first), vec![first]);
    while arrived.len() < limit
        && bytes < batch_bytes
        && let Ok(arrival) = rest.try_recv()
    {
        bytes += size(&arrival);
        arrived.push(arrival);
    }
    arrived
}

impl<T> fmt::Debug for MqttSource<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MqttSource").field("topics", &self.topics.subscribed).finish_non_exhaustive()
    }
}
