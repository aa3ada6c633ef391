use std::collections::BTreeSet;

use redbrook_core::{Result, Timestamp};

use super::{Changes, Field, Table, Values};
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
}

impl<K> Default for Deadlines<K> {
    fn default() -> Self {
        Self { times: Values::default(), queue: BTreeSet::new() }
    }
}

impl<K: Key> Table for Deadlines<K> {
    fn unsaved(&self) -> usize {
        self.times.unsaved()
    }

    fn save(&mut self, changes: &mut Changes) -> Result<()> {
        self.times.save(changes)
    }

    fn fields(&self) -> usize {
        self.times.fields()
    }

    fn restore(&mut self, field: &Field<'_>) -> Result<()> {
        let (key, ()) = field.name()?;
        self.queue.insert((field.value()?, key));
        self.times.restore(field)
    }
}
