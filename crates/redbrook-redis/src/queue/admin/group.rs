use std::time::Duration;

use redbrook_core::broker::Start;
use redbrook_core::{Error, Result, Timestamp};
use serde::Serialize;
use serde_json::json;

use super::Topic;
use crate::entries::EntryId;
use crate::keys::PartitionKeys;
use crate::queue::catalogue::Layout;
use crate::queue::scripts::{CREATE_GROUP, PENDING, Place, REMAKE_GROUP};
use crate::queue::settings::millis;
use crate::queue::ticket::read_tally;
use crate::queue::{BATCH, try_each};

/// A group to set up, to look at or to put right. Made by [`Topic::group`].
#[derive(Clone, Debug)]
pub struct Group {
    pub(super) topic: Topic,
    pub(super) name: String,
}

/// A message that a group has read and not acknowledged.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Pending {
    /// Its partition.
    pub partition: u32,
    /// Its id. That of a replayed dead letter starts with `+`, and is the end of the id that its handler sees.
    pub id: String,
    /// Who holds it. It is `rb:waiting`, with the prefix, while it waits for a retry.
    pub consumer: String,
    /// The time since it was taken or renewed.
    #[serde(rename = "idle_ms", with = "millis")]
    pub idle: Duration,
    /// The attempt that it is at or waits for.
    pub attempt: u32,
    /// When its retry is due, by the server's clock.
    pub due: Option<Timestamp>,
    /// Why its last attempt failed, if that is on record.
    pub cause: Option<String>,
}

impl Group {
    /// Makes the group, and its topic, unless they exist. A consumer does the same when it starts; do it earlier so
    /// that retention waits for the group.
    pub async fn create(&self, start: &Start) -> Result<()> {
        self.create_in(&self.topic.layout().await?, start).await.map(drop)
    }

    /// Returns how far the group has read in each partition.
    ///
    /// The first partition is done last. So if it has the group, one that lacks it is newer than the group, which must
    /// read all of it.
    pub(in crate::queue) async fn create_in(&self, layout: &Layout, start: &Start) -> Result<Vec<EntryId>> {
        if self.name.is_empty() {
            return Err(Error::invalid(format!("the name of a group of topic {} is empty", self.topic.name)));
        }
        let (first, rest) = layout.partitions.split_at(1);
        let exists = !rest.is_empty() && self.topic.groups_in(first).await?.contains(&self.name);
        let rest = self.create_at(rest, if exists { &Start::Beginning } else { start }).await?;
        Ok([self.create_at(first, start).await?, rest].concat())
    }

    pub(super) async fn create_at(
        &self,
        partitions: &[PartitionKeys],
        start: &Start,
    ) -> Result<Vec<EntryId>> {
        let (broker, options) = (&self.topic.broker, json!({ "start": position(start)? }));
        let places = broker.places(partitions, &self.name);
        let creating =
            places.iter().map(|place| broker.call::<String>(place.command(&CREATE_GROUP, options.clone())));
        try_each(creating).await?.iter().map(|id| id.parse()).collect()
    }

    /// Moves the group to `start`, and forgets what is pending. It is refused while a consumer runs.
    pub async fn reset(&self, start: &Start) -> Result<()> {
        self.remake(Some(position(start)?)).await
    }

    /// Deletes the group, so that retention no longer waits for it. Its dead letters stay, but those that were replayed and
    /// are not yet handled go with it. It is refused while a consumer runs.
    pub async fn delete(&self) -> Result<()> {
        self.remake(None).await
    }

    async fn remake(&self, start: Option<String>) -> Result<()> {
        let (layout, places) = self.places().await?;
        self.refuse_while_running(&layout).await?;
        let commands = places.iter().map(|place| place.command(&REMAKE_GROUP, json!({ "start": start })));
        try_each(commands.map(|command| self.topic.broker.call::<()>(command))).await.map(drop)
    }

    /// The oldest pending messages, up to `limit`: all, or one consumer's.
    pub async fn pending(&self, consumer: Option<&str>, limit: usize) -> Result<Vec<Pending>> {
        let (_, places) = self.places().await?;
        let limit = limit.min(i32::MAX as usize);
        let listing =
            (0..).zip(&places).map(|(index, place)| self.pending_in(index, place, consumer, limit, false));
        let mut pending: Vec<_> = try_each(listing).await?.into_iter().flatten().collect();
        pending.sort_by_cached_key(|pending| pending.id.trim_start_matches('+').parse::<EntryId>().ok());
        pending.truncate(limit);
        Ok(pending)
    }

    /// Acknowledges the pending messages, all or one consumer's, **without handling them**, and counts them. Their
    /// entries stay in the stream.
    pub async fn clear_pending(&self, consumer: Option<&str>) -> Result<u64> {
        let mut total = 0;
        for (index, place) in (0..).zip(&self.places().await?.1) {
            // A running consumer takes more all the time, so a short page must end it.
            let mut cleared = BATCH;
            while cleared >= BATCH {
                cleared = self.pending_in(index, place, consumer, BATCH, true).await?.len();
                total += cleared as u64;
            }
        }
        Ok(total)
    }

    async fn pending_in(
        &self,
        partition: u32,
        place: &Place,
        consumer: Option<&str>,
        limit: usize,
        clear: bool,
    ) -> Result<Vec<Pending>> {
        type Row = (String, String, u64, Option<Vec<u8>>, Option<i64>);
        let command =
            place.command(&PENDING, json!({ "consumer": consumer, "limit": limit, "clear": clear }));
        let rows: Vec<Row> = self.topic.broker.call(command).await?;
        let pending = |(id, consumer, idle, tally, due): Row| {
            let (tally, cause) = read_tally(tally.as_deref())?;
            let (idle, due) = (Duration::from_millis(idle), due.map(Timestamp::from_millis));
            let cause = (!cause.is_empty()).then(|| cause.to_owned());
            Ok(Pending { partition, id, consumer, idle, attempt: tally.attempt, due, cause })
        };
        rows.into_iter().map(pending).collect()
    }

    /// The key of the stream that takes its dead letters, unless its consumers name another.
    pub fn dead_letter_stream(&self) -> String {
        self.topic.broker.server().keys().dead_letters(&self.topic.name, &self.name)
    }

    pub(super) async fn refuse_while_running(&self, layout: &Layout) -> Result<()> {
        let running = self.running(layout).await?;
        if running.is_empty() {
            return Ok(());
        }
        Err(Error::failed(format!(
            "group {} of topic {} has running consumers ({}); stop them first. One that has crashed counts until its \
             claim_after is over",
            self.name,
            self.topic.name,
            running.join(", ")
        )))
    }

    /// Fails if the group does not exist.
    pub(super) async fn places(&self) -> Result<(Layout, Vec<Place>)> {
        let Self { topic, name } = self;
        let layout = topic.existing_layout().await?;
        let groups = topic.groups_in(&layout.partitions).await?;
        if !groups.contains(name) {
            let others = if groups.is_empty() { "none".into() } else { groups.join(", ") };
            return Err(Error::failed(format!("topic {} has no group {name}; it has {others}", topic.name)));
        }
        let places = topic.broker.places(&layout.partitions, name);
        Ok((layout, places))
    }
}

/// As `XGROUP CREATE` takes it.
fn position(start: &Start) -> Result<String> {
    Ok(match start {
        Start::Beginning => "0".into(),
        Start::End => "$".into(),
        Start::After(id) => id.parse::<EntryId>()?.to_string(),
        other => return Err(Error::invalid(format!("a group on Redis cannot start at {other:?}"))),
    })
}
