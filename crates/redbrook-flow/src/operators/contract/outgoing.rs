//! A task's output between two commits.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use redbrook_core::{Result, TaskId};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::NodeId;
use super::buffer::SinkBuffer;
use crate::batch;
use crate::causes::Causes;
use crate::data;
use crate::frontier::Frontier;

/// The shortest time between two rounds of batches that carry nothing but a watermark.
const ANNOUNCE_EVERY: Duration = Duration::from_millis(100);

/// What one exchange sends to one task in one commit.
#[derive(Serialize, Deserialize)]
pub(crate) struct Section {
    pub exchange: NodeId,
    /// It comes after the records.
    pub frontier: Frontier,
    pub count: usize,
    /// A [batch].
    pub records: Bytes,
    /// Whether the sender had more input waiting.
    pub is_behind: bool,
    /// Those of the whole batch, if the receiver keeps track of them.
    #[serde(default, skip_serializing_if = "Causes::is_empty")]
    pub causes: Causes,
}

impl Section {
    /// The payload of a batch in an inbox: the records of each section, and then a trailer with all else.
    pub(crate) fn join(mut sections: Vec<Self>) -> Result<Bytes> {
        let (mut payload, mut lengths) = (Vec::new(), Vec::new());
        for records in sections.iter_mut().map(|section| std::mem::take(&mut section.records)) {
            lengths.push(records.len());
            // There is mostly one, whose buffer then becomes the payload.
            if payload.is_empty() { payload = records.into() } else { payload.extend_from_slice(&records) }
        }
        data::append_trailer(&(sections, lengths), &mut payload)?;
        Ok(payload.into())
    }

    pub(crate) fn split(mut payload: Bytes) -> Result<Vec<Self>> {
        let (mut sections, lengths): (Vec<Self>, Vec<usize>) = data::take_trailer(&mut payload)?;
        for (section, length) in sections.iter_mut().zip(lengths) {
            section.records = data::take_bytes(&mut payload, length)?;
        }
        Ok(sections)
    }
}

/// One exchange's way to every task of the next stage.
pub(crate) struct Channel {
    stage: u32,
    pub frontier: Frontier,
    /// Whether the next commit must have a batch for each task, even an empty one.
    pub is_due: bool,
    /// For each task, its records.
    pub batches: Vec<batch::Writer>,
    /// For each task, the frontier that it was last told, if that is known and no cause has passed since.
    told: Vec<Option<Frontier>>,
    tracks_causes: bool,
}

impl Channel {
    fn has_news(&self) -> bool {
        self.told.iter().any(|told| *told != Some(self.frontier))
    }
}

/// A commit's output.
pub(crate) struct Taken {
    pub batches: BTreeMap<TaskId, Vec<Section>>,
    /// By the sink's node and its destination.
    pub sinks: BTreeMap<(NodeId, usize), SinkBuffer>,
}

#[derive(Default)]
pub(crate) struct Outgoing {
    channels: BTreeMap<NodeId, Channel>,
    sinks: BTreeMap<(NodeId, usize), SinkBuffer>,
    last_announcement: Option<Instant>,
    causes: Causes,
}

impl Outgoing {
    pub(crate) fn new(causes: Causes) -> Self {
        Self { causes, ..Self::default() }
    }

    /// A task that has run before tells every receiver its frontier again: it may have been idle, and no longer be.
    pub(crate) fn add_channel(
        &mut self,
        exchange: NodeId,
        stage: usize,
        tasks: usize,
        has_run: bool,
        tracks_causes: bool,
    ) {
        let batches = (0..tasks).map(|_| batch::Writer::default()).collect();
        let has_news = has_run || (tracks_causes && !self.causes.passed.is_empty());
        let told = vec![(!has_news).then_some(Frontier::START); tasks];
        self.channels.insert(
            exchange,
            Channel {
                stage: stage as u32,
                frontier: Frontier::START,
                is_due: false,
                batches,
                told,
                tracks_causes,
            },
        );
    }

    pub(crate) fn channel(&mut self, exchange: NodeId) -> &mut Channel {
        self.channels.get_mut(&exchange).expect("a task has a channel for each exchange of its stage")
    }

    pub(crate) fn sink(&mut self, node: NodeId, destination: usize) -> &mut SinkBuffer {
        self.sinks.entry((node, destination)).or_default()
    }

    /// The number of bytes in all, and the most records for any one destination.
    pub(crate) fn size(&self) -> (usize, usize) {
        let lanes =
            self.channels.values().flat_map(|channel| channel.batches.iter().map(|batch| (batch.size(), 0)));
        let sizes = lanes.chain(self.sinks.values().map(SinkBuffer::size));
        sizes.fold((0, 0), |(all, most), (bytes, records)| (all + bytes, most.max(records)))
    }

    pub(crate) fn has_a_full_delivery(&self) -> bool {
        self.sinks.values().any(|buffer| buffer.is_full)
    }

    fn tracked(&self) -> impl Iterator<Item = &Channel> {
        self.channels.values().filter(|channel| channel.tracks_causes)
    }

    /// Whether any receiver keeps track of causes.
    pub(crate) fn tracks_causes(&self) -> bool {
        self.tracked().next().is_some()
    }

    /// Whether it has records for such a receiver.
    pub(crate) fn has_records(&self) -> bool {
        self.tracked().flat_map(|channel| &channel.batches).any(|batch| !batch.is_empty())
    }

    /// Whether such a receiver has yet to be told of a frontier.
    pub(crate) fn has_news(&self) -> bool {
        self.tracked().any(Channel::has_news)
    }

    pub(crate) fn causes(&self) -> &Causes {
        &self.causes
    }

    /// Takes on the causes of the task's input. None passes while some of its effects are still to come.
    pub(crate) fn follow(&mut self, input: &Causes, owes_changes: bool) {
        self.causes.seen.clone_from(&input.seen);
        if !owes_changes && !self.causes.passed.has_reached(&input.passed) {
            self.causes.passed.clone_from(&input.passed);
            self.channels.values_mut().filter(|it| it.tracks_causes).for_each(|it| it.told.fill(None));
        }
    }

    /// When to tell every receiver of a new frontier, if there is one.
    pub(crate) fn announcement_due(&self) -> Option<Instant> {
        let has_news = self.channels.values().any(Channel::has_news);
        has_news.then(|| self.last_announcement.map_or_else(Instant::now, |last| last + ANNOUNCE_EVERY))
    }

    /// Empties the buffers. Receivers with no records hear of a new frontier only if `announce` is set.
    pub(crate) fn take(&mut self, announce: bool, is_behind: bool) -> Result<Taken> {
        if announce && self.announcement_due().is_some() {
            self.last_announcement = Some(Instant::now());
        }
        let mut batches = BTreeMap::<TaskId, Vec<Section>>::new();
        for (&exchange, Channel { stage, frontier, is_due, batches: lanes, told, tracks_causes }) in
            &mut self.channels
        {
            let is_due = std::mem::take(is_due);
            for (index, (batch, told)) in (0..).zip(lanes.iter_mut().zip(told)) {
                if is_due || !batch.is_empty() || (announce && *told != Some(*frontier)) {
                    let (count, records) = (batch.len(), batch.finish().map_err(data::unstorable)?);
                    let causes = if *tracks_causes { self.causes.clone() } else { Causes::default() };
                    let section =
                        Section { exchange, frontier: *frontier, count, records, is_behind, causes };
                    batches.entry(TaskId { stage: *stage, index }).or_default().push(section);
                    *told = Some(*frontier);
                }
            }
        }
        Ok(Taken { batches, sinks: std::mem::take(&mut self.sinks) })
    }
}
