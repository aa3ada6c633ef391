use std::num::NonZeroU16;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use bytes::Bytes;
use lapin::types::ShortString;
use redbrook_core::source::{Batch, Extent, Flow, Origins, Reader, Source, Split};
use redbrook_core::{
    Cause, DEFAULT_MAX_RECORD_SIZE, DeadLetter, Decoder, Error, Guarantee, Json, Message, Origin, Result,
    TooLarge,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep, timeout};

use super::backlog::Backlog;
use super::declare::Declarer;
use super::layout::Layout;
use super::line::{Answer, Line, OpenLine};
use super::{RabbitMq, lock};

/// How long a reader waits for messages that the broker is about to send.
const MOMENT: Duration = Duration::from_millis(50);
/// How long what was read stays held after its reader is dropped, for the job's last commits to be confirmed. A reader
/// that was stopped may have read what will never be committed, and the task's next owner is waiting.
const LINGER_AFTER_STOP: Duration = Duration::from_secs(10);
const LINGER_AFTER_END: Duration = Duration::from_secs(600);
/// The prefetch also covers what the job has processed and not yet committed.
const BATCHES_PREFETCHED: usize = 8;

type Decode<T> = Arc<dyn Fn(&Message) -> Result<T, Cause> + Send + Sync>;
/// The line of the latest reader, and the number that its positions have.
type Latest = Arc<Mutex<Option<(u64, OpenLine)>>>;

/// A group's queue that a job reads, at least once: messages are acknowledged when the job's commit is durable. The job
/// must be the queue's only consumer, so that it gets them in order.
///
/// ```
/// # use redbrook_connectors::rabbitmq::{RabbitMq, RabbitMqSource};
/// let rabbit = RabbitMq::new("amqp://127.0.0.1")?;
/// let source = RabbitMqSource::<Vec<u32>>::json(&rabbit, "orders", "revenue");
/// # Ok::<(), redbrook_core::Error>(())
/// ```
pub struct RabbitMqSource<T> {
    rabbit: RabbitMq,
    layout: Result<Arc<Layout>>,
    decode: Decode<T>,
    /// Set if a record is made of the payload alone, which is all that a dead letter keeps.
    payloads: Option<Arc<dyn Decoder<T>>>,
    prefetch: u16,
    max_record_size: usize,
    open: Latest,
}

/// How far a job has read on one channel. On any other, it goes on with what is unacknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RabbitMqPosition {
    channel: u64,
    tag: u64,
}

impl<T: DeserializeOwned + 'static> RabbitMqSource<T> {
    /// Each payload is a record, as JSON.
    pub fn json(rabbit: &RabbitMq, topic: &str, group: &str) -> Self {
        Self::new(rabbit, topic, group, Json)
    }
}

impl<T: 'static> RabbitMqSource<T> {
    /// Each payload is a record, as `decoder` reads it.
    pub fn new(rabbit: &RabbitMq, topic: &str, group: &str, decoder: impl Decoder<T>) -> Self {
        let decoder: Arc<dyn Decoder<T>> = Arc::new(decoder);
        let payloads = Some(Arc::clone(&decoder));
        let decode = move |message: &Message| decoder.decode(message.payload.as_deref().unwrap_or_default());
        Self { payloads, ..Self::with(rabbit, topic, group, decode) }
    }

    /// `decode` makes a record of each whole message, which has an [`Envelope`](super::Envelope). An error rejects
    /// that one.
    pub fn with(
        rabbit: &RabbitMq,
        topic: &str,
        group: &str,
        decode: impl Fn(&Message) -> Result<T, Cause> + Send + Sync + 'static,
    ) -> Self {
        let layout = Layout::new(rabbit, topic, group).map(Arc::new);
        Self {
            rabbit: rabbit.clone(),
            layout,
            decode: Arc::new(decode),
            payloads: None,
            prefetch: 5000,
            max_record_size: DEFAULT_MAX_RECORD_SIZE,
            open: Arc::default(),
        }
    }

    /// The most messages that are read and not yet committed. The default is 5,000. Of large ones it takes fewer.
    #[must_use]
    pub fn prefetch(self, prefetch: NonZeroU16) -> Self {
        Self { prefetch: prefetch.get(), ..self }
    }

    /// The size, in bytes, past which a message is rejected. The default is 4 MiB.
    #[must_use]
    pub fn max_record_size(self, bytes: usize) -> Self {
        Self { max_record_size: bytes, ..self }
    }

    fn layout(&self) -> Result<&Arc<Layout>> {
        let layout = self.layout.as_ref().map_err(Error::clone)?;
        let queue = &layout.queue;
        let problem = if queue.is_exclusive() || queue.auto_deletes {
            "a job's queue must outlast its workers; use a durable one"
        } else if queue.retries.is_some() || queue.rejects {
            "a job has no retries, and keeps its own dead letters; leave those unset"
        } else {
            return Ok(layout);
        };
        Err(Error::invalid(format!("RabbitMQ: {problem}")))
    }
}

impl<T: Send + 'static> Source for RabbitMqSource<T> {
    type Item = T;
    type Position = RabbitMqPosition;
    type Reader = RabbitMqReader<T>;

    fn name(&self) -> String {
        format!("RabbitMQ queue {}", self.layout.as_ref().map_or("", |layout| layout.name.as_str()))
    }

    fn can_reread(&self) -> bool {
        self.payloads.is_some()
    }

    async fn reread(&self, _: &str, letters: &[DeadLetter]) -> Result<Vec<Result<T, Cause>>> {
        let decoder =
            self.payloads.as_ref().ok_or_else(|| Error::invalid("a dead letter keeps only the payload"))?;
        Ok(letters.iter().map(|letter| decoder.decode(&letter.origin().raw)).collect())
    }

    fn record_size_limit(&self) -> usize {
        self.max_record_size
    }

    fn is_consumed(&self) -> bool {
        true
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::AtLeastOnce
    }

    async fn open(&self, split: Split<RabbitMqPosition>) -> Result<RabbitMqReader<T>> {
        let earlier = lock(&self.open).take();
        if let Some((_, line)) = earlier {
            line.close().await?;
        }
        let (layout, connection) = (self.layout()?, self.rabbit.shared.consuming.connection().await?);
        let missing =
            || Error::invalid(format!("there is no {}; check its name, or declare it", self.name()));
        let queue = layout.declare(&mut Declarer::new(&connection)).await?.ok_or_else(missing)?;
        let tag = ShortString::truncated(format!("redbrook-job-{}", split.job.name));
        let (rabbit, layout) = (self.rabbit.clone(), Arc::clone(layout));
        let (prefetch, prefetch_bytes) = (self.prefetch, split.batch_bytes * BATCHES_PREFETCHED);
        let backlog = Backlog { rabbit, layout, connection, queue, tag, prefetch, prefetch_bytes };
        let (line, count) = backlog.open().await?;
        let (line, position) = install(&self.open, line);
        Ok(RabbitMqReader {
            backlog,
            latest: Arc::clone(&self.open),
            line,
            decode: Arc::clone(&self.decode),
            max_record_size: self.max_record_size,
            batch_bytes: split.batch_bytes,
            position,
            left: (split.extent != Extent::All).then_some(count),
            flow: Flow::Behind,
            runtime: Handle::current(),
        })
    }

    async fn confirm(&self, split: Split<RabbitMqPosition>) -> Result<()> {
        let Some(RabbitMqPosition { channel, tag }) = split.position else { return Ok(()) };
        let open = lock(&self.open).as_ref().filter(|open| open.0 == channel).map(|open| Arc::clone(&open.1));
        let Some(line) = open.filter(|line| line.failure().is_none()) else { return Ok(()) };
        let committed = line.unanswered().into_iter().take_while(|&unanswered| unanswered <= tag);
        let acks = committed.map(|tag| (tag, Answer::Ack)).collect();
        line.answer(acks).await?;
        // The process may end next, and the broker drops acks that it has not come to by then.
        line.flush().await
    }
}

/// Makes `line` the one that commits are confirmed on, and gives the position of its start.
fn install(latest: &Latest, line: OpenLine) -> (Arc<Line>, RabbitMqPosition) {
    let (shared, channel) = (Arc::clone(&line), fastrand::u64(..));
    *lock(latest) = Some((channel, line));
    (shared, RabbitMqPosition { channel, tag: 0 })
}

/// Reads a [`RabbitMqSource`].
pub struct RabbitMqReader<T> {
    backlog: Backlog,
    latest: Latest,
    line: Arc<Line>,
    decode: Decode<T>,
    max_record_size: usize,
    batch_bytes: usize,
    position: RabbitMqPosition,
    /// For a run that ends, how many messages there are to its end.
    left: Option<usize>,
    flow: Flow,
    runtime: Handle,
}

impl<T> RabbitMqReader<T> {
    /// What follows, when nothing is at hand. A full prefetch holds messages back, and that is not being caught up.
    async fn look_ahead(&mut self) -> Result<Flow> {
        let mut was_dry = self.is_dry().await?;
        if self.line.queue != self.backlog.queue {
            // The job's own queue follows, once all that was moved out of it is committed.
            if was_dry && self.line.load() == (0, 0) {
                self.line.land_acks(false).await?;
                self.line.close().await?;
                (self.line, self.position) = install(&self.latest, self.backlog.open().await?.0);
            }
            was_dry = false;
        }
        if was_dry && self.left.is_none() {
            return Ok(Flow::CaughtUp);
        }
        // Fewer than were counted come if some expire, so a run that stays dry has ended too.
        let is_silent =
            timeout(if was_dry { 40 * MOMENT } else { MOMENT }, self.line.arrival()).await.is_err();
        Ok(if was_dry && is_silent && self.is_dry().await? { Flow::Ended } else { Flow::Behind })
    }

    async fn is_dry(&self) -> Result<bool> {
        Ok(self.line.inspect(&self.line.queue).await?.message_count() == 0 && self.line.load().1 == 0)
    }
}

impl<T: Send + 'static> Reader<T, RabbitMqPosition> for RabbitMqReader<T> {
    async fn read(&mut self, limit: usize) -> Result<Batch<T, RabbitMqPosition>> {
        if self.flow == Flow::CaughtUp {
            self.line.arrival().await;
        }
        self.flow = if self.line.load().1 == 0 && self.left != Some(0) {
            self.look_ahead().await?
        } else {
            Flow::Behind
        };
        if let Some(failure) = self.line.failure() {
            return Err(failure);
        }
        self.backlog.fit_prefetch(&self.line).await?;
        let limit = limit.min(self.line.unread_within(self.batch_bytes));
        let deliveries = self.line.take(limit.min(self.left.unwrap_or(limit)));
        self.left = self.left.map(|left| left - deliveries.len());
        if self.left == Some(0) {
            self.flow = Flow::Ended;
        }
        self.position.tag = deliveries.last().map_or(self.position.tag, |last| last.receipt);

        let mut batch = Batch::new(Vec::with_capacity(deliveries.len()), self.position, self.flow);
        let mut places =
            Places { queue: self.backlog.queue.clone(), messages: Vec::with_capacity(deliveries.len()) };
        for delivery in deliveries {
            let size = delivery.message.size();
            batch.bytes += size;
            let decoded =
                TooLarge::check(size, self.max_record_size).and_then(|()| (self.decode)(&delivery.message));
            let raw = (delivery.id.to_string(), delivery.message.payload.unwrap_or_default());
            match decoded {
                Ok(record) => {
                    batch.records.push(record);
                    places.messages.push(raw);
                }
                Err(cause) => batch.reject(places.of(&raw), cause),
            }
        }
        batch.origins = Some(Box::new(places));
        Ok(batch)
    }
}

impl<T> Drop for RabbitMqReader<T> {
    fn drop(&mut self) {
        let linger = if self.flow == Flow::Ended { LINGER_AFTER_END } else { LINGER_AFTER_STOP };
        self.runtime.spawn(close_when_confirmed(Arc::downgrade(&self.line), Instant::now() + linger));
    }
}

async fn close_when_confirmed(line: Weak<Line>, deadline: Instant) {
    while let Some(line) = line.upgrade() {
        if line.load().0 == 0 || Instant::now() >= deadline {
            return line.close().await.unwrap_or_else(|error| tracing::debug!("{error}"));
        }
        drop(line);
        sleep(MOMENT).await;
    }
}

/// The id and the payload of each record.
struct Places {
    queue: ShortString,
    messages: Vec<(String, Bytes)>,
}

impl Places {
    fn of(&self, (id, payload): &(String, Bytes)) -> Origin {
        Origin { place: format!("{} {id}", self.queue), raw: payload.to_vec() }
    }
}

impl Origins for Places {
    fn origin(&self, index: usize) -> Origin {
        self.messages.get(index).map(|message| self.of(message)).unwrap_or_default()
    }
}
