use std::cmp::Reverse;
use std::collections::BinaryHeap;

use redbrook_core::Timestamp;

use super::{KeyId, Sorted};
use crate::data::Key;

/// When entries of a [`Sorted`] come due: by time, and then by key. It is derived from them, so it is not stored.
///
/// Nothing is taken out early, so an entry that comes due may be gone, or have moved on.
pub(crate) struct Agenda<S> {
    later: BinaryHeap<Reverse<(Timestamp, KeyId, S)>>,
    /// Those of the earliest time once that has come, the last first.
    next: Vec<(Timestamp, KeyId, S)>,
}

impl<S: Key> Agenda<S> {
    /// `time` must be after every time that has come.
    #[inline]
    pub(crate) fn add(&mut self, time: Timestamp, key: KeyId, entry: S) {
        self.later.push(Reverse((time, key, entry)));
    }

    /// The earliest time, if it is at or before `now`.
    #[inline]
    pub(crate) fn due(&self, now: Timestamp) -> Option<Timestamp> {
        let first = self.next.last().or_else(|| self.later.peek().map(|Reverse(first)| first));
        first.map(|(time, ..)| *time).filter(|&time| time <= now)
    }

    #[inline]
    pub(crate) fn pop_due<K: Key, V>(
        &mut self,
        now: Timestamp,
        of: &Sorted<K, S, V>,
    ) -> Option<(Timestamp, KeyId, S)> {
        let time = self.due(now)?;
        if self.next.is_empty() {
            self.take_all_at(time);
            if self.next.len() > 1 {
                // Copies of the keys lie together, which spares a cache miss for each comparison.
                self.next.sort_by_cached_key(|&(_, key, _)| Reverse(of.at(key).map(|(key, _)| key.clone())));
            }
        }
        of.prefetch_last(&self.next, |&(_, key, _)| key);
        self.next.pop()
    }

    fn take_all_at(&mut self, time: Timestamp) {
        while self.later.peek().is_some_and(|Reverse((own, ..))| *own == time) {
            // When many come due together, one pass costs less than a pop for each.
            if self.next.len() > self.later.len() / 32 + 32 {
                let mut later = std::mem::take(&mut self.later).into_vec();
                self.next.extend(later.extract_if(.., |Reverse((own, ..))| *own == time).map(|due| due.0));
                later.shrink_to_fit();
                return self.later = later.into();
            }
            self.next.extend(self.later.pop().map(|Reverse(due)| due));
        }
    }
}

impl<S: Ord> Default for Agenda<S> {
    fn default() -> Self {
        Self { later: BinaryHeap::new(), next: Vec::new() }
    }
}
