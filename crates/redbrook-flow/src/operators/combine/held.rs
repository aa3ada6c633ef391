//! The accumulators that wait for the shuffle, in a table that is looked up a chunk at a time.
//!
//! With thousands of keys it outgrows the processor's cache, and waiting for one miss after another would cost more
//! than all else that is done for a record.

use std::hash::{BuildHasher, Hash};

use hashbrown::HashTable;

use crate::event::Stamp;
use crate::state::spread;

/// Past this many accumulators, keys repeat too seldom for waiting to pay.
pub(crate) const MOST_HELD: usize = 16_384;

pub(crate) struct Held<K, S, C> {
    /// The hash of each group, and its place in `groups`.
    places: HashTable<(u32, u32)>,
    groups: Vec<Group<K, S, C>>,
    hasher: foldhash::fast::RandomState,
}

/// The fields keep this order, so that the plain ones are spread over its cache lines.
#[repr(C)]
pub(crate) struct Group<K, S, C> {
    pub records: u64,
    pub slice: S,
    pub key: K,
    pub accumulator: C,
    /// The stamp of its first record.
    pub first: Stamp,
}

pub(crate) struct Id<K, S> {
    hash: u32,
    slice: S,
    key: K,
}

impl<K: Hash + Eq, S: Copy + Hash + Eq, C> Held<K, S, C> {
    #[inline]
    pub(crate) fn id(&self, key: K, slice: S) -> Id<K, S> {
        Id { hash: self.hasher.hash_one((&key, slice)) as u32, slice, key }
    }

    /// Brings groups into the cache. These loads do not depend on each other, so their misses overlap.
    pub(crate) fn warm<'a>(&self, ids: impl Iterator<Item = &'a Id<K, S>>)
    where
        K: 'a,
        S: 'a,
    {
        let likely = ids.filter_map(|id| self.places.find(spread(id.hash), |&(hash, _)| hash == id.hash));
        let groups = likely.map(|&(_, place)| &self.groups[place as usize]);
        let loaded =
            groups.fold(0, |all, group| all ^ group.records.cast_signed() ^ group.first.time.as_micros());
        std::hint::black_box(loaded);
    }

    /// The place of a group, which is started if need be.
    #[inline]
    pub(crate) fn place_of(&mut self, id: Id<K, S>, first: Stamp, start: impl FnOnce() -> C) -> usize {
        let Id { hash, slice, key } = id;
        let is_it = |&(own, place): &(u32, u32)| {
            own == hash && {
                let group = &self.groups[place as usize];
                group.slice == slice && group.key == key
            }
        };
        if let Some(&(_, place)) = self.places.find(spread(hash), is_it) {
            return place as usize;
        }
        self.places.insert_unique(spread(hash), (hash, self.groups.len() as u32), |&(hash, _)| spread(hash));
        self.groups.push(Group { slice, key, records: 0, accumulator: start(), first });
        self.groups.len() - 1
    }

    #[inline]
    pub(crate) fn at(&mut self, place: usize) -> &mut Group<K, S, C> {
        &mut self.groups[place]
    }

    pub(crate) fn len(&self) -> usize {
        self.groups.len()
    }

    pub(crate) fn accumulators(&self) -> impl Iterator<Item = &C> {
        self.groups.iter().map(|group| &group.accumulator)
    }

    pub(crate) fn drain(&mut self) -> impl Iterator<Item = Group<K, S, C>> {
        self.places.clear();
        self.groups.drain(..)
    }
}

impl<K, S, C> Default for Held<K, S, C> {
    fn default() -> Self {
        Self { places: HashTable::new(), groups: Vec::new(), hasher: foldhash::fast::RandomState::default() }
    }
}
