//! What one commit sends, as it waits in the task's outbox.

use std::collections::BTreeMap;

use bytes::Bytes;
use redbrook_core::sink::{Delivery, Records};
use redbrook_core::{JobId, Marker, Result, TaskId};
use serde::{Deserialize, Serialize};

use crate::data;
use crate::operators::contract::Taken;
use crate::shared::progress::{Destination, Sent};

/// Room for what surrounds the records of a section or a dispatch.
const FRAMING: usize = 256;

/// All that one commit sends.
#[derive(Serialize, Deserialize)]
pub(crate) struct OutboxEntry {
    pub marker: Marker,
    #[serde(rename = "shipments")]
    pub dispatches: Vec<Dispatch>,
}

impl OutboxEntry {
    /// The entry for a commit's output, if it has any, which is noted in `sent`.
    pub(super) fn seal(
        marker: Marker,
        taken: Taken,
        sent: &mut BTreeMap<Destination, Sent>,
    ) -> Result<Option<Self>> {
        let mut dispatches = Vec::new();
        let mut send = |to, records: Records| {
            let sent = sent.entry(to).or_default();
            let Sent { marker: previous, bytes: offset, checksum, .. } = *sent;
            let mut checksum = crc32fast::Hasher::new_with_initial(checksum);
            if matches!(to, Destination::Sink { .. }) {
                checksum.update(records.bytes());
            }
            let bytes = offset + records.bytes().len() as u64;
            *sent = Sent { marker, bytes, checksum: checksum.finalize(), replaces: false };
            dispatches.push(Dispatch { to, previous, offset, records, staged: None });
        };
        for (task, sections) in taken.batches {
            let size = sections.iter().map(|section| section.records.len() + FRAMING).sum();
            let payload = data::encode_within(size, &sections)?;
            let lengths = vec![payload.len()];
            send(Destination::Inbox(task), Records::new(payload, lengths));
        }
        for ((node, destination), records) in taken.sinks {
            send(Destination::Sink { node, destination }, records);
        }
        Ok((!dispatches.is_empty()).then_some(Self { marker, dispatches }))
    }

    pub(crate) fn encode(&self) -> Result<Bytes> {
        let size = |Dispatch { records, .. }: &Dispatch| records.bytes().len() + 3 * records.len() + FRAMING;
        data::encode_within(self.dispatches.iter().map(size).sum(), self)
    }
}

/// What it sends to one inbox, or to one destination of a sink.
#[derive(Serialize, Deserialize)]
pub(crate) struct Dispatch {
    pub to: Destination,
    pub previous: Marker,
    /// The number of bytes sent there before.
    pub offset: u64,
    /// For an inbox, there is one: the batch's payload, which is a list of [`Section`]s.
    pub records: Records,
    /// What the sink has staged for its first delivery.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub staged: Option<String>,
}

impl Dispatch {
    /// What a sink is given.
    pub(crate) fn delivery(
        &self,
        job: &JobId,
        task: TaskId,
        step: &str,
        destination: usize,
        marker: Marker,
    ) -> Delivery {
        let mut delivery = Delivery::new(job.clone(), task, marker, self.records.clone());
        (delivery.step, delivery.destination) = (step.to_owned(), destination);
        (delivery.previous, delivery.offset) = (self.previous, self.offset);
        delivery
    }
}
