//! One consumer of one queue, for the life of one channel. A delivery tag means nothing outside its line.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Deref;
use std::sync::{Arc, Mutex};

use futures_util::StreamExt;
use lapin::options::{
    BasicAckOptions, BasicCancelOptions, BasicConsumeOptions, BasicNackOptions, BasicQosOptions,
    BasicRejectOptions,
};
use lapin::protocol::constants::REPLY_SUCCESS;
use lapin::types::{FieldTable, ShortString};
use lapin::{Channel, Connection, Consumer};
use redbrook_core::broker::Delivery;
use redbrook_core::{Error, Result};
use tokio::runtime::Handle;
use tokio::sync::{Mutex as AsyncMutex, Notify};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until};

use super::declare::inspect;
use super::error::{ACCESS_REFUSED, Explain, PRECONDITION_FAILED, cause, code, explain};
use super::publisher::pipeline;
use super::{lock, wire};

/// A channel for several lines. Its lock also keeps each prefetch next to the consumer that it is meant for.
pub(super) type SharedChannel = Arc<AsyncMutex<Option<Channel>>>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Answer {
    Ack,
    Nack { requeue: bool },
    Reject { requeue: bool },
}

impl Answer {
    fn is_final(self) -> bool {
        !matches!(self, Self::Nack { requeue: true } | Self::Reject { requeue: true })
    }
}

pub(super) struct Line {
    pub(super) channel: Channel,
    pub(super) queue: ShortString,
    tag: ShortString,
    shared: Option<SharedChannel>,
    inbox: Mutex<Inbox>,
    changed: Notify,
    pump: AsyncMutex<Option<JoinHandle<()>>>,
    /// The tag and the pump of the consumer that [`park`](Self::park) leaves.
    placeholder: Mutex<Option<(ShortString, JoinHandle<()>)>>,
    /// Keeps one caller's answers from passing another's, which an ack of many would then cover.
    answering: AsyncMutex<()>,
}

#[derive(Default)]
struct Inbox {
    /// The prefetch bounds these.
    unread: VecDeque<lapin::message::Delivery>,
    unanswered: BTreeSet<u64>,
    /// Those of them that are to be acknowledged at a set time.
    deferred: BTreeMap<u64, Instant>,
    last_tag: u64,
    /// The last tag before the present consumer began.
    tag_before_start: u64,
    received: u32,
    /// The size of the latest payloads, as a moving average.
    usual_size: usize,
    /// Whether a message has shown that the queue counts returns, as only a quorum queue does.
    counts_returns: bool,
    /// Whether a [worn](wire::WORN) message has come since the last look.
    has_worn: bool,
    /// Whether the channel has given a tag to anyone else, so that each ack must name its own.
    has_gaps: bool,
    /// Whether a message was answered for good since the line last stopped consuming.
    has_loose_acks: bool,
    /// `None` while the line does not consume.
    prefetch: Option<u16>,
    failure: Option<Error>,
}

/// Closes its line when dropped, which gives back all that is unanswered.
pub(super) struct OpenLine {
    line: Arc<Line>,
    runtime: Handle,
}

impl OpenLine {
    pub(super) async fn new(
        connection: &Connection,
        shared: Option<SharedChannel>,
        queue: ShortString,
        tag: ShortString,
    ) -> Result<Self> {
        let own = SharedChannel::default();
        let channel = match &mut *shared.as_ref().unwrap_or(&own).lock().await {
            Some(channel) if channel.status().connected() => channel.clone(),
            slot => slot.insert(connection.create_channel().await.doing("open a channel")?).clone(),
        };
        let (inbox, changed, pump, placeholder, answering) = Default::default();
        let line = Line { channel, queue, tag, shared, inbox, changed, pump, placeholder, answering };
        Ok(Self { line: Arc::new(line), runtime: Handle::current() })
    }
}

impl Deref for OpenLine {
    type Target = Arc<Line>;

    fn deref(&self) -> &Arc<Line> {
        &self.line
    }
}

impl Drop for OpenLine {
    fn drop(&mut self) {
        let line = Arc::clone(&self.line);
        self.runtime.spawn(async move {
            if let Err(error) = line.close().await {
                tracing::debug!("the channel was lost before it was closed: {error}");
            }
        });
    }
}

impl Line {
    /// Consumes with this prefetch. AMQP fixes one for a consumer's life, so a change takes a new consumer.
    pub(super) async fn start(self: &Arc<Self>, prefetch: u16) -> Result<()> {
        let mut pump = self.pump.lock().await;
        self.cancel(&mut pump).await?;
        let consumer = self.consume(self.tag.clone(), prefetch).await?;
        {
            let mut inbox = lock(&self.inbox);
            (inbox.prefetch, inbox.tag_before_start) = (Some(prefetch), inbox.last_tag);
        }
        let line = Arc::clone(self);
        *pump = Some(tokio::spawn(async move {
            line.receive(consumer).await;
            if line.prefetch().is_some() {
                line.fail(Error::unavailable(format!("RabbitMQ cancelled the consumer of `{}`", line.queue)));
            }
            line.changed.notify_waiters();
        }));
        self.cancel_placeholder().await
    }

    /// Changes the prefetch, but only while it is used up. Then no message is on its way, which a cancel would send back
    /// to the queue, out of its order.
    pub(super) async fn restart_if_full(self: &Arc<Self>, prefetch: u16) -> Result<()> {
        {
            // An ack would let the broker send another.
            let (mut pump, _no_acks) = (self.pump.lock().await, self.answering.lock().await);
            let is_full = {
                let Inbox { unanswered, tag_before_start, prefetch, .. } = &mut *lock(&self.inbox);
                let held = unanswered.range(*tag_before_start + 1..).count();
                prefetch.take_if(|prefetch| held >= usize::from(*prefetch)).is_some()
            };
            let Some(pump) = pump.take_if(|_| is_full) else { return Ok(()) };
            self.check(self.channel.basic_cancel(self.tag.clone(), BasicCancelOptions::default()).await)?;
            pump.await.map_err(Error::failed)?;
        }
        self.start(prefetch).await
    }

    async fn consume(&self, tag: ShortString, prefetch: u16) -> Result<Consumer> {
        let _turn = match &self.shared {
            Some(shared) => Some(shared.lock().await),
            None => None,
        };
        self.check(self.channel.basic_qos(prefetch, BasicQosOptions::default()).await)?;
        let (queue, options) = (self.queue.clone(), BasicConsumeOptions::default());
        self.check(self.channel.basic_consume(queue, tag, options, FieldTable::default()).await)
    }

    /// Stops consuming. What has come stays unread.
    pub(super) async fn stop(&self) -> Result<()> {
        self.cancel(&mut *self.pump.lock().await).await?;
        self.cancel_placeholder().await
    }

    /// As [`stop`](Self::stop), for a queue that may be deleted with its last consumer. One stays until the next
    /// start, and is sent a single message.
    pub(super) async fn park(self: &Arc<Self>) -> Result<()> {
        let mut pump = self.pump.lock().await;
        if pump.is_some() && lock(&self.placeholder).is_none() {
            let consumer = self.consume(ShortString::default(), 1).await?;
            let (line, tag) = (Arc::clone(self), consumer.tag());
            *lock(&self.placeholder) = Some((tag, tokio::spawn(async move { line.receive(consumer).await })));
        }
        self.cancel(&mut pump).await
    }

    async fn cancel_placeholder(&self) -> Result<()> {
        let Some((tag, pump)) = lock(&self.placeholder).take() else { return Ok(()) };
        self.check(self.channel.basic_cancel(tag, BasicCancelOptions::default()).await)?;
        pump.await.map_err(Error::failed)
    }

    /// Acknowledges at `time`. Until then the messages come again if the channel is lost.
    pub(super) fn ack_at(self: &Arc<Self>, tags: impl Iterator<Item = u64>, time: Instant) {
        lock(&self.inbox).deferred.extend(tags.map(|tag| (tag, time)));
        let line = Arc::clone(self);
        tokio::spawn(async move {
            if let Err(error) = line.ack_due(time).await {
                tracing::debug!("the channel was lost before its deferred acks: {error}");
            }
        });
    }

    /// Returns when all deferred acks are sent.
    pub(super) async fn ack_deferred(&self) -> Result<()> {
        let last = lock(&self.inbox).deferred.values().max().copied();
        self.ack_due(last.unwrap_or_else(Instant::now)).await
    }

    async fn ack_due(&self, time: Instant) -> Result<()> {
        sleep_until(time).await;
        let due = |(&tag, &at): (&u64, &Instant)| (at <= time).then_some((tag, Answer::Ack));
        let acks = lock(&self.inbox).deferred.iter().filter_map(due).collect();
        self.answer(acks).await
    }

    /// Returns when the queue has the acks so far, and leaves the line fit only for closing. While a quorum queue is
    /// behind, the channel keeps acks back, and a close would drop them. A cancel waits for the queue.
    pub(super) async fn land_acks(self: &Arc<Self>, keeps_order: bool) -> Result<()> {
        if !lock(&self.inbox).has_loose_acks || self.failure().is_some() {
            return Ok(());
        }
        match self.prefetch() {
            // What is on its way at the cancel goes back ahead of what is held, so it must be taken again.
            Some(prefetch) if keeps_order => return self.start(prefetch).await,
            Some(_) => {}
            None => self.start(1).await?,
        }
        self.cancel(&mut *self.pump.lock().await).await
    }

    /// Gives back all that is unanswered. It is safe to repeat.
    pub(super) async fn close(&self) -> Result<()> {
        let mut pump = self.pump.lock().await;
        if !self.channel.status().connected() {
            return Ok(());
        }
        if let Some(shared) = &self.shared {
            self.cancel(&mut pump).await?;
            self.cancel_placeholder().await?;
            let tags = self.unanswered();
            self.answer(tags.into_iter().map(|tag| (tag, Answer::Nack { requeue: true })).collect()).await?;
            // Any request would do: its reply shows that the answers have arrived.
            let _turn = shared.lock().await;
            return self.check(self.channel.basic_qos(1, BasicQosOptions::default()).await);
        }
        let _answered = self.answering.lock().await;
        lock(&self.inbox).prefetch = None;
        self.check(self.channel.close(REPLY_SUCCESS, "OK".into()).await)
    }

    async fn cancel(&self, pump: &mut Option<JoinHandle<()>>) -> Result<()> {
        // The pump stays during this wait, so that a caller who is dropped here leaves the cancel to the next.
        let answered = self.answering.lock().await;
        let Some(pump) = pump.take() else { return Ok(()) };
        {
            let mut inbox = lock(&self.inbox);
            (inbox.prefetch, inbox.has_loose_acks) = (None, false);
        }
        drop(answered);
        self.check(self.channel.basic_cancel(self.tag.clone(), BasicCancelOptions::default()).await)?;
        pump.await.map_err(Error::failed)
    }

    async fn receive(&self, consumer: Consumer) {
        let mut arrivals = consumer.ready_chunks(256);
        while let Some(chunk) = arrivals.next().await {
            for raw in chunk.into_iter().filter_map(|arrival| self.check(arrival).ok()) {
                let mut inbox = lock(&self.inbox);
                inbox.has_gaps |= raw.delivery_tag != inbox.last_tag + 1;
                let returns = wire::returns(raw.redelivered, &raw.properties);
                inbox.counts_returns |= returns > 0;
                inbox.has_worn |= returns >= wire::WORN;
                inbox.last_tag = raw.delivery_tag;
                inbox.received = inbox.received.saturating_add(1);
                let weight = inbox.received.min(16) as usize;
                inbox.usual_size = (inbox.usual_size * (weight - 1) + raw.data.len()) / weight;
                inbox.unanswered.insert(raw.delivery_tag);
                inbox.unread.push_back(raw);
            }
            self.changed.notify_waiters();
        }
    }

    /// Up to `limit` of the unread messages.
    pub(super) fn take(self: &Arc<Self>, limit: usize) -> Vec<Delivery> {
        let raws: Vec<_> = {
            let unread = &mut lock(&self.inbox).unread;
            unread.drain(..limit.min(unread.len())).collect()
        };
        raws.into_iter().map(|raw| wire::unpack(raw, Arc::downgrade(self))).collect()
    }

    /// How many of the unread messages it takes to reach `bytes`, or all of them.
    pub(super) fn unread_within(&self, mut bytes: usize) -> usize {
        let unread = &lock(&self.inbox).unread;
        let fits = |raw: &&lapin::message::Delivery| {
            let left = bytes.saturating_sub(raw.data.len());
            std::mem::replace(&mut bytes, left) > 0
        };
        unread.iter().take_while(fits).count()
    }

    /// Copies of up to `limit` of the unread messages, which stay unread.
    pub(super) fn peek(&self, limit: usize) -> Vec<Delivery> {
        lock(&self.inbox).unread.iter().take(limit).map(wire::peek).collect()
    }

    /// The same for the worn ones, if any has come since the last call.
    pub(super) fn peek_worn(&self) -> Vec<Delivery> {
        let mut inbox = lock(&self.inbox);
        if !std::mem::take(&mut inbox.has_worn) {
            return Vec::new();
        }
        let worn =
            inbox.unread.iter().filter(|raw| wire::returns(raw.redelivered, &raw.properties) >= wire::WORN);
        worn.map(wire::peek).collect()
    }

    /// Drops the unread messages that have been answered.
    pub(super) fn forget_answered(&self) {
        let Inbox { unread, unanswered, .. } = &mut *lock(&self.inbox);
        unread.retain(|raw| unanswered.contains(&raw.delivery_tag));
    }

    /// Waits until there is something to take, or the line no longer consumes.
    pub(super) async fn arrival(&self) {
        self.arrivals(1).await;
    }

    /// The same, for `count` messages.
    pub(super) async fn arrivals(&self, count: usize) {
        loop {
            let changed = self.changed.notified();
            {
                let inbox = lock(&self.inbox);
                if inbox.unread.len() >= count || inbox.failure.is_some() || inbox.prefetch.is_none() {
                    return;
                }
            }
            changed.await;
        }
    }

    /// Answers each tag at most once, since a second answer would close the channel.
    pub(super) async fn answer(&self, mut singles: Vec<(u64, Answer)>) -> Result<()> {
        let _turn = self.answering.lock().await;
        let mut through = None;
        {
            let mut inbox = lock(&self.inbox);
            singles.retain(|(tag, _)| {
                inbox.deferred.remove(tag);
                inbox.unanswered.remove(tag)
            });
            inbox.has_loose_acks |= singles.iter().any(|(_, answer)| answer.is_final());
            if !inbox.has_gaps {
                let oldest = inbox.unanswered.first().copied().unwrap_or(u64::MAX);
                let covered =
                    singles.extract_if(.., |&mut (tag, answer)| answer == Answer::Ack && tag < oldest);
                through = covered.map(|(tag, _)| tag).max();
            }
        }
        let frames = singles.into_iter().map(|(tag, answer)| (tag, answer, false));
        let frames = frames.chain(through.map(|tag| (tag, Answer::Ack, true)));
        let calls = frames.map(|(tag, answer, multiple)| self.send(tag, answer, multiple)).collect();
        self.check(pipeline(calls).await.into_iter().collect())
    }

    async fn send(&self, tag: u64, answer: Answer, multiple: bool) -> lapin::Result<()> {
        match answer {
            Answer::Ack => self.channel.basic_ack(tag, BasicAckOptions { multiple }).await,
            Answer::Nack { requeue } => {
                self.channel.basic_nack(tag, BasicNackOptions { multiple, requeue }).await
            }
            Answer::Reject { requeue } => {
                self.channel.basic_reject(tag, BasicRejectOptions { requeue }).await
            }
        }
    }

    /// Returns once the broker has read every answer so far, as it has if the line was closed since.
    pub(super) async fn flush(&self) -> Result<()> {
        let _open = self.pump.lock().await;
        if self.channel.status().connected() { self.inspect(&self.queue).await.map(drop) } else { Ok(()) }
    }

    pub(super) async fn inspect(&self, queue: &ShortString) -> Result<lapin::Queue> {
        self.check(inspect(&self.channel, queue).await)
    }

    /// Whether the queue has a consumer, before this line is one.
    pub(super) async fn has_rival(&self) -> Result<bool> {
        Ok(self.inspect(&self.queue).await?.consumer_count() > 0)
    }

    pub(super) fn prefetch(&self) -> Option<u16> {
        lock(&self.inbox).prefetch
    }

    /// How many messages have come.
    pub(super) fn received(&self) -> u32 {
        lock(&self.inbox).received
    }

    pub(super) fn usual_size(&self) -> usize {
        lock(&self.inbox).usual_size
    }

    pub(super) fn counts_returns(&self) -> bool {
        lock(&self.inbox).counts_returns
    }

    /// Whether the message still needs an answer.
    pub(super) fn holds(&self, tag: u64) -> bool {
        let inbox = lock(&self.inbox);
        inbox.unanswered.contains(&tag) && !inbox.deferred.contains_key(&tag)
    }

    pub(super) fn unanswered(&self) -> Vec<u64> {
        lock(&self.inbox).unanswered.iter().copied().collect()
    }

    /// How many of the unanswered messages have been taken, and how many are unread.
    pub(super) fn load(&self) -> (usize, usize) {
        let inbox = lock(&self.inbox);
        (inbox.unanswered.len().saturating_sub(inbox.unread.len()), inbox.unread.len())
    }

    /// Why the line is of no more use, if it is not.
    pub(super) fn failure(&self) -> Option<Error> {
        let closed = || Error::unavailable(format!("RabbitMQ: the channel of `{}` has closed", self.queue));
        lock(&self.inbox).failure.clone().or_else(|| (!self.channel.status().connected()).then(closed))
    }

    /// Any error on a channel ends it. A new one may work, unless the user lacks a permission.
    pub(super) fn check<T>(&self, result: lapin::Result<T>) -> Result<T> {
        result.map_err(|error| {
            let (queue, cause) = (&self.queue, cause(&error));
            self.fail(match code(&error) {
                Some(ACCESS_REFUSED) => explain(format_args!("consume `{queue}`"), &error),
                Some(PRECONDITION_FAILED) if cause.contains("timed out") => Error::unavailable(format!(
                    "RabbitMQ closed the channel of `{queue}`, because a message was held for longer than its \
                     consumer_timeout; raise that, or lower the prefetch or the handler's timeout"
                )),
                _ => Error::unavailable(format!("RabbitMQ: the channel of `{queue}` has closed: {cause}")),
            })
        })
    }

    fn fail(&self, error: Error) -> Error {
        let first = lock(&self.inbox).failure.get_or_insert(error).clone();
        self.changed.notify_waiters();
        first
    }
}
