use super::{Sorted, Table};
use crate::data::{Data, Key};

/// A value for each key. It is stored whole whenever it changes.
pub(crate) struct Values<K, V>(Sorted<K, (), V>);

impl<K: Key, V> Values<K, V> {
    #[inline]
    pub(crate) fn get(&self, key: &K) -> Option<&V> {
        self.0.get(key, &())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.0.iter().filter_map(|(_, key, entries)| Some((key, entries.get(&())?)))
    }

    #[inline]
    pub(crate) fn insert(&mut self, key: K, value: V) -> Option<V> {
        self.0.insert(key, (), value)
    }

    #[inline]
    pub(crate) fn remove(&mut self, key: &K) -> Option<V> {
        self.0.remove(key, &())
    }

    /// Removes a turn's worth of values. Says whether none is left.
    pub(crate) fn clear_some(&mut self) -> bool {
        self.0.clear_some()
    }

    pub(crate) fn table(&mut self) -> &mut dyn Table
    where
        V: Data,
    {
        &mut self.0
    }
}

impl<K, V> Default for Values<K, V> {
    fn default() -> Self {
        Self(Sorted::default())
    }
}
