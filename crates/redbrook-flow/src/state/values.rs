use redbrook_core::Result;

use super::journal::Journal;
use super::{Changes, Field, RESULTS_PER_TURN, Table};
use crate::data::{Data, Key};

/// A value for each key. It is stored whole whenever it changes.
pub(crate) struct Values<K, V> {
    entries: foldhash::HashMap<K, V>,
    journal: Journal<K>,
    /// The keys that `clear_some` has yet to remove. A hash map cannot go on from where it stopped.
    leaving: Vec<K>,
}

impl<K: Key, V> Values<K, V> {
    pub(crate) fn get(&self, key: &K) -> Option<&V> {
        self.entries.get(key)
    }

    pub(crate) fn insert(&mut self, key: K, value: V) -> Option<V> {
        let old = self.entries.insert(key.clone(), value);
        self.journal.touch(key, old.is_some());
        old
    }

    pub(crate) fn remove(&mut self, key: &K) -> Option<V> {
        let (key, old) = self.entries.remove_entry(key)?;
        self.journal.remove(key, true);
        Some(old)
    }

    /// Removes a turn's worth of values. Says whether none is left.
    pub(crate) fn clear_some(&mut self) -> bool {
        if self.leaving.is_empty() {
            self.leaving.extend(self.entries.keys().cloned());
        }
        for key in self.leaving.split_off(self.leaving.len().saturating_sub(RESULTS_PER_TURN)) {
            self.remove(&key);
        }
        self.entries.is_empty()
    }
}

impl<K, V> Default for Values<K, V> {
    fn default() -> Self {
        Self { entries: foldhash::HashMap::default(), journal: Journal::default(), leaving: Vec::new() }
    }
}

impl<K: Key, V: Data> Table for Values<K, V> {
    fn unsaved(&self) -> usize {
        self.journal.len()
    }

    fn save(&mut self, changes: &mut Changes) -> Result<()> {
        self.journal
            .drain()
            .try_for_each(|(key, stored)| changes.put(&key, &(), self.entries.get(&key), stored))
    }

    fn fields(&self) -> usize {
        self.entries.len()
    }

    fn restore(&mut self, field: &Field<'_>) -> Result<()> {
        let (key, ()) = field.name()?;
        self.entries.insert(key, field.value()?);
        Ok(())
    }
}
