//! A broker in this process's memory.

mod dead;
mod group;
mod progress;
mod subscription;
mod topic;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use redbrook_core::broker::{Ability, Broker, DeadLetterQueue, DeadMessage, Membership, Subscription};
use redbrook_core::{Error, Message, Outgoing, Published, Result};
use tokio::sync::Notify;
use wildmatch::WildMatch;

use self::subscription::MemorySubscription;
use self::topic::Topic;

/// A broker for tests, with every [`Ability`] and no server. Clones share their messages.
///
/// It follows Tokio's clock, so a test with paused time need not wait for retries and delays. A partition keeps up to
/// a million messages, and refuses more until it is [trimmed](Self::trim). Dedupe ids are kept as long as their messages.
/// Ids are offsets in a partition: `0`, `1` and so on.
#[derive(Clone, Default)]
pub struct MemoryBroker {
    shared: Arc<Shared>,
    lacking: Vec<Ability>,
}

#[derive(Default)]
struct Shared {
    topics: Mutex<HashMap<String, Topic>>,
    changed: Notify,
}

impl MemoryBroker {
    /// A broker with no topics.
    pub fn new() -> Self {
        Self::default()
    }

    /// Declares that it lacks `ability`, to stand in for a broker that does.
    #[must_use]
    pub fn without(mut self, ability: Ability) -> Self {
        self.lacking.push(ability);
        self
    }

    /// Makes a topic with so many partitions, or adds partitions to one. A topic that is just used has one.
    ///
    /// A key's partition is its CRC-32 modulo the count. So when the count grows, a key's new messages may overtake its
    /// old ones.
    pub fn create_topic(&self, topic: &str, partitions: u32) -> Result<()> {
        self.change(topic, |topic| topic.grow(partitions))
            .map_err(|error| error.at(format_args!("topic `{topic}`")))
    }

    /// What `topic` holds, partition by partition, whether or not it has been handled.
    pub fn messages(&self, topic: &str) -> Vec<Message> {
        self.look(topic, |topic| topic.messages())
    }

    /// Removes all but the last `keep` messages of each partition, even if a group has yet to handle them.
    pub fn trim(&self, topic: &str, keep: usize) {
        self.change(topic, |topic| topic.trim(keep));
    }

    fn topics(&self) -> MutexGuard<'_, HashMap<String, Topic>> {
        self.shared.topics.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Works on a topic, brought up to the present.
    fn look<T>(&self, name: &str, action: impl FnOnce(&mut Topic) -> T) -> T {
        let mut topics = self.topics();
        let topic = topics.entry(name.to_owned()).or_insert_with(Topic::new);
        topic.catch_up();
        action(topic)
    }

    /// As [`look`](Self::look), and then wakes whoever waits for messages.
    fn change<T>(&self, name: &str, action: impl FnOnce(&mut Topic) -> T) -> T {
        let result = self.look(name, action);
        self.shared.changed.notify_waiters();
        result
    }
}

impl std::fmt::Debug for MemoryBroker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("MemoryBroker").field("topics", &self.topics().keys()).finish_non_exhaustive()
    }
}

#[async_trait]
impl Broker for MemoryBroker {
    fn name(&self) -> String {
        "the memory broker".into()
    }

    fn can(&self, ability: Ability) -> bool {
        !self.lacking.contains(&ability)
    }

    async fn publish(&self, topic: &str, messages: &[Outgoing]) -> Vec<Result<Published>> {
        self.change(topic, |topic| messages.iter().map(|message| topic.publish(message)).collect())
    }

    async fn subscribe(&self, membership: &Membership) -> Result<Box<dyn Subscription>> {
        let member = self.change(&membership.topic, |topic| topic.join(membership))?;
        Ok(Box::new(MemorySubscription::new(self.clone(), membership.clone(), member)))
    }

    async fn dead_letters(
        &self,
        queue: &DeadLetterQueue,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<DeadMessage>> {
        let first = after.map(parse_id).transpose()?.map_or(0, |after| after.saturating_add(1));
        Ok(self.look(&queue.topic, |topic| {
            let letters = topic.groups.get_mut(&queue.group).map(|group| group.dead_letters(queue));
            letters.iter().flat_map(|letters| letters.from(first)).take(limit).cloned().collect()
        }))
    }

    async fn replay_dead_letters(&self, queue: &DeadLetterQueue, ids: &[String]) -> Result<u64> {
        let ids = ids.iter().map(|id| parse_id(id)).collect::<Result<Vec<_>>>()?;
        self.change(&queue.topic, |topic| {
            topic.groups.get_mut(&queue.group).map_or(Ok(0), |group| group.replay(queue, &ids))
        })
    }

    async fn delete_dead_letters(&self, queue: &DeadLetterQueue, ids: &[String]) -> Result<u64> {
        let ids = ids.iter().map(|id| parse_id(id)).collect::<Result<Vec<_>>>()?;
        Ok(self.look(&queue.topic, |topic| {
            let Some(group) = topic.groups.get_mut(&queue.group) else { return 0 };
            ids.iter().filter_map(|&id| group.dead_letters(queue).remove(id)).count() as u64
        }))
    }

    async fn stop_consumers(&self, topic: &str, group: Option<&str>, pattern: &str) -> Result<u64> {
        if !self.can(Ability::RemoteStop) {
            return Err(Ability::RemoteStop.missing_from(&self.name()));
        }
        let pattern = WildMatch::new(pattern);
        Ok(self.change(topic, |topic| {
            let groups = topic.groups.iter_mut().filter(|(name, _)| group.is_none_or(|group| group == *name));
            groups.map(|(_, group)| group.stop(&pattern)).sum()
        }))
    }
}

fn parse_id(id: &str) -> Result<u64> {
    id.parse()
        .map_err(|_| Error::invalid(format!("`{id}` is not an id; the memory broker's are whole numbers")))
}
