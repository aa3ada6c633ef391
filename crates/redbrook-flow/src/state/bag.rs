use std::hash::{BuildHasher, Hash};

use hashbrown::HashTable;
use redbrook_core::Result;

use super::{Changes, Field, KeyId, Sorted, Table, spread};
use crate::Weighted;
use crate::data::{Data, Key};

/// A multiset for each key: rows with their weights, each with a note `V`, in the order in which they came.
///
/// A row is stored under a number, so removing it writes a few bytes however large it is.
pub(crate) struct Bag<K, T, V> {
    rows: Sorted<K, u64, (Weighted<T>, V)>,
    /// The hash of each key and row. It is derived from `rows`.
    index: HashTable<(u32, KeyId, u64)>,
    hasher: foldhash::fast::RandomState,
}

/// Stands for a row while that is there.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RowId {
    key: KeyId,
    /// Its place among its key's rows. It stays the same when the key moves to another task.
    pub number: u64,
}

impl<K: Key, T: Eq + Hash, V> Bag<K, T, V> {
    pub(crate) fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    #[inline]
    fn hash(&self, key: &K, row: &T) -> u32 {
        self.hasher.hash_one((key, row)) as u32
    }

    #[inline]
    pub(crate) fn find(&self, key: &K, row: &T) -> Option<(RowId, i64, &V)> {
        let hash = self.hash(key, row);
        self.index.iter_hash(spread(hash)).filter(|(own, ..)| *own == hash).find_map(|&(_, id, number)| {
            let (own_key, rows) = self.rows.at(id)?;
            let (held, note) = rows.get(&number)?;
            (held.row == *row && own_key == key).then_some((RowId { key: id, number }, held.weight, note))
        })
    }

    /// Adds a row that is not there.
    #[inline]
    pub(crate) fn add(&mut self, key: K, row: Weighted<T>, note: V) -> RowId {
        let (hash, id) = (self.hash(&key, &row.row), self.rows.find(&key));
        let number = id.and_then(|id| self.rows.at(id)?.1.last()).map_or(0, |(last, _)| last + 1);
        let key = self.rows.add(id, key, number, (row, note));
        self.index.insert_unique(spread(hash), (hash, key, number), |&(hash, ..)| spread(hash));
        RowId { key, number }
    }

    /// A row whose weight becomes zero is removed.
    #[inline]
    pub(crate) fn set_weight(&mut self, id: RowId, weight: i64) {
        if weight == 0 {
            self.remove(id);
        } else if let Some((held, _)) = self.rows.get_mut_at(id.key, &id.number) {
            held.weight = weight;
        }
    }

    #[inline]
    pub(crate) fn set_note(&mut self, id: RowId, note: V) {
        if let Some((_, own)) = self.rows.get_mut_at(id.key, &id.number) {
            *own = note;
        }
    }

    #[inline]
    pub(crate) fn remove(&mut self, id: RowId) -> Option<(K, Weighted<T>, V)> {
        let (key, (held, note)) = self.rows.remove_at(id.key, &id.number)?;
        let hash = self.hash(&key, &held.row);
        if let Ok(indexed) = self.index.find_entry(spread(hash), |own| *own == (hash, id.key, id.number)) {
            indexed.remove();
        }
        Some((key, held, note))
    }

    /// A key's rows, from the number `from` on.
    #[inline]
    pub(crate) fn of(&self, key: &K, from: u64) -> Option<impl Iterator<Item = (RowId, &(Weighted<T>, V))>> {
        let key = self.rows.find(key)?;
        Some(self.rows.at(key)?.1.range(from..).map(move |(&number, held)| (RowId { key, number }, held)))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (RowId, &(Weighted<T>, V))> {
        self.rows.iter().flat_map(|(key, _, rows)| {
            rows.range(..).map(move |(&number, held)| (RowId { key, number }, held))
        })
    }

    /// See [`Sorted::prefetch_ahead`].
    #[inline]
    pub(crate) fn prefetch_ahead<'k>(&self, left: usize, keys: impl Iterator<Item = &'k K>) {
        self.rows.prefetch_ahead(left, keys);
    }

    /// Removes a turn's worth of rows, after which none can be found. Says whether none is left.
    pub(crate) fn clear_some(&mut self) -> bool {
        self.index = HashTable::new();
        self.rows.clear_some()
    }
}

impl<K, T, V> Default for Bag<K, T, V> {
    fn default() -> Self {
        let (rows, index, hasher) = Default::default();
        Self { rows, index, hasher }
    }
}

impl<K: Key, T: Data + Eq + Hash, V: Data> Table for Bag<K, T, V> {
    fn unsaved(&self) -> usize {
        self.rows.unsaved()
    }

    fn save(&mut self, changes: &mut Changes) -> Result<()> {
        self.rows.save(changes)
    }

    fn fields(&self) -> usize {
        self.rows.fields()
    }

    fn restore(&mut self, field: &Field<'_>) -> Result<()> {
        self.rows.restore(field)
    }

    fn restored(&mut self) -> Result<()> {
        for (id, key, rows) in self.rows.iter() {
            for (&number, (held, _)) in rows.range(..) {
                let hash = self.hash(key, &held.row);
                self.index.insert_unique(spread(hash), (hash, id, number), |&(hash, ..)| spread(hash));
            }
        }
        Ok(())
    }
}
