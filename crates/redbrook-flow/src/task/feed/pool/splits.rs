//! How each split of a pool stands: which have a backlog, and in what order they are to be read.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use redbrook_core::source::{Extent, Flow, Listed, Reopen};
use redbrook_core::{Error, Result, Timestamp};
use tokio::time::Instant;

use super::readers::is_last;
use crate::operators::contract::SplitNews;
use crate::operators::source::Read;
use crate::shared::progress::PoolProgress;
use crate::state::{Catalog, SplitEntry};

/// A version that is younger than this may stay the same through another change.
const SETTLING: Duration = Duration::from_secs(1);

/// How many batches a split reads in one turn.
const TURN: u8 = 4;

/// The order in which splits with a backlog are read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Order {
    Any,
    ByWatermark,
    /// Strictly, since they are the parts of one log.
    AsFound,
}

pub(super) struct Splits {
    pub catalog: Catalog,
    pub progress: PoolProgress,
    indexes: HashMap<Arc<str>, u32>,
    /// Those that have not ended.
    live: HashMap<u32, Standing>,
    /// Those that have a backlog, oldest event time first.
    pub backlog: BTreeSet<(Timestamp, u32)>,
    /// What the steps have not been told yet.
    pub news: Vec<(u32, SplitNews)>,
    /// The size of all splits, and how much of that is unread.
    pub size: u64,
    pub unread: u64,
    /// Whether this run's first listing is taken in whole.
    pub is_listed: bool,
    /// The number of listings that are taken in.
    listings: u32,
    /// Whether the catalog has changed since this was last taken.
    pub has_moved: bool,
    extent: Extent,
    /// Whether its readers wait for more at their ends, and more splits may come.
    is_followed: bool,
    /// The number of turns given out, if splits take turns. Followed ones that time does not order must, or one that never
    /// catches up would starve the rest.
    turns: Option<i64>,
    order: Order,
    most_splits: u32,
}

pub(super) struct Standing {
    phase: Phase,
    /// Its place in the backlog: its watermark, unless it is being let off for a while, or the number of its turn.
    pub rank: Timestamp,
    batches_in_turn: u8,
    pub watermark: Timestamp,
    version: Option<u64>,
    is_settled: bool,
    changed_at: Timestamp,
    /// The number of the last listing that had it.
    listed_in: u32,
    last_read: Option<Instant>,
    pub is_watched: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// It is restored, and not listed yet.
    Unknown,
    Behind,
    /// Its reader waits for more at its end.
    Tailed,
    /// It is read to its end, and has no reader.
    Closed,
}

impl Standing {
    fn new() -> Self {
        Self {
            phase: Phase::Unknown,
            rank: Timestamp::MIN,
            batches_in_turn: 0,
            watermark: Timestamp::MIN,
            version: None,
            is_settled: false,
            changed_at: Timestamp::MIN,
            listed_in: 0,
            last_read: None,
            is_watched: false,
        }
    }

    /// The version that a reader which is opened now will have read, once it comes to the end.
    pub(super) fn version_to_read(&self) -> Option<u64> {
        self.version.filter(|_| self.is_settled)
    }
}

impl Splits {
    pub(super) fn restore(
        catalog: Catalog,
        progress: PoolProgress,
        extent: Extent,
        discovers: bool,
        order: Order,
        most_splits: u32,
    ) -> Self {
        let (mut indexes, mut live, mut size, mut unread) = (HashMap::default(), HashMap::default(), 0, 0);
        catalog.pick(|index, entry| {
            indexes.insert(entry.name.clone(), index);
            live.extend((!entry.ended).then(|| (index, Standing::new())));
            (size, unread) = (size + entry.size, unread + entry.unread);
            None::<()>
        });
        let is_followed = discovers && extent == Extent::All;
        Self {
            catalog,
            progress,
            indexes,
            live,
            backlog: BTreeSet::new(),
            news: Vec::new(),
            size,
            unread,
            is_listed: false,
            listings: 0,
            has_moved: false,
            extent,
            is_followed,
            turns: (is_followed && order == Order::Any).then_some(0),
            order,
            most_splits,
        }
    }

    pub(super) fn get(&self, index: u32) -> Option<&Standing> {
        self.live.get(&index)
    }

    /// Whether a split's records may be taken before the others' backlogs.
    pub(super) fn may_go(&self, index: u32) -> bool {
        self.order != Order::AsFound || self.backlog.first().is_none_or(|&(_, first)| index <= first)
    }

    pub(super) fn is_followed(&self) -> bool {
        self.is_followed
    }

    /// Whether a split is read to its present end, or was before it went away.
    pub(super) fn is_resting(&self, index: u32) -> bool {
        self.live.get(&index).is_none_or(|split| split.phase != Phase::Behind)
    }

    pub(super) fn is_caught_up(&self) -> bool {
        self.is_listed && self.backlog.is_empty()
    }

    pub(super) fn has_ended(&self) -> bool {
        let may_grow = (self.is_followed || self.extent == Extent::CatchUp) && !self.progress.is_sealed;
        self.is_listed && self.live.is_empty() && !may_grow
    }

    /// Takes note of a split of the listing at hand, which began at `listed_at`.
    pub(super) fn note(&mut self, listed: Listed, listed_at: Timestamp, now: Timestamp) -> Result<()> {
        let index = match self.indexes.get(listed.name.as_str()) {
            Some(&index) => index,
            None if self.progress.is_sealed => return Ok(()),
            None => self.add(&listed.name)?,
        };
        let Some(split) = self.live.get_mut(&index) else { return Ok(()) };
        let has_changed = split.phase == Phase::Unknown || split.version != listed.version;
        if has_changed {
            // While the job runs it goes by its own clock, which the source's may be far from.
            split.changed_at = if self.is_listed { now } else { listed_at - listed.quiet_for };
        }
        (split.version, split.is_settled) = (listed.version, listed.quiet_for >= SETTLING);
        split.listed_in = self.listings + 1;
        let phase = split.phase;
        if phase == Phase::Tailed {
            if has_changed {
                self.rest(index, phase);
            }
            return Ok(());
        }
        let Some(entry) = self.catalog.get(index) else { return Ok(()) };
        // A split that is to end must be opened for that, and its last line may be waiting for it.
        let may_stay_closed = self.is_followed || self.extent == Extent::CatchUp;
        match (phase, may_stay_closed && listed.version.is_some() && listed.version == entry.version) {
            (Phase::Unknown, true) => self.rest(index, Phase::Closed),
            (Phase::Closed, true) => {}
            _ => {
                let unread =
                    listed.size.checked_sub(entry.size).map_or(listed.size, |more| entry.unread + more);
                self.store(index, Some(SplitEntry { size: listed.size, unread, ..entry }));
                self.wake(index);
            }
        }
        Ok(())
    }

    fn add(&mut self, name: &str) -> Result<u32> {
        let (index, name) = (self.progress.next_index, Arc::<str>::from(name));
        if index >= self.most_splits {
            return Err(Error::failed(format!(
                "{name}: its source has had {index} splits, which is the most; reset the job"
            )));
        }
        self.progress.next_index += 1;
        self.indexes.insert(name.clone(), index);
        self.live.insert(index, Standing::new());
        self.store(
            index,
            Some(SplitEntry { name, is_added: self.progress.has_listed, ..SplitEntry::default() }),
        );
        Ok(index)
    }

    /// The splits that the listing at hand lacks, the last first.
    pub(super) fn unlisted(&self) -> Vec<u32> {
        let unlisted = self.live.iter().filter(|(_, split)| split.listed_in <= self.listings);
        let mut unlisted: Vec<_> = unlisted.map(|(&index, _)| index).collect();
        unlisted.sort_unstable_by(|a, b| b.cmp(a));
        unlisted
    }

    /// Forgets an unlisted split, if it is read to its end. If not, its reader says what is lost. A listing that began
    /// before the split was last read, or that is empty, is no proof that it is gone.
    pub(super) fn miss(&mut self, index: u32, began: Instant, is_empty: bool, now: Timestamp) {
        let (Some(split), Some(entry)) = (self.live.get_mut(&index), self.catalog.get(index)) else { return };
        let is_read = entry.position.is_some() && entry.unread == 0;
        match split.phase {
            Phase::Behind | Phase::Tailed => {}
            Phase::Unknown if !is_read => self.wake(index),
            _ if !self.is_followed && self.extent != Extent::CatchUp => {
                self.forget(index, &entry, SplitNews::Ended)
            }
            Phase::Unknown if is_empty => {
                split.changed_at = now;
                self.rest(index, Phase::Closed);
            }
            _ if is_empty || split.last_read.is_some_and(|read| read >= began) => {}
            _ => self.forget(index, &entry, SplitNews::Gone),
        }
    }

    fn forget(&mut self, index: u32, entry: &SplitEntry, news: SplitNews) {
        self.live.remove(&index);
        self.indexes.remove(&entry.name);
        self.store(index, None);
        self.news.push((index, news));
    }

    pub(super) fn end_listing(&mut self) {
        (self.is_listed, self.progress.has_listed) = (true, true);
        self.listings += 1;
        if !self.is_followed {
            self.indexes = HashMap::default();
        }
    }

    /// Notes that a split has a backlog, or may have.
    pub(super) fn wake(&mut self, index: u32) {
        if let Some(split) = self.live.get_mut(&index).filter(|split| split.phase != Phase::Behind) {
            (split.phase, split.batches_in_turn) = (Phase::Behind, 0);
            split.rank = self.turns.as_mut().map_or(split.watermark, next_turn);
            self.backlog.insert((split.rank, index));
            self.news.push((index, SplitNews::Behind));
        }
    }

    fn rest(&mut self, index: u32, phase: Phase) {
        if let Some(split) = self.live.get_mut(&index) {
            (split.phase, split.is_watched) = (phase, true);
            self.backlog.remove(&(split.rank, index));
            let since = (self.extent != Extent::CatchUp).then_some(split.changed_at);
            self.news.push((index, SplitNews::CaughtUp(since)));
        }
    }

    /// Notes a batch that the task has taken. `version` is the one that its reader was opened at.
    pub(super) fn took(&mut self, index: u32, batch: &Read, version: Option<u64>, now: Timestamp) {
        let (Some(split), Some(entry)) = (self.live.get_mut(&index), self.catalog.get(index)) else { return };
        if batch.records.count > 0 && split.version.is_none() {
            split.changed_at = now;
        }
        (split.last_read, split.is_watched) = (Some(Instant::now()), true);
        let left = batch.share.map_or(entry.unread, |(read, size)| size.saturating_sub(read));
        let mut entry = SplitEntry {
            // A position may be a slice of a larger buffer, and there may be a million.
            position: Some(Bytes::copy_from_slice(&batch.position)),
            records: entry.records + batch.records.count,
            is_added: false,
            version: version.filter(|_| is_last(batch) && batch.reopen != Some(Reopen::WhenListed)),
            unread: if batch.flow == Flow::Behind { left.max(1) } else { 0 },
            ..entry
        };
        match batch.flow {
            Flow::Behind => {}
            Flow::Ended if self.extent != Extent::CatchUp => {
                self.backlog.remove(&(split.rank, index));
                self.live.remove(&index);
                self.news.push((index, SplitNews::Ended));
                self.progress.is_sealed = true;
                entry =
                    SplitEntry { name: entry.name, size: entry.size, ended: true, ..SplitEntry::default() };
            }
            _ => self.rest(index, if is_last(batch) { Phase::Closed } else { Phase::Tailed }),
        }
        self.store(index, Some(entry));
    }

    /// Notes that a split whose reader was waiting at its end has spoken.
    pub(super) fn heard(&mut self, index: u32, now: Timestamp) {
        if let Some(split) = self.live.get_mut(&index).filter(|split| split.phase == Phase::Tailed) {
            split.changed_at = now;
            self.wake(index);
        }
    }

    /// Sends a split that has had its turn to the back, if splits take turns.
    pub(super) fn count_batch(&mut self, index: u32) {
        let split = self.live.get_mut(&index).filter(|split| split.phase == Phase::Behind);
        let (Some(split), Some(turns)) = (split, &mut self.turns) else { return };
        split.batches_in_turn = (split.batches_in_turn + 1) % TURN;
        if split.batches_in_turn == 0 {
            self.backlog.remove(&(std::mem::replace(&mut split.rank, next_turn(turns)), index));
            self.backlog.insert((split.rank, index));
        }
    }

    /// With `keeps_rank`, the split stays where it is in the backlog.
    pub(super) fn set_watermark(&mut self, index: u32, watermark: Timestamp, keeps_rank: bool) {
        let Some(split) = self.live.get_mut(&index) else { return };
        split.watermark = watermark;
        if split.phase == Phase::Behind && !keeps_rank && split.rank != split.watermark {
            self.backlog.remove(&(std::mem::replace(&mut split.rank, split.watermark), index));
            self.backlog.insert((split.rank, index));
        }
    }

    fn store(&mut self, index: u32, entry: Option<SplitEntry>) {
        let old = self.catalog.get(index);
        if old != entry {
            let sizes = |entry: &Option<SplitEntry>| entry.as_ref().map_or((0, 0), |it| (it.size, it.unread));
            let (before, after) = (sizes(&old), sizes(&entry));
            (self.size, self.unread) = (self.size - before.0 + after.0, self.unread - before.1 + after.1);
            self.catalog.set(index, entry);
            self.has_moved = true;
        }
    }
}

fn next_turn(turns: &mut i64) -> Timestamp {
    *turns += 1;
    Timestamp::from_micros(*turns)
}
