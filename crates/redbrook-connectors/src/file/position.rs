use std::time::SystemTime;

use redbrook_core::source::Batch;
use serde::{Deserialize, Serialize};

use super::rotation::State;
use crate::scan::{Position, SAMPLE_SIZE};

/// How far a [`FileSource`](super::FileSource) has read a file or, if it follows a log, each of the log's files.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FilePosition {
    /// In the file that has the split's name.
    #[serde(flatten)]
    pub(super) text: Position,
    /// For each file of a log, oldest first. `None` until the log has been surveyed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) cursors: Option<Vec<Cursor>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) trail: Option<Trail>,
}

/// What format 1 has in place of cursors: which of the log's files `text` lies in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Trail {
    inode: u64,
    pub(super) modified: SystemTime,
    is_finished: bool,
}

/// One file of a log, known by its content, and how far it is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Cursor {
    /// A place near its start, by which it is known until reading has got further.
    pub(super) fingerprint: Position,
    pub(super) at: Position,
    /// Where it was last seen. This only chooses among files that have the same content.
    pub(super) inode: u64,
    /// When that inode was [given to it](State::born).
    #[serde(default)]
    pub(super) born: u64,
    pub(super) stage: Stage,
    /// The [ending](super::snapshot::Snapshot::ending) of the file as it was last read to its end, which spares
    /// unpacking it again.
    pub(super) ending: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Stage {
    /// If it disappears, lines may be lost.
    Open,
    /// It is rotated and read to its end.
    Finished,
    /// It is from before the job's first run.
    Skipped,
}

impl Cursor {
    /// The furthest place that is known to be in the file.
    pub(super) fn furthest(&self) -> &Position {
        if self.at.offset > self.fingerprint.offset { &self.at } else { &self.fingerprint }
    }

    /// Whether so little of the file is known that another may be alike by chance.
    pub(super) fn is_short(&self) -> bool {
        self.furthest().offset < SAMPLE_SIZE as u64
    }

    /// Whether this is the file in which it was last seen, under any name.
    pub(super) fn was_seen_in(&self, file: &State) -> bool {
        self.inode == file.inode && (self.born == file.born || self.born == 0 || file.born == 0)
    }
}

impl FilePosition {
    pub(super) fn of(text: Position) -> Self {
        Self { text, ..Self::default() }
    }

    /// Also for a position that knows of one file only.
    pub(super) fn cursors(&self) -> Vec<Cursor> {
        let (inode, is_finished) = self.trail.map_or((0, false), |trail| (trail.inode, trail.is_finished));
        let stage = if is_finished { Stage::Finished } else { Stage::Open };
        let only = Cursor { fingerprint: self.text, at: self.text, inode, born: 0, stage, ending: None };
        self.cursors.clone().unwrap_or_else(|| Vec::from_iter((self.text.offset > 0).then_some(only)))
    }

    /// `batch`, with this as the position after it.
    pub(super) fn after<T>(self, batch: Batch<T, Position>) -> Batch<T, Self> {
        let mut moved = Batch::new(batch.records, self, batch.flow);
        (moved.unreadable, moved.origins, moved.share) = (batch.unreadable, batch.origins, batch.share);
        moved.bytes = batch.bytes;
        moved
    }
}
