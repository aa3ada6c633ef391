//! Rankings, and top-N as a window function.

use std::hash::{BuildHasher, Hash};
use std::ops::Range;
use std::time::Duration;

use redbrook_core::Cause;

use super::{Affected, Changed, Revise, Settle, WindowFunction, follow};
use crate::aggregate::Parts;
use crate::event::Event;
use crate::state::{Ordered, Partition};

/// How rows are given their places.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ranking {
    /// Each has its own.
    RowNumber,
    /// Peers share one, and those that they would have had are left out.
    Rank,
    /// Peers share one, and none is left out.
    DenseRank,
}

impl Ranking {
    /// Every ranking.
    pub const ALL: [Self; 3] = [Self::RowNumber, Self::Rank, Self::DenseRank];

    /// Its name in SQL.
    pub fn name(self) -> &'static str {
        match self {
            Self::RowNumber => "row_number",
            Self::Rank => "rank",
            Self::DenseRank => "dense_rank",
        }
    }

    /// A row's place, from 1.
    pub fn place<T: Ordered>(self, rows: &Partition<'_, T>, index: usize) -> usize {
        1 + match self {
            Self::RowNumber => index,
            Self::Rank => rows.start_of(rows.group_of(index)),
            Self::DenseRank => rows.group_of(index),
        }
    }

    /// The index from which on a change can shift places.
    pub fn shifted_from<T: Ordered>(self, rows: &Partition<'_, T>, change: &Changed<T>) -> usize {
        match self {
            Self::RowNumber => change.at.end,
            _ => rows.partition_point(|row| row.is_peer(&change.row) || *row < change.row),
        }
    }

    /// How many rows have places up to this one.
    fn rows_within<T: Ordered>(self, rows: &Partition<'_, T>, place: usize) -> usize {
        match self {
            _ if place >= rows.end() => rows.end(),
            Self::Rank if place > 0 => rows.peers(place - 1).end,
            Self::RowNumber | Self::Rank => place,
            Self::DenseRank => rows.start_of(place),
        }
    }
}

/// The rows whose places are above `skip`, and at most `last`.
#[derive(Clone, Copy, Debug)]
pub struct Top {
    /// What gives the places.
    pub ranking: Ranking,
    /// The last place that is left out.
    pub skip: usize,
    /// The last place that is kept.
    pub last: usize,
    /// Whether results have their places. Without, a row that only moves is not sent again.
    pub has_places: bool,
}

impl Top {
    /// Whether a partition that only gains rows has one at its end that can never be in the result.
    pub(super) fn has_surplus<T: Ordered>(&self, rows: &Partition<'_, T>) -> bool {
        rows.end() > self.last && self.ranking.place(rows, rows.end() - 1) > self.last
    }

    /// Drops the appends that others of the same batch put out of the result.
    pub(crate) fn trim<K: Hash + Eq, T: Ordered>(&self, events: &mut Vec<Event<(K, T)>>) {
        let Some(last_index) = self.last.checked_sub(1) else { return events.clear() };
        if events.len() <= self.last {
            return;
        }
        let hasher = foldhash::fast::RandomState::default();
        let hashes = events.iter().map(|event| hasher.hash_one(&event.value.0) << 32);
        // A hash above an index sorts as one number.
        let mut entries: Vec<u64> = hashes.zip(0..).map(|(hash, index)| hash | index).collect();
        entries.sort_unstable();
        let event = |entry: &u64| &events[*entry as u32 as usize];
        let order = |entry: &u64| (&event(entry).value.1, event(entry).stamp);
        let are_peers = |left: &u64, right: &u64| event(left).value.1.is_peer(&event(right).value.1);

        let mut is_kept = vec![true; events.len()];
        let mut leave_out = |entry: &u64| is_kept[*entry as u32 as usize] = false;
        let partitions =
            entries.chunk_by_mut(|a, b| a >> 32 == b >> 32 && event(a).value.0 == event(b).value.0);
        for partition in partitions.filter(|partition| partition.len() > self.last) {
            if self.ranking == Ranking::DenseRank {
                partition.sort_unstable_by_key(order);
                partition.chunk_by(are_peers).skip(self.last).flatten().for_each(&mut leave_out);
            } else {
                let (_, last, rest) = partition.select_nth_unstable_by_key(last_index, order);
                let is_beyond = |entry: &&u64| self.ranking == Ranking::RowNumber || !are_peers(entry, last);
                rest.iter().filter(is_beyond).for_each(&mut leave_out);
            }
        }
        let mut is_kept = is_kept.into_iter();
        events.retain(|_| is_kept.next() == Some(true));
    }
}

impl<T: Ordered> WindowFunction<T> for Top {
    /// The place, if results have them.
    type Output = Option<usize>;
    /// The rows that are in the result.
    type Memo = Range<usize>;

    fn result(
        &self,
        rows: &Partition<'_, T>,
        index: usize,
        _: &mut Range<usize>,
    ) -> Result<Option<Self::Output>, Cause> {
        let place = self.ranking.place(rows, index);
        Ok((self.skip < place && place <= self.last).then_some(self.has_places.then_some(place)))
    }
}

impl<T: Ordered> Revise<T> for Top {
    fn note(&self, shown: &mut Range<usize>, index: usize, _: &T, weight: i64) {
        follow(shown, index, weight);
    }

    fn affected(
        &self,
        rows: &Partition<'_, T>,
        changes: &[Changed<T>],
        shown: &mut Range<usize>,
    ) -> Affected {
        let [start, end] = [self.skip.min(self.last), self.last].map(|it| self.ranking.rows_within(rows, it));
        let before = std::mem::replace(shown, start..end);
        let crossed = [(before.start, start), (before.end, end)].map(|(old, new)| old.min(new)..old.max(new));
        if !self.has_places {
            return Affected { near: crossed.into(), ..Affected::default() };
        }
        let shifts = changes.iter().map(|change| self.ranking.shifted_from(rows, change));
        Affected { near: shifts.map(|at| at..at).chain(crossed).collect(), far: start..end, is_steady: true }
    }
}

impl<T: Ordered> Settle<T> for Top {
    fn first_needed(&self, _: &Partition<'_, T>, next: usize, _: &Range<usize>) -> usize {
        next
    }

    /// All rows of a partition have one time.
    fn lifetime(&self) -> Option<Duration> {
        Some(Duration::ZERO)
    }

    fn parts(&self, memo: &mut Range<usize>) -> Parts<Range<usize>> {
        Parts { head: memo.clone(), growth: None }
    }

    fn merge(&self, _: &mut Range<usize>, _: &Range<usize>) {}
}
