//! A map of bytes for the store in memory.
//!
//! State is written with every commit and seldom read. So names and values lie back to back in one buffer, where a
//! write allocates nothing, and they are put in order only for a scan.

use std::hash::BuildHasher;

use bytes::Bytes;
use hashbrown::HashTable;
use redbrook_core::store::Field;

/// Values from this size up are shared with the caller. Smaller ones are copied: each may be a slice of a whole
/// commit's buffer, and would keep all of it alive.
const SHARE_FROM_BYTES: usize = 64 << 10;
/// Less waste than this is not worth a compaction.
const LEAST_WASTE: usize = 4 << 10;

#[derive(Default)]
pub(super) struct PackedMap {
    /// Of the entries that have a value.
    places: HashTable<usize>,
    /// In the order of their bytes.
    entries: Vec<Entry>,
    bytes: Vec<u8>,
    /// How much of the room that those two take is of no more use.
    waste: usize,
    /// `places` by name, if no name has come or gone since the last scan.
    sorted: Option<Vec<usize>>,
    hasher: foldhash::fast::RandomState,
}

struct Entry {
    hash: u64,
    /// Where its name starts and ends.
    name: (usize, usize),
    value: Value,
}

enum Value {
    /// So many bytes after the name.
    Packed(usize),
    Shared(Box<Bytes>),
    Gone,
}

impl Entry {
    fn name<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        &bytes[self.name.0..self.name.1]
    }

    fn end(&self) -> usize {
        self.name.1 + if let Value::Packed(size) = self.value { size } else { 0 }
    }

    fn value(&self, bytes: &[u8]) -> Bytes {
        match &self.value {
            Value::Shared(value) => Bytes::clone(value),
            _ => Bytes::copy_from_slice(&bytes[self.name.1..self.end()]),
        }
    }

    /// Gives the room that it wastes from now on.
    fn abandon(&mut self) -> usize {
        let room = size_of::<Self>() + self.end() - self.name.0;
        self.value = Value::Gone;
        room
    }
}

impl PackedMap {
    pub(super) fn get(&self, name: &[u8]) -> Option<Bytes> {
        let Self { places, entries, bytes, hasher, .. } = self;
        let &place = places.find(hasher.hash_one(name), |&place| entries[place].name(bytes) == name)?;
        Some(entries[place].value(bytes))
    }

    /// Visits the fields whose names follow `after`, in order, for as long as `visit` agrees.
    pub(super) fn scan(&mut self, after: Option<&[u8]>, visit: &mut dyn FnMut(Field) -> bool) {
        let Self { entries, bytes, sorted, .. } = self;
        let name = |&place: &usize| entries[place].name(bytes);
        let sorted = sorted.get_or_insert_with(|| {
            let places = (0..entries.len()).filter(|&place| !matches!(entries[place].value, Value::Gone));
            let mut places = Vec::from_iter(places);
            places.sort_unstable_by_key(name);
            places
        });
        for place in &sorted[sorted.partition_point(|place| Some(name(place)) <= after)..] {
            if !visit((Bytes::copy_from_slice(name(place)), entries[*place].value(bytes))) {
                break;
            }
        }
    }

    pub(super) fn put(&mut self, name: &[u8], value: &Bytes) {
        let Self { places, entries, bytes, waste, .. } = self;
        let (hash, end) = (self.hasher.hash_one(name), entries.len());
        match places.find_mut(hash, |&place| entries[place].name(bytes) == name) {
            None => drop(places.insert_unique(hash, end, |&place| entries[place].hash)),
            Some(place) => match &mut entries[*place] {
                Entry { name, value: Value::Packed(size), .. } if value.len() <= *size => {
                    bytes[name.1..][..value.len()].copy_from_slice(value);
                    *waste += std::mem::replace(size, value.len()) - value.len();
                    return self.tidy();
                }
                entry => (*waste, *place) = (*waste + entry.abandon(), end),
            },
        }
        let start = bytes.len();
        bytes.extend_from_slice(name);
        let value = if value.len() < SHARE_FROM_BYTES {
            bytes.extend_from_slice(value);
            Value::Packed(value.len())
        } else {
            Value::Shared(Box::new(value.clone()))
        };
        entries.push(Entry { hash, name: (start, start + name.len()), value });
        self.sorted = None;
        self.tidy();
    }

    pub(super) fn remove(&mut self, name: &[u8]) {
        let Self { places, entries, bytes, hasher, .. } = self;
        let found = places.find_entry(hasher.hash_one(name), |&place| entries[place].name(bytes) == name);
        if let Ok(found) = found {
            self.waste += entries[found.remove().0].abandon();
            self.sorted = None;
            self.tidy();
        }
    }

    fn room(&self) -> usize {
        self.bytes.len() + size_of_val(&self.entries[..])
    }

    /// Closes the gaps once they are half of the room, so that each byte wasted pays for moving at most one.
    fn tidy(&mut self) {
        if self.waste < LEAST_WASTE.max(self.room() / 2) {
            return;
        }
        let Self { places, entries, bytes, .. } = self;
        entries.retain(|entry| !matches!(entry.value, Value::Gone));
        let mut used = 0;
        for entry in entries.iter_mut() {
            bytes.copy_within(entry.name.0..entry.end(), used);
            entry.name = (used, used + entry.name.1 - entry.name.0);
            used = entry.end();
        }
        bytes.truncate(used);
        bytes.shrink_to(4 * used.max(LEAST_WASTE));
        entries.shrink_to(4 * entries.len());
        *places = HashTable::with_capacity(entries.len());
        for (place, entry) in entries.iter().enumerate() {
            places.insert_unique(entry.hash, place, |&place| entries[place].hash);
        }
        (self.waste, self.sorted) = (0, None);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use fastrand::Rng;

    use super::*;

    #[test]
    fn it_is_an_ordered_map_in_at_most_twice_the_room() {
        for seed in 0..40 {
            let mut rng = Rng::with_seed(seed);
            let (mut map, mut model) = (PackedMap::default(), BTreeMap::new());
            let (names, longest) = (rng.usize(1..200), rng.usize(1..600));
            for step in 0..1_500_usize {
                let number = rng.usize(..names);
                let name = Bytes::from(vec![number as u8; number % 5]);
                match rng.u8(..10) {
                    0..6 => {
                        let size = if rng.u8(..50) == 0 { SHARE_FROM_BYTES } else { rng.usize(..longest) };
                        let value = Bytes::from(vec![step as u8; size]);
                        map.put(&name, &value);
                        model.insert(name.clone(), value);
                    }
                    6..9 => {
                        map.remove(&name);
                        model.remove(&name);
                    }
                    _ => {
                        let (after, limit, mut seen) =
                            (rng.bool().then_some(&name[..]), rng.usize(1..99), vec![]);
                        map.scan(after, &mut |field| {
                            seen.push(field);
                            seen.len() < limit
                        });
                        let expected = model.clone().into_iter().filter(|(name, _)| Some(&name[..]) > after);
                        assert_eq!(seen, Vec::from_iter(expected.take(limit)), "seed {seed}");
                    }
                }
                assert_eq!(map.get(&name).as_ref(), model.get(&name), "seed {seed}");
                let sizes = model.iter().map(|(name, value)| name.len() + value.len() % SHARE_FROM_BYTES);
                let needed = sizes.sum::<usize>() + model.len() * size_of::<Entry>();
                assert!(map.room() <= needed + needed.max(LEAST_WASTE), "seed {seed}");
            }
        }
    }
}
