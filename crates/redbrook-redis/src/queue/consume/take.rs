//! Takes hold of messages in one partition.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use redbrook_client::Command;
use redbrook_client::resp::{self, Cursor};
use redbrook_core::Result;
use redbrook_core::broker::{Delivery, Fetched};
use serde_json::json;
use tokio::time::Instant;

use super::Member;
use super::partition::{Backlog, Partition, State, Status};
use crate::entries::{Entry, Pager};
use crate::queue::format::{read_delivery, read_letter};
use crate::queue::scripts::{LOOK, SKIPPED, on_partition};
use crate::queue::ticket::{Ticket, read_tally};
use crate::script::millis;

/// A larger read is made in parts, so that the server makes each while the one before it is unpacked.
const LARGEST_PART: usize = 334;

#[derive(Clone, Copy)]
pub(super) enum Way {
    /// Through `look.lua`.
    Look,
    /// A plain `XREADGROUP`.
    Read,
}

#[derive(Default)]
pub(super) struct Haul {
    pub(super) fetched: Fetched,
    pub(super) bytes: usize,
}

/// An entry that is pending for this consumer now.
struct Taken {
    ticket: Ticket,
    has_tally: bool,
    delivery: Arc<Delivery>,
}

impl Member {
    pub(super) async fn take(&self, partition: &Partition, way: Way, most: usize) -> Result<Haul> {
        let most = most.min(partition.state().pager.count());
        let haul = match way {
            Way::Look => self.look(partition, most).await,
            Way::Read => self.read(partition, most).await,
        };
        haul.inspect_err(|_| partition.state().doubt())
    }

    /// Sends `skipped.lua` just ahead of a call that may read, and returns that call's own result.
    async fn call_counting_skipped(
        &self,
        partition: &Partition,
        command: Command,
    ) -> Result<redbrook_client::Result<Bytes>> {
        let place = &partition.place;
        let count = on_partition(&SKIPPED, &place.keys.partition, json!({ "group": place.group }));
        let mut replies = self.broker.client().await?.pipeline_raw([count, command]).await;
        let (reply, skipped) = (replies.remove(1), replies.remove(0));
        partition.state().report_skipped(place.stream(), resp::decode(&skipped?)?);
        Ok(reply)
    }

    async fn read(&self, partition: &Partition, most: usize) -> Result<Haul> {
        let mut haul = Haul::default();
        match self.read_in_parts(partition, most, &mut haul).await {
            Err(error) if haul.fetched.deliveries.is_empty() => return Err(error),
            // What is held must be handed on. The look that follows meets the error, if it lasts.
            Err(_) => partition.state().doubt(),
            Ok(()) => {}
        }
        Ok(haul)
    }

    async fn read_in_parts(&self, partition: &Partition, mut left: usize, haul: &mut Haul) -> Result<()> {
        let mut asked = left.min(LARGEST_PART);
        let Some(mut reply) = self.ask(partition, asked).await? else { return Ok(()) };
        loop {
            left -= asked;
            let is_full = partition.state().pager.open(&reply)?.0 == asked;
            if left == 0 || !is_full || haul.bytes + reply.len() >= Pager::REPLY_BYTES / 2 {
                return unpack(partition, &reply, asked, haul);
            }
            let (next, unpacked) = tokio::join!(biased; self.ask(partition, left.min(LARGEST_PART)), async {
                // The connection's task needs this thread to send the call.
                tokio::task::yield_now().await;
                unpack(partition, &reply, asked, haul)
            });
            unpacked?;
            let Some(next) = next? else { return Ok(()) };
            (reply, asked) = (next, left.min(LARGEST_PART));
        }
    }

    /// Gives no reply if the group is gone.
    async fn ask(&self, partition: &Partition, count: usize) -> Result<Option<Bytes>> {
        let command = Command::new("XREADGROUP")
            .arg(("GROUP", &partition.place.group, &self.membership.consumer, "COUNT", count, "STREAMS"))
            .key(partition.place.stream())
            .arg(">");
        // A bell that rings from here on is news.
        partition.state().is_unread = false;
        match self.call_counting_skipped(partition, command).await? {
            // The look that follows makes the group again.
            Err(error) if error.code() == Some("NOGROUP") => {
                partition.state().doubt();
                Ok(None)
            }
            reply => Ok(Some(reply?)),
        }
    }

    async fn look(&self, partition: &Partition, most: usize) -> Result<Haul> {
        let _turn = partition.turn.lock().await;
        let look_every = (self.claim_after / 3).clamp(Duration::from_millis(10), Duration::from_secs(1));
        let sent_at = Instant::now();
        let (command, had_lease) = {
            let mut state = partition.state();
            (state.look_at, state.is_unread) = (Some(sent_at + look_every), false);
            let mut options = partition.introduction(self, &state);
            options["limit"] = if state.is_yielding() { 0 } else { most }.into();
            options["most_bytes"] = Pager::REPLY_BYTES.into();
            options["look_every"] = millis(look_every).into();
            options["next_epoch"] = (state.epoch + 1).into();
            options["delivered"] = state.delivered.to_string().into();
            options["backlog"] = json!(state.backlog);
            let held = state.backlog.iter().flat_map(|_| state.holds.tickets()).map(Ticket::to_string);
            (partition.place.command(&LOOK, options).arg(held.collect::<Vec<_>>()), state.lease.is_some())
        };
        let reply = self.call_counting_skipped(partition, command).await??;
        let (status, lost, mut taken) = read_look(&reply)?;

        let mut state = partition.state();
        if had_lease && state.lease.is_none() {
            // It ran out during the call. Its next owner will find these.
            taken.clear();
        }
        state.backlog = status.backlog.then(|| state.backlog.unwrap_or(Backlog::Unseen));
        state.heed(&status, sent_at + self.claim_after);
        (state.delivered, state.rung) = (status.delivered.parse()?, status.rung.parse()?);
        state.is_unread |= status.unread;
        state.is_unread &= state.may_read(self.membership.ordered);
        // A bell may have rung meanwhile.
        let look_at = (status.look_in > 0).then(|| Instant::now() + Duration::from_millis(status.look_in));
        state.look_at = state.look_at.and(look_at);
        state.pager.adapt(taken.len(), &reply);
        state.report_lost(partition.place.stream(), &lost);
        let mut haul = Haul { bytes: reply.len(), ..Haul::default() };
        hold(partition, &mut state, taken, &mut haul.fetched);
        Ok(haul)
    }
}

fn read_look(reply: &[u8]) -> Result<(Status, Vec<String>, Vec<Taken>)> {
    let mut cursor = Cursor::new(reply);
    cursor.array()?;
    let status = Status::read(cursor.bytes()?)?;
    let lost = (0..cursor.array()?).map(|_| Ok(String::from_utf8_lossy(cursor.bytes()?).into_owned()));
    let lost = lost.collect::<Result<_>>()?;
    let taken = (0..cursor.array()?).map(|_| {
        cursor.array()?;
        let (is_replay, tally) = (!cursor.bytes()?.is_empty(), cursor.optional_bytes()?);
        Taken::of(&Entry::read(&mut cursor)?, is_replay, tally)
    });
    let mut taken: Vec<_> = taken.collect::<Result<_>>()?;
    taken.sort_by_key(|taken| taken.ticket);
    Ok((status, lost, taken))
}

impl Taken {
    #[inline]
    fn of(entry: &Entry<'_>, is_replay: bool, tally: Option<&[u8]>) -> Result<Self> {
        let ticket = Ticket { is_replay, id: entry.id };
        let mut delivery = if is_replay { replayed(entry, ticket)? } else { read_delivery(entry) };
        delivery.tally = read_tally(tally)?.0;
        Ok(Self { ticket, has_tally: tally.is_some(), delivery: delivery.into() })
    }
}

/// Takes hold of the entries in the reply to a read of `asked` entries.
fn unpack(partition: &Partition, reply: &[u8], asked: usize, haul: &mut Haul) -> Result<()> {
    let (count, mut cursor) = partition.state().pager.open(reply)?;
    let mut taken = Vec::with_capacity(count);
    for _ in 0..count {
        taken.push(Taken::of(&Entry::read(&mut cursor)?, false, None)?);
    }

    let mut state = partition.state();
    state.is_unread |= count == asked;
    match taken.last() {
        Some(last) => state.delivered = last.ticket.id,
        // Another consumer was first, and the bell would ring again until this one knows how far that one got.
        None => state.look_at = None,
    }
    hold(partition, &mut state, taken, &mut haul.fetched);
    haul.bytes += reply.len();
    Ok(())
}

fn replayed(entry: &Entry<'_>, ticket: Ticket) -> Result<Delivery> {
    let letter = read_letter(entry)?;
    let mut delivery = Delivery::new(ticket.after(&letter.message_id), letter.message);
    delivery.published_at = Some(entry.id.time());
    // What had no payload the first time has none now.
    delivery.defect = delivery.message.payload.is_none().then_some(letter.cause);
    Ok(delivery)
}

fn hold(partition: &Partition, state: &mut State, taken: Vec<Taken>, fetched: &mut Fetched) {
    let now = Instant::now();
    let deliveries = taken.into_iter().map(|Taken { ticket, has_tally, mut delivery }| {
        let Delivery { partition: index, epoch, receipt, .. } = Arc::make_mut(&mut delivery);
        (*index, *epoch) = (partition.index, state.epoch);
        *receipt = state.holds.begin(ticket, has_tally, now);
        delivery
    });
    fetched.deliveries.extend(deliveries);
    fetched.notices.append(&mut state.notices);
}
