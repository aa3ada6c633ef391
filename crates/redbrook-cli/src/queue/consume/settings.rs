//! The flags that set a consumer up.

use std::time::Duration;

use clap::{Args, ValueEnum};
use redbrook::job::parse_duration;
use redbrook::queue::{Backoff, Broker, Consumer, DeadLetterPolicy, Order, Start, Topic};

use crate::exit::Failure;
use crate::queue::start;

const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

#[derive(Args)]
pub(super) struct Settings {
    /// The topic. Any more have a lower priority, each than the one before
    #[arg(value_name = "TOPIC", required = true)]
    pub(super) topics: Vec<String>,
    /// The group. Each group gets every message, and its consumers share them
    #[arg(long, value_name = "G")]
    pub(super) group: String,
    /// Where a new group starts: beginning, end, or after an id [default: the earliest message]
    #[arg(long, value_name = "PLACE", value_parser = start)]
    start: Option<Start>,
    /// Exit once the group has nothing unread, pending or waiting for a retry
    #[arg(long)]
    pub(super) until_empty: bool,
    /// How many messages are handled at once
    #[arg(long, value_name = "N", default_value_t = 1)]
    concurrency: usize,
    /// The most messages to hold of each topic [default: follows the handler's speed]
    #[arg(long, value_name = "N")]
    prefetch: Option<usize>,
    /// Which messages wait for one another, through retries and across the group
    #[arg(long, value_name = "BY")]
    order: Option<OrderBy>,
    /// Give a waiting message of lower priority a turn after this many of a topic
    #[arg(long, value_name = "N")]
    weight: Option<u32>,
    /// Its name in the group. Restarted under it, it first takes what it left [default: a unique one]
    #[arg(long, value_name = "NAME")]
    name: Option<String>,
    /// How long a consumer may be silent before others take its messages [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    claim_after: Option<Duration>,
    /// How long running handlers have after a signal
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "30s")]
    stop_deadline: Duration,

    /// End an attempt that takes longer, and retry [default: 5m with --http, none with --exec]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, help_heading = "Retries")]
    pub(super) timeout: Option<Duration>,
    /// How many attempts a message gets before it goes to the dead letters
    #[arg(long, value_name = "N", default_value_t = 10, help_heading = "Retries")]
    max_attempts: u32,
    /// The first wait. It doubles after each attempt, and jitter takes off up to a half
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "1s", help_heading = "Retries")]
    backoff: Duration,
    /// The longest wait [default: 1m, or --backoff if that is longer]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, help_heading = "Retries")]
    max_backoff: Option<Duration>,

    /// The stream, queue or topic that takes them [default: the group's own]
    #[arg(long, value_name = "NAME", help_heading = "Dead letters")]
    dead_letters: Option<String>,
    /// Keep about this many
    #[arg(long, value_name = "N", help_heading = "Dead letters")]
    dead_letters_max_len: Option<u64>,
    /// Keep them for about this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, help_heading = "Dead letters")]
    dead_letters_max_age: Option<Duration>,
    /// Leave their payloads out. They then cannot be replayed
    #[arg(long, help_heading = "Dead letters")]
    dead_letters_omit_payload: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum OrderBy {
    Key,
    Partition,
}

impl Settings {
    /// The consumer checks the values when it runs.
    pub(super) fn consumer(&self, broker: Broker) -> Result<Consumer, Failure> {
        if self.weight.is_some() && self.topics.len() == 1 {
            return Err(Failure::usage(
                "--weight shares turns among topics; name more than one, or leave it out",
            ));
        }
        let topic = |place: usize| match self.weight.filter(|_| place + 1 < self.topics.len()) {
            Some(weight) => Topic::new(&self.topics[place]).weight(weight),
            None => Topic::new(&self.topics[place]),
        };
        let first = Consumer::new(broker, topic(0), &self.group);
        let longest = self.max_backoff.unwrap_or(self.backoff.max(LONGEST_BACKOFF));
        let mut consumer = (1..self.topics.len())
            .map(topic)
            .fold(first, Consumer::then)
            .concurrency(self.concurrency)
            .order(self.order())
            .stop_deadline(self.stop_deadline)
            .retry(Backoff::exponential().between(self.backoff, longest).attempts(self.max_attempts))
            .dead_letters(self.dead_letter_policy());
        consumer = self.start.clone().into_iter().fold(consumer, Consumer::start);
        consumer = self.prefetch.into_iter().fold(consumer, Consumer::prefetch);
        consumer = self.name.iter().fold(consumer, Consumer::name);
        consumer = self.claim_after.into_iter().fold(consumer, Consumer::claim_after);
        consumer = self.timeout.into_iter().fold(consumer, Consumer::timeout);
        Ok(if self.until_empty { consumer.until_empty() } else { consumer })
    }

    fn order(&self) -> Order {
        match self.order {
            None => Order::Any,
            Some(OrderBy::Key) => Order::Key,
            Some(OrderBy::Partition) => Order::Partition,
        }
    }

    fn dead_letter_policy(&self) -> DeadLetterPolicy {
        let mut policy = DeadLetterPolicy::default();
        policy.destination.clone_from(&self.dead_letters);
        policy.omit_payload = self.dead_letters_omit_payload;
        (policy.max_len, policy.max_age) = (self.dead_letters_max_len, self.dead_letters_max_age);
        policy
    }
}
