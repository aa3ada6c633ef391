//! Rows that only come, by key. They stay encoded, at a few bytes beside their values, and are stored as segments.
//!
//! In the pages, a key is the addresses of its first and its last row and then its bytes, and a row is the address of
//! the key's next one and then its bytes.

mod pages;
mod segments;

use std::hash::BuildHasher;
use std::marker::PhantomData;

use bytes::Bytes;
use hashbrown::HashTable;
use redbrook_core::Result;
use smallvec::SmallVec;

use self::pages::{Address, Pages};
use self::segments::Segments;
use super::sorted::{Few, is_time_to_prefetch, prefetch};
use super::{Changes, Field, SegmentId, Table, spread};
use crate::batch;
use crate::codec::{Decoder, Encoder, Layouts};
use crate::data::{self, Data, Key};

/// The links of a key, and that of a row.
const FIRST: usize = 0;
const LAST: usize = 1;
const NEXT: usize = 0;

/// The first key is there, so no row can be.
const NO_ROW: Address = [0; _];

/// How an encoded pair starts.
const PAIR: u8 = 0x92;

/// A list for each key, of rows that each have a note `V`. A row keeps its place in its list, also when the key moves to
/// another task.
pub(crate) struct Lists<K, T, V> {
    /// The hash of each key, and its address.
    index: HashTable<(u32, Address)>,
    hasher: foldhash::fast::RandomState,
    pages: Pages,
    layouts: Layouts,
    segments: Segments,
    rows: usize,
    largest: usize,
    /// Where the last scan stopped: its key, and the place and the address of the next row.
    paused: Option<(Address, u64, Address)>,
    /// The last row that was added, as it is stored.
    record: Vec<u8>,
    types: PhantomData<fn(K, T, V)>,
}

impl<K: Key, T: Data, V: Data> Lists<K, T, V> {
    #[inline]
    pub(crate) fn push(&mut self, key: &K, row: &T, note: V) -> Result<()> {
        self.add(key, row, note)?;
        self.segments.push(&self.record);
        Ok(())
    }

    #[inline]
    fn add(&mut self, key: &K, row: &T, note: V) -> Result<()> {
        self.record.clear();
        self.record.push(PAIR);
        data::append(key, &mut self.record)?;
        let key_end = self.record.len();
        Encoder::new(&mut self.record, &mut self.layouts).encode(&(row, note)).map_err(data::unstorable)?;
        let (hash, encoded_key, value) = (self.hash(key), &self.record[1..key_end], &self.record[key_end..]);
        let list = self.find(hash, encoded_key).unwrap_or_else(|| {
            let list = self.pages.push([[NO_ROW; 2].as_flattened(), encoded_key]);
            self.index.insert_unique(spread(hash), (hash, list), |&(hash, _)| spread(hash));
            list
        });
        let address = self.pages.push([&NO_ROW, value]);
        match self.pages.link(list, LAST) {
            NO_ROW => self.pages.set_link(list, FIRST, address),
            last => self.pages.set_link(last, NEXT, address),
        }
        self.pages.set_link(list, LAST, address);
        (self.rows, self.largest) = (self.rows + 1, self.largest.max(value.len()));
        Ok(())
    }

    #[inline]
    fn hash(&self, key: &K) -> u32 {
        self.hasher.hash_one(key) as u32
    }

    /// No encoded value is the start of another, so a key needs no length.
    #[inline]
    fn find(&self, hash: u32, encoded_key: &[u8]) -> Option<Address> {
        let is_it = |&(own, list): &(u32, Address)| {
            own == hash && self.pages.at(list)[2 * size_of::<Address>()..].starts_with(encoded_key)
        };
        self.index.find(spread(hash), is_it).map(|&(_, list)| list)
    }

    /// Shows `visit` a key's rows and their places, from the place `from` on, for as long as it asks for more. Gives the
    /// place of the next row, if one is left.
    #[inline]
    pub(crate) fn scan(
        &mut self,
        key: &K,
        from: u64,
        mut visit: impl FnMut(u64, &T, V) -> Result<bool>,
    ) -> Result<Option<u64>> {
        let mut encoded_key = SmallVec::<[u8; 32]>::new();
        Encoder::plain(&mut encoded_key).encode(key).map_err(data::unstorable)?;
        let Some(list) = self.find(self.hash(key), &encoded_key) else { return Ok(None) };
        let paused = self.paused.take().filter(|&(paused, place, _)| (paused, place) == (list, from));
        let (_, mut place, mut address) = paused.unwrap_or_else(|| (list, 0, self.pages.link(list, FIRST)));
        let mut goes_on = true;
        while address != NO_ROW {
            if !goes_on {
                self.paused = Some((list, place, address));
                return Ok(Some(place));
            }
            if place >= from {
                let mut decoder =
                    Decoder::new(&self.pages.at(address)[size_of::<Address>()..], &self.layouts);
                let (row, note) = decoder.decode::<(T, V)>().map_err(data::unreadable)?;
                goes_on = visit(place, &row, note)?;
            }
            (place, address) = (place + 1, self.pages.link(address, NEXT));
        }
        Ok(None)
    }

    /// See [`Sorted::prefetch_ahead`](super::Sorted::prefetch_ahead).
    #[inline]
    pub(crate) fn prefetch_ahead<'k>(&self, left: usize, keys: impl Iterator<Item = &'k K>) {
        if is_time_to_prefetch(self.index.len(), left) {
            let mut hashes = Few::new();
            hashes.extend(keys.take(hashes.capacity()).map(|key| self.hash(key)));
            let likely = hashes.iter().filter_map(|&hash| self.index.iter_hash(spread(hash)).next());
            let likely: Few<_> = likely.inspect(|&indexed| prefetch(indexed)).collect();
            likely.into_iter().for_each(|&(_, list)| prefetch(&self.pages.at(list)[0]));
        }
    }

    /// The bytes of its largest row.
    pub(crate) fn largest(&self) -> usize {
        self.largest
    }

    /// Forgets every row, and drops a turn's worth of what is stored. Says whether none of that is left.
    pub(crate) fn clear_some(&mut self) -> bool {
        (self.index, self.pages, self.rows, self.paused) = Default::default();
        self.segments.clear_some()
    }
}

impl<K, T, V> Default for Lists<K, T, V> {
    fn default() -> Self {
        let (index, hasher, pages, layouts, segments, record, types) = Default::default();
        Self { index, hasher, pages, layouts, segments, rows: 0, largest: 0, paused: None, record, types }
    }
}

impl<K: Key, T: Data, V: Data> Table for Lists<K, T, V> {
    fn unsaved(&self) -> usize {
        self.segments.unsaved()
    }

    fn unsaved_bytes(&self) -> Option<usize> {
        Some(self.segments.unsaved_bytes())
    }

    fn save(&mut self, changes: &mut Changes) -> Result<()> {
        self.segments.save(&self.layouts, changes)
    }

    fn fields(&self) -> usize {
        0
    }

    fn records(&self) -> usize {
        self.rows
    }

    fn restore(&mut self, _: &Field<'_>) -> Result<()> {
        Err(data::unreadable("it has an entry where the step keeps only records"))
    }

    fn restore_segment(&mut self, id: SegmentId, bytes: Bytes, _: usize) -> Result<()> {
        let records = batch::Reader::new(&bytes).and_then(|batch| batch.decode::<(K, (T, V))>());
        self.segments.restore(id);
        let mut records = records.map_err(data::unreadable)?.into_iter().map(|event| event.value);
        records.try_for_each(|(key, (row, note))| self.add(&key, &row, note))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use fastrand::Rng;

    use super::*;
    use crate::state::Saved;

    #[test]
    fn rows_keep_their_places_across_pauses_saves_and_restores() {
        for seed in 0..40 {
            let mut rng = Rng::with_seed(seed);
            let (mut own, mut saved) = (Lists::<String, String, u32>::default(), Saved::default());
            let mut model = BTreeMap::<String, Vec<(String, u32)>>::new();
            for number in 0..300 {
                let key = "k".repeat([0, 1, 2, 70_000][rng.usize(..100) / 33]);
                match rng.u8(..20) {
                    0..11 => {
                        let row = "x".repeat([30_000, 600_000].get(rng.usize(..100)).copied().unwrap_or(3));
                        own.push(&key, &row, number).unwrap();
                        model.entry(key).or_default().push((row, number));
                    }
                    11..14 => {
                        let (mut rows, mut next) = (Vec::new(), Some(0));
                        while let Some(from) = next {
                            let visit = |place, row: &String, note| {
                                assert_eq!(place, rows.len() as u64);
                                rows.push((row.clone(), note));
                                Ok(rng.bool())
                            };
                            next = own.scan(&key, from, visit).unwrap();
                            own.paused.take_if(|_| rng.bool());
                        }
                        assert!(rows == *model.entry(key).or_default(), "seed {seed}");
                    }
                    14..19 => saved.save(&mut own),
                    _ => {
                        saved.save(&mut own);
                        own = Lists::default();
                        saved.restore(&mut own);
                    }
                }
            }
        }
    }
}
