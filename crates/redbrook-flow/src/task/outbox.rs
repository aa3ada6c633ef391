//! What one commit sends, as it waits in the task's outbox.

use std::collections::BTreeMap;

use bytes::Bytes;
use redbrook_core::sink::{Delivery, Records};
use redbrook_core::{JobId, Marker, Result, TaskId};
use serde::{Deserialize, Serialize};

use crate::data;
use crate::operators::contract::{Section, Taken};
use crate::shared::progress::{Destination, Sent};

/// All that one commit sends.
#[derive(Serialize, Deserialize)]
pub(crate) struct OutboxEntry {
    pub marker: Marker,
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
        let mut send = |to, runs: Vec<Records>| {
            let sent = sent.entry(to).or_default();
            let dispatch = Dispatch { to, previous: sent.marker, offset: sent.bytes, runs, staged: None };
            let mut checksum = crc32fast::Hasher::new_with_initial(sent.checksum);
            if matches!(to, Destination::Sink { .. }) {
                dispatch.runs.iter().for_each(|run| checksum.update(run.bytes()));
            }
            let bytes = dispatch.offset + dispatch.size() as u64;
            *sent = Sent { marker, bytes, checksum: checksum.finalize(), replaces: false };
            dispatches.push(dispatch);
        };
        for (task, sections) in taken.batches {
            send(Destination::Inbox(task), Dispatch::runs_of(sections)?);
        }
        for ((node, destination), buffer) in taken.sinks {
            send(Destination::Sink { node, destination }, buffer.into_runs());
        }
        Ok((!dispatches.is_empty()).then_some(Self { marker, dispatches }))
    }

    /// Its parts: the records, which are not copied, and then a trailer with all else.
    pub(crate) fn encode(&self) -> Result<Vec<Bytes>> {
        let lengths = |dispatch: &Dispatch| {
            Vec::from_iter(dispatch.runs.iter().flat_map(Records::iter).map(<[u8]>::len))
        };
        let mut trailer = Vec::new();
        data::append_trailer(&(self, Vec::from_iter(self.dispatches.iter().map(lengths))), &mut trailer)?;
        let runs = self.dispatches.iter().flat_map(|dispatch| &dispatch.runs);
        Ok(runs.map(|run| run.bytes().clone()).chain([trailer.into()]).collect())
    }

    pub(crate) fn decode(mut stored: Bytes) -> Result<Self> {
        let (mut entry, lengths): (Self, Vec<Vec<usize>>) = data::take_trailer(&mut stored)?;
        for (dispatch, lengths) in entry.dispatches.iter_mut().zip(lengths) {
            let size = lengths.iter().copied().fold(0, usize::saturating_add);
            dispatch.runs = vec![Records::new(data::take_bytes(&mut stored, size)?, lengths)];
        }
        Ok(entry)
    }
}

/// What it sends to one inbox, or to one destination of a sink.
#[derive(Serialize, Deserialize)]
pub(crate) struct Dispatch {
    pub to: Destination,
    pub previous: Marker,
    /// The number of bytes sent there before.
    pub offset: u64,
    /// Its records, in the buffers in which they came. An inbox gets one record: its batch's [`Section`]s.
    #[serde(skip)]
    pub runs: Vec<Records>,
    /// What the sink has staged for its first delivery.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub staged: Option<String>,
}

impl Dispatch {
    /// What an inbox is sent.
    pub(super) fn runs_of(sections: Vec<Section>) -> Result<Vec<Records>> {
        let payload = Section::join(sections)?;
        Ok(vec![Records::new(payload.clone(), vec![payload.len()])])
    }

    /// The bytes of its records.
    pub(crate) fn size(&self) -> usize {
        self.runs.iter().map(|run| run.bytes().len()).sum()
    }

    /// Its records in one buffer.
    pub(crate) fn records(&self) -> Records {
        if let [only] = &self.runs[..] {
            return only.clone();
        }
        let mut bytes = Vec::with_capacity(self.size());
        self.runs.iter().for_each(|run| bytes.extend_from_slice(run.bytes()));
        Records::new(bytes.into(), self.runs.iter().flat_map(Records::iter).map(<[u8]>::len).collect())
    }

    /// What a sink is given.
    pub(crate) fn delivery(
        &self,
        job: &JobId,
        task: TaskId,
        step: &str,
        destination: usize,
        marker: Marker,
    ) -> Delivery {
        let mut delivery = Delivery::new(job.clone(), task, marker, self.records());
        (delivery.step, delivery.destination) = (step.to_owned(), destination);
        (delivery.previous, delivery.offset) = (self.previous, self.offset);
        delivery
    }
}
