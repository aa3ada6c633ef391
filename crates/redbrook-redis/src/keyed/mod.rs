//! Hashes and sorted sets as sinks, which keep rows by key.
//!
//! A delivery can touch any slot of a cluster, so each slot has a marker of its own, and takes its part once.

mod hash;
mod sorted_set;
mod write;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use redbrook_client::{Command, Deployment, FromRedisValue, key_slot};
use redbrook_core::edit::{Action, JsonRow, OnTruncate};
use redbrook_core::sink::{Delivery, Receipt, Refusal};
use redbrook_core::{Cause, Edit, Error, JobId, Marker, Result};

pub use self::hash::Hash;
pub use self::sorted_set::SortedSet;
use self::write::Write;
use crate::delivery::{Held, sender};
use crate::error::explain;
use crate::keys::SLOTS;
use crate::script::{Script, millis, script};
use crate::server::Server;

static DELIVER: Script = script!("allow-oom", "deliver.lua");
static TOUCH: Script = script!("allow-oom", "touch.lua");

const CALLS_AT_ONCE: usize = 256;
/// About what a server does in 4 ms.
const EDITS_IN_A_PIECE: usize = 1_000;

/// How rows are kept in keys of one type.
trait Layout: Sync {
    const NAME: &str;
    /// What `TYPE` calls it.
    const TYPE: &str;
    /// The commands that count a key's entries, and that read one.
    const COUNT: &str;
    const READ: &str;

    /// What an action does to its key. A truncate of a key that holds many rows may remove `at_most` so many.
    fn write(&self, action: &Action<JsonRow<'_>>, at_most: Option<u64>) -> Result<Write, Cause>;
}

/// The keys that one sink writes.
struct Keyed<L> {
    server: Arc<Server>,
    key: String,
    layout: L,
    ttl: Option<Duration>,
    on_truncate: OnTruncate,
}

/// A delivery's writes to one slot, each with the number of its record.
type Share = Vec<(usize, Write)>;

impl<L: Layout> Keyed<L> {
    fn new(server: Arc<Server>, key: String, layout: L) -> Self {
        Self { server, key, layout, ttl: None, on_truncate: OnTruncate::Check }
    }

    fn name(&self) -> String {
        format!("{} {}", L::NAME, self.key)
    }

    async fn open(&self) -> Result<()> {
        if self.ttl.is_some_and(|ttl| ttl.is_zero()) {
            let cause = format!("a ttl of 0 would remove every {} as it is written", L::NAME);
            return Err(Error::invalid(cause).at(self.name()));
        }
        self.server.check_type(&self.key, L::TYPE).await
    }

    /// Gives `None` if there is nothing to do.
    fn write_of(&self, record: &[u8]) -> Result<Option<Write>, Cause> {
        let edit = self.on_truncate.apply(serde_json::from_slice(record)?);
        let Some(Edit { action, target, at_most, .. }) = edit else { return Ok(None) };
        let key = target.unwrap_or_else(|| self.key.clone());
        if self.server.keys().has(&key) && key != self.key {
            return Err(format!("the key {key} is among Redbrook's own; use other keys").into());
        }
        Ok(Some(Write { key, ..self.layout.write(&action, at_most)? }))
    }

    /// Fails if a truncate in `share` would remove more rows than it may. The script could not undo the writes before it.
    async fn check_truncates(&self, delivery: &Delivery, slot: u16, share: &Share) -> Result<()> {
        let client = self.server.for_keeping().await?;
        for (at, (_, Write { key, at_most, .. })) in share.iter().enumerate() {
            let Some(at_most) = *at_most else { continue };
            let ask = |command| Command::new(command).key(key).safe_to_repeat();
            let earlier = share[..at].iter().map(|(_, write)| write).filter(|write| write.key == *key);
            let (is_emptied, touched) = Write::effect(earlier);
            let mut rows = touched.values().filter(|is_there| **is_there).count() as u64;
            if !is_emptied && client.call::<String>(ask("TYPE")).await.map_err(explain)? == L::TYPE {
                let are_there = touched.keys().map(|field| ask(L::READ).arg(*field)).collect();
                let replaced =
                    self.call_all::<Option<String>>(are_there).await?.iter().flatten().count() as u64;
                rows += client.call::<u64>(ask(L::COUNT)).await.map_err(explain)?.saturating_sub(replaced);
            }
            if rows > at_most && !self.has_taken(delivery, slot).await? {
                return Err(OnTruncate::refusal(format_args!("the {} {key}", L::NAME)));
            }
        }
        Ok(())
    }

    /// Whether it has taken any of the delivery, which has then passed its checks before.
    async fn has_taken(&self, delivery: &Delivery, slot: u16) -> Result<bool> {
        let read = Command::new("HGET")
            .key(self.server.keys().slot_markers(&delivery.job, slot))
            .arg(sender(delivery));
        let held = self.call_all::<Option<String>>(vec![read]).await?.pop().flatten();
        Ok(held.map_or(Ok(Held::default()), |held| held.parse())?.marker.epoch >= delivery.marker.epoch)
    }

    async fn is_on_cluster(&self) -> Result<bool> {
        Ok(self.server.for_keeping().await?.deployment() == Some(Deployment::Cluster))
    }

    /// The replies, in the order of the calls.
    async fn call_all<T: FromRedisValue>(&self, calls: Vec<Command>) -> Result<Vec<T>> {
        let client = self.server.for_keeping().await?;
        let replies = stream::iter(calls).map(|call| client.call(call.safe_to_repeat()));
        replies.buffered(CALLS_AT_ONCE).try_collect().await.map_err(explain)
    }

    /// The call of `deliver.lua`, which describes the arguments, for the piece of a share that follows `written` edits.
    fn call(&self, delivery: &Delivery, slot: u16, share: &Share, written: usize) -> Command {
        let end = share.len().min(written + EDITS_IN_A_PIECE);
        let (marker, piece) = (delivery.marker, &share[written..end]);
        let call = DELIVER.command().key(self.server.keys().slot_markers(&delivery.job, slot));
        let call = piece.iter().fold(call, |call, (_, write)| call.key(&write.key));
        let ttl = self.ttl.map(|ttl| millis(ttl).to_string()).unwrap_or_default();
        let after = Held { marker, written: (end < share.len()).then_some(end) };
        let mut call =
            call.arg((sender(delivery), marker.to_string(), written, after.to_string(), ttl)).arg(L::TYPE);
        piece.iter().for_each(|(_, write)| write.push_args(&mut call));
        call
    }

    /// Gives the marker that the slot holds, and the edits that were refused. Unless it is the only share, it is not yet durable.
    async fn write_share(
        &self,
        delivery: &Delivery,
        slot: u16,
        share: &Share,
        is_only: bool,
    ) -> Result<(Marker, String)> {
        let mut written = 0;
        loop {
            let call = self.call(delivery, slot, share, written).safe_to_repeat();
            let (held, refused): (String, String) = match is_only {
                true => self.server.write(&delivery.job, call).await?,
                false => self.server.for_keeping().await?.call(call).await.map_err(explain)?,
            };
            written = match held.parse()? {
                // A failover has undone the pieces so far.
                Held { marker, .. } if marker.epoch < delivery.marker.epoch => 0,
                Held { marker, written: Some(count) } if marker == delivery.marker && count < share.len() => {
                    count
                }
                Held { marker, .. } => return Ok((marker, refused)),
            };
        }
    }

    /// A wait for each slot would be slow. A primary replicates in order, so one later write and wait covers all that it
    /// has run, and the markers then show whether a failover came in between.
    async fn make_durable(&self, delivery: &Delivery, slots: &[u16]) -> Result<()> {
        let (server, job) = (&self.server, &delivery.job);
        let map = server.for_keeping().await?.slot_map();
        let primary = |slot| map.range_of(slot).map(|range| range.primary.address.to_string());
        let one_each: BTreeMap<_, _> = slots.iter().map(|&slot| (primary(slot), slot)).collect();
        let markers = |slot| server.keys().slot_markers(job, slot);
        let touch = |slot| server.write::<()>(job, TOUCH.command().key(markers(slot)).arg(sender(delivery)));
        futures_util::future::try_join_all(one_each.into_values().map(touch)).await?;

        let reads = slots.iter().map(|&slot| Command::new("HGET").key(markers(slot)).arg(sender(delivery)));
        for held in self.call_all::<Option<String>>(reads.collect()).await? {
            let Held { marker, written } = held.map_or(Ok(Held::default()), |held| held.parse())?;
            if marker.epoch < delivery.marker.epoch || (marker == delivery.marker && written.is_some()) {
                return Err(Error::unavailable(format!("a failover has undone writes to {}", self.name())));
            }
        }
        Ok(())
    }

    async fn write(
        &self,
        delivery: &Delivery,
        shares: &BTreeMap<u16, Share>,
    ) -> Result<Vec<(Marker, String)>> {
        let is_only = shares.len() == 1;
        let writes = Vec::from_iter(
            shares.iter().map(|(&slot, share)| self.write_share(delivery, slot, share, is_only)),
        );
        let replies = stream::iter(writes).buffered(CALLS_AT_ONCE).try_collect().await?;
        if !is_only && self.server.waits_for(&delivery.job).await? {
            self.make_durable(delivery, &shares.keys().copied().collect::<Vec<_>>()).await?;
        }
        Ok(replies)
    }

    async fn deliver(&self, delivery: &Delivery) -> Result<Receipt> {
        let is_on_cluster = self.is_on_cluster().await?;
        let records: Vec<&[u8]> = delivery.records.iter().collect();
        let (mut shares, mut refusals) = (BTreeMap::<u16, Share>::new(), Vec::new());
        for (index, record) in records.iter().enumerate() {
            match self.write_of(record) {
                Ok(None) => {}
                Ok(Some(write)) => {
                    let slot = if is_on_cluster { key_slot(&write.key) } else { 0 };
                    shares.entry(slot).or_default().push((index, write));
                }
                Err(cause) => refusals.push(Refusal::new(record, cause)),
            }
        }
        for (slot, share) in
            shares.iter().filter(|(_, share)| share.iter().any(|(_, write)| write.at_most.is_some()))
        {
            self.check_truncates(delivery, *slot, share).await?;
        }
        for (share, (held, refused)) in shares.values().zip(self.write(delivery, &shares).await?) {
            if held != delivery.marker {
                return Ok(Receipt::Holds(held));
            }
            let refused =
                refused.split(' ').filter_map(|number| number.parse::<usize>().ok()?.checked_sub(1));
            for (index, Write { key, .. }) in refused.filter_map(|at| share.get(at)) {
                let cause = format!(
                    "the key {key} holds something other than a {}; delete it, or use other keys",
                    L::NAME
                );
                refusals.push(Refusal::new(records[*index], cause));
            }
        }
        Ok(Receipt::without(refusals))
    }

    async fn forget(&self, job: &JobId) -> Result<()> {
        let slots = if self.is_on_cluster().await? { SLOTS } else { 1 };
        let remove = |slot| Command::new("UNLINK").key(self.server.keys().slot_markers(job, slot));
        self.call_all::<u64>((0..slots).map(remove).collect()).await?;
        self.server.forget_markers(job, &[]).await
    }
}

impl<L: fmt::Debug> fmt::Debug for Keyed<L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { key, layout, ttl, .. } = self;
        f.debug_struct("Keyed").field("key", key).field("layout", layout).field("ttl", ttl).finish()
    }
}
