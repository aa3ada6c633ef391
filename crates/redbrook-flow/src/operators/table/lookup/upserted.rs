//! The rows of a table that is given as upserts, by the key of the lookup.

use redbrook_core::Timestamp;

use super::Rows;
use crate::data::{Data, Key};
use crate::event::Stamp;
use crate::frontier::has_passed;
use crate::operators::contract::RESULTS_PER_TURN;
use crate::operators::table::update::Update;
use crate::state::{Sorted, Table, Timers, Values};

/// Each key's latest row.
impl<K: Key, V: Data> Rows<K> for Values<K, V> {
    type Change = Update<V>;
    type Row = V;

    fn apply(&mut self, key: K, _: Stamp, update: Update<V>) {
        update.apply_to(self, &key);
    }

    #[inline]
    fn at(&self, key: &K, _: Timestamp) -> Option<&V> {
        self.get(key)
    }

    fn all(&self) -> impl Iterator<Item = &V> {
        self.iter().map(|(_, row)| row)
    }

    fn clear_some(&mut self) -> bool {
        Values::clear_some(self)
    }

    fn tables(&mut self) -> Vec<&mut dyn Table> {
        vec![self.table()]
    }
}

/// Each key's rows over time.
pub(crate) struct Versions<K, V> {
    /// Boxed, because a key's map takes room for eleven even when it has one.
    versions: Sorted<K, Stamp, Box<Update<V>>>,
    /// For each version, the time from which no record needs those before it.
    takeovers: Timers<K, Stamp>,
}

impl<K: Key, V> Versions<K, V> {
    pub(crate) fn new() -> Self {
        Self { versions: Sorted::default(), takeovers: Timers::default() }
    }

    /// Drops the versions before this one and, if it is a delete, this one too.
    fn take_over(&mut self, key: &K, stamp: Stamp) {
        while let Some((&first, version)) = self.versions.of(key).and_then(|versions| versions.first())
            && (first < stamp || (first == stamp && version.get().is_none()))
        {
            self.versions.remove(key, &first);
        }
    }
}

impl<K: Key, V: Data> Rows<K> for Versions<K, V> {
    type Change = Update<V>;
    type Row = V;

    fn apply(&mut self, key: K, stamp: Stamp, update: Update<V>) {
        self.takeovers.set(stamp.time, key.clone(), stamp);
        self.versions.insert(key, stamp, Box::new(update));
    }

    #[inline]
    fn at(&self, key: &K, time: Timestamp) -> Option<&V> {
        self.versions.of(key)?.range(..=Stamp::last_at(time)).next_back()?.1.get()
    }

    fn all(&self) -> impl Iterator<Item = &V> {
        self.versions.iter().flat_map(|(.., versions)| versions.range(..)).filter_map(|(_, it)| it.get())
    }

    fn forget_some(&mut self, watermark: Timestamp) -> bool {
        let is_due = |due: &Timers<K, Stamp>| due.earliest().is_some_and(|time| has_passed(watermark, time));
        for _ in 0..RESULTS_PER_TURN {
            let due = is_due(&self.takeovers).then(|| self.takeovers.pop_due(watermark)).flatten();
            let Some((_, key, stamp)) = due else { break };
            self.take_over(&key, stamp);
        }
        !is_due(&self.takeovers)
    }

    fn clear_some(&mut self) -> bool {
        self.versions.clear_some()
    }

    fn tables(&mut self) -> Vec<&mut dyn Table> {
        vec![&mut self.versions, &mut self.takeovers]
    }
}
