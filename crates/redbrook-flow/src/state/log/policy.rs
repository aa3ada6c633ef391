//! When to compact, and what.
//!
//! Snapshots are merged by size tiers, which bounds their number and what overwritten entries take up. Removals make
//! garbage without making bytes, so the tables' counts decide on merges of everything.

use std::time::Duration;

use tokio::time::Instant;

use super::snapshot::Snapshot;

/// A snapshot is merged with all that are newer once they have so many times its size.
const TIER_RATIO: u64 = 2;
/// With so many snapshots, a task waits for its merge.
pub(super) const MOST_SNAPSHOTS: usize = 32;

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// The log is flushed to a snapshot at this size,
    pub(super) log_bytes: usize,
    /// or with so many blobs.
    pub(super) log_blobs: usize,
    /// A point read fetches one block of a snapshot.
    pub(super) block_bytes: usize,
    /// Of the blocks in one commit.
    pub(super) instalment_bytes: usize,
    /// State that takes up less is left with its garbage.
    negligible_bytes: u64,
}

impl Limits {
    /// For a log of about this size.
    pub(crate) fn within(log_bytes: usize) -> Self {
        let log_bytes = log_bytes.clamp(128 << 10, 4 << 20);
        // Blocks stay under a size class of the server's allocator.
        Self {
            log_bytes,
            log_blobs: 64,
            block_bytes: 65_000,
            instalment_bytes: log_bytes.min(950_000),
            negligible_bytes: 4_096,
        }
    }

    /// In proportion to a small log, so that little state goes through all that much state does.
    pub(crate) fn scaled_to(log_bytes: usize) -> Self {
        let log_bytes = log_bytes.clamp(4, 4 << 20);
        let (block_bytes, instalment_bytes) = (log_bytes / 4, log_bytes / 2);
        Self { log_bytes, log_blobs: 8, block_bytes, instalment_bytes, negligible_bytes: 0 }
    }

    /// The place of the oldest snapshot that a flush of the log may take in. No other flush can start until it ends, so
    /// it must be short.
    pub(super) fn reach_of_flush(&self, snapshots: &[Snapshot]) -> usize {
        let mut bytes = 0u64;
        let is_too_much = |snapshot: &Snapshot| {
            bytes = bytes.saturating_add(snapshot.bytes);
            bytes > 6 * self.log_bytes as u64
        };
        snapshots.iter().rposition(is_too_much).map_or(0, |place| place + 1)
    }

    /// The place from which `snapshots` are to be merged with a log of this size.
    pub(super) fn tier_of_log(&self, snapshots: &[Snapshot], log_bytes: usize) -> usize {
        // A log that is due by its number of blobs would leave a trail of tiny snapshots.
        tier(snapshots, log_bytes.max(self.log_bytes / 16) as u64)
    }

    pub(super) fn garbage(
        &self,
        stored_entries: u64,
        stored_bytes: u64,
        live_entries: u64,
    ) -> Option<Garbage> {
        let garbage = if stored_entries / 2 > live_entries { Garbage::Most } else { Garbage::Some };
        (stored_entries > live_entries && stored_bytes > self.negligible_bytes).then_some(garbage)
    }
}

/// The place from which `snapshots` are to be merged, given so many bytes that are newer still.
pub(super) fn tier(snapshots: &[Snapshot], mut newer_bytes: u64) -> usize {
    let mut from = snapshots.len();
    for (place, snapshot) in snapshots.iter().enumerate().rev() {
        if newer_bytes / TIER_RATIO >= snapshot.bytes {
            from = place;
        }
        newer_bytes = newer_bytes.saturating_add(snapshot.bytes);
    }
    from
}

/// How many of the stored entries are overwritten, removed, or removals.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Garbage {
    Some,
    Most,
}

impl Garbage {
    /// How long it may stay. The wait grows with the cost of a merge, which so takes a bounded share of the time. A
    /// few dead entries can be most of the bytes, so they do not stay for ever either.
    fn grace(self, stored_bytes: u64) -> Duration {
        let (seconds, bytes_per_ms) = match self {
            Self::Some => (60, 250),
            Self::Most => (1, 16_000),
        };
        Duration::from_secs(seconds) + Duration::from_millis((stored_bytes / bytes_per_ms).min(86_400_000))
    }
}

/// Says when to merge everything for the sake of garbage.
#[derive(Default)]
pub(super) struct GarbageTimer {
    /// For each level of garbage that there is, lowest first, when its grace ends.
    deadlines: Vec<(Garbage, Instant)>,
    /// The level from which there is no grace.
    pub intolerable: Option<Garbage>,
}

impl GarbageTimer {
    pub(super) fn observe(&mut self, garbage: Option<Garbage>, stored_bytes: u64) {
        self.deadlines.retain(|(level, _)| Some(*level) <= garbage);
        for level in [Garbage::Some, Garbage::Most].into_iter().skip(self.deadlines.len()) {
            if Some(level) <= garbage {
                self.deadlines.push((level, Instant::now() + level.grace(stored_bytes)));
            }
        }
    }

    pub(super) fn reset(&mut self) {
        self.deadlines.clear();
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.deadlines.iter().map(|(_, deadline)| *deadline).min()
    }

    pub(super) fn is_due(&self) -> bool {
        self.deadlines.iter().any(|&(level, deadline)| {
            self.intolerable.is_some_and(|intolerable| level >= intolerable) || deadline <= Instant::now()
        })
    }
}
