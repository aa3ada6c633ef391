use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use redbrook_core::broker::{Ability, Broker};
use redbrook_core::{Backoff, Error, ErrorKind, Outgoing, Published, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout_at};

use crate::{RECONNECT, later};

const BATCH_MESSAGES: usize = 1000;
const BATCH_BYTES: usize = 4 << 20;
/// What may wait for the batch in flight.
const QUEUE_MESSAGES: usize = 4 * BATCH_MESSAGES;
const QUEUE_BYTES: usize = 32 << 20;

/// Publishes messages to one topic, in the order given. Clones share one queue.
///
/// One batch is with the broker at a time, and the next gathers meanwhile. So a lone message goes at once, and many go
/// in bulk. When 4,000 messages or 32 MB are waiting, callers wait too.
///
/// ```
/// # use redbrook_core::Message;
/// # use redbrook_queue::{MemoryBroker, Producer};
/// # #[tokio::main] async fn main() -> redbrook_core::Result<()> {
/// let orders = Producer::new(MemoryBroker::new(), "orders");
/// let published = orders.send(Message::json(&[1, 2])?.with_key("ann").dedupe("order-17")).await?;
/// assert!(!published.duplicate);
///
/// for number in 0..10_000 {
///     orders.enqueue(Message::new(number.to_string())).await?;
/// }
/// orders.flush().await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Producer {
    target: Target,
    room: Arc<Semaphore>,
    queue: Arc<OnceLock<mpsc::Sender<Request>>>,
}

#[derive(Clone)]
struct Target {
    broker: Arc<dyn Broker>,
    topic: Arc<str>,
    linger: Duration,
    backoff: Backoff,
}

enum Request {
    Publish(Outgoing, Waiter),
    Flush(oneshot::Sender<Result<()>>),
}

struct Waiter {
    reply: oneshot::Sender<Result<Published>>,
    /// Whether the next flush reports its failure.
    enqueued: bool,
    _room: OwnedSemaphorePermit,
}

impl Producer {
    /// A producer for `topic`, which is made if it is missing.
    pub fn new(broker: impl Broker, topic: impl Into<String>) -> Self {
        let (broker, topic) = (Arc::new(broker), topic.into().into());
        Self::to(Target { broker, topic, linger: Duration::ZERO, backoff: RECONNECT })
    }

    /// Lets a batch that is not full wait this long for more messages. By default it does not wait.
    #[must_use]
    pub fn linger(self, linger: Duration) -> Self {
        Self::to(Target { linger, ..self.target })
    }

    /// How a message with a [dedupe id](Outgoing::dedupe) is resent while the broker is unavailable. The default is ten
    /// attempts in about eight seconds. Other messages are never resent, since that could add them twice.
    #[must_use]
    pub fn retry(self, backoff: Backoff) -> Self {
        Self::to(Target { backoff, ..self.target })
    }

    fn to(target: Target) -> Self {
        Self { target, room: Arc::new(Semaphore::new(QUEUE_BYTES)), queue: Arc::default() }
    }

    /// Publishes one message, and waits until the broker has it. After an
    /// [`Unavailable`](ErrorKind::Unavailable) error, it may or may not have been added.
    pub async fn send(&self, message: impl Into<Outgoing>) -> Result<Published> {
        self.submit(message.into(), false).await?.await
    }

    /// Queues a message, and waits only for room in the queue. Await the [`Confirmation`], or drop it and
    /// [`flush`](Self::flush) later. What is queued when the program ends is not sent.
    pub async fn enqueue(&self, message: impl Into<Outgoing>) -> Result<Confirmation> {
        self.submit(message.into(), true).await
    }

    /// Waits for all that is queued. Fails if any message that was [enqueued](Self::enqueue) since the last flush did.
    pub async fn flush(&self) -> Result<()> {
        let (reply, flushed) = oneshot::channel();
        self.queue().send(Request::Flush(reply)).await.map_err(|_| ended())?;
        flushed.await.map_err(|_| ended())?
    }

    async fn submit(&self, message: Outgoing, enqueued: bool) -> Result<Confirmation> {
        self.target.check(&message).map_err(|error| self.target.place(error))?;
        let size = message.message.size().min(QUEUE_BYTES) as u32;
        let room = Arc::clone(&self.room).acquire_many_owned(size).await.map_err(|_| ended())?;
        let (reply, confirmation) = oneshot::channel();
        let waiter = Waiter { reply, enqueued, _room: room };
        self.queue().send(Request::Publish(message, waiter)).await.map_err(|_| ended())?;
        Ok(Confirmation(confirmation))
    }

    /// Its task starts with the first message, and ends when every clone is dropped and the queue is empty.
    fn queue(&self) -> &mpsc::Sender<Request> {
        self.queue.get_or_init(|| {
            let (sender, requests) = mpsc::channel(QUEUE_MESSAGES);
            tokio::spawn(self.target.clone().serve(requests));
            sender
        })
    }
}

impl std::fmt::Debug for Producer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Target { broker, topic, .. } = &self.target;
        f.debug_struct("Producer")
            .field("broker", &broker.name())
            .field("topic", topic)
            .finish_non_exhaustive()
    }
}

/// Completes when the broker has an [enqueued](Producer::enqueue) message. Dropping it cancels nothing.
#[derive(Debug)]
pub struct Confirmation(oneshot::Receiver<Result<Published>>);

impl Future for Confirmation {
    type Output = Result<Published>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll_unpin(context).map(|reply| reply.map_err(|_| ended())?)
    }
}

fn ended() -> Error {
    Error::failed("the producer's task has ended, by a panic or with its runtime; make a new producer")
}

impl Target {
    fn check(&self, outgoing: &Outgoing) -> Result<()> {
        if self.topic.is_empty() {
            return Err(Error::invalid("the topic has an empty name; give it one"));
        }
        if outgoing.dedupe_id.as_deref() == Some("") {
            return Err(Error::invalid("a dedupe id is empty; give one that only this message has"));
        }
        let needs = [
            (outgoing.due.is_some(), Ability::Delay),
            (outgoing.dedupe_id.is_some(), Ability::Dedupe),
            (outgoing.message.payload.is_none(), Ability::Tombstones),
        ];
        match needs.into_iter().find(|&(needed, ability)| needed && !self.broker.can(ability)) {
            Some((_, ability)) => Err(ability.missing_from(&self.broker.name())),
            None => self.backoff.check(),
        }
    }

    fn place(&self, error: Error) -> Error {
        error.at(format_args!("publishing to `{}`", self.topic))
    }

    async fn serve(self, mut requests: mpsc::Receiver<Request>) {
        let mut unreported: Option<(u64, Error)> = None;
        while let Some(first) = requests.recv().await {
            let (messages, waiters, flush) = self.gather(first, &mut requests).await;
            let mut unheard = Vec::new();
            for (result, waiter) in self.publish(&messages).await.into_iter().zip(waiters) {
                let result = result.map_err(|error| self.place(error));
                if let (Err(error), true) = (&result, waiter.enqueued) {
                    unreported.get_or_insert_with(|| (0, error.clone())).0 += 1;
                }
                if let Err(Err(error)) = waiter.reply.send(result) {
                    unheard.push(error);
                }
            }
            if let Some(error) = unheard.first() {
                tracing::error!(
                    count = unheard.len(),
                    "messages that nobody waits for were not confirmed: {error}"
                );
            }
            if let Some(flush) = flush {
                let failure = |(count, error): (u64, Error)| {
                    Err(Error::new(error.kind(), format!("{error} (messages not confirmed: {count})")))
                };
                if flush.send(unreported.clone().map_or(Ok(()), failure)).is_ok() {
                    unreported = None;
                }
            }
        }
    }

    /// A batch, and the flush that ended it.
    async fn gather(
        &self,
        first: Request,
        requests: &mut mpsc::Receiver<Request>,
    ) -> (Vec<Outgoing>, Vec<Waiter>, Option<oneshot::Sender<Result<()>>>) {
        let (mut messages, mut waiters, mut bytes) = (Vec::new(), Vec::new(), 0);
        let due = later(Instant::now(), self.linger);
        let mut next = Some(first);
        while let Some(request) = next {
            let (message, waiter) = match request {
                Request::Publish(message, waiter) => (message, waiter),
                Request::Flush(flush) => return (messages, waiters, Some(flush)),
            };
            bytes += message.message.size();
            messages.push(message);
            waiters.push(waiter);
            if messages.len() >= BATCH_MESSAGES || bytes >= BATCH_BYTES {
                break;
            }
            next = requests.try_recv().ok();
            if next.is_none() && !self.linger.is_zero() {
                next = timeout_at(due, requests.recv()).await.ok().flatten();
            }
        }
        (messages, waiters, None)
    }

    async fn publish(&self, messages: &[Outgoing]) -> Vec<Result<Published>> {
        let mut results = self.publish_once(messages).await;
        for failures in 1.. {
            let safe_to_resend = |&place: &usize| {
                messages[place].dedupe_id.is_some()
                    && results[place].as_ref().is_err_and(|error| error.kind() == ErrorKind::Unavailable)
            };
            let places: Vec<_> = (0..messages.len()).filter(safe_to_resend).collect();
            let Some(wait) = self.backoff.after(failures).filter(|_| !places.is_empty()) else { break };
            sleep(wait).await;
            let again: Vec<_> = places.iter().map(|&place| messages[place].clone()).collect();
            for (result, place) in self.publish_once(&again).await.into_iter().zip(places) {
                results[place] = result;
            }
        }
        results
    }

    async fn publish_once(&self, messages: &[Outgoing]) -> Vec<Result<Published>> {
        if messages.is_empty() {
            return Vec::new();
        }
        let mut results = self.broker.publish(&self.topic, messages).await;
        results.resize_with(messages.len(), || Err(Error::failed("the broker gave no result for a message")));
        results
    }
}
