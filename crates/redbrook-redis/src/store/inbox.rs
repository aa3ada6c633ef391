//! A task's inbox: a stream with an entry for each parcel.

use async_trait::async_trait;
use bytes::Bytes;
use redbrook_client::{Address, Command, Dedicated};
use redbrook_core::store::{Inbox, Parcel, ParcelId};
use redbrook_core::{Error, Result, TaskId};
use xxhash_rust::xxh3::xxh3_64;

use super::scripts::POST;
use crate::entries::{Entry, EntryId, Fields, Pager};
use crate::error::explain;
use crate::keys::TaskKeys;

const MOST_PARCELS: usize = 64;

pub(super) fn post(keys: &TaskKeys, parcel: &Parcel, room: usize) -> Command {
    let (producer, marker) = (parcel.producer.to_string(), parcel.marker.to_string());
    let digest = xxh3_64(format!("{producer} {marker}").as_bytes());
    let arguments = (producer, parcel.previous.to_string(), marker, &parcel.payload[..], digest, room);
    POST.command().keys(keys.fixed()).arg(arguments)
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
        Self { key, connection, pager: Pager::new(MOST_PARCELS), after: EntryId::default(), first_link: None }
    }
}

#[async_trait]
impl Inbox for InboxReader {
    async fn next(&mut self) -> Result<Vec<(ParcelId, Parcel)>> {
        let read = self.pager.command(&self.key, self.after, true);
        let reply = self.connection.call_raw(read).await.map_err(explain)?;

        // Another server may have an older inbox, whose next parcels would come before the last one read here.
        let link = (self.connection.connections_opened(), self.connection.node().cloned());
        if *self.first_link.get_or_insert_with(|| link.clone()) != link {
            return Err(Error::unavailable(format!("the connection that reads {} was replaced", self.key)));
        }

        let (count, mut cursor) = self.pager.open(&reply)?;
        let mut read = || {
            let Entry { id, fields } = Entry::read(&mut cursor)?;
            self.after = id;
            let parcel = parcel(&reply, &fields).ok_or_else(|| {
                Error::damaged(format!("entry {id} of {} is not a parcel; remove it with XDEL", self.key))
            })?;
            Ok((ParcelId(id.millis, id.sequence), parcel))
        };
        (0..count).map(|_| read()).collect()
    }
}

fn parcel(reply: &Bytes, fields: &Fields<'_>) -> Option<Parcel> {
    let text = |name| str::from_utf8(fields.get(name)?).ok();
    let (stage, index) = text("producer")?.split_once('.')?;
    Some(Parcel {
        producer: TaskId { stage: stage.parse().ok()?, index: index.parse().ok()? },
        previous: text("previous")?.parse().ok()?,
        marker: text("marker")?.parse().ok()?,
        payload: reply.slice_ref(fields.get("payload")?),
    })
}
