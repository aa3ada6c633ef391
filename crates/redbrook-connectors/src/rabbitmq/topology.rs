use lapin::ExchangeKind;
use lapin::types::{AMQPValue, FieldTable};

/// What a topic is. By default: a durable topic exchange, or the exchange that has the name already.
#[derive(Clone, Debug, Default)]
pub struct Exchange {
    pub(super) kind: ExchangeChoice,
    pub(super) is_transient: bool,
    pub(super) auto_deletes: bool,
    pub(super) arguments: Vec<(String, AMQPValue)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum ExchangeChoice {
    #[default]
    Any,
    Declared(ExchangeKind),
    Existing,
    None,
}

impl Exchange {
    /// Routes by patterns such as `eu.*.paid`.
    pub fn topic() -> Self {
        Self::of_kind(ExchangeKind::Topic)
    }

    /// Routes by the whole key.
    pub fn direct() -> Self {
        Self::of_kind(ExchangeKind::Direct)
    }

    /// Gives every message to every queue.
    pub fn fanout() -> Self {
        Self::of_kind(ExchangeKind::Fanout)
    }

    /// Routes by headers: see [`Queue::bind_with`].
    pub fn headers() -> Self {
        Self::of_kind(ExchangeKind::Headers)
    }

    /// Of any kind, such as a plugin's.
    pub fn of_kind(kind: ExchangeKind) -> Self {
        Self { kind: ExchangeChoice::Declared(kind), ..Self::default() }
    }

    /// One that must exist, and is not declared.
    pub fn existing() -> Self {
        Self { kind: ExchangeChoice::Existing, ..Self::default() }
    }

    /// No exchange: the topic is the name of a queue, which messages reach through the default exchange.
    pub fn none() -> Self {
        Self { kind: ExchangeChoice::None, ..Self::default() }
    }

    /// It does not outlive a restart of the broker.
    #[must_use]
    pub fn transient(self) -> Self {
        Self { is_transient: true, ..self }
    }

    /// It is deleted when its last queue is unbound.
    #[must_use]
    pub fn auto_delete(self) -> Self {
        Self { auto_deletes: true, ..self }
    }

    /// Adds an argument, such as `alternate-exchange`.
    #[must_use]
    pub fn argument(mut self, name: impl Into<String>, value: impl Into<AMQPValue>) -> Self {
        self.arguments.push((name.into(), value.into()));
        self
    }

    pub(super) fn has_settings(&self) -> bool {
        self.is_transient || self.auto_deletes || !self.arguments.is_empty()
    }
}

/// What a group is. By default: a durable classic queue named `TOPIC.GROUP`, or the queue that has that name already,
/// bound to get all of the topic's messages.
#[derive(Clone, Debug, Default)]
pub struct Queue {
    pub(super) kind: QueueChoice,
    pub(super) name: Option<String>,
    pub(super) auto_deletes: bool,
    pub(super) arguments: Vec<(String, AMQPValue)>,
    pub(super) bindings: Vec<(String, FieldTable)>,
    pub(super) retries: Option<Retries>,
    pub(super) rejects: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum QueueChoice {
    #[default]
    Any,
    Classic,
    Quorum,
    Exclusive,
    ServerNamed,
    Existing,
}

/// Where a message waits for its next attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Retries {
    /// In durable delay queues. This is the default, except for a queue that is exclusive.
    Durable,
    /// In delay queues that a restart of the broker removes, with their messages.
    Transient,
    /// With the consumer, unacknowledged. No delay queue is declared. The wait counts towards the prefetch and the
    /// broker's ack timeout, and attempts start again at 1 when the message changes hands.
    Held,
}

impl Queue {
    /// A durable classic queue.
    pub fn classic() -> Self {
        Self { kind: QueueChoice::Classic, ..Self::default() }
    }

    /// A replicated queue. Its delay queues and its dead letters are replicated too.
    pub fn quorum() -> Self {
        Self { kind: QueueChoice::Quorum, ..Self::default() }
    }

    /// One that only this connection can use, and that is deleted with it.
    pub fn exclusive() -> Self {
        Self { kind: QueueChoice::Exclusive, ..Self::default() }
    }

    /// An exclusive queue for each consumer, named by the broker, and deleted when the consumer ends.
    pub fn server_named() -> Self {
        Self { kind: QueueChoice::ServerNamed, ..Self::default() }
    }

    /// One that must exist, and is neither declared nor bound.
    pub fn existing(name: impl Into<String>) -> Self {
        Self { kind: QueueChoice::Existing, ..Self::default() }.named(name)
    }

    /// Names it, in place of `TOPIC.GROUP`.
    #[must_use]
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// It is deleted, with its messages, when its last consumer goes.
    #[must_use]
    pub fn auto_delete(self) -> Self {
        Self { auto_deletes: true, ..self }
    }

    /// Adds an argument, such as `x-max-priority`.
    #[must_use]
    pub fn argument(mut self, name: impl Into<String>, value: impl Into<AMQPValue>) -> Self {
        self.arguments.push((name.into(), value.into()));
        self
    }

    /// Binds it with this key or pattern, in place of `#`. Call it once for each. No binding is ever removed.
    #[must_use]
    pub fn bind(self, key: impl Into<String>) -> Self {
        self.bind_with(key, FieldTable::default())
    }

    /// [`bind`](Self::bind), with the arguments that a headers exchange matches.
    #[must_use]
    pub fn bind_with(mut self, key: impl Into<String>, arguments: FieldTable) -> Self {
        self.bindings.push((key.into(), arguments));
        self
    }

    /// Where its messages wait for their next attempt.
    #[must_use]
    pub fn retries(self, retries: Retries) -> Self {
        Self { retries: Some(retries), ..self }
    }

    /// A message that is given up is rejected without requeue, and no dead letter is written. The broker passes it to
    /// the queue's own dead-letter exchange, **or drops it** if there is none.
    #[must_use]
    pub fn reject_dead_letters(self) -> Self {
        Self { rejects: true, ..self }
    }

    pub(super) fn is_exclusive(&self) -> bool {
        matches!(self.kind, QueueChoice::Exclusive | QueueChoice::ServerNamed)
    }

    pub(super) fn retry_place(&self) -> Retries {
        self.retries.unwrap_or(if self.is_exclusive() { Retries::Transient } else { Retries::Durable })
    }
}
