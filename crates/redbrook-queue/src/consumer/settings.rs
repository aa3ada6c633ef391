use std::time::Duration;

use redbrook_core::broker::{Ability, Broker, DeadLetterPolicy, Membership, Start};
use redbrook_core::{Backoff, Error, Result};

use super::Topic;

/// The most that an adaptive prefetch holds: a fetch being acknowledged, one being handled, and the next.
const MOST_PREFETCHED: usize = 3000;

/// Which messages must wait for one another. One that waits for a retry keeps its turn.
///
/// Every consumer of a group must be ordered, or none. The broker gives each partition to one of them at a time, so
/// consumers beyond the number of partitions stand by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Order {
    /// None do.
    #[default]
    Any,
    /// Those with the same key. One without a key waits for nothing.
    Key,
    /// Those of the same partition.
    Partition,
}

/// What becomes of a message whose handler failed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnFailure {
    /// As [`Outcome::retry`](crate::Outcome::retry).
    #[default]
    Retry,
    /// As [`Outcome::reject`](crate::Outcome::reject).
    Reject,
    /// The failure is logged, and the message is acknowledged all the same.
    Ack,
    /// The message is given back, and the consumer stops with an error.
    Stop,
}

#[derive(Debug)]
pub(super) struct Settings {
    pub(super) topics: Vec<Topic>,
    pub(super) group: String,
    pub(super) name: String,
    pub(super) concurrency: usize,
    pub(super) prefetch: Option<usize>,
    pub(super) batch_size: usize,
    pub(super) batch_wait: Duration,
    pub(super) timeout: Option<Duration>,
    pub(super) backoff: Backoff,
    pub(super) on_error: OnFailure,
    pub(super) on_panic: OnFailure,
    pub(super) order: Order,
    pub(super) start: Option<Start>,
    pub(super) claim_after: Option<Duration>,
    pub(super) dead_letters: DeadLetterPolicy,
    pub(super) until_empty: bool,
    pub(super) stop_deadline: Duration,
}

impl Settings {
    pub(super) fn new(topic: Topic, group: String) -> Self {
        let host = gethostname::gethostname();
        Self {
            topics: vec![topic],
            group,
            name: format!("{}-{}-{:08x}", host.to_string_lossy(), std::process::id(), fastrand::u32(..)),
            concurrency: 1,
            prefetch: None,
            batch_size: 1,
            batch_wait: Duration::ZERO,
            timeout: None,
            backoff: Backoff::exponential(),
            on_error: OnFailure::Retry,
            on_panic: OnFailure::Retry,
            order: Order::Any,
            start: None,
            claim_after: None,
            dead_letters: DeadLetterPolicy::default(),
            until_empty: false,
            stop_deadline: Duration::from_secs(30),
        }
    }

    /// For the front of an error.
    pub(super) fn place(&self) -> String {
        let topics: Vec<_> = self.topics.iter().map(|topic| topic.name.as_str()).collect();
        format!("group `{}` of `{}`", self.group, topics.join("`, `"))
    }

    /// How many messages can be running at once.
    pub(super) fn capacity(&self) -> usize {
        self.concurrency.saturating_mul(self.batch_size)
    }

    pub(super) fn most_held(&self) -> usize {
        self.prefetch.unwrap_or(self.capacity().saturating_mul(2).max(MOST_PREFETCHED))
    }

    pub(super) fn membership(&self, topic: &Topic) -> Membership {
        let mut membership = Membership::new(&topic.name, &self.group, &self.name);
        membership.start = self.start.clone();
        membership.ordered = self.order != Order::Any;
        membership.prefetch = self.most_held();
        membership.adaptive = self.prefetch.is_none();
        membership.claim_after = self.claim_after;
        membership.dead_letters = self.dead_letters.clone();
        membership
    }

    pub(super) fn check(&self, broker: &dyn Broker, interruptible: bool) -> Result<()> {
        self.check_values()?;
        self.check_topics()?;
        if !interruptible && self.timeout.is_some() && self.order != Order::Any {
            return Err(Error::invalid(
                "a blocking handler goes on after a timeout, which would break the order; let it time itself out",
            ));
        }
        let DeadLetterPolicy { max_len, max_age, .. } = self.dead_letters;
        let needs = [
            (self.order != Order::Any, Ability::Order),
            (self.claim_after.is_some(), Ability::ClaimAfter),
            (self.start == Some(Start::Beginning), Ability::History),
            (matches!(self.start, Some(Start::After(_))), Ability::StartAfter),
            (max_len.is_some() || max_age.is_some(), Ability::DeadLetterRetention),
        ];
        match needs.into_iter().find(|&(needed, ability)| needed && !broker.can(ability)) {
            Some((_, ability)) => Err(ability.missing_from(&broker.name())),
            None => Ok(()),
        }
    }

    fn check_values(&self) -> Result<()> {
        let zeros = [
            ("the concurrency", self.concurrency == 0),
            ("the prefetch", self.prefetch == Some(0)),
            ("the timeout", self.timeout == Some(Duration::ZERO)),
            ("claim_after", self.claim_after == Some(Duration::ZERO)),
            ("the stop deadline", self.stop_deadline.is_zero()),
            ("the number of dead letters to keep", self.dead_letters.max_len == Some(0)),
            ("the time to keep dead letters", self.dead_letters.max_age == Some(Duration::ZERO)),
            ("a topic's weight", self.topics.iter().any(|topic| topic.weight == Some(0))),
        ];
        if let Some((what, _)) = zeros.iter().find(|(_, zero)| *zero) {
            return Err(Error::invalid(format!("{what} is 0; set it above zero, or leave it unset")));
        }
        let blanks = [
            ("the group", self.group.is_empty()),
            ("the consumer", self.name.is_empty()),
            ("a topic", self.topics.iter().any(|topic| topic.name.is_empty())),
            ("the destination of dead letters", self.dead_letters.destination.as_deref() == Some("")),
        ];
        if let Some((what, _)) = blanks.iter().find(|(_, blank)| *blank) {
            return Err(Error::invalid(format!("{what} has an empty name; give it one")));
        }
        let (prefetch, capacity) = (self.most_held(), self.capacity());
        if prefetch < capacity {
            return Err(Error::invalid(format!(
                "the prefetch is {prefetch}, but {capacity} messages are to run at once; raise it, or leave it unset"
            )));
        }
        self.backoff.check()
    }

    fn check_topics(&self) -> Result<()> {
        for (place, Topic { name, weight }) in self.topics.iter().enumerate() {
            let lower = &self.topics[place + 1..];
            let problem = if lower.iter().any(|other| other.name == *name) {
                "is named twice; name it once"
            } else if lower.is_empty() && weight.is_some() {
                "has a weight, but no topic follows it; put the weight on the more urgent topic"
            } else if self.dead_letters.destination.as_ref() == Some(name) {
                "would get its own dead letters; send them elsewhere"
            } else {
                continue;
            };
            return Err(Error::invalid(format!("the topic `{name}` {problem}")));
        }
        if self.topics.len() > 1 && matches!(self.start, Some(Start::After(_))) {
            return Err(Error::invalid(
                "an id is a start for one topic only; make each group by itself first",
            ));
        }
        Ok(())
    }
}
