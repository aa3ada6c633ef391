//! The records of one side of a join, for as long as they can get a partner.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::ops::Bound::{Excluded, Included};
use std::time::Duration;

use foldhash::fast::RandomState;
use redbrook_core::{Result, Timestamp};
use serde::{Deserialize, Serialize, Serializer};

use super::index::{Index, Place};
use crate::data::{self, Data, Key};
use crate::event::{Event, Stamp};
use crate::frontier::has_passed;
use crate::operators::contract::{Quota, Scale};
use crate::state::{Queue, RecordId, Sorted, Table};

/// How far from a record's time its partners may be.
#[derive(Clone, Copy)]
pub(crate) struct Reach {
    pub back: Duration,
    pub ahead: Duration,
}

#[derive(Deserialize)]
#[serde(from = "(K, u32, bool, T)")]
struct Held<K, T> {
    key: K,
    number: u32,
    /// Whether it is owed a row of its own, unless a partner comes.
    is_single: bool,
    record: T,
    /// Whether it is in [`Side::searches`].
    is_searching: bool,
    /// Of the key.
    hash: u32,
}

impl<K, T> From<(K, u32, bool, T)> for Held<K, T> {
    fn from((key, number, is_single, record): (K, u32, bool, T)) -> Self {
        Self { key, number, is_single, record, is_searching: false, hash: 0 }
    }
}

impl<K: Serialize, T: Serialize> Serialize for Held<K, T> {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.key, self.number, self.is_single, &self.record).serialize(serializer)
    }
}

pub(super) struct Side<K, T> {
    reach: Reach,
    keeps_singles: bool,
    held: Queue<Held<K, T>>,
    /// The last of the other side's records that an unfinished search has been to. One with many partners takes several
    /// turns, so two can overlap: of two records, the one that comes to the other second makes their pair.
    searches: Sorted<K, Place, Option<Place>>,
    /// The records that were stored as single, and have got a partner since.
    partnered: Sorted<K, Place, ()>,
    /// Derived from `held`.
    by_key: Index<K>,
    /// The same on both sides.
    hasher: RandomState,
    /// Derived from `searches`.
    searching: BTreeSet<(Place, RecordId)>,
}

impl<K: Key, T: Data> Side<K, T> {
    pub(super) fn new(reach: Reach, keeps_singles: bool, hasher: RandomState) -> Self {
        let (searches, partnered, by_key, searching) = Default::default();
        Self { reach, keeps_singles, held: Queue::by_time(), searches, partnered, by_key, hasher, searching }
    }

    /// Adds a record, whose search must follow.
    #[inline]
    pub(super) fn add(&mut self, key: K, stamp: Stamp, record: T) -> RecordId {
        let hash = self.hasher.hash_one(&key) as u32;
        let held = Held { key, number: 0, is_single: self.keeps_singles, record, is_searching: false, hash };
        let id = self.held.push(Event::made(stamp, held));
        self.held.get_mut(id).number = self.by_key.add(hash, id, |id| look(&self.held, id));
        id
    }

    /// Goes on with a record's search, for as long as `quota` lasts. `offer` is shown two records that are near enough,
    /// and gives whether they match, and the size of what it made of them.
    #[inline]
    pub(super) fn search<U: Data>(
        &mut self,
        id: RecordId,
        other: &mut Side<K, U>,
        quota: &mut Quota,
        mut offer: impl FnMut((Stamp, &T), (Stamp, &U)) -> (bool, usize),
    ) {
        let &Event { stamp, value: ref held, .. } = self.held.get(id);
        let (place, mut partnered, mut has_partner) = ((stamp, held.number), Vec::new(), false);
        let mut last = self.last_visited(held, place).flatten();
        let from = last.map_or(Included((Stamp::first_at(stamp.time - self.reach.back), 0)), Excluded);
        let until = (Stamp::last_at(stamp.time + self.reach.ahead), u32::MAX);
        let range = (from, Included(last.map_or(until, |last| last.max(until))));
        let Some(mut near) = other.by_key.range((held.hash, &held.key), range, |id| look(&other.held, id))
        else {
            return self.end_search(id, None);
        };
        while !quota.is_spent()
            && let Some((their_place, their_id)) = near.next()
        {
            last = Some(their_place);
            let theirs = &other.held.get(their_id).value;
            let is_second = other.last_visited(theirs, their_place).is_none_or(|last| last >= Some(place));
            let (is_match, size) = match is_second {
                true => offer((stamp, &held.record), (their_place.0, &theirs.record)),
                false => (false, 0),
            };
            quota.spend(size);
            if is_match {
                has_partner = true;
                partnered.extend(theirs.is_single.then_some(their_id));
            }
        }
        let unfinished = near.next().map(|_| last);
        drop(near);
        if has_partner && held.is_single {
            self.note_partner(id);
        }
        partnered.into_iter().for_each(|id| other.note_partner(id));
        self.end_search(id, unfinished);
    }

    /// How far a record's search has come, if that is unfinished.
    #[inline]
    fn last_visited(&self, held: &Held<K, T>, place: Place) -> Option<Option<Place>> {
        held.is_searching.then(|| self.searches.get(&held.key, &place).copied().flatten())
    }

    #[inline]
    fn end_search(&mut self, id: RecordId, unfinished: Option<Option<Place>>) {
        let &Event { stamp, value: Held { ref key, number, is_searching, .. }, .. } = self.held.get(id);
        let place = (stamp, number);
        match unfinished {
            None if !is_searching => return,
            None => {
                self.searches.remove(key, &place);
                self.searching.remove(&(place, id));
            }
            Some(last) => {
                self.searches.insert(key.clone(), place, last);
                self.searching.insert((place, id));
            }
        }
        self.held.get_mut(id).is_searching = unfinished.is_some();
    }

    fn note_partner(&mut self, id: RecordId) {
        self.held.get_mut(id).is_single = false;
        if self.held.is_saved(id) {
            let Event { stamp, value: Held { key, number, .. }, .. } = self.held.get(id);
            self.partnered.insert(key.clone(), (*stamp, *number), ());
        }
    }

    /// The earliest record whose search is unfinished, and its time.
    pub(super) fn searching(&self) -> Option<(RecordId, Timestamp)> {
        self.searching.first().map(|&((stamp, _), id)| (id, stamp.time))
    }

    /// Drops records that can get no more partners. Those that never had one go to `single`, which gives their size.
    pub(super) fn expire(
        &mut self,
        watermark: Timestamp,
        mut quota: Quota,
        mut single: impl FnMut(Stamp, T) -> usize,
    ) {
        let ahead = self.reach.ahead;
        while !quota.is_spent() {
            let expired = self.held.pop_with_id_if(|time| has_passed(watermark, time + ahead));
            let Some((id, Event { stamp, value: Held { key, number, is_single, record, hash, .. }, .. })) =
                expired
            else {
                break;
            };
            quota.spend(if is_single { single(stamp, record) } else { 0 });
            if !self.partnered.is_empty() {
                self.partnered.remove(&key, &(stamp, number));
            }
            self.by_key.remove((hash, &key), (stamp, number), id);
        }
    }

    pub(super) fn earliest_expired(&self, watermark: Timestamp) -> Option<Timestamp> {
        self.held.first_time().filter(|&time| has_passed(watermark, time + self.reach.ahead))
    }

    /// No record that is held now will come out alone with a time before this.
    pub(super) fn earliest_single(&self) -> Option<Timestamp> {
        self.held.first_time().filter(|_| self.keeps_singles)
    }

    pub(super) fn tables(&mut self) -> [&mut dyn Table; 3] {
        [&mut self.held, &mut self.searches, &mut self.partnered]
    }

    pub(super) fn restored(&mut self, scale: &mut Scale) -> Result<()> {
        let misfit = || data::unreadable("the records of a join do not fit together");
        for id in Vec::from_iter(self.held.iter().map(|(id, _)| id)) {
            let held = self.held.get_mut(id);
            scale.note(&held.record);
            held.hash = self.hasher.hash_one(&held.key) as u32;
            let (hash, number) = (held.hash, held.number);
            if self.by_key.add(hash, id, |id| look(&self.held, id)) != number {
                return Err(misfit());
            }
        }
        let find = |held: &Queue<Held<K, T>>, key: &K, &place: &Place| {
            let (hash, range) = (self.hasher.hash_one(key) as u32, (Included(place), Included(place)));
            let found =
                self.by_key.range((hash, key), range, |id| look(held, id)).and_then(|mut found| found.next());
            found.map(|(_, id)| id).ok_or_else(misfit)
        };
        for (_, key, searches) in self.searches.iter() {
            for (place, _) in searches.range(..) {
                let id = find(&self.held, key, place)?;
                self.held.get_mut(id).is_searching = true;
                self.searching.insert((*place, id));
            }
        }
        for (_, key, partnered) in self.partnered.iter() {
            for (place, ()) in partnered.range(..) {
                let id = find(&self.held, key, place)?;
                self.held.get_mut(id).is_single = false;
            }
        }
        Ok(())
    }
}

#[inline]
fn look<K, T>(held: &Queue<Held<K, T>>, id: RecordId) -> (&K, Place) {
    let Event { stamp, value, .. } = held.get(id);
    (&value.key, (*stamp, value.number))
}
