//! Outbox entries and batches in flight, in format 1.

use bytes::Bytes;
use redbrook_core::sink::Records;
use redbrook_core::{Marker, Result, Timestamp};
use serde::{Deserialize, Serialize};

use super::msgpack::{array, decode, decode_versioned, encode, items, member, take};
use super::progress::Destination;
use super::tables::Operator;
use crate::batch;
use crate::codec::expand;
use crate::data::{unreadable, unstorable};
use crate::event::{Event, Stamp};
use crate::frontier::Frontier;
use crate::operators::contract;
use crate::shared::manifest::StepManifest;
use crate::task::outbox::{Dispatch, OutboxEntry};

#[derive(Deserialize)]
struct Output {
    marker: Marker,
    shipments: Vec<Shipment>,
}

#[derive(Deserialize)]
struct Shipment {
    to: Destination,
    previous: Marker,
    offset: u64,
    records: Encoded,
}

#[derive(Deserialize)]
struct Encoded {
    bytes: Bytes,
    lengths: Vec<usize>,
}

pub(super) fn outbox_entry(stored: &[u8]) -> Result<OutboxEntry> {
    let Output { marker, shipments } = decode_versioned(stored)?;
    let dispatch = |Shipment { to, previous, offset, records }| {
        let runs = vec![Records::new(records.bytes, records.lengths)];
        Dispatch { to: to.into(), previous, offset, runs, staged: None }
    };
    Ok(OutboxEntry { marker, dispatches: shipments.into_iter().map(dispatch).collect() })
}

#[derive(Serialize, Deserialize)]
pub(super) struct Section {
    exchange: usize,
    frontier: Frontier,
    count: usize,
    /// Each is its key group, its stamp, its watermark and its value.
    records: Bytes,
    is_behind: bool,
}

impl Section {
    /// The other way round, for records that have no key.
    pub(super) fn for_one_task(section: contract::Section) -> Result<Self> {
        let contract::Section { exchange, frontier, count, records, is_behind, .. } = section;
        let (batch, mut packed) = (batch::Reader::new(&records).map_err(unreadable)?, Vec::new());
        for Event { stamp, watermark, value } in batch.encoded().map_err(unreadable)? {
            let mut plain = Vec::new();
            expand(value, batch.layouts(), &mut plain).map_err(unreadable)?;
            packed.extend(array([&encode(&0)?, &encode(&stamp)?, &encode(&watermark.as_micros())?, &plain]));
        }
        Ok(Self { exchange, frontier, count, records: packed.into(), is_behind })
    }

    /// `receiver` is the step that the records are on their way to.
    pub(super) fn convert(self, receiver: &StepManifest) -> Result<contract::Section> {
        let Self { exchange, frontier, count, records, is_behind } = self;
        let (operator, mut rest, mut batch) =
            (Operator::of(receiver), &records[..], batch::Writer::default());
        for _ in 0..count {
            let [_group, stamp, watermark, value] = items(take(&mut rest)?)?;
            let (stamp, watermark) = (decode(stamp)?, Timestamp::from_micros(decode(watermark)?));
            match operator {
                Operator::Sessions { gap } => {
                    batch.push_encoded(stamp, watermark, &session(stamp, gap, value)?)
                }
                _ => batch.push_encoded(stamp, watermark, value),
            }
        }
        let records = batch.finish().map_err(unstorable)?;
        Ok(contract::Section { exchange, frontier, count, records, is_behind, causes: Default::default() })
    }
}

/// A record of a session came with a span only if it had a gap of its own.
fn session(stamp: Stamp, gap: Option<std::time::Duration>, record: &[u8]) -> Result<Vec<u8>> {
    let [key, entry] = items(record)?;
    let own: Vec<(Timestamp, Timestamp)> = decode(member(entry, "w")?)?;
    let span = own.first().copied().or(gap.map(|gap| (stamp.time, stamp.time + gap)));
    let span = encode(&span.ok_or_else(|| unreadable("a record of a session has no gap"))?)?;
    Ok(array([key, &array([&span, member(entry, "n")?, member(entry, "a")?])]))
}
