use std::collections::BTreeSet;

use redbrook_core::Timestamp;

use super::{Table, Values};
use crate::data::Key;

/// One time for each key, which can be looked up and moved, and which comes due.
pub(crate) struct Deadlines<K> {
    times: Values<K, Timestamp>,
    /// Derived from `times`, so it is not stored.
    queue: BTreeSet<(Timestamp, K)>,
}

impl<K: Key> Deadlines<K> {
    pub(crate) fn get(&self, key: &K) -> Option<Timestamp> {
        self.times.get(key).copied()
    }

    pub(crate) fn set(&mut self, key: K, time: Timestamp) {
        let mut queued = (time, key);
        if let Some(old) = self.times.insert(queued.1.clone(), time) {
            queued.0 = old;
            self.queue.remove(&queued);
        }
        self.queue.insert((time, queued.1));
    }

    pub(crate) fn earliest(&self) -> Option<Timestamp> {
        self.queue.first().map(|(time, _)| *time)
    }

    pub(crate) fn has_due(&self, now: Timestamp) -> bool {
        self.earliest().is_some_and(|time| time <= now)
    }

    /// Takes the key with the earliest time, if that is at or before `now`.
    pub(crate) fn pop_due(&mut self, now: Timestamp) -> Option<K> {
        let (_, key) = self.has_due(now).then(|| self.queue.pop_first())??;
        self.times.remove(&key);
        Some(key)
    }

    pub(crate) fn table(&mut self) -> &mut dyn Table {
        self.times.table()
    }

    /// To be called once its table is loaded.
    pub(crate) fn restored(&mut self) {
        self.queue = self.times.iter().map(|(key, time)| (*time, key.clone())).collect();
    }
}

impl<K> Default for Deadlines<K> {
    fn default() -> Self {
        Self { times: Values::default(), queue: BTreeSet::new() }
    }
}
