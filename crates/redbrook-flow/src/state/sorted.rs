use redbrook_core::Result;

use super::journal::Journal;
use super::{Changes, Field, RESULTS_PER_TURN, SmallMap, Table};
use crate::data::{self, Data, Key};

/// A sorted map for each key. Each of its entries is a field of its own, so a commit writes only those that changed.
pub(crate) struct Sorted<K, S, V> {
    /// None of the maps is empty.
    maps: foldhash::HashMap<K, SmallMap<S, V>>,
    len: usize,
    journal: Journal<(K, S)>,
    /// The keys that `clear_some` has yet to remove. A hash map cannot go on from where it stopped.
    leaving: Vec<K>,
}

impl<K: Key, S: Key, V> Sorted<K, S, V> {
    /// A key's entries, unless it has none.
    pub(crate) fn of(&self, key: &K) -> Option<&SmallMap<S, V>> {
        self.maps.get(key)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&K, &SmallMap<S, V>)> {
        self.maps.iter()
    }

    pub(crate) fn get_mut(&mut self, key: &K, entry: &S) -> Option<&mut V> {
        let value = self.maps.get_mut(key)?.get_mut(entry)?;
        self.journal.touch((key.clone(), entry.clone()), true);
        Some(value)
    }

    pub(crate) fn insert(&mut self, key: K, entry: S, value: V) -> Option<V> {
        let old = self.maps.entry(key.clone()).or_default().insert(entry.clone(), value);
        self.len += usize::from(old.is_none());
        self.journal.touch((key, entry), old.is_some());
        old
    }

    pub(crate) fn remove(&mut self, key: &K, entry: &S) -> Option<V> {
        let map = self.maps.get_mut(key)?;
        let (entry, old) = map.remove(entry)?;
        if map.len() == 0 {
            self.maps.remove(key);
        }
        self.len -= 1;
        self.journal.remove((key.clone(), entry), true);
        Some(old)
    }

    /// Removes a turn's worth of entries. Says whether none is left.
    pub(crate) fn clear_some(&mut self) -> bool {
        if self.leaving.is_empty() {
            self.leaving.extend(self.maps.keys().cloned());
        }
        for _ in 0..RESULTS_PER_TURN {
            let Some(key) = self.leaving.last().cloned() else { break };
            match self.of(&key).and_then(SmallMap::first).map(|(entry, _)| entry.clone()) {
                Some(entry) => drop(self.remove(&key, &entry)),
                None => drop(self.leaving.pop()),
            }
        }
        self.maps.is_empty()
    }
}

impl<K, S, V> Default for Sorted<K, S, V> {
    fn default() -> Self {
        Self { maps: foldhash::HashMap::default(), len: 0, journal: Journal::default(), leaving: Vec::new() }
    }
}

impl<K: Key, S: Key, V: Data> Table for Sorted<K, S, V> {
    fn unsaved(&self) -> usize {
        self.journal.len()
    }

    fn save(&mut self, changes: &mut Changes) -> Result<()> {
        self.journal.drain().try_for_each(|((key, entry), stored)| {
            changes.put(&key, &entry, self.maps.get(&key).and_then(|map| map.get(&entry)), stored)
        })
    }

    fn fields(&self) -> usize {
        self.len
    }

    fn restore(&mut self, field: &Field<'_>) -> Result<()> {
        let (key, entry) = field.name()?;
        if self.maps.entry(key).or_default().insert(entry, field.value()?).is_some() {
            return Err(data::unreadable("two fields name one entry"));
        }
        self.len += 1;
        Ok(())
    }
}
