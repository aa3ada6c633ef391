//! A place in a stream, with what it takes to notice entries that vanish.
//!
//! `XREAD` passes over removed entries in silence. So a position counts the entries that it has passed, and each
//! read is followed by a look at the stream's own counts.

use std::cmp::Ordering;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::summary::Summary;
use crate::entries::EntryId;

/// A place between two entries of a stream.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamPosition {
    pub(super) after: EntryId,
    /// How many of the entries ever added need not be read any more. After a start in the middle of a stream this
    /// is unknown until the end is reached.
    pub(super) passed: Option<u64>,
    /// As in the last [`Summary`] seen.
    added: u64,
    deleted: EntryId,
    pub(super) skip: Option<Skip>,
}

/// Entries ahead that lie before the job's start, and are counted but not read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Skip {
    pub(super) until: EntryId,
    /// Those that are pending in this group are read all the same.
    pub(super) unless_pending_in: Option<String>,
}

/// Why some entries will never be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Gap {
    Removed { count: u64, after: EntryId },
    Deleted(EntryId),
    TrimmedPast(EntryId),
    Replaced,
}

impl StreamPosition {
    /// The id after which reading goes on.
    pub fn id(&self) -> EntryId {
        self.after
    }

    /// A position that takes the stream as it is now: what is missing from it already is no gap.
    pub(super) fn new(after: EntryId, skip: Option<Skip>, now: &Summary) -> Self {
        let after = after.min(now.last);
        let skip = skip.filter(|skip| skip.until > after);
        Self { after, passed: now.passed_at(after), added: now.added, deleted: now.deleted, skip }
    }

    /// The position `entries` further on, at `id`.
    pub(super) fn moved(&self, entries: usize, id: EntryId) -> Self {
        let passed = self.passed.map(|passed| passed + entries as u64);
        let skip = self.skip.clone().filter(|skip| skip.until > id);
        Self { after: id, passed, skip, ..*self }
    }

    /// Whether the stream is behind what has been seen of it, here or in `before`.
    pub(super) fn is_ahead_of(&self, before: &Summary, now: &Summary) -> bool {
        now.added < self.added.max(before.added) || now.last < self.after.max(before.last)
    }

    /// The position after a read that gave every entry up to `id`, `entries` in all, and the gap if there is one.
    /// The stream was seen `before` the read and is seen `now`, after it.
    pub(super) fn after_read(
        &self,
        entries: usize,
        id: EntryId,
        before: &Summary,
        now: &Summary,
    ) -> (Self, Option<Gap>) {
        let next = self.moved(entries, id);
        let counted = if id == before.last { Some(before.added) } else { now.passed_at(id) };
        let gap = match (next.passed.zip(counted), self.passed, now.passed_at(self.after)) {
            (Some((own, real)), ..) | (None, Some(own), Some(real)) => match real.cmp(&own) {
                Ordering::Equal => None,
                Ordering::Greater => Some(Gap::Removed { count: real - own, after: self.after }),
                Ordering::Less => Some(Gap::Replaced),
            },
            (None, None, Some(_)) if self.after < now.last => Some(Gap::TrimmedPast(self.after)),
            _ => (now.deleted > self.after.max(self.deleted)).then_some(Gap::Deleted(now.deleted)),
        };
        let passed = counted.or(next.passed.filter(|_| gap.is_none()));
        (Self { passed, added: now.added, deleted: now.deleted, ..next }, gap)
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Removed { count, after } => {
                let entries = if *count == 1 { "entry" } else { "entries" };
                write!(f, "trimming or XDEL removed {count} {entries} after {after} that the job had not read")
            }
            Self::Deleted(id) => write!(f, "XDEL removed the entry {id}, which the job had not read"),
            Self::TrimmedPast(id) => {
                write!(f, "it was trimmed past {id}, the job's position, so entries that it had not read may be lost")
            }
            Self::Replaced => f.write_str(
                "it no longer holds what the job has seen in it: it was deleted, or made again, or the server lost \
                 writes in a restart or a failover",
            ),
        }
    }
}
