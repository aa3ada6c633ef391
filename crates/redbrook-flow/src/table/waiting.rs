//! Records that a step cannot act on yet.

use std::collections::BTreeMap;

use redbrook_core::{Result, Timestamp};
use serde::{Deserialize, Serialize};

use crate::data::{Data, Key};
use crate::event::{Event, Stamp};
use crate::state::{Changes, Field, Table};

/// A queue of keyed records: in the order of their stamps if they have event times, and otherwise as they came.
pub(crate) struct Waiting<K, T> {
    by_time: bool,
    /// Boxed, because each one that comes out of order moves its neighbours.
    records: BTreeMap<(Place, K), Box<Kept<T>>>,
    arrivals: u64,
    /// Those that were put here since the last save. Some may have left again.
    fresh: Vec<(Place, K)>,
    /// Those that were taken, and are still in the store.
    gone: Vec<(Place, K)>,
    /// Each key's last place among the records of one stamp, of which there can be very many.
    last_twins: foldhash::HashMap<K, Place>,
}

struct Kept<T> {
    event: Event<T>,
    is_stored: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Place(Option<(Stamp, usize)>, u64);

impl<K: Key, T> Waiting<K, T> {
    pub(crate) fn new(by_time: bool) -> Self {
        let (records, fresh, gone, last_twins) = Default::default();
        Self { by_time, records, arrivals: 0, fresh, gone, last_twins }
    }

    /// Two inputs can bring one stamp, if they branch from one stream. The lower `input` goes first.
    pub(crate) fn push(&mut self, key: K, event: Event<T>, input: usize) {
        self.arrivals += 1;
        self.last_twins.clear();
        self.put(Place(self.by_time.then_some((event.stamp, input)), self.arrivals), key, event);
    }

    /// Puts a record in the place from which the last one was taken.
    pub(crate) fn put(&mut self, place: Place, key: K, event: Event<T>) {
        let id = (place, key);
        // Its field will be written again, so it must not be removed as well.
        let is_stored = self.gone.pop_if(|gone| *gone == id).is_some();
        self.fresh.push(id.clone());
        self.records.insert(id, Box::new(Kept { event, is_stored }));
    }

    /// The time of the first record, if there is one. Without event times it is [`Timestamp::MIN`].
    pub(crate) fn first_time(&self) -> Option<Timestamp> {
        let (Place(stamp, _), _) = self.records.keys().next()?;
        Some(stamp.map_or(Timestamp::MIN, |(stamp, _)| stamp.time))
    }

    pub(crate) fn first_key(&self) -> Option<&K> {
        self.records.keys().next().map(|(_, key)| key)
    }

    /// Takes the first record, if its time `is_due`.
    pub(crate) fn pop_if(&mut self, is_due: impl Fn(Timestamp) -> bool) -> Option<(Place, K, Event<T>)> {
        self.first_time().filter(|&time| is_due(time))?;
        let ((place, key), kept) = self.records.pop_first()?;
        if kept.is_stored {
            self.gone.push((place, key.clone()));
        }
        Some((place, key, kept.event))
    }

    /// Whether the key of the record just taken has another with the same stamp.
    pub(crate) fn has_twin(&mut self, taken: Place, key: &K) -> bool {
        let is_twin = |place: &Place| place.0.zip(taken.0).is_some_and(|((own, _), (stamp, _))| own == stamp);
        let twins = self.records.keys().take_while(|(place, _)| is_twin(place));
        if !self.last_twins.values().next().is_some_and(is_twin) {
            self.last_twins = twins.map(|(place, key)| (key.clone(), *place)).collect();
        }
        self.last_twins.get(key).is_some_and(|last| *last > taken)
    }
}

impl<K: Key, T: Data> Table for Waiting<K, T> {
    fn unsaved(&self) -> usize {
        self.fresh.len().min(self.records.len()) + self.gone.len()
    }

    fn save(&mut self, changes: &mut Changes) -> Result<()> {
        self.gone.drain(..).try_for_each(|(place, key)| changes.remove(&key, &place))?;
        // In order, each search finds the last one's path in the cache.
        self.fresh.sort_unstable();
        self.fresh.dedup();
        for id in self.fresh.drain(..) {
            if let Some(Kept { event, is_stored }) = self.records.get_mut(&id).map(Box::as_mut) {
                *is_stored = true;
                changes.set(&id.1, &id.0, &(event.stamp, event.watermark, &event.value))?;
            }
        }
        Ok(())
    }

    fn fields(&self) -> usize {
        self.records.len()
    }

    fn restore(&mut self, field: &Field<'_>) -> Result<()> {
        let ((key, place @ Place(_, arrival)), (stamp, watermark, value)) = (field.name()?, field.value()?);
        self.records.insert(
            (place, key),
            Box::new(Kept { event: Event { stamp, watermark, value }, is_stored: true }),
        );
        self.arrivals = self.arrivals.max(arrival);
        Ok(())
    }
}
