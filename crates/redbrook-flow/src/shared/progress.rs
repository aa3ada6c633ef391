//! What a task stores with every commit, beside its steps' state.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use redbrook_core::store::Head;
use redbrook_core::{Marker, Result, TaskId, Timestamp};
use serde::{Deserialize, Serialize};

use super::rejecting::Streak;
use crate::causes::{Causes, VectorClock};
use crate::data;
use crate::frontier::Frontier;
use crate::graph::NodeId;
use crate::operators::contract::Counts;
use crate::state::log::StoredState;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// How far a source's task has read its split.
    pub split: SplitProgress,
    /// How far any other task has read its inbox, for each task that feeds it.
    pub producers: BTreeMap<TaskId, Producer>,
    /// For each node of the stage, in order.
    pub nodes: Vec<NodeProgress>,
    pub state: StoredState,
    pub sent: BTreeMap<Destination, Sent>,
    /// `written` counts every result that is committed for a sink, whatever the sink then makes of it.
    pub counts: Counts,
    /// The epoch and the number of results of each outbox entry after `delivered`.
    #[serde(default)]
    pub undelivered: Vec<(u64, u64)>,
    /// How many of other tasks' results it has set aside, since their sinks refused them.
    #[serde(default)]
    pub refused: u64,
    /// `None` in a stage with no event times.
    pub frontier: Option<Frontier>,
    /// Those of its output, if its stage keeps track of them.
    #[serde(default, skip_serializing_if = "Causes::is_empty")]
    pub causes: Causes,
    /// The last epoch that was known to be delivered.
    pub delivered: u64,
    /// The last epoch that left no result due and no watermark unannounced.
    pub settled: u64,
    /// Whether a step holds records that it has not dealt with yet.
    pub has_backlog: bool,
    /// Whether its steps have made their last commit.
    pub finished: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub streak: Option<Streak>,
    /// Whether it has finished, and still needs an owner to collect the garbage in its state.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_compacting: bool,
    /// How long its owner's lease runs.
    pub lease: Duration,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct SplitProgress {
    pub position: Option<Bytes>,
    /// The number of readable records before the position.
    pub records: u64,
    /// Whether the last batch left no backlog.
    pub caught_up: bool,
    pub ended: bool,
    pub share: Option<(u64, u64)>,
    /// Whether it joined a source that the job was reading already, and has no position yet.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_added: bool,
    /// The number of records that replays have added.
    #[serde(default)]
    pub replayed: u64,
    /// If the task reads a pool. Its splits' positions are in its state, and the other fields here are of all together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<PoolProgress>,
    /// The split of that pool which holds the watermark.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slowest: Option<Arc<str>>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct PoolProgress {
    /// Splits are numbered in the order in which they were found.
    pub next_index: u32,
    /// Whether the job's first listing is taken in whole.
    pub has_listed: bool,
    /// Whether a split has ended. A drain that is cut short takes on no more, so it gives the same rows as one that is not.
    pub is_sealed: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Producer {
    /// Of the last batch taken.
    pub marker: Marker,
    /// For each exchange through which it feeds this task.
    pub frontiers: BTreeMap<NodeId, Frontier>,
    /// The causes that it has passed.
    #[serde(default, skip_serializing_if = "VectorClock::is_empty")]
    pub passed: VectorClock,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct NodeProgress {
    pub watermark: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Destination {
    Inbox(TaskId),
    Sink { node: NodeId, destination: usize },
}

/// What a task has committed for one destination.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Sent {
    pub marker: Marker,
    pub bytes: u64,
    /// The CRC-32 of those bytes, if they went to a sink.
    pub checksum: u32,
    /// Whether the next delivery is to replace all that the sink holds after those bytes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub replaces: bool,
}

impl Sent {
    /// Whether the sink holds rows from after a savepoint that the job has gone back to.
    pub(crate) fn is_rewound(&self) -> bool {
        self.replaces && self.bytes > 0
    }
}

impl Progress {
    pub(crate) fn of(head: &Head) -> Result<Self> {
        if head.epoch == 0 { Ok(Self::default()) } else { data::decode(&head.progress) }
    }

    /// The last epoch that is delivered. `head` also knows of the deliveries since this was committed.
    pub(crate) fn delivered_by(&self, head: &Head) -> u64 {
        let waiting = self.undelivered.iter().rev().take(head.outbox as usize).next_back();
        waiting.map_or(head.epoch, |(epoch, _)| epoch.saturating_sub(1))
    }
}
