//! Encodes records for a [`Sink`], and puts them in the task's next commit.

use async_trait::async_trait;
use bytes::Bytes;
use redbrook_core::sink::{Delivery, Opening, Receipt, Records};
use redbrook_core::store::Token;
use redbrook_core::{Cause, Guarantee, JobId, Reason, Result, Sink};
use serde::Deserialize;

use super::contract::{Buffer, Turn};
use super::refusals;
use crate::batch;
use crate::data;
use crate::event::{Chunk, Event};
use crate::frontier::Frontier;

/// One turn's records for one of a sink's destinations.
pub(crate) type Encoded = (usize, Records);

pub(crate) fn encode<S: Sink>(sink: &S, turn: &mut Turn<'_>) -> Result<()> {
    // A sink has no use for watermarks, and sending them to its writer would only cost commits.
    if !turn.requests.frontier.has_ended() {
        turn.requests.frontier = Frontier::START;
    }
    let events = turn.take::<S::Item>(0);
    let Some(first) = events.first() else { return Ok(()) };
    let (destinations, limit) = (sink.destinations(), turn.task.max_result_size());
    let mut buffers: Vec<_> =
        (0..destinations).map(|_| Buffer::expecting(events.len() / destinations)).collect();
    for event in &events {
        let destination = sink.route(&event.value) % buffers.len();
        if let Err(cause) = buffers[destination].push(|out| encode_within(limit, sink, &event.value, out)) {
            let origin = turn.task.origin(event.stamp, || Ok(Vec::new()));
            turn.task.give_up(Reason::Rejected, cause, origin, turn.step)?;
        }
    }
    let filled = buffers.iter_mut().enumerate().filter(|(_, buffer)| !buffer.is_empty());
    turn.emit::<Encoded>(
        0,
        filled.map(|(destination, buffer)| first.with((destination, buffer.take()))).collect(),
    );
    Ok(())
}

/// Decodes a batch of [`Encoded`]. The records stay in its buffer, so that a store can tell that it has them already.
pub(crate) fn receive(batch: &Bytes) -> Result<Chunk> {
    #[derive(Deserialize)]
    struct InPlace<'a> {
        bytes: &'a [u8],
        lengths: Vec<usize>,
    }
    let reader = batch::Reader::new(batch).map_err(data::unreadable)?;
    let encoded = |(destination, InPlace { bytes, lengths }): (usize, InPlace<'_>)| -> Encoded {
        (destination, Records::new(batch.slice_ref(bytes), lengths))
    };
    let events = reader.decode().map_err(data::unreadable)?;
    Ok(Chunk::new(events.into_iter().map(|event| event.map(encoded)).collect()))
}

/// A server closes the connection at a value that is too large, which looks like an outage, and would be tried for ever.
#[inline]
fn encode_within<S: Sink>(limit: usize, sink: &S, record: &S::Item, out: &mut Vec<u8>) -> Result<(), Cause> {
    let start = out.len();
    sink.encode(record, out)?;
    match out.len() - start {
        size if size > limit => Err(format!(
            "the result has {size} bytes, over the limit of {limit}, which is three times `max_record_size`; write \
             less of it, or raise that"
        )
        .into()),
        _ => Ok(()),
    }
}

/// Puts encoded records in the next commit.
pub(crate) fn write(
    turn: &mut Turn<'_>,
    are_results: bool,
    hears_refusals: bool,
    max_records: usize,
) -> Result<()> {
    for Event { value: (destination, records), .. } in turn.take::<Encoded>(0) {
        turn.task.counts.written += if are_results { records.len() as u64 } else { 0 };
        turn.task.outgoing.sink(turn.node, destination).add(records, max_records);
        if hears_refusals {
            turn.task.outgoing.channel(refusals::exchange_of(turn.node)).is_due = true;
        }
    }
    Ok(())
}

#[async_trait]
pub(crate) trait AnySink: Send + Sync {
    fn guarantee(&self) -> Guarantee;
    fn is_local(&self) -> bool;
    fn show(&self, encoded: &[u8]) -> String;
    fn may_stage(&self) -> bool;
    async fn stage(&self, opening: &Opening, owner: Token) -> Result<Option<String>>;
    async fn is_empty(&self) -> Result<bool>;
    async fn open(&self, opening: &Opening) -> Result<()>;
    async fn check(&self, opening: &Opening) -> Result<()>;
    async fn deliver(&self, delivery: &Delivery) -> Result<Receipt>;
    async fn forget(&self, job: &JobId) -> Result<()>;
}

#[async_trait]
impl<S: Sink> AnySink for S {
    fn guarantee(&self) -> Guarantee {
        Sink::guarantee(self)
    }

    fn is_local(&self) -> bool {
        Sink::is_local(self)
    }

    fn show(&self, encoded: &[u8]) -> String {
        Sink::show(self, encoded)
    }

    fn may_stage(&self) -> bool {
        Sink::may_stage(self)
    }

    async fn stage(&self, opening: &Opening, owner: Token) -> Result<Option<String>> {
        Sink::stage(self, opening, owner).await
    }

    async fn is_empty(&self) -> Result<bool> {
        Sink::is_empty(self).await
    }

    async fn open(&self, opening: &Opening) -> Result<()> {
        Sink::open(self, opening).await
    }

    async fn check(&self, opening: &Opening) -> Result<()> {
        Sink::check(self, opening).await
    }

    async fn deliver(&self, delivery: &Delivery) -> Result<Receipt> {
        Sink::deliver(self, delivery).await
    }

    async fn forget(&self, job: &JobId) -> Result<()> {
        Sink::forget(self, job).await
    }
}
