//! What the splits of a followed pattern know of each other. A file that is renamed within the pattern stays with the
//! split that began it, and the split of its new name must leave it alone.
//!
//! One task reads them all, so it is enough that they take turns to begin files.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use redbrook_core::Result;

use super::follow::POLL;
use super::lock;
use super::position::{Cursor, FilePosition};
use super::rotation::{Log, LogFile, State};
use super::text::is_gzip;
use crate::scan::{SAMPLE_SIZE, Sample};

/// How many splits may stay open at their ends, and wait for more lines.
const SEATS: usize = 128;
/// Where there are more splits than seats, one that has been quiet for this long gives its own up.
const SEAT_TIMEOUT: Duration = Duration::from_secs(60);
/// With more splits seated than this, each is polled less often.
const POLLED_AT_ONCE: usize = 16;

#[derive(Default)]
pub(super) struct Peers {
    index: Mutex<Index>,
    turn: Mutex<()>,
    seated: AtomicUsize,
    /// The number of splits in the last listing.
    listed: AtomicUsize,
}

#[derive(Default)]
struct Index {
    splits: HashMap<Arc<str>, Entry>,
    by_start: BTreeSet<(Sample, Arc<str>)>,
    by_inode: BTreeSet<(u64, Arc<str>)>,
}

#[derive(Default)]
struct Entry {
    cursors: Box<[Cursor]>,
    is_open: bool,
    closed_at: Option<Instant>,
    /// The size of its live file when that was last read to its end, and when it was last listed.
    read_size: Option<u64>,
    listed_size: u64,
}

/// One open split's place among the others.
pub(super) struct Peer {
    pub(super) all: Arc<Peers>,
    name: Arc<str>,
    is_seated: bool,
}

impl Peers {
    pub(super) fn at(positions: impl Iterator<Item = Result<(String, FilePosition)>>) -> Result<Self> {
        let mut index = Index::default();
        for position in positions {
            let (name, position) = position?;
            index.set_cursors(&name.into(), &position.cursors());
        }
        Ok(Self { index: Mutex::new(index), ..Self::default() })
    }

    pub(super) fn join(self: Arc<Self>, split: &str) -> Peer {
        let mut index = lock(&self.index);
        let name = index.splits.get_key_value(split).map_or_else(|| split.into(), |(name, _)| name.clone());
        index.splits.entry(name.clone()).or_default().is_open = true;
        drop(index);
        Peer { all: self, name, is_seated: false }
    }

    /// While a split holds this, no other begins a file.
    pub(super) fn take_turn(&self) -> MutexGuard<'_, ()> {
        lock(&self.turn)
    }

    pub(super) fn poll_interval(&self) -> Duration {
        POLL * (1 + self.seated.load(Ordering::Relaxed) / POLLED_AT_ONCE) as u32
    }

    pub(super) fn names(&self) -> Vec<Arc<str>> {
        lock(&self.index).splits.keys().cloned().collect()
    }

    pub(super) fn cursors_of(&self, split: &str) -> Box<[Cursor]> {
        lock(&self.index).splits.get(split).map(|entry| entry.cursors.clone()).unwrap_or_default()
    }

    /// Whether any split has begun this file, under any name.
    pub(super) fn have_begun(&self, file: &State) -> bool {
        cfg!(unix) && !lock(&self.index).last_seen_in(file).is_empty()
    }

    /// The cursors whose texts start as this file's does.
    pub(super) fn starting_like(&self, file: &LogFile) -> io::Result<Vec<(Arc<str>, Cursor)>> {
        let (start, has_hole) = (file.start()?, file.has_hole()?);
        let index = lock(&self.index);
        Ok(if has_hole { index.all() } else { index.starting_like(start) })
    }

    pub(super) fn note_size(&self, split: &str, size: u64) {
        if let Some(entry) = lock(&self.index).splits.get_mut(split) {
            entry.listed_size = size;
        }
    }

    pub(super) fn note_listed(&self, splits: usize) {
        self.listed.store(splits, Ordering::Relaxed);
    }

    /// Forgets a split whose files were gone at `time`, unless it has been open since.
    pub(super) fn forget(&self, split: &Arc<str>, time: Instant) {
        let mut index = lock(&self.index);
        if index.splits.get(split).is_some_and(|it| !it.is_open && it.closed_at.is_none_or(|at| at < time)) {
            index.set_cursors(split, &[]);
            index.splits.remove(split);
        }
    }
}

impl Peer {
    pub(super) fn set_cursors(&self, cursors: &[Cursor]) {
        lock(&self.all.index).set_cursors(&self.name, cursors);
    }

    pub(super) fn has_read(&self, size: u64) {
        lock(&self.all.index).splits.entry(self.name.clone()).or_default().read_size = Some(size);
    }

    /// Whether a listing has seen more of its live file than has been read.
    pub(super) fn has_grown(&self) -> bool {
        let index = lock(&self.all.index);
        index.splits.get(&self.name).is_some_and(|it| it.read_size.is_some_and(|read| read < it.listed_size))
    }

    /// Whether it may stay open at its end, when its files have not changed for so long.
    pub(super) fn may_stay(&mut self, quiet_for: Duration) -> bool {
        let Peers { seated, listed, .. } = &*self.all;
        if quiet_for >= SEAT_TIMEOUT && listed.load(Ordering::Relaxed) > SEATS {
            return false;
        }
        let take_seat = |seated| (seated < SEATS).then_some(seated + 1);
        self.is_seated =
            self.is_seated || seated.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take_seat).is_ok();
        self.is_seated
    }

    /// The cursors of all other splits.
    pub(super) fn others(&self) -> Vec<(Arc<str>, Cursor)> {
        let mut all = lock(&self.all.index).all();
        all.retain(|(name, _)| *name != self.name);
        all
    }

    /// The cursors of other splits that may be in one of `files`, or in a file of which one of them is a copy.
    pub(super) fn related(
        &self,
        log: &Log,
        files: &[LogFile],
        is_first_run: bool,
    ) -> io::Result<Vec<(Arc<str>, Cursor)>> {
        let mut related = Vec::new();
        for file in files {
            let found = match is_first_run && cfg!(unix) {
                true => lock(&self.all.index).last_seen_in(&file.state),
                false => self.all.starting_like(file)?,
            };
            // A short file that is like a deleted one is so by chance.
            let is_related = |(name, cursor): &(Arc<str>, Cursor)| {
                *name != self.name
                    && (!cursor.is_short()
                        || cursor.was_seen_in(&file.state)
                        || is_gzip(&file.path)
                        || log.of_split(name).live.path().exists())
            };
            let earlier = related.len();
            for cursor in found.into_iter().filter(is_related) {
                if !related[..earlier].contains(&cursor) {
                    related.push(cursor);
                }
            }
        }
        Ok(related)
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.all.seated.fetch_sub(self.is_seated.into(), Ordering::Relaxed);
        if let Some(entry) = lock(&self.all.index).splits.get_mut(&self.name) {
            (entry.is_open, entry.closed_at) = (false, Some(Instant::now()));
        }
    }
}

impl Index {
    fn set_cursors(&mut self, name: &Arc<str>, cursors: &[Cursor]) {
        let starts = |cursor: &Cursor| [cursor.fingerprint.first, cursor.furthest().first];
        let entry = self.splits.entry(name.clone()).or_default();
        for cursor in std::mem::replace(&mut entry.cursors, cursors.into()) {
            starts(&cursor).into_iter().for_each(|start| _ = self.by_start.remove(&(start, name.clone())));
            self.by_inode.remove(&(cursor.inode, name.clone()));
        }
        for cursor in cursors {
            self.by_start.extend(starts(cursor).map(|start| (start, name.clone())));
            self.by_inode.insert((cursor.inode, name.clone()));
        }
    }

    fn all(&self) -> Vec<(Arc<str>, Cursor)> {
        self.cursors_of(self.splits.keys(), |_| true)
    }

    fn last_seen_in(&self, file: &State) -> Vec<(Arc<str>, Cursor)> {
        let splits = self.by_inode.range((file.inode, Arc::default())..);
        let splits = splits.take_while(|(inode, _)| *inode == file.inode).map(|(_, name)| name);
        self.cursors_of(splits, |cursor| cursor.was_seen_in(file))
    }

    /// Samples are as long as their texts, up to a limit, so it looks once for each size that there is.
    fn starting_like(&self, text: &[u8]) -> Vec<(Arc<str>, Cursor)> {
        let from = |sample| self.by_start.range((sample, Arc::default())..);
        let (mut splits, mut size) = (Vec::new(), 0);
        while let Some((next, _)) = from(Sample { size, hash: 0 }).next()
            && let Some(sample) = text.get(..next.size.into()).map(Sample::of)
        {
            splits.extend(from(sample).take_while(|(other, _)| *other == sample).map(|(_, name)| name));
            size = next.size + 1;
        }
        self.cursors_of(splits, |cursor| {
            cursor.furthest().is_in_text_with(text)
                || (text.len() < SAMPLE_SIZE && cursor.fingerprint.is_in_text_with(text))
        })
    }

    /// In the order of the splits' names, so that a survey goes the same way on every run.
    fn cursors_of<'a>(
        &self,
        splits: impl IntoIterator<Item = &'a Arc<str>>,
        fits: impl Fn(&Cursor) -> bool,
    ) -> Vec<(Arc<str>, Cursor)> {
        let splits = BTreeSet::from_iter(splits);
        let cursors =
            splits.into_iter().flat_map(|name| self.splits[name].cursors.iter().map(move |it| (name, it)));
        cursors.filter(|(_, cursor)| fits(cursor)).map(|(name, cursor)| (name.clone(), *cursor)).collect()
    }
}
