//! A task's inbox: a stream with an entry for each batch.

use std::collections::HashSet;
use std::sync::Mutex;

use async_trait::async_trait;
use bytes::Bytes;
use redbrook_client::{Address, Dedicated};
use redbrook_core::store::{Batch, BatchId, Inbox, Posted};
use redbrook_core::{Error, JobId, Result, TaskId};
use xxhash_rust::xxh3::xxh3_64;

use super::RedisStore;
use super::scripts::POST;
use crate::entries::{Entry, EntryId, Fields, Pager};
use crate::error::explain;
use crate::server::lock;

const MOST_BATCHES: usize = 64;
/// Beyond this, what is known of full inboxes is forgotten. That only costs each a wasted payload.
const MOST_FULL_INBOXES: usize = 1 << 16;

/// The inboxes that have just refused a producer for lack of room, by generation, task and producer.
pub(super) type FullInboxes = Mutex<HashSet<(u64, TaskId, TaskId)>>;

impl RedisStore {
    /// Under backpressure most posts are refused, so after one refusal the payload is not sent until there is room.
    pub(super) async fn post_batch(
        &self,
        job: &JobId,
        task: TaskId,
        batch: &Batch,
        room: usize,
    ) -> Result<Posted> {
        let (producer, marker) = (batch.producer.to_string(), batch.marker.to_string());
        let digest = xxh3_64(format!("{producer} {marker}").as_bytes());
        let arguments = (producer, batch.previous.to_string(), marker, digest, room);
        let mut post = POST.command().keys(self.keys(job, task).fixed()).arg(arguments);

        let lane = (job.generation, task, batch.producer);
        let was_full = lock(&self.full_inboxes).remove(&lane);
        let answer = if was_full && self.server.call::<String>(post.clone()).await? == "full" {
            "full".to_owned()
        } else {
            post.push_payload([batch.payload.clone()]);
            self.server.write(job, post).await?
        };
        Ok(match answer.as_str() {
            "taken" => Posted::Taken,
            "full" => {
                let mut full = lock(&self.full_inboxes);
                if full.len() >= MOST_FULL_INBOXES {
                    full.clear();
                }
                full.insert(lane);
                Posted::Full
            }
            marker => Posted::Holds(marker.parse()?),
        })
    }
}

pub(super) struct InboxReader {
    key: String,
    connection: Dedicated,
    pager: Pager,
    after: EntryId,
    /// Tells the connection of the first read from any other.
    first_link: Option<(u64, Option<Address>)>,
}

impl InboxReader {
    pub(super) fn new(key: String, connection: Dedicated) -> Self {
        Self { key, connection, pager: Pager::new(MOST_BATCHES), after: EntryId::default(), first_link: None }
    }
}

#[async_trait]
impl Inbox for InboxReader {
    async fn next(&mut self, max_bytes: usize) -> Result<Vec<(BatchId, Batch)>> {
        self.pager.aim_at(max_bytes);
        let read = self.pager.command(&self.key, self.after, true);
        let reply = self.connection.call_raw(read).await.map_err(explain)?;

        // Another server may have an older inbox, whose next batches would come before the last one read here.
        let link = (self.connection.connections_opened(), self.connection.node().cloned());
        if *self.first_link.get_or_insert_with(|| link.clone()) != link {
            return Err(Error::unavailable(format!("the connection that reads {} was replaced", self.key)));
        }

        let (count, mut cursor) = self.pager.open(&reply)?;
        let mut read = || {
            let Entry { id, fields } = Entry::read(&mut cursor)?;
            self.after = id;
            let batch = batch(&reply, &fields).ok_or_else(|| {
                Error::damaged(format!("entry {id} of {} is not a batch; remove it with XDEL", self.key))
            })?;
            Ok((BatchId(id.millis, id.sequence), batch))
        };
        (0..count).map(|_| read()).collect()
    }
}

fn batch(reply: &Bytes, fields: &Fields<'_>) -> Option<Batch> {
    let text = |name| str::from_utf8(fields.get(name)?).ok();
    let (stage, index) = text("producer")?.split_once('.')?;
    Some(Batch {
        producer: TaskId { stage: stage.parse().ok()?, index: index.parse().ok()? },
        previous: text("previous")?.parse().ok()?,
        marker: text("marker")?.parse().ok()?,
        payload: reply.slice_ref(fields.get("payload")?),
    })
}
