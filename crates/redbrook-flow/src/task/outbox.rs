//! What one commit sends, as it waits in the task's outbox.

use std::collections::BTreeMap;

use bytes::Bytes;
use redbrook_core::sink::{Delivery, Records};
use redbrook_core::{JobId, Marker, Result, TaskId};
use serde::{Deserialize, Serialize};

use crate::data;
use crate::operators::contract::Taken;
use crate::shared::progress::{Destination, Sent};

/// Room for what surrounds the records of a section or a shipment.
const FRAMING: usize = 256;

/// An outbox entry.
#[derive(Serialize, Deserialize)]
pub(crate) struct Output {
    pub marker: Marker,
    pub shipments: Vec<Shipment>,
}

impl Output {
    /// The entry for a commit's output, if it has any, which is noted in `sent`.
    pub(super) fn seal(
        marker: Marker,
        taken: Taken,
        sent: &mut BTreeMap<Destination, Sent>,
    ) -> Result<Option<Self>> {
        let mut shipments = Vec::new();
        let mut ship = |to, records: Records| {
            let sent = sent.entry(to).or_default();
            let Sent { marker: previous, bytes: offset, checksum, .. } = *sent;
            let mut checksum = crc32fast::Hasher::new_with_initial(checksum);
            if matches!(to, Destination::Sink { .. }) {
                checksum.update(records.bytes());
            }
            let bytes = offset + records.bytes().len() as u64;
            *sent = Sent { marker, bytes, checksum: checksum.finalize(), replaces: false };
            shipments.push(Shipment { to, previous, offset, records, staged: None });
        };
        for (task, sections) in taken.parcels {
            let size = sections.iter().map(|section| section.records.len() + FRAMING).sum();
            let payload = data::encode_within(size, &sections)?;
            let lengths = vec![payload.len()];
            ship(Destination::Inbox(task), Records::new(payload, lengths));
        }
        for ((node, destination), records) in taken.sinks {
            ship(Destination::Sink { node, destination }, records);
        }
        Ok((!shipments.is_empty()).then_some(Self { marker, shipments }))
    }

    pub(crate) fn encode(&self) -> Result<Bytes> {
        let size = |Shipment { records, .. }: &Shipment| records.bytes().len() + 3 * records.len() + FRAMING;
        data::encode_within(self.shipments.iter().map(size).sum(), self)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Shipment {
    pub to: Destination,
    pub previous: Marker,
    /// The number of bytes sent there before.
    pub offset: u64,
    /// For an inbox, there is one: the parcel's payload, which is a list of [`Section`]s.
    pub records: Records,
    /// What the sink has staged for its first delivery.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub staged: Option<String>,
}

impl Shipment {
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
