//! A task's progress in format 1, as far as an import or a status needs it.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use redbrook_core::{Marker, TaskId, Timestamp};
use serde::Deserialize;

use crate::frontier::Frontier;
use crate::operators::contract::Counts;
use crate::shared::progress as now;
use crate::state::log::Size;

#[derive(Deserialize)]
pub(super) struct Progress {
    split: Split,
    producers: BTreeMap<TaskId, Producer>,
    nodes: Vec<Node>,
    sent: BTreeMap<Destination, Sent>,
    counts: Counts,
    frontier: Option<Frontier>,
    delivered: u64,
    settled: u64,
    has_backlog: bool,
    finished: bool,
    lease: Duration,
}

#[derive(Deserialize)]
struct Split {
    position: Option<Bytes>,
    records: u64,
    caught_up: bool,
    ended: bool,
    share: Option<(u64, u64)>,
    #[serde(default)]
    is_added: bool,
    #[serde(default)]
    replayed: u64,
}

#[derive(Deserialize)]
struct Producer {
    marker: Marker,
}

#[derive(Deserialize)]
struct Node {
    watermark: Timestamp,
    fields: u64,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub(super) enum Destination {
    Inbox(TaskId),
    Sink { node: usize, destination: usize },
}

#[derive(Deserialize)]
struct Sent {
    marker: Marker,
    bytes: u64,
    checksum: u32,
}

impl From<Progress> for now::Progress {
    fn from(old: Progress) -> Self {
        let Split { position, records, caught_up, ended, share, is_added, replayed } = old.split;
        let producer = |(task, Producer { marker })| (task, now::Producer { marker, ..Default::default() });
        let sent = |(to, Sent { marker, bytes, checksum }): (Destination, _)| {
            (to.into(), now::Sent { marker, bytes, checksum, ..Default::default() })
        };
        let mut progress = Self {
            split: now::SplitProgress {
                position,
                records,
                caught_up,
                ended,
                share,
                is_added,
                replayed,
                ..Default::default()
            },
            producers: old.producers.into_iter().map(producer).collect(),
            nodes: old.nodes.iter().map(|node| now::NodeProgress { watermark: node.watermark }).collect(),
            sent: old.sent.into_iter().map(sent).collect(),
            counts: old.counts,
            frontier: old.frontier,
            delivered: old.delivered,
            settled: old.settled,
            has_backlog: old.has_backlog,
            finished: old.finished,
            lease: old.lease,
            ..Self::default()
        };
        progress.state.sizes =
            old.nodes.iter().map(|node| Size { fields: node.fields, ..Size::default() }).collect();
        progress
    }
}

impl From<Destination> for now::Destination {
    fn from(old: Destination) -> Self {
        match old {
            Destination::Inbox(task) => Self::Inbox(task),
            Destination::Sink { node, destination } => Self::Sink { node, destination },
        }
    }
}
