use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use redbrook_client::{FromRedisValue, Value};
use redbrook_core::Message;
use redbrook_core::broker::{
    Broker, DeadLetterQueue, DeadMessage, Delivery, Membership, Settlement, Subscription, Verdict,
};
use redbrook_queue::{Consumer, Json, Producer};
use redbrook_redis::queue::{Group, Topic};
use redbrook_redis::{Redis, RedisBroker};
use redbrook_testkit::Server;
use redbrook_testkit::brokers::{Log, patiently};

use crate::support::persist;

pub(super) const TOPIC: &str = "orders";
pub(super) const GROUP: &str = "workers";
pub(super) const SHORT: Duration = Duration::from_millis(300);

pub(super) type Held = Vec<Arc<Delivery>>;

/// The topic [`TOPIC`] on a server of its own.
pub(super) struct Orders {
    pub(super) server: Server,
    pub(super) broker: RedisBroker,
    pub(super) topic: Topic,
    pub(super) group: Group,
}

impl Orders {
    pub(super) fn new() -> Self {
        Self::on(Server::start())
    }

    pub(super) fn on(server: Server) -> Self {
        let broker = broker(&server.url());
        let topic = broker.topic(TOPIC);
        Self { server, broker, group: topic.group(GROUP), topic }
    }

    pub(super) async fn with(count: u32) -> Self {
        let orders = Self::new();
        orders.send(0..count).await;
        orders
    }

    pub(super) async fn partition(&self, count: u32) {
        self.topic.configure(|settings| settings.partitions = Some(count)).await.unwrap();
    }

    pub(super) async fn send(&self, numbers: Range<u32>) {
        let producer = Producer::new(self.broker.clone(), TOPIC);
        for number in numbers {
            producer.enqueue(Message::new(number.to_string())).await.unwrap();
        }
        producer.flush().await.unwrap();
    }

    pub(super) fn consumer(&self, group: &str) -> Consumer {
        Consumer::new(self.broker.clone(), TOPIC, group)
    }

    /// Handles all that `group` has left, and gives the numbers, sorted.
    pub(super) async fn drain(&self, group: &str) -> Vec<u32> {
        let seen = Log::default();
        let running =
            self.consumer(group).until_empty().run(async |Json(number): Json<u32>| seen.push(number));
        patiently(running).await.unwrap();
        seen.sorted()
    }

    pub(super) async fn join(&self, membership: &Membership) -> Box<dyn Subscription> {
        self.broker.subscribe(membership).await.unwrap()
    }

    pub(super) async fn dead(&self) -> Vec<DeadMessage> {
        self.broker.dead_letters(&DeadLetterQueue::new(TOPIC, GROUP), None, 1000).await.unwrap()
    }

    /// Makes it look as if `consumer` had been silent for too long.
    pub(super) fn expire(&self, consumer: &str) {
        let members = "rb:{orders}:queue:orders:group:workers:members";
        let stored: String = self.server.query(&["HGET", members, consumer]);
        let mut member: serde_json::Value = serde_json::from_str(&stored).unwrap();
        member["expires"] = 1.into();
        self.server.query::<()>(&["HSET", members, consumer, &member.to_string()]);
    }

    pub(super) fn length(&self) -> u64 {
        self.server.query(&["XLEN", TOPIC])
    }

    /// A field of each item of an `XINFO` list.
    pub(super) fn info<T: FromRedisValue>(&self, what: &[&str], field: &str) -> Vec<T> {
        let items: Vec<HashMap<String, Value>> = self.server.query(&[&["XINFO"], what].concat());
        items.into_iter().map(|mut item| T::from_redis_value(item.remove(field).unwrap()).unwrap()).collect()
    }
}

pub(super) fn broker(url: &str) -> RedisBroker {
    Redis::new(url).unwrap().broker()
}

pub(super) fn member(name: &str) -> Membership {
    Membership::new(TOPIC, GROUP, name)
}

/// One that counts as dead soon after it falls silent.
pub(super) fn mortal(name: &str) -> Membership {
    let mut membership = member(name);
    membership.claim_after = Some(SHORT);
    membership
}

pub(super) fn ordered(mut membership: Membership) -> Membership {
    membership.ordered = true;
    membership
}

/// Fetches exactly `count` messages, through outages, and passes over notices.
pub(super) async fn fetch(subscription: &dyn Subscription, count: usize) -> Held {
    let mut held = Vec::new();
    patiently(async {
        while held.len() < count {
            let fetched = persist(async || subscription.fetch(count - held.len(), SHORT).await).await;
            held.extend(fetched.deliveries);
        }
    })
    .await;
    held
}

pub(super) fn all(held: &[Arc<Delivery>], verdict: &Verdict) -> Vec<Settlement> {
    held.iter()
        .map(|delivery| Settlement { delivery: Arc::clone(delivery), verdict: verdict.clone() })
        .collect()
}

pub(super) fn given_up() -> Verdict {
    Verdict::DeadLetter { attempts: 1, cause: "bad".into() }
}

pub(super) fn retry_in(delay: Duration) -> Verdict {
    Verdict::Retry { attempt: 2, delay, cause: "busy".into() }
}

pub(super) fn number(delivery: &Delivery) -> u32 {
    serde_json::from_slice(delivery.message.payload.as_ref().unwrap()).unwrap()
}

pub(super) fn numbers(held: &[Arc<Delivery>]) -> Vec<u32> {
    held.iter().map(|delivery| number(delivery)).collect()
}
