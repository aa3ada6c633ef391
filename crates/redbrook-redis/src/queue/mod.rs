//! Topics on Redis Streams: the broker for producers and consumers, and its administration.
//!
//! A topic is a stream, `orders`, or its partitions, `orders:0` to `orders:N-1`. A group is a consumer group.
//!
//! ```
//! use redbrook_core::broker::Start;
//!
//! # #[tokio::main] async fn main() -> redbrook_core::Result<()> {
//! # let server = redbrook_testkit::Server::start();
//! # let redis = redbrook_redis::Redis::connect(&server.url()).await?;
//! let orders = redis.broker().topic("orders");
//! orders.configure(|settings| settings.partitions = Some(4)).await?;
//! orders.group("mailer").create(&Start::Beginning).await?;
//! orders.add([("shop", "north"), ("cents", "250")]).await?;
//! assert_eq!(orders.group("mailer").stats().await?.lag, 1);
//! # Ok(()) }
//! ```

mod admin;
mod catalogue;
mod consume;
mod dead;
mod format;
mod publish;
mod scripts;
mod settings;
mod strays;
mod ticket;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use redbrook_client::{Client, Command, FromRedisValue};
use redbrook_core::broker::{Ability, Broker, DeadLetterQueue, DeadMessage, Membership, Subscription};
use redbrook_core::{Outgoing, Published, Result};

pub use self::admin::{ConsumerStats, Group, GroupStats, Pending, Tail, Topic, TopicStats};
use self::catalogue::Catalogue;
use self::consume::Member;
pub use self::settings::{AfterAck, Retention, TopicSettings};
pub use crate::entries::EntryId;
use crate::server::Server;

/// The most messages in one call of a script, which blocks the server.
const BATCH: usize = 1000;

/// The [`Broker`] on Redis, made by [`Redis::broker`](crate::Redis::broker). Clones share their connections.
///
/// It has every [`Ability`] but [`Tombstones`](Ability::Tombstones).
#[derive(Clone)]
pub struct RedisBroker(Arc<Shared>);

struct Shared {
    server: Arc<Server>,
    catalogue: Catalogue,
    /// Deals messages without a key to the partitions in turn.
    turn: AtomicU32,
}

impl RedisBroker {
    pub(crate) fn new(server: Arc<Server>) -> Self {
        // Short-lived producers must not all start at one partition.
        let turn = AtomicU32::new(std::process::id());
        Self(Arc::new(Shared { server, catalogue: Catalogue::default(), turn }))
    }

    /// The topic of this name, to set up or to look at. This does no I/O.
    pub fn topic(&self, name: impl Into<String>) -> Topic {
        Topic::new(self.clone(), name.into())
    }

    fn server(&self) -> &Server {
        &self.0.server
    }

    async fn client(&self) -> Result<&Client> {
        self.server().for_keeping().await
    }

    /// Makes a call that is safe to repeat.
    async fn call<T: FromRedisValue>(&self, command: Command) -> Result<T> {
        self.server().call(command).await
    }
}

#[async_trait]
impl Broker for RedisBroker {
    fn name(&self) -> String {
        self.server().link.url()
    }

    fn can(&self, ability: Ability) -> bool {
        use Ability::*;
        matches!(
            ability,
            Delay
                | Dedupe
                | Requeue
                | CountCrashes
                | Order
                | ClaimAfter
                | History
                | StartAfter
                | DeadLetterRetention
                | RemoteStop
        )
    }

    async fn publish(&self, topic: &str, messages: &[Outgoing]) -> Vec<Result<Published>> {
        self.publish_entries(topic, messages.iter().map(publish::NewEntry::of).collect()).await
    }

    async fn subscribe(&self, membership: &Membership) -> Result<Box<dyn Subscription>> {
        Ok(Box::new(Member::join(self, membership).await?))
    }

    async fn dead_letters(
        &self,
        queue: &DeadLetterQueue,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<DeadMessage>> {
        self.dead_letters_of(queue).list(after, limit).await
    }

    async fn dead_letter(&self, queue: &DeadLetterQueue, id: &str) -> Result<Option<DeadMessage>> {
        Ok(self.dead_letters_of(queue).find(&[id.to_owned()]).await?.pop())
    }

    async fn replay_dead_letters(&self, queue: &DeadLetterQueue, ids: &[String]) -> Result<u64> {
        self.dead_letters_of(queue).replay(ids).await
    }

    async fn delete_dead_letters(&self, queue: &DeadLetterQueue, ids: &[String]) -> Result<u64> {
        self.dead_letters_of(queue).delete(ids).await
    }

    async fn stop_consumers(&self, topic: &str, group: Option<&str>, pattern: &str) -> Result<u64> {
        self.topic(topic).stop_consumers(group, pattern).await
    }
}

impl fmt::Debug for RedisBroker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RedisBroker").field(self.server()).finish()
    }
}

/// The partition of the messages with this key, among `count`: its CRC-32 modulo the count.
///
/// ```
/// assert_eq!(redbrook_redis::queue::partition_of("123456789", 1000), 0xCBF43926 % 1000);
/// ```
pub fn partition_of(key: impl AsRef<[u8]>, count: u32) -> u32 {
    crc32fast::hash(key.as_ref()) % count.max(1)
}

/// Makes a call for each partition, many at once. Each runs to its end, whatever becomes of the others.
fn each<F: Future>(calls: impl IntoIterator<Item = F>) -> impl Future<Output = Vec<F::Output>> {
    stream::iter(Vec::from_iter(calls)).buffered(64).collect()
}

/// [`each`], with the first error in place of the results.
fn try_each<T, F: Future<Output = Result<T>>>(
    calls: impl IntoIterator<Item = F>,
) -> impl Future<Output = Result<Vec<T>>> {
    let results = each(calls);
    async { results.await.into_iter().collect() }
}
