use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use redbrook_core::broker::{
    Ability, Broker, DeadLetterQueue, DeadMessage, Delivery, Fetched, Membership, Notice, Settlement,
    Subscription,
};
use redbrook_core::{Backoff, Error, Message, Outgoing, Published, Result};
use redbrook_queue::{Consumer, MemoryBroker};
use tokio::time::sleep;

pub(crate) const TOPIC: &str = "orders";
pub(crate) const GROUP: &str = "mailer";

pub(crate) const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub(crate) const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// The memory broker, behind faults that a test switches on and off.
#[derive(Clone, Default)]
pub(crate) struct Flaky {
    pub(crate) memory: MemoryBroker,
    faults: Arc<Mutex<Faults>>,
}

#[derive(Default)]
pub(crate) struct Faults {
    /// Every call fails with this, and does nothing.
    pub(crate) outage: Option<Error>,
    /// The same, for settling only.
    pub(crate) refusal: Option<Error>,
    /// So many of the next publishes and settlements take effect, but their replies are lost.
    pub(crate) lost_replies: u32,
    /// How long each call takes to arrive.
    pub(crate) latency: Duration,
    /// If set, each fetch and settlement yields once. It counts those that have yet to go on.
    pub(crate) halfway: Option<u32>,
    /// For the next fetch, in place of what the memory broker has.
    pub(crate) fetched: Option<Fetched>,
    /// The size of each fetch that found something, each settlement and each publish.
    pub(crate) fetches: Vec<usize>,
    pub(crate) settlements: Vec<usize>,
    pub(crate) publishes: Vec<usize>,
}

impl Flaky {
    /// With `numbers` in [`TOPIC`].
    pub(crate) async fn with(numbers: Range<u32>) -> Self {
        let broker = Self::default();
        broker.add(TOPIC, numbers).await;
        broker
    }

    /// The same messages, over a connection with faults of its own.
    pub(crate) fn beside(&self) -> Self {
        Self { memory: self.memory.clone(), faults: Arc::default() }
    }

    pub(crate) fn faults(&self) -> MutexGuard<'_, Faults> {
        self.faults.lock().unwrap()
    }

    pub(crate) async fn add(&self, topic: &str, numbers: Range<u32>) {
        self.add_messages(topic, numbers.map(|number| Message::new(number.to_string()))).await;
    }

    pub(crate) async fn add_messages(&self, topic: &str, messages: impl IntoIterator<Item = Message>) {
        let messages: Vec<Outgoing> = messages.into_iter().map(Into::into).collect();
        assert!(self.memory.publish(topic, &messages).await.iter().all(Result::is_ok));
    }

    /// With three attempts, a second apart.
    pub(crate) fn consumer(&self) -> Consumer {
        Consumer::new(self.clone(), TOPIC, GROUP).retry(Backoff::fixed(secs(1)).attempts(3))
    }

    /// The attempts and the cause of each dead letter.
    pub(crate) async fn dead(&self) -> Vec<(u32, String)> {
        let letters = self.memory.dead_letters(&DeadLetterQueue::new(TOPIC, GROUP), None, usize::MAX).await;
        letters.unwrap().into_iter().map(|letter| (letter.attempts, letter.cause)).collect()
    }

    async fn reach(&self) -> Result<()> {
        let latency = self.faults().latency;
        if !latency.is_zero() {
            sleep(latency).await;
        }
        self.faults().outage.clone().map_or(Ok(()), Err)
    }

    async fn stop_halfway(&self) {
        if self.faults().halfway.as_mut().map(|count| *count += 1).is_some() {
            tokio::task::yield_now().await;
            self.faults().halfway.iter_mut().for_each(|count| *count -= 1);
        }
    }

    fn reply(&self) -> Result<()> {
        let mut faults = self.faults();
        let Some(left) = faults.lost_replies.checked_sub(1) else { return Ok(()) };
        faults.lost_replies = left;
        Err(Error::unavailable("the reply was lost"))
    }
}

#[async_trait]
impl Broker for Flaky {
    fn name(&self) -> String {
        self.memory.name()
    }

    fn can(&self, ability: Ability) -> bool {
        self.memory.can(ability)
    }

    async fn publish(&self, topic: &str, messages: &[Outgoing]) -> Vec<Result<Published>> {
        self.faults().publishes.push(messages.len());
        let published = async {
            self.reach().await?;
            let results = self.memory.publish(topic, messages).await;
            self.reply().map(|()| results)
        };
        published.await.unwrap_or_else(|error| vec![Err(error); messages.len()])
    }

    async fn subscribe(&self, membership: &Membership) -> Result<Box<dyn Subscription>> {
        self.reach().await?;
        Ok(Box::new(FlakySubscription(self.clone(), self.memory.subscribe(membership).await?)))
    }

    async fn dead_letters(
        &self,
        queue: &DeadLetterQueue,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<DeadMessage>> {
        self.memory.dead_letters(queue, after, limit).await
    }

    async fn replay_dead_letters(&self, queue: &DeadLetterQueue, ids: &[String]) -> Result<u64> {
        self.memory.replay_dead_letters(queue, ids).await
    }

    async fn delete_dead_letters(&self, queue: &DeadLetterQueue, ids: &[String]) -> Result<u64> {
        self.memory.delete_dead_letters(queue, ids).await
    }
}

struct FlakySubscription(Flaky, Box<dyn Subscription>);

#[async_trait]
impl Subscription for FlakySubscription {
    async fn fetch(&self, limit: usize, wait: Duration) -> Result<Fetched> {
        self.0.stop_halfway().await;
        self.0.reach().await?;
        if let Some(fetched) = self.0.faults().fetched.take() {
            return Ok(fetched);
        }
        // A short wait, so that an outage soon keeps the memory broker from hearing of this consumer.
        let fetched = self.1.fetch(limit, wait.min(ms(100))).await?;
        self.0.faults().fetches.extend(Some(fetched.deliveries.len()).filter(|&count| count > 0));
        Ok(fetched)
    }

    async fn interrupt(&self) {
        self.1.interrupt().await;
    }

    async fn extend(&self, held: &[Arc<Delivery>]) -> Result<Vec<Notice>> {
        self.0.reach().await?;
        self.1.extend(held).await
    }

    async fn settle(&self, settlements: &[Settlement]) -> Result<()> {
        self.0.stop_halfway().await;
        self.0.reach().await?;
        self.0.faults().refusal.clone().map_or(Ok(()), Err)?;
        self.0.faults().settlements.push(settlements.len());
        self.1.settle(settlements).await?;
        self.0.reply()
    }

    async fn is_empty(&self) -> Result<bool> {
        self.0.reach().await?;
        self.1.is_empty().await
    }

    async fn close(&self) -> Result<()> {
        self.0.reach().await?;
        self.1.close().await
    }
}
