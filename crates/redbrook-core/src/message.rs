use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::Serialize;

use crate::{Encoder, Error, Json, Result, Timestamp};

/// What producers send and consumers receive.
///
/// ```
/// # use redbrook_core::Message;
/// let message = Message::new("hello").with_key("ann").with_header("lang", "en");
/// assert_eq!(message.header("lang").unwrap(), "en");
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Message {
    /// The bytes. `None` is a tombstone, which says that its key is deleted.
    pub payload: Option<Bytes>,
    /// Messages with one key go to one partition, and can be handled in order.
    pub key: Option<Bytes>,
    /// Names and values, in order. A name may repeat.
    pub headers: Vec<(String, Bytes)>,
    extension: Option<Arc<dyn Any + Send + Sync>>,
}

impl Message {
    /// The bytes in its payload, key and headers.
    pub fn size(&self) -> usize {
        let headers = self.headers.iter().map(|(name, value)| name.len() + value.len());
        self.payload.iter().chain(&self.key).map(Bytes::len).chain(headers).sum()
    }

    /// A message of bytes or text.
    pub fn new(payload: impl Into<Bytes>) -> Self {
        Self { payload: Some(payload.into()), ..Self::default() }
    }

    /// A message of `value` as JSON.
    pub fn json<T: Serialize>(value: &T) -> Result<Self> {
        Self::encode(value, &Json)
    }

    /// A message of `value` as `encoder` writes it.
    pub fn encode<T>(value: &T, encoder: &impl Encoder<T>) -> Result<Self> {
        let mut payload = Vec::new();
        match encoder.encode(value, &mut payload) {
            Ok(()) => Ok(Self::new(payload)),
            Err(cause) => Err(Error::invalid(format!("cannot encode a message: {cause}"))),
        }
    }

    /// A message with no payload, which says that `key` is deleted.
    pub fn tombstone(key: impl Into<Bytes>) -> Self {
        Self::default().with_key(key)
    }

    /// Sets the key.
    #[must_use]
    pub fn with_key(self, key: impl Into<Bytes>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// Adds a header.
    #[must_use]
    pub fn with_header(mut self, name: impl Into<String>, value: impl Into<Bytes>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Attaches what only one kind of broker understands, such as AMQP properties. A broker refuses to publish a
    /// message with [an extension that it does not know](Self::has_extension).
    #[must_use]
    pub fn with_extension(self, extension: impl Any + Send + Sync) -> Self {
        Self { extension: Some(Arc::new(extension)), ..self }
    }

    /// The same message without its extension, fit for another kind of broker.
    #[must_use]
    pub fn without_extension(self) -> Self {
        Self { extension: None, ..self }
    }

    /// The value of the last header of this name.
    pub fn header(&self, name: &str) -> Option<&Bytes> {
        self.headers.iter().rev().find(|(known, _)| known == name).map(|(_, value)| value)
    }

    /// The extension, if it is a `T`.
    pub fn extension<T: Any>(&self) -> Option<&T> {
        self.extension.as_ref()?.downcast_ref()
    }

    /// Whether it has an extension of any type.
    pub fn has_extension(&self) -> bool {
        self.extension.is_some()
    }

    /// To be delivered no sooner than `delay` from now.
    pub fn after(self, delay: Duration) -> Outgoing {
        self.at(Timestamp::now() + delay)
    }

    /// To be delivered no sooner than `time`.
    pub fn at(self, time: Timestamp) -> Outgoing {
        Outgoing { due: Some(time), ..self.into() }
    }

    /// See [`Outgoing::dedupe`].
    pub fn dedupe(self, id: impl Into<String>) -> Outgoing {
        Outgoing::from(self).dedupe(id)
    }
}

/// A message, and how it is to be published.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outgoing {
    /// The message.
    pub message: Message,
    /// It joins its topic no sooner than this.
    pub due: Option<Timestamp>,
    /// See [`Outgoing::dedupe`].
    pub dedupe_id: Option<String>,
}

impl Outgoing {
    /// Makes a resend safe: for as long as the broker remembers `id`, another message with this id and key is not
    /// added to the topic.
    #[must_use]
    pub fn dedupe(self, id: impl Into<String>) -> Self {
        Self { dedupe_id: Some(id.into()), ..self }
    }
}

impl From<Message> for Outgoing {
    fn from(message: Message) -> Self {
        Self { message, due: None, dedupe_id: None }
    }
}

/// A broker's word that it has a message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Published {
    /// The id that consumers will see. A delayed message may get another when it is due.
    pub id: String,
    /// Its partition, or 0 where there are none.
    pub partition: u32,
    /// Whether its dedupe id was known, so that nothing was added. `id` is then the earlier message's.
    pub duplicate: bool,
}

impl Published {
    /// A message that was added.
    pub fn new(id: impl Into<String>, partition: u32) -> Self {
        Self { id: id.into(), partition, duplicate: false }
    }
}
