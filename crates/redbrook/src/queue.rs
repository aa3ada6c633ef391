//! Consumers and producers: run a handler for each message, and never lose one.
//!
//! ```no_run
//! use redbrook::queue::{Backoff, Broker, Consumer};
//!
//! # async fn greet() -> redbrook::Result<()> {
//! Consumer::new(Broker::connect("redis://localhost").await?, "names", "greeter")
//!     .concurrency(64)
//!     .retry(Backoff::exponential().attempts(5))
//!     .run(async |name: String| println!("hello, {name}"))
//!     .await?;
//! # Ok(()) }
//! ```
//!
//! Start at [`Consumer`] and [`Producer`].

use std::ops::Deref;

use async_trait::async_trait;
pub use bytes::Bytes;
use redbrook_core::broker::{self, Membership, Subscription};
pub use redbrook_core::broker::{Ability, DeadLetterPolicy, DeadLetterQueue, DeadMessage, Start};
pub use redbrook_core::{Backoff, Message, Outgoing, Published};
use redbrook_core::{Error, Result};
pub use redbrook_queue::*;

/// Whichever broker a URL names. Clones share a connection.
///
/// It has the methods of [the trait](broker::Broker), such as those for dead letters. What only one kind of broker can
/// do is on the variant's value, which a [`Consumer`] or a [`Producer`] takes just as well.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Broker {
    /// `memory`: a new and empty one, in this process.
    Memory(MemoryBroker),
    /// A URL such as `redis://host`, `rediss://host` or `valkey://host`.
    #[cfg(feature = "redis")]
    Redis(redbrook_redis::queue::RedisBroker),
    /// A URL such as `kafka://host:9092`.
    #[cfg(feature = "kafka")]
    Kafka(crate::kafka::Kafka),
    /// A URL such as `amqp://host` or `amqps://host`.
    #[cfg(feature = "rabbitmq")]
    RabbitMq(crate::rabbitmq::RabbitMq),
}

impl Broker {
    /// Connects now, so that a wrong address or password is an error here. No error quotes `url`, which may hold a
    /// password.
    pub async fn connect(url: &str) -> Result<Self> {
        let scheme = url.trim().split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
        match scheme.as_deref().map(|scheme| scheme.trim_end_matches("+sentinel")) {
            None if url == "memory" => Ok(Self::Memory(MemoryBroker::new())),
            #[cfg(feature = "redis")]
            Some("redis" | "rediss" | "valkey" | "valkeys") => {
                Ok(Self::Redis(redbrook_redis::Redis::connect(url).await?.broker()))
            }
            #[cfg(not(feature = "redis"))]
            Some("redis" | "rediss" | "valkey" | "valkeys") => {
                Err(Error::invalid("a broker on Redis needs the feature `redis`"))
            }
            #[cfg(feature = "kafka")]
            Some("kafka") => Ok(Self::Kafka(crate::kafka::Kafka::connect(url).await?)),
            #[cfg(not(feature = "kafka"))]
            Some("kafka") => Err(Error::invalid("a broker on Kafka needs the feature `kafka`")),
            #[cfg(feature = "rabbitmq")]
            Some("amqp" | "amqps") => Ok(Self::RabbitMq(crate::rabbitmq::RabbitMq::connect(url).await?)),
            #[cfg(not(feature = "rabbitmq"))]
            Some("amqp" | "amqps") => {
                Err(Error::invalid("a broker on RabbitMQ needs the feature `rabbitmq`"))
            }
            _ => Err(Error::invalid(
                "the broker's URL is of no known kind; write one such as redis://host:port",
            )),
        }
    }
}

impl Deref for Broker {
    type Target = dyn broker::Broker;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::Memory(broker) => broker,
            #[cfg(feature = "redis")]
            Self::Redis(broker) => broker,
            #[cfg(feature = "kafka")]
            Self::Kafka(broker) => broker,
            #[cfg(feature = "rabbitmq")]
            Self::RabbitMq(broker) => broker,
        }
    }
}

#[async_trait]
impl broker::Broker for Broker {
    fn name(&self) -> String {
        self.deref().name()
    }

    fn can(&self, ability: Ability) -> bool {
        self.deref().can(ability)
    }

    async fn publish(&self, topic: &str, messages: &[Outgoing]) -> Vec<Result<Published>> {
        self.deref().publish(topic, messages).await
    }

    async fn subscribe(&self, membership: &Membership) -> Result<Box<dyn Subscription>> {
        self.deref().subscribe(membership).await
    }

    async fn dead_letters(
        &self,
        queue: &DeadLetterQueue,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<DeadMessage>> {
        self.deref().dead_letters(queue, after, limit).await
    }

    async fn dead_letter(&self, queue: &DeadLetterQueue, id: &str) -> Result<Option<DeadMessage>> {
        self.deref().dead_letter(queue, id).await
    }

    async fn replay_dead_letters(&self, queue: &DeadLetterQueue, ids: &[String]) -> Result<u64> {
        self.deref().replay_dead_letters(queue, ids).await
    }

    async fn delete_dead_letters(&self, queue: &DeadLetterQueue, ids: &[String]) -> Result<u64> {
        self.deref().delete_dead_letters(queue, ids).await
    }

    async fn stop_consumers(&self, topic: &str, group: Option<&str>, pattern: &str) -> Result<u64> {
        self.deref().stop_consumers(topic, group, pattern).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_mistyped_url_is_refused_and_not_quoted() {
        for url in ["", "localhost:6379", "redis:/:secret@host", "http://me:secret@host"] {
            let message = Broker::connect(url).await.unwrap_err().to_string();
            assert!(message.contains("redis://") && !message.contains("secret"), "{message}");
        }
    }
}
