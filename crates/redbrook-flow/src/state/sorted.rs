use std::hash::BuildHasher;
use std::ops::RangeBounds;

use hashbrown::HashTable;
use redbrook_core::Result;
use slab::Slab;
use smallvec::SmallVec;

use super::{Changes, Field, RESULTS_PER_TURN, SmallMap, Table};
use crate::data::{self, Data, Key};

/// With no more keys than this, they stay in the processor's cache by themselves.
const CACHED_KEYS: usize = 1 << 10;
const FETCHED_AHEAD: usize = 64;

pub(super) type Few<T> = SmallVec<[T; FETCHED_AHEAD]>;

/// A sorted map for each key. Each of its entries is stored by itself, so a commit writes only those that changed.
pub(crate) struct Sorted<K, S, V> {
    /// The hash of each key, and its place.
    index: HashTable<(u32, KeyId)>,
    hasher: foldhash::fast::RandomState,
    /// None of the maps is empty.
    keys: Slab<(K, Entries<S, V>)>,
    /// The entries that the next save writes, if they are still there.
    changed: Vec<(KeyId, S)>,
    /// Those that it removes, each with its number of stored parts.
    removed: Vec<(K, S, u32)>,
    /// The parts of all entries as of the last save, and how many of them are in `removed`.
    stored: usize,
    doomed: usize,
    /// Where `clear_some` goes on.
    cleared: u32,
}

/// Stands for a key while that has entries, and spares a second lookup. Afterwards it may stand for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct KeyId(u32);

/// One key's entries.
pub(crate) struct Entries<S, V>(SmallMap<S, Tracked<V>>);

struct Tracked<V> {
    value: V,
    /// In how many parts it was last stored.
    parts: u32,
    is_changed: bool,
}

impl<S: Ord, V> Entries<S, V> {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub(crate) fn get(&self, entry: &S) -> Option<&V> {
        self.0.get(entry).map(|tracked| &tracked.value)
    }

    #[inline]
    pub(crate) fn range(&self, range: impl RangeBounds<S>) -> impl DoubleEndedIterator<Item = (&S, &V)> {
        self.0.range(range).map(|(entry, tracked)| (entry, &tracked.value))
    }

    pub(crate) fn first(&self) -> Option<(&S, &V)> {
        self.range(..).next()
    }

    pub(crate) fn last(&self) -> Option<(&S, &V)> {
        self.range(..).next_back()
    }
}

impl<K: Key, S: Key, V> Sorted<K, S, V> {
    pub(crate) fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    #[inline]
    pub(crate) fn find(&self, key: &K) -> Option<KeyId> {
        let hash = self.hasher.hash_one(key) as u32;
        let is_it = |&(own, id): &(u32, KeyId)| own == hash && self.keys[id.0 as usize].0 == *key;
        self.index.find(spread(hash), is_it).map(|&(_, id)| id)
    }

    /// The next of some records that are about to be looked up. Now and then it brings the keys of those that follow
    /// into the processor's cache, so that their misses overlap.
    #[inline]
    pub(crate) fn next_of<E>(
        &self,
        records: &mut std::vec::IntoIter<E>,
        key: impl Fn(&E) -> &K,
    ) -> Option<E> {
        self.prefetch_ahead(records.len(), records.as_slice().iter().map(key));
        records.next()
    }

    /// The same, for a caller that takes the records itself. It has so many `left`, with these keys.
    #[inline]
    pub(crate) fn prefetch_ahead<'k>(&self, left: usize, keys: impl Iterator<Item = &'k K>) {
        if is_time_to_prefetch(self.keys.len(), left) {
            self.prefetch_keys(keys);
        }
    }

    /// Does the same for the keys at the end of a stack, whose entries are about to be removed.
    #[inline]
    pub(super) fn prefetch_last<E>(&self, stack: &[E], id: impl Fn(&E) -> KeyId) {
        if is_time_to_prefetch(self.keys.len(), stack.len()) {
            let ids = stack.iter().rev().take(FETCHED_AHEAD).map(&id);
            ids.clone().for_each(|id| self.prefetch(id));
            self.prefetch_keys(ids.filter_map(|id| self.at(id)).map(|(key, _)| key));
        }
    }

    /// Each loop is short, and none of its loads depends on an earlier one.
    fn prefetch_keys<'k>(&self, keys: impl Iterator<Item = &'k K>) {
        let hashes: Few<_> = keys.take(FETCHED_AHEAD).map(|key| self.hasher.hash_one(key) as u32).collect();
        let likely = hashes.iter().filter_map(|&hash| self.index.iter_hash(spread(hash)).next());
        let likely: Few<_> = likely.inspect(|&indexed| prefetch(indexed)).collect();
        likely.into_iter().for_each(|&(_, id)| self.prefetch(id));
    }

    #[inline]
    fn prefetch(&self, id: KeyId) {
        self.keys.get(id.0 as usize).into_iter().for_each(prefetch);
    }

    #[inline]
    pub(crate) fn at(&self, id: KeyId) -> Option<(&K, &Entries<S, V>)> {
        self.keys.get(id.0 as usize).map(|(key, entries)| (key, entries))
    }

    /// A key's entries, unless it has none.
    #[inline]
    pub(crate) fn of(&self, key: &K) -> Option<&Entries<S, V>> {
        self.at(self.find(key)?).map(|(_, entries)| entries)
    }

    #[inline]
    pub(crate) fn get(&self, key: &K, entry: &S) -> Option<&V> {
        self.of(key)?.get(entry)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (KeyId, &K, &Entries<S, V>)> {
        self.keys.iter().map(|(id, (key, entries))| (KeyId(id as u32), key, entries))
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, key: &K, entry: &S) -> Option<&mut V> {
        self.get_mut_at(self.find(key)?, entry)
    }

    #[inline]
    pub(crate) fn get_mut_at(&mut self, id: KeyId, entry: &S) -> Option<&mut V> {
        let tracked = self.keys.get_mut(id.0 as usize)?.1.0.get_mut(entry)?;
        if !std::mem::replace(&mut tracked.is_changed, true) {
            self.changed.push((id, entry.clone()));
        }
        Some(&mut tracked.value)
    }

    /// An entry, which is started if there is none.
    #[inline]
    pub(crate) fn get_or_start(&mut self, key: &K, entry: &S, start: impl FnOnce() -> V) -> &mut V {
        let id = match self.find(key) {
            Some(id) if self.keys[id.0 as usize].1.get(entry).is_some() => id,
            id => self.add(id, key.clone(), entry.clone(), start()),
        };
        self.get_mut_at(id, entry).expect("the entry was found or added")
    }

    #[inline]
    pub(crate) fn insert(&mut self, key: K, entry: S, value: V) -> Option<V> {
        let id = self.find(&key);
        if let Some(old) = id.and_then(|id| self.get_mut_at(id, &entry)) {
            return Some(std::mem::replace(old, value));
        }
        self.add(id, key, entry, value);
        None
    }

    /// Adds an entry that is not there. `id` is what [`find`](Self::find) gives for the key.
    #[inline]
    pub(crate) fn add(&mut self, id: Option<KeyId>, key: K, entry: S, value: V) -> KeyId {
        let id = id.unwrap_or_else(|| self.add_key(key));
        self.changed.push((id, entry.clone()));
        self.keys[id.0 as usize].1.0.insert(entry, Tracked { value, parts: 0, is_changed: true });
        id
    }

    #[inline]
    fn add_key(&mut self, key: K) -> KeyId {
        let hash = self.hasher.hash_one(&key) as u32;
        let id = KeyId(self.keys.insert((key, Entries(SmallMap::default()))) as u32);
        self.index.insert_unique(spread(hash), (hash, id), |&(hash, _)| spread(hash));
        id
    }

    #[inline]
    pub(crate) fn remove(&mut self, key: &K, entry: &S) -> Option<V> {
        self.remove_at(self.find(key)?, entry).map(|(_, value)| value)
    }

    #[inline]
    pub(crate) fn remove_at(&mut self, id: KeyId, entry: &S) -> Option<(K, V)> {
        let (key, Entries(entries)) = self.keys.get_mut(id.0 as usize)?;
        let (entry, Tracked { value, parts, .. }) = entries.remove(entry)?;
        let key = if entries.len() > 0 { key.clone() } else { self.remove_key(id) };
        if parts > 0 {
            self.removed.push((key.clone(), entry, parts));
            self.doomed += parts as usize;
        }
        Some((key, value))
    }

    #[inline]
    fn remove_key(&mut self, id: KeyId) -> K {
        let (key, _) = self.keys.remove(id.0 as usize);
        let hash = self.hasher.hash_one(&key) as u32;
        if let Ok(indexed) = self.index.find_entry(spread(hash), |&(_, own)| own == id) {
            indexed.remove();
        }
        key
    }

    /// Removes a turn's worth of entries. Says whether none is left.
    pub(crate) fn clear_some(&mut self) -> bool {
        let mut removed = 0;
        while removed < RESULTS_PER_TURN && !self.is_empty() {
            let id = KeyId(self.cleared);
            match self.at(id).and_then(|(_, entries)| entries.first()).map(|(entry, _)| entry.clone()) {
                Some(entry) => removed += usize::from(self.remove_at(id, &entry).is_some()),
                None => self.cleared = (self.cleared + 1) % self.keys.capacity() as u32,
            }
        }
        self.is_empty()
    }

    /// Saves entries that may have several parts. `remove` is given the number that one had. `set` is given that too,
    /// and says how many it has now.
    pub(super) fn save_parts(
        &mut self,
        changes: &mut Changes,
        remove: impl Fn(&mut Changes, &K, &S, u32) -> Result<()>,
        set: impl Fn(&mut Changes, &K, &S, &mut V, u32) -> Result<u32>,
    ) -> Result<()> {
        self.stored -= std::mem::take(&mut self.doomed);
        self.removed.drain(..).try_for_each(|(key, entry, parts)| remove(changes, &key, &entry, parts))?;
        for some in self.changed.chunks(FETCHED_AHEAD) {
            some.iter().for_each(|(id, _)| self.prefetch(*id));
            for (id, entry) in some {
                if let Some((key, Entries(entries))) = self.keys.get_mut(id.0 as usize)
                    && let Some(tracked) = entries.get_mut(entry).filter(|tracked| tracked.is_changed)
                {
                    let parts = set(changes, key, entry, &mut tracked.value, tracked.parts)?;
                    self.stored = self.stored + parts as usize - tracked.parts as usize;
                    (tracked.parts, tracked.is_changed) = (parts, false);
                }
            }
        }
        self.changed.clear();
        Ok(())
    }

    /// Takes the first part of a stored entry.
    pub(super) fn restore_entry(&mut self, key: K, entry: S, value: V) -> Result<()> {
        let id = self.find(&key).unwrap_or_else(|| self.add_key(key));
        self.stored += 1;
        match self.keys[id.0 as usize].1.0.insert(entry, Tracked { value, parts: 1, is_changed: false }) {
            Some(_) => Err(data::unreadable("two entries have one name")),
            None => Ok(()),
        }
    }

    /// Counts a further part of a stored entry, and gives the entry to add it to.
    pub(super) fn restore_part(&mut self, key: &K, entry: &S) -> Option<&mut V> {
        let id = self.find(key)?;
        let tracked = self.keys[id.0 as usize].1.0.get_mut(entry)?;
        (tracked.parts, self.stored) = (tracked.parts + 1, self.stored + 1);
        Some(&mut tracked.value)
    }

    pub(super) fn unsaved_parts(&self) -> usize {
        self.changed.len() + self.doomed
    }

    pub(super) fn stored_parts(&self) -> usize {
        self.stored
    }
}

#[inline]
pub(super) fn is_time_to_prefetch(keys: usize, left: usize) -> bool {
    keys > CACHED_KEYS && left.is_multiple_of(FETCHED_AHEAD)
}

/// Starts to load a value into the processor's cache.
#[inline]
pub(super) fn prefetch<T>(value: &T) {
    let start = std::ptr::from_ref(value).cast::<u8>();
    for offset in (0..size_of::<T>()).step_by(64).take(4).chain([size_of::<T>().saturating_sub(1)]) {
        branches::prefetch_read_data::<_, 0>(start.wrapping_add(offset));
    }
}

/// The table reads both ends of a hash.
#[inline]
pub(crate) fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl<K, S, V> Default for Sorted<K, S, V> {
    fn default() -> Self {
        let (index, hasher, keys, changed, removed) = Default::default();
        Self { index, hasher, keys, changed, removed, stored: 0, doomed: 0, cleared: 0 }
    }
}

impl<K: Key, S: Key, V: Data> Table for Sorted<K, S, V> {
    fn unsaved(&self) -> usize {
        self.unsaved_parts()
    }

    fn save(&mut self, changes: &mut Changes) -> Result<()> {
        self.save_parts(
            changes,
            |changes, key, entry, _| changes.remove(key, entry),
            |changes, key, entry, value, _| changes.set(key, entry, value).map(|()| 1),
        )
    }

    fn fields(&self) -> usize {
        self.stored_parts()
    }

    fn restore(&mut self, field: &Field<'_>) -> Result<()> {
        let (key, entry) = field.name()?;
        self.restore_entry(key, entry, field.value()?)
    }
}
