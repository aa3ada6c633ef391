use std::fmt::Debug;
use std::ops::Range;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use redbrook_core::broker::{
    Ability, Broker, DeadLetterQueue, DeadMessage, Delivery, Membership, Subscription,
};
use redbrook_core::{Backoff, ErrorKind, Message, Outgoing, Result};
use redbrook_queue::{Consumer, Json, Producer, Received};

use crate::{PATIENCE, eventually};

/// Short enough to wait for, and long enough for a loaded machine.
pub(super) const CLAIM_AFTER: Duration = Duration::from_secs(1);
pub(super) const GROUP: &str = "workers";

type Partitioner = Box<dyn Fn(String, u32) -> Pin<Box<dyn Future<Output = ()> + Send>> + Send + Sync>;

/// A broker under test.
pub struct Rig {
    pub(super) broker: Arc<dyn Broker>,
    partitioner: Option<Partitioner>,
}

impl Rig {
    /// For a broker whose topics have no partitions.
    pub fn new(broker: impl Broker) -> Self {
        Self { broker: Arc::new(broker), partitioner: None }
    }

    /// `create` makes a topic with so many partitions. It is called for every topic, before any other use.
    #[must_use]
    pub fn partitioned_by<F>(self, create: impl Fn(String, u32) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        Self { partitioner: Some(Box::new(move |topic, count| Box::pin(create(topic, count)))), ..self }
    }

    /// A new topic, with the given groups.
    pub(super) async fn topic(&self, partitions: u32, groups: &[&str]) -> String {
        let topic = format!("topic-{:016x}", fastrand::u64(..));
        if let Some(create) = &self.partitioner {
            create(topic.clone(), partitions).await;
        }
        // A broker with no history keeps messages only for the groups that it knows.
        for group in groups.iter().filter(|_| !self.can(Ability::History)) {
            let founder = Membership::new(&topic, *group, "founder");
            self.broker.subscribe(&founder).await.unwrap().close().await.unwrap();
        }
        topic
    }

    /// A new topic with one partition and one group, that holds the numbers below `count`.
    pub(super) async fn topic_of(&self, count: u32) -> String {
        let topic = self.topic(1, &[GROUP]).await;
        self.send_numbers(&topic, 0..count).await;
        topic
    }

    pub(super) fn can(&self, ability: Ability) -> bool {
        self.broker.can(ability)
    }

    pub(super) fn producer(&self, topic: &str) -> Producer {
        Producer::new(Arc::clone(&self.broker), topic)
    }

    pub(super) async fn send(&self, topic: &str, messages: impl IntoIterator<Item: Into<Outgoing>>) {
        let producer = self.producer(topic);
        for message in messages {
            producer.enqueue(message).await.unwrap();
        }
        producer.flush().await.unwrap();
    }

    pub(super) async fn send_numbers(&self, topic: &str, numbers: Range<u32>) {
        self.send(topic, numbers.map(|number| Message::new(number.to_string()))).await;
    }

    /// With three attempts, close together.
    pub(super) fn consumer(&self, topic: &str, group: &str) -> Consumer {
        let backoff = Backoff::fixed(Duration::from_millis(20)).attempts(3);
        Consumer::new(Arc::clone(&self.broker), topic, group).retry(backoff)
    }

    /// A consumer in [`GROUP`] whose death is noticed soon.
    pub(super) fn mortal(&self, topic: &str) -> Consumer {
        let consumer = self.consumer(topic, GROUP);
        if self.can(Ability::ClaimAfter) { consumer.claim_after(CLAIM_AFTER) } else { consumer }
    }

    /// Handles all that `consumer` has left, and gives each number with its attempt, sorted.
    pub(super) async fn drain(&self, consumer: Consumer) -> Vec<(u32, u32)> {
        let seen = Log::default();
        let handler =
            async |Json(number): Json<u32>, message: Received| seen.push((number, message.attempt()));
        consumer.until_empty().run(handler).await.unwrap();
        seen.sorted()
    }

    pub(super) async fn dead(&self, topic: &str, group: &str) -> Vec<DeadMessage> {
        self.broker.dead_letters(&DeadLetterQueue::new(topic, group), None, 1000).await.unwrap()
    }

    pub(super) async fn subscribe(&self, topic: &str) -> Box<dyn Subscription> {
        self.broker.subscribe(&Membership::new(topic, GROUP, "by-hand")).await.unwrap()
    }

    /// Whether the broker lacks `ability`, in which case `asking` for it must be refused.
    pub(super) async fn refuses<T: Debug>(
        &self,
        ability: Ability,
        asking: impl Future<Output = Result<T>>,
    ) -> bool {
        if !self.can(ability) {
            let error = asking.await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
            assert!(error.to_string().contains(&self.broker.name()), "{error}");
        }
        !self.can(ability)
    }

    /// [`refuses`](Self::refuses), for a consumer's setting.
    pub(super) async fn refuses_to_run(&self, ability: Ability, consumer: Consumer) -> bool {
        self.refuses(ability, consumer.until_empty().run(async |_: Received| ())).await
    }
}

/// Fetches until it has exactly `count` messages.
pub(super) async fn fetch(subscription: &dyn Subscription, count: usize) -> Vec<Arc<Delivery>> {
    let mut deliveries = Vec::new();
    while deliveries.len() < count {
        let limit = count - deliveries.len();
        let fetched = subscription.fetch(limit, Duration::from_millis(200)).await.unwrap();
        assert!(fetched.deliveries.len() <= limit, "{} for a limit of {limit}", fetched.deliveries.len());
        deliveries.extend(fetched.deliveries);
    }
    deliveries
}

/// `numbers`, each at its first attempt.
pub(super) fn firsts(numbers: Range<u32>) -> Vec<(u32, u32)> {
    numbers.map(|number| (number, 1)).collect()
}

/// Runs `running` until `moment` comes, and then drops it.
pub(super) async fn crash(running: impl Future<Output: Debug>, moment: impl Future) {
    tokio::select! {
        ended = running => panic!("the consumer ended before its crash: {ended:?}"),
        _ = moment => {}
    }
}

/// Awaits `future`, and panics if that takes twice [`PATIENCE`], which leaves a wait inside it time to say what for.
pub async fn patiently<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(2 * PATIENCE, Box::pin(future)).await.expect("the scenario did not end")
}

/// A scenario's name, and how to start it.
type Scenario = (&'static str, fn() -> Pin<Box<dyn Future<Output = ()>>>);

/// Runs `count` scenarios at a time, each [`patiently`] and with a runtime of its own. Panics with the names of those
/// that failed.
pub fn side_by_side(count: usize, scenarios: &[Scenario]) {
    let (waiting, failed) = (Mutex::new(scenarios.iter()), Log::default());
    let next = || waiting.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..count.min(scenarios.len()) {
            scope.spawn(|| {
                while let Some(&(name, start)) = next() {
                    let run = move || tokio::runtime::Runtime::new().unwrap().block_on(patiently(start()));
                    if std::thread::Builder::new().name(name.into()).spawn(run).unwrap().join().is_err() {
                        failed.push(name);
                    }
                }
            });
        }
    });
    assert!(failed.all().is_empty(), "these scenarios failed: {:?}", failed.sorted());
}

/// What handlers saw, in order.
#[derive(Debug)]
pub struct Log<T>(Mutex<Vec<T>>);

impl<T> Default for Log<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> Log<T> {
    /// Adds to the end.
    pub fn push(&self, item: T) {
        self.0.lock().unwrap().push(item);
    }

    /// All of it.
    pub fn all(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }

    /// All of it, sorted.
    pub fn sorted(&self) -> Vec<T>
    where
        T: Ord,
    {
        let mut items = self.all();
        items.sort();
        items
    }

    /// Waits until it has at least `count` items.
    pub async fn reaches(&self, count: usize) {
        eventually(&format!("{count} calls of the handler"), async || self.0.lock().unwrap().len() >= count)
            .await;
    }
}
