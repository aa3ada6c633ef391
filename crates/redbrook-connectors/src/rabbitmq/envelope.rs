use std::fmt;
use std::sync::Weak;

use lapin::types::ShortString;
use lapin::{BasicProperties, Channel};
use redbrook_core::{Error, Message, Result};

use super::line::{Answer, Line};

/// What AMQP says of a received message. A retried or replayed message has the envelope that it first came in.
///
/// ```
/// use redbrook_connectors::rabbitmq::Envelope;
/// use redbrook_queue::Received;
///
/// async fn handle(received: Received) {
///     if let Some(envelope) = Envelope::of(received.message()) {
///         println!("{}, reply to {:?}", envelope.routing_key(), envelope.properties().reply_to());
///     }
/// }
/// ```
pub struct Envelope {
    pub(super) exchange: ShortString,
    pub(super) routing_key: ShortString,
    pub(super) properties: BasicProperties,
    pub(super) redelivered: bool,
    pub(super) tag: u64,
    pub(super) line: Weak<Line>,
}

impl Envelope {
    /// The envelope of a message that came from RabbitMQ.
    pub fn of(message: &Message) -> Option<&Self> {
        message.extension()
    }

    /// The exchange that it was published to. The default exchange has an empty name.
    pub fn exchange(&self) -> &str {
        self.exchange.as_str()
    }

    /// The routing key that it was published with.
    pub fn routing_key(&self) -> &str {
        self.routing_key.as_str()
    }

    /// All of its properties, and its headers with their types.
    pub fn properties(&self) -> &BasicProperties {
        &self.properties
    }

    /// Whether the broker has sent it to a consumer before, who may have died with it.
    pub fn redelivered(&self) -> bool {
        self.redelivered
    }

    /// The queue that it came from, for as long as its consumer's channel lasts.
    pub fn queue(&self) -> Option<String> {
        Some(self.line.upgrade()?.queue.to_string())
    }

    /// The channel that it came on, for as long as that lasts. Do not acknowledge on it: an outcome does that.
    pub fn channel(&self) -> Option<Channel> {
        Some(self.line.upgrade()?.channel.clone())
    }

    /// Sends `basic.nack` now, after which the handler's outcome is passed over. No attempt is counted. Without
    /// `requeue` the broker passes the message to its queue's own dead-letter exchange, or drops it.
    pub async fn nack(&self, requeue: bool) -> Result<()> {
        self.answer(Answer::Nack { requeue }).await
    }

    /// As [`nack`](Self::nack), with `basic.reject`.
    pub async fn reject(&self, requeue: bool) -> Result<()> {
        self.answer(Answer::Reject { requeue }).await
    }

    async fn answer(&self, answer: Answer) -> Result<()> {
        let gone =
            || Error::unavailable("RabbitMQ: the message's channel has closed, and it will come again");
        self.line.upgrade().ok_or_else(gone)?.answer(vec![(self.tag, answer)]).await
    }
}

impl fmt::Debug for Envelope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Envelope")
            .field("exchange", &self.exchange)
            .field("routing_key", &self.routing_key)
            .field("redelivered", &self.redelivered)
            .field("properties", &self.properties)
            .finish_non_exhaustive()
    }
}
