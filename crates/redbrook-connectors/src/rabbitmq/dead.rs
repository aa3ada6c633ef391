//! Dead letters are messages in a queue. AMQP cannot peek, so a reader takes them without acknowledging, and gives them
//! back. Readers take turns, since each hides from the others what it has taken.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use lapin::message::BasicGetMessage;
use lapin::options::{BasicAckOptions, BasicGetOptions};
use lapin::protocol::constants::REPLY_SUCCESS;
use lapin::types::{AMQPValue, ShortString};
use lapin::{Channel, Connection};
use redbrook_core::broker::{DeadLetterQueue, DeadMessage, Delivery, Membership, Tally};
use redbrook_core::{Error, Result, Timestamp};
use tokio::sync::MutexGuard;
use tokio::time::{Instant, sleep};
use xxhash_rust::xxh3::xxh3_64;

use super::declare::{Declarer, short, text};
use super::error::Explain;
use super::layout::{LONGEST_MILLIS, Layout, beside};
use super::lock::Lock;
use super::publisher::Fate;
use super::wire::{self, COUNTERS, Headers, PERSISTENT, Publication, ROUTES, field, headers_of, value_of};
use super::{RabbitMq, copy};
use crate::headers::{DEAD, bury, exhume};

const ID: &str = "redbrook-dead-id";
const QUEUE: &str = "redbrook-dead-queue";
/// On a letter that a reader has replaced with a copy: the time of that, in microseconds.
const RENEWED: &str = "redbrook-dead-renewed";
/// Replacements are sent when they take this many bytes.
const RENEWAL_BYTES: usize = 4 << 20;
/// How long a reader waits for its turn.
const PATIENCE: Duration = Duration::from_secs(30);
/// How long letters may take to be back in their queue. Those that expire meanwhile never are.
const RETURN: Duration = Duration::from_secs(2);
/// The most that are dropped in one call, which holds up the consumer's other upkeep.
const LARGEST_TRIM: u64 = 2000;

/// The dead letter of `delivery`, which came from the queue `from`, for the queue `to`.
pub(super) fn letter(
    delivery: &Delivery,
    membership: &Membership,
    (attempts, cause): (u32, &str),
    from: &ShortString,
    to: &ShortString,
) -> Result<Publication> {
    let buried = bury(delivery, membership, attempts, cause);
    let mut publication =
        copy::make_with(delivery, buried.payload.clone().unwrap_or_default(), Tally::FIRST, to, |headers| {
            forget_story(headers);
            let story = buried.headers.iter().filter(|(name, _)| name.starts_with(DEAD));
            headers.extend(story.map(|(name, value)| (name.as_str().into(), value_of(value))));
            headers.insert(ID.into(), text(new_id()));
            headers.insert(QUEUE.into(), text(from.as_str()));
        })?;
    publication.properties = publication.properties.with_delivery_mode(PERSISTENT);
    if let Some(age) = membership.dead_letters.max_age {
        let millis = age.as_millis().clamp(1, LONGEST_MILLIS.into());
        publication.properties = publication.properties.with_expiration(millis.to_string().into());
    }
    Ok(publication)
}

/// Later letters have greater ids, by which they are listed.
fn new_id() -> String {
    static LAST: AtomicI64 = AtomicI64::new(0);
    LAST.fetch_max(Timestamp::now().as_micros(), Relaxed);
    format!("{}-{:08x}", LAST.fetch_add(1, Relaxed), fastrand::u32(..))
}

/// The same letter, for the end of `queue`, and with what is left of its time to live.
fn renewal(raw: &lapin::message::Delivery, queue: &ShortString) -> Publication {
    let (mut headers, now) = (headers_of(&raw.properties), Timestamp::now().as_micros());
    let mut properties = wire::portable(&raw.properties);
    if let Some(millis) = raw.properties.expiration().as_ref().and_then(|it| it.as_str().parse::<i64>().ok())
    {
        let since = field(&headers, RENEWED).or_else(|| field(&headers, ID));
        let since = since.and_then(|text| text.split('-').next()?.parse().ok()).unwrap_or(now);
        let left = millis.saturating_sub(now.saturating_sub(since).max(0) / 1000).max(1);
        properties = properties.with_expiration(left.to_string().into());
    }
    headers.retain(|name, _| ![COUNTERS, ROUTES].as_flattened().contains(&name.as_str()));
    headers.insert(RENEWED.into(), text(now.to_string()));
    Publication {
        exchange: ShortString::default(),
        routing_key: queue.clone(),
        properties: properties.with_headers(headers.into()),
        payload: raw.data.clone().into(),
    }
}

fn forget_story(headers: &mut Headers) {
    headers.retain(|name, _| !name.as_str().starts_with(DEAD));
}

/// The dead letters of one group.
pub(super) struct Morgue<'a> {
    rabbit: &'a RabbitMq,
    owner: &'a DeadLetterQueue,
    name: ShortString,
    /// Where a letter that does not say is replayed to.
    home: ShortString,
}

/// One pass over the queue, as it was at the start.
struct Scan<'a> {
    morgue: &'a Morgue<'a>,
    connection: Arc<Connection>,
    channel: Channel,
    count: u32,
    taken: u32,
    removed: u32,
    /// Whether the last one taken had been given back to a quorum queue before, or renewed.
    is_among_returns: bool,
    /// The replacements that are yet to be sent, by the tags of their letters.
    worn: BTreeMap<u64, Publication>,
    worn_bytes: usize,
    renewed: HashSet<u64>,
    /// How often each id that was made from a letter's content has come up.
    lookalikes: HashMap<String, u32>,
    lock: Lock,
    _turn: MutexGuard<'a, ()>,
}

struct Letter {
    story: DeadMessage,
    delivery: Delivery,
    home: ShortString,
}

impl<'a> Morgue<'a> {
    pub(super) fn new(rabbit: &'a RabbitMq, owner: &'a DeadLetterQueue) -> Result<Self> {
        let Layout { name: home, dead, .. } = Layout::new(rabbit, &owner.topic, &owner.group)?;
        let name = owner.destination.as_deref().map_or(Ok(dead), |name| short("a queue's name", name))?;
        Ok(Self { rabbit, owner, name, home })
    }

    /// It reads the whole queue and goes by the ids, since a quorum queue shuffles what it is given back.
    pub(super) async fn list(&self, after: Option<&str>, limit: usize) -> Result<Vec<DeadMessage>> {
        let Some(mut scan) = self.scan(PATIENCE).await? else { return Ok(Vec::new()) };
        let (mut page, mut bytes, mut first_left_out) = (BTreeMap::new(), 0, None::<String>);
        while let Some(Letter { story, .. }) = scan.next().await? {
            let id = story.id.as_str();
            if after.is_none_or(|after| id > after) && first_left_out.as_deref().is_none_or(|end| id < end) {
                bytes += story.size();
                page.insert(story.id.clone(), story);
            }
            while (page.len() > limit || (page.len() > 1 && bytes > DeadMessage::PAGE_BYTES))
                && let Some((id, newest)) = page.pop_last()
            {
                (bytes, first_left_out) = (bytes - newest.size(), Some(id));
            }
        }
        scan.finish().await.map(|()| page.into_values().collect())
    }

    pub(super) async fn remove(&self, ids: &[String], replays: bool) -> Result<u64> {
        let Some(mut scan) = self.scan(PATIENCE).await? else { return Ok(0) };
        let (mut wanted, mut refusal) = (ids.iter().collect::<HashSet<_>>(), None);
        while !wanted.is_empty()
            && let Some(letter) = scan.next().await?
        {
            if !wanted.remove(&letter.story.id) {
                continue;
            }
            match if replays { self.replay(&letter).await } else { Ok(()) } {
                Ok(()) => scan.remove(letter.delivery.receipt).await?,
                Err(error) => {
                    refusal = refusal.or(Some(error.at(format_args!("dead letter {}", letter.story.id))))
                }
            }
        }
        let removed = scan.removed.into();
        scan.finish().await?;
        refusal.map_or(Ok(removed), Err)
    }

    async fn replay(&self, Letter { story, delivery, home }: &Letter) -> Result<()> {
        if story.payload_omitted {
            return Err(Error::invalid("it was kept without its payload, so it can only be deleted"));
        }
        let publication = copy::make(delivery, Tally::FIRST, home, forget_story)?;
        match self.rabbit.shared.publisher.send(&[publication], None).await.pop().transpose()? {
            Some(Fate::Confirmed) => Ok(()),
            _ => Err(Error::failed(format!("its queue `{home}` is gone; start the group's consumer first"))),
        }
    }

    /// Drops the oldest beyond `most`. Says whether it found none to drop.
    pub(super) async fn trim(&self, most: u64) -> Result<bool> {
        let Some(mut scan) = self.scan(Duration::ZERO).await? else { return Ok(true) };
        let excess = u64::from(scan.count).saturating_sub(most);
        let (wanted, mut taken) = (excess.min(LARGEST_TRIM) as usize, Vec::new());
        // What a quorum queue was given back is in no order. Reading all that is worth it only for a tenth too many.
        while (taken.len() < wanted || scan.is_among_returns)
            && let Some(raw) = scan.take().await?
        {
            if scan.is_among_returns && excess < most / 10 {
                break;
            }
            taken.push((field(&headers_of(&raw.properties), ID), raw.delivery_tag));
        }
        taken.sort();
        for (_, tag) in taken.into_iter().take(wanted) {
            scan.remove(tag).await?;
        }
        let found_none = scan.removed == 0 && scan.renewed.is_empty();
        scan.finish().await.map(|()| found_none)
    }

    /// `None` if there is no such queue.
    async fn scan(&self, patience: Duration) -> Result<Option<Scan<'_>>> {
        let (shared, name) = (&self.rabbit.shared, &self.name);
        let (_turn, start) = (shared.dead_letters.lock().await, Instant::now());
        let connection = shared.consuming.connection().await?;
        let lock = loop {
            match Lock::try_take(&connection, &beside(name, "reader")?).await? {
                Some(lock) => break lock,
                None if start.elapsed() < patience => sleep(Duration::from_millis(200)).await,
                None => {
                    return Err(Error::unavailable(format!(
                        "another process is reading `{name}`; try again"
                    )));
                }
            }
        };
        let mut declarer = Declarer::new(&connection);
        let Some(queue) = declarer.find_queue(name).await? else {
            return lock.release().await.map(|()| None);
        };
        let (channel, count) =
            (connection.create_channel().await.doing("open a channel")?, queue.message_count());
        Ok(Some(Scan {
            morgue: self,
            connection: Arc::clone(&connection),
            channel,
            count,
            taken: 0,
            removed: 0,
            is_among_returns: false,
            worn: BTreeMap::new(),
            worn_bytes: 0,
            renewed: HashSet::new(),
            lookalikes: HashMap::new(),
            lock,
            _turn,
        }))
    }
}

impl Scan<'_> {
    async fn take(&mut self) -> Result<Option<lapin::message::Delivery>> {
        if self.taken == self.count {
            return Ok(None);
        }
        if self.worn_bytes >= RENEWAL_BYTES {
            self.renew().await?;
        }
        let got = self.channel.basic_get(self.morgue.name.clone(), BasicGetOptions::default()).await;
        let Some(BasicGetMessage { delivery: raw, .. }) = got.doing("read dead letters")? else {
            return Ok(None);
        };
        let returns = wire::returns(raw.redelivered, &raw.properties);
        self.taken += 1;
        self.is_among_returns =
            returns > 0 || raw.properties.headers().as_ref().is_some_and(|it| it.contains_key(RENEWED));
        if returns >= wire::WORN {
            // A letter's story can take 2 kB.
            self.worn_bytes += raw.data.len() + 2048;
            self.worn.insert(raw.delivery_tag, renewal(&raw, &self.morgue.name));
        }
        Ok(Some(raw))
    }

    async fn renew(&mut self) -> Result<()> {
        let (tags, publications): (Vec<_>, Vec<_>) = std::mem::take(&mut self.worn).into_iter().unzip();
        self.worn_bytes = 0;
        if publications.is_empty() {
            return Ok(());
        }
        let place = format!("keeping the letters in `{}` from its delivery limit", self.morgue.name);
        self.morgue.rabbit.shared.publisher.send_all(&publications).await.map_err(|error| error.at(place))?;
        for tag in tags {
            self.channel.basic_ack(tag, BasicAckOptions::default()).await.doing("renew a dead letter")?;
            self.renewed.insert(tag);
        }
        Ok(())
    }

    /// The group's next letter.
    async fn next(&mut self) -> Result<Option<Letter>> {
        let Morgue { owner, home, .. } = self.morgue;
        while let Some(mut raw) = self.take().await? {
            let headers = headers_of(&raw.properties);
            let (story, delivery, queue) = if let Some(id) = field(&headers, ID) {
                raw.exchange = ShortString::default();
                let delivery = wire::unpack(raw, Weak::new());
                (exhume(&id, &delivery.message)?, delivery, field(&headers, QUEUE))
            } else if owner.destination.is_none() {
                let (story, delivery, queue) = self.adopt(raw, &headers);
                (Some(story), delivery, queue)
            } else {
                continue;
            };
            if let Some(story) =
                story.filter(|story| story.topic == owner.topic && story.group == owner.group)
            {
                let home =
                    queue.and_then(|queue| ShortString::try_new(queue).ok()).unwrap_or_else(|| home.clone());
                return Ok(Some(Letter { story, delivery, home }));
            }
        }
        Ok(None)
    }

    /// A message that the broker itself gave up, as at a quorum queue's delivery limit, and the queue that it was in.
    fn adopt(
        &mut self,
        mut raw: lapin::message::Delivery,
        headers: &Headers,
    ) -> (DeadMessage, Delivery, Option<String>) {
        let deaths = headers.get("x-death").and_then(AMQPValue::as_array);
        let death = deaths.and_then(|deaths| deaths.as_slice().first()?.as_field_table());
        let death = |name| field(death?.inner(), name);
        let name = |name| ShortString::try_new(death(name)?).ok();
        if let (Some(exchange), Some(routing_key)) = (name("exchange"), name("routing-keys")) {
            (raw.exchange, raw.routing_key) = (exchange, routing_key);
        }
        let seconds = death("time").and_then(|time| time.parse::<u32>().ok());
        let mut story = DeadMessage::default();
        story.at = Timestamp::from_secs(seconds.unwrap_or(0).into());
        let given_id = raw.properties.message_id().as_ref().map_or("", ShortString::as_str);
        let id =
            format!("{}-{:016x}", story.at.as_micros(), xxh3_64(given_id.as_bytes()) ^ xxh3_64(&raw.data));
        let seen = self.lookalikes.entry(id.clone()).or_default();
        *seen += 1;
        story.id = format!("{id}-{seen}");

        let delivery = wire::unpack(raw, Weak::new());
        (story.topic, story.group) = (self.morgue.owner.topic.clone(), self.morgue.owner.group.clone());
        (story.message_id, story.attempts) = (delivery.id.to_string(), delivery.tally.attempt);
        story.cause =
            format!("RabbitMQ gave it up: {}", death("reason").as_deref().unwrap_or("it does not say why"));
        story.message = delivery.message.clone();
        story.message.headers.retain(|(name, _)| name != RENEWED);
        (story, delivery, death("queue"))
    }

    /// One that was renewed since it was taken stays.
    async fn remove(&mut self, tag: u64) -> Result<()> {
        if self.renewed.contains(&tag) {
            return Ok(());
        }
        self.worn.remove(&tag);
        self.removed += 1;
        self.channel.basic_ack(tag, BasicAckOptions::default()).await.doing("remove a dead letter")
    }

    /// Gives the rest back, and waits until the next reader would find them.
    async fn finish(mut self) -> Result<()> {
        self.renew().await?;
        if self.removed > 0 || !self.renewed.is_empty() {
            // A close drops the acks that a quorum queue is not yet ready for. A get waits for the queue.
            let getting = self.channel.basic_get(self.morgue.name.clone(), BasicGetOptions::default());
            getting.await.doing("remove dead letters")?;
        }
        // A close gives thousands back a hundred times as fast as a nack does.
        self.channel.close(REPLY_SUCCESS, "OK".into()).await.doing("put dead letters back")?;
        let mut declarer = Declarer::new(&self.connection);
        let (mut most_seen, mut since) = (0, Instant::now());
        while let Some(queue) = declarer.find_queue(&self.morgue.name).await?
            && queue.message_count() < self.count - self.removed
        {
            if queue.message_count() > most_seen {
                (most_seen, since) = (queue.message_count(), Instant::now());
            } else if since.elapsed() > RETURN {
                break;
            }
            sleep(Duration::from_millis(10)).await;
        }
        self.lock.release().await
    }
}
