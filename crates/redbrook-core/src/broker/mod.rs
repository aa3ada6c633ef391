//! Where messages wait for consumers.
//!
//! One loop serves every broker. It decides what runs when, what is retried and what is given up. A [`Broker`]
//! publishes, and its [`Subscription`]s fetch, extend and settle, always in batches.
//!
//! Every *group* of a *topic* gets each of its messages, and a group's *consumers* share them. A consumer *holds* a
//! message from the fetch that returns it until the [`Verdict`] that ends the hold.

mod ability;
mod dead;
mod delivery;
mod id;
mod subscription;

use std::sync::Arc;

use async_trait::async_trait;

pub use self::ability::Ability;
pub use self::dead::{DeadLetterPolicy, DeadLetterQueue, DeadMessage};
pub use self::delivery::{Delivery, Settlement, Suspicion, Tally, Verdict};
pub use self::id::MessageId;
pub use self::subscription::{Fetched, Membership, Notice, Start, Subscription};
use crate::{Outgoing, Published, Result};

/// Carries messages from producers to groups of consumers.
#[async_trait]
pub trait Broker: Send + Sync + 'static {
    /// What it is, for messages. It holds no password.
    fn name(&self) -> String;

    /// Whether it has `ability`. Producers and consumers ask before they use one.
    fn can(&self, ability: Ability) -> bool;

    /// Adds `messages` to `topic`, those of one key in order, and gives one result for each, in the same order.
    ///
    /// `Ok` means that the message is safe. After [`Unavailable`](crate::ErrorKind::Unavailable) it may or may not
    /// have been added.
    async fn publish(&self, topic: &str, messages: &[Outgoing]) -> Vec<Result<Published>>;

    /// Joins a group, making the topic and the group if they are missing. A setting that the broker cannot honour is
    /// [`Invalid`](crate::ErrorKind::Invalid). It is safe to repeat.
    async fn subscribe(&self, membership: &Membership) -> Result<Box<dyn Subscription>>;

    /// Up to `limit` of a group's dead letters, oldest first, from the one that follows the id `after`. A page of
    /// about [`DeadMessage::PAGE_BYTES`] may end early, so only an empty one means that there are no more.
    async fn dead_letters(
        &self,
        queue: &DeadLetterQueue,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<DeadMessage>>;

    /// One dead letter, by its own id.
    async fn dead_letter(&self, queue: &DeadLetterQueue, id: &str) -> Result<Option<DeadMessage>> {
        let mut after = None;
        loop {
            let page = self.dead_letters(queue, after.as_deref(), usize::MAX).await?;
            after = page.last().map(|last| last.id.clone());
            let found = page.into_iter().find(|letter| letter.id == id);
            if found.is_some() || after.is_none() {
                return Ok(found);
            }
        }
    }

    /// Gives dead letters back to their group alone, each at its first attempt, and takes them off the list. Counts
    /// those that it found. One that was kept without its payload stays, and is an error.
    async fn replay_dead_letters(&self, queue: &DeadLetterQueue, ids: &[String]) -> Result<u64>;

    /// Takes dead letters off the list for good. Counts those that it found.
    async fn delete_dead_letters(&self, queue: &DeadLetterQueue, ids: &[String]) -> Result<u64>;

    /// Sends [`Notice::Stop`] to the consumers that are now in `group`, or in any group of `topic`, and whose names
    /// match `pattern`, where `*` is any text and `?` is any one character. Counts them. Consumers that join later are
    /// not affected. Needs [`Ability::RemoteStop`].
    async fn stop_consumers(&self, _topic: &str, _group: Option<&str>, _pattern: &str) -> Result<u64> {
        Err(Ability::RemoteStop.missing_from(&self.name()))
    }
}

#[async_trait]
impl<B: Broker + ?Sized> Broker for Arc<B> {
    fn name(&self) -> String {
        (**self).name()
    }

    fn can(&self, ability: Ability) -> bool {
        (**self).can(ability)
    }

    async fn publish(&self, topic: &str, messages: &[Outgoing]) -> Vec<Result<Published>> {
        (**self).publish(topic, messages).await
    }

    async fn subscribe(&self, membership: &Membership) -> Result<Box<dyn Subscription>> {
        (**self).subscribe(membership).await
    }

    async fn dead_letters(
        &self,
        queue: &DeadLetterQueue,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<DeadMessage>> {
        (**self).dead_letters(queue, after, limit).await
    }

    async fn dead_letter(&self, queue: &DeadLetterQueue, id: &str) -> Result<Option<DeadMessage>> {
        (**self).dead_letter(queue, id).await
    }

    async fn replay_dead_letters(&self, queue: &DeadLetterQueue, ids: &[String]) -> Result<u64> {
        (**self).replay_dead_letters(queue, ids).await
    }

    async fn delete_dead_letters(&self, queue: &DeadLetterQueue, ids: &[String]) -> Result<u64> {
        (**self).delete_dead_letters(queue, ids).await
    }

    async fn stop_consumers(&self, topic: &str, group: Option<&str>, pattern: &str) -> Result<u64> {
        (**self).stop_consumers(topic, group, pattern).await
    }
}
