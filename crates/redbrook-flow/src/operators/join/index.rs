//! Finds the records of one side of a join by key and time.

use std::ops::{Bound, RangeBounds};

use hashbrown::HashTable;
use slab::Slab;

use crate::data::Key;
use crate::event::Stamp;
use crate::state::{RecordId, SmallMap, spread};

/// A record's place among those of its key. The number parts records that one `flat_map` gave the same stamp.
pub(super) type Place = (Stamp, u32);

/// It holds no key that has a single record, which keeps it small enough for the processor's cache. So its methods take
/// a key's hash, and a way to look at a record.
pub(super) struct Index<K> {
    keys: HashTable<(u32, Records)>,
    lists: Slab<(K, SmallMap<Place, RecordId>)>,
}

#[derive(Clone, Copy)]
enum Records {
    One(RecordId),
    Listed(u32),
}

impl<K: Key> Index<K> {
    /// Adds a record, and gives its number: the one that it has, unless that is taken.
    #[inline]
    pub(super) fn add<'a>(
        &mut self,
        hash: u32,
        id: RecordId,
        look: impl Fn(RecordId) -> (&'a K, Place),
    ) -> u32 {
        let (key, place @ (stamp, number)) = look(id);
        let is_it = |entry: &_| is_of(&self.lists, entry, hash, key, &look);
        let Some((_, records)) = self.keys.find_mut(spread(hash), is_it) else {
            self.keys.insert_unique(spread(hash), (hash, Records::One(id)), |&(hash, _)| spread(hash));
            return number;
        };
        let list = match *records {
            Records::One(first) => self.lists.insert((key.clone(), SmallMap::One(look(first).1, first))),
            Records::Listed(list) => list as usize,
        };
        *records = Records::Listed(list as u32);
        let list = &mut self.lists[list].1;
        let twin = list.get(&place).and_then(|_| list.range(place..=(stamp, u32::MAX)).next_back());
        let number = twin.map_or(number, |((_, last), _)| last.saturating_add(1));
        list.insert((stamp, number), id);
        number
    }

    /// A key's records in a range, in order.
    #[inline]
    pub(super) fn range<'a>(
        &'a self,
        (hash, key): (u32, &K),
        range: (Bound<Place>, Bound<Place>),
        look: impl Fn(RecordId) -> (&'a K, Place),
    ) -> Option<impl Iterator<Item = (Place, RecordId)>> {
        let (_, records) =
            self.keys.find(spread(hash), |entry| is_of(&self.lists, entry, hash, key, &look))?;
        let (mut one, mut listed) = match *records {
            Records::One(id) => (Some((look(id).1, id)).filter(|(place, _)| range.contains(place)), None),
            Records::Listed(list) => (None, Some(self.lists[list as usize].1.range(range))),
        };
        Some(std::iter::from_fn(move || {
            one.take().or_else(|| listed.as_mut()?.next().map(|(place, id)| (*place, *id)))
        }))
    }

    /// Takes out a record that is gone already.
    #[inline]
    pub(super) fn remove(&mut self, (hash, key): (u32, &K), place: Place, id: RecordId) {
        let is_it = |&(own, records): &(u32, Records)| match records {
            Records::One(only) => only == id,
            Records::Listed(list) => own == hash && self.lists[list as usize].0 == *key,
        };
        let Ok(entry) = self.keys.find_entry(spread(hash), is_it) else { return };
        if let (_, Records::Listed(list)) = *entry.get() {
            let records = &mut self.lists[list as usize].1;
            records.remove(&place);
            if records.len() > 0 {
                return;
            }
            self.lists.remove(list as usize);
        }
        entry.remove();
    }
}

#[inline]
fn is_of<'a, K: Key>(
    lists: &Slab<(K, SmallMap<Place, RecordId>)>,
    &(own, records): &(u32, Records),
    hash: u32,
    key: &K,
    look: impl Fn(RecordId) -> (&'a K, Place),
) -> bool {
    own == hash
        && match records {
            Records::One(id) => look(id).0 == key,
            Records::Listed(list) => lists[list as usize].0 == *key,
        }
}

impl<K> Default for Index<K> {
    fn default() -> Self {
        Self { keys: HashTable::new(), lists: Slab::new() }
    }
}
