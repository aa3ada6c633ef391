//! The rows of a table that is given as weighted rows. Several may have one key at a time, and then the newest counts.

use redbrook_core::Timestamp;
use xxhash_rust::xxh3::xxh3_128;

use super::Rows;
use crate::Weighted;
use crate::data::{self, Data, Key};
use crate::event::Stamp;
use crate::frontier::has_passed;
use crate::operators::contract::RESULTS_PER_TURN;
use crate::state::{Sorted, Table, Timers};

/// Stands for a row, so that each is held once.
type Digest = (u64, u64);

/// The `until` of a row that has not been taken back.
const OPEN: Timestamp = Timestamp::MAX;

pub(crate) struct Lifetimes<K, V> {
    /// Whether records ask for rows by time, so that one which is taken back must stay for a while.
    is_timed: bool,
    /// By when they came: each row, and the time until which it is in force.
    rows: Sorted<K, (Stamp, Digest), Box<(V, Timestamp)>>,
    /// The number of copies of each of those that are open, for a retraction to find them by.
    copies: Sorted<K, (Digest, Stamp), u64>,
    /// When each of the others ended.
    ends: Timers<K, (Stamp, Digest)>,
    scratch: Vec<u8>,
}

impl<K: Key, V: Data> Lifetimes<K, V> {
    pub(crate) fn new(is_timed: bool) -> Self {
        let (rows, copies, ends, scratch) = Default::default();
        Self { is_timed, rows, copies, ends, scratch }
    }

    /// The row has crossed a shuffle, and so can be encoded.
    fn digest(&mut self, row: &V) -> Digest {
        self.scratch.clear();
        let hash = data::append(row, &mut self.scratch).map_or(0, |()| xxh3_128(&self.scratch));
        ((hash >> 64) as u64, hash as u64)
    }

    /// Of equal rows it takes those that came last before `stamp`, since other tasks' changes may have overtaken it.
    fn retract(&mut self, key: &K, digest: Digest, stamp: Stamp, mut count: u64) {
        let [first, last] = [Stamp::first_at(Timestamp::MIN), Stamp::last_at(OPEN)].map(|it| (digest, it));
        while count > 0
            && let Some(open) = self.copies.of(key)
            && let Some((&(_, since), &copies)) = { open.range(first..=(digest, stamp)).next_back() }
                .or_else(|| open.range(first..=last).next())
        {
            if copies > count {
                self.copies.insert(key.clone(), (digest, since), copies - count);
                return;
            }
            count -= copies;
            self.copies.remove(key, &(digest, since));
            if !self.is_timed || stamp.time <= since.time {
                self.rows.remove(key, &(since, digest));
            } else if let Some(row) = self.rows.get_mut(key, &(since, digest)) {
                row.1 = stamp.time;
                self.ends.set(stamp.time, key.clone(), (since, digest));
            }
        }
    }
}

impl<K: Key, V: Data> Rows<K> for Lifetimes<K, V> {
    type Change = Weighted<V>;
    type Row = V;

    fn apply(&mut self, key: K, stamp: Stamp, Weighted { row, weight }: Weighted<V>) {
        let digest = self.digest(&row);
        if weight < 0 {
            return self.retract(&key, digest, stamp, weight.unsigned_abs());
        }
        *self.copies.get_or_start(&key, &(digest, stamp), || 0) += weight.unsigned_abs();
        self.rows.insert(key, (stamp, digest), Box::new((row, OPEN)));
    }

    #[inline]
    fn at(&self, key: &K, time: Timestamp) -> Option<&V> {
        let begun = self.rows.of(key)?.range(..=(Stamp::last_at(time), (u64::MAX, u64::MAX)));
        begun
            .rev()
            .map(|(_, it)| &**it)
            .find(|(_, until)| *until == OPEN || time < *until)
            .map(|(row, _)| row)
    }

    fn all(&self) -> impl Iterator<Item = &V> {
        self.rows.iter().flat_map(|(.., rows)| rows.range(..)).map(|(_, it)| &it.0)
    }

    fn forget_some(&mut self, watermark: Timestamp) -> bool {
        for _ in 0..RESULTS_PER_TURN {
            let due = self.ends.earliest().filter(|&time| has_passed(watermark, time));
            let Some((end, key, entry)) = due.and_then(|time| self.ends.pop_due(time)) else { return true };
            if self.rows.get(&key, &entry).is_some_and(|row| row.1 == end) {
                self.rows.remove(&key, &entry);
            }
        }
        false
    }

    fn clear_some(&mut self) -> bool {
        self.rows.clear_some() && self.copies.clear_some()
    }

    fn tables(&mut self) -> Vec<&mut dyn Table> {
        vec![&mut self.rows, &mut self.copies, &mut self.ends]
    }
}
