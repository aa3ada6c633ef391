//! The records of one side of a join, for as long as they can get a partner.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Included};
use std::time::Duration;

use redbrook_core::{Result, Timestamp};
use serde::{Deserialize, Serialize};

use crate::data::{Data, Key};
use crate::event::Stamp;
use crate::frontier::has_passed;
use crate::state::{Changes, Field, Sorted, Table};

/// A record's place among those of its key. The number parts records that one `flat_map` gave the same stamp.
type Place = (Stamp, u32);

/// How far from a record's time its partners may be.
#[derive(Clone, Copy)]
pub(crate) struct Reach {
    pub back: Duration,
    pub ahead: Duration,
}

#[derive(Serialize, Deserialize)]
struct Held<T> {
    #[serde(rename = "r")]
    record: T,
    /// Whether it is owed a row of its own, unless a partner comes.
    #[serde(rename = "o")]
    is_single: bool,
    #[serde(rename = "s")]
    search: Search,
}

/// How far a record has gone through the other side's. One with many partners takes several turns, so two searches
/// can overlap: of two records, the one that comes to the other second makes their pair.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Search {
    After(Option<Place>),
    Done,
}

impl Search {
    fn has_been_to(self, place: Place) -> bool {
        match self {
            Self::After(last) => last >= Some(place),
            Self::Done => true,
        }
    }
}

pub(super) struct Side<K, T> {
    reach: Reach,
    keeps_singles: bool,
    held: Sorted<K, Place, Held<T>>,
    /// All of `held`, earliest first.
    by_time: BTreeSet<(Place, K)>,
    /// Those whose search is not done.
    searching: BTreeSet<(Place, K)>,
}

impl<K: Key, T> Side<K, T> {
    pub(super) fn new(reach: Reach, keeps_singles: bool) -> Self {
        let (by_time, searching) = Default::default();
        Self { reach, keeps_singles, held: Sorted::default(), by_time, searching }
    }

    /// A record whose key the other side lacks has no search to make.
    pub(super) fn add<U>(&mut self, key: K, stamp: Stamp, record: T, other: &Side<K, U>) {
        let twin = self.held.of(&key).and_then(|held| held.range((stamp, 0)..=(stamp, u32::MAX)).next_back());
        let place = (stamp, twin.map_or(0, |((_, number), _)| number + 1));
        let search = if other.held.of(&key).is_some() { Search::After(None) } else { Search::Done };
        let held = Held { record, is_single: self.keeps_singles, search };
        self.index(&key, place, held.search);
        self.held.insert(key, place, held);
    }

    /// Goes on with the unfinished searches, looking at no more than `budget` records. `offer` is shown two records
    /// that are near enough, and says whether they match.
    pub(super) fn search<U>(
        &mut self,
        other: &mut Side<K, U>,
        budget: &mut usize,
        mut offer: impl FnMut((Stamp, &T), (Stamp, &U)) -> bool,
    ) {
        while *budget > 0
            && let Some((place @ (stamp, _), key)) = self.searching.pop_first()
            && let Some(held) = self.held.get_mut(&key, &place)
        {
            let first = match held.search {
                Search::After(Some(last)) => Excluded(last),
                _ => Included((Stamp::first_at(stamp.time - self.reach.back), 0)),
            };
            let last = Included((Stamp::last_at(stamp.time + self.reach.ahead), u32::MAX));
            let mut near = other.held.of(&key).into_iter().flat_map(|held| held.range((first, last)));
            let mut partnered = Vec::new();
            for (&their_place, theirs) in near.by_ref().take(*budget) {
                *budget -= 1;
                held.search = Search::After(Some(their_place));
                if theirs.search.has_been_to(place)
                    && offer((stamp, &held.record), (their_place.0, &theirs.record))
                {
                    held.is_single = false;
                    partnered.extend(theirs.is_single.then_some(their_place));
                }
            }
            let is_done = near.next().is_none();
            drop(near);
            for place in partnered {
                other.held.get_mut(&key, &place).into_iter().for_each(|theirs| theirs.is_single = false);
            }
            if is_done {
                held.search = Search::Done;
            } else {
                self.searching.insert((place, key));
            }
        }
    }

    /// Drops up to `budget` records that can get no more partners, and gives those that never had one to `single`.
    pub(super) fn expire(
        &mut self,
        watermark: Timestamp,
        budget: &mut usize,
        mut single: impl FnMut(Stamp, T),
    ) {
        while *budget > 0
            && self.earliest_expired(watermark).is_some()
            && let Some((place, key)) = self.by_time.pop_first()
        {
            *budget -= 1;
            if let Some(held) = self.held.remove(&key, &place).filter(|held| held.is_single) {
                single(place.0, held.record);
            }
        }
    }

    pub(super) fn earliest_searching(&self) -> Option<Timestamp> {
        self.searching.first().map(|((stamp, _), _)| stamp.time)
    }

    pub(super) fn earliest_expired(&self, watermark: Timestamp) -> Option<Timestamp> {
        self.earliest().filter(|&time| has_passed(watermark, time + self.reach.ahead))
    }

    /// No record that is held now will come out alone with a time before this.
    pub(super) fn earliest_single(&self) -> Option<Timestamp> {
        self.earliest().filter(|_| self.keeps_singles)
    }

    fn earliest(&self) -> Option<Timestamp> {
        self.by_time.first().map(|((stamp, _), _)| stamp.time)
    }

    fn index(&mut self, key: &K, place: Place, search: Search) {
        self.by_time.insert((place, key.clone()));
        if search != Search::Done {
            self.searching.insert((place, key.clone()));
        }
    }
}

impl<K: Key, T: Data> Table for Side<K, T> {
    fn unsaved(&self) -> usize {
        self.held.unsaved()
    }

    fn save(&mut self, changes: &mut Changes) -> Result<()> {
        self.held.save(changes)
    }

    fn fields(&self) -> usize {
        self.held.fields()
    }

    fn restore(&mut self, field: &Field<'_>) -> Result<()> {
        self.held.restore(field)?;
        let (key, place) = field.name()?;
        if let Some(search) = self.held.of(&key).and_then(|held| held.get(&place)).map(|held| held.search) {
            self.index(&key, place, search);
        }
        Ok(())
    }
}
