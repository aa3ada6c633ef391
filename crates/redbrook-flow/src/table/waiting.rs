//! Records that a step cannot act on yet.

use std::collections::BTreeSet;

use redbrook_core::{Result, Timestamp};
use serde::{Deserialize, Serialize};

use crate::data::{Data, Key};
use crate::event::{Event, Stamp};
use crate::state::{Changes, Field, Sorted, Table};

/// A queue of keyed records: in the order of their stamps if they have event times, and otherwise as they came.
pub(crate) struct Waiting<K, T> {
    by_time: bool,
    /// With each record, its stamp and its watermark. Boxed, because a key's map takes room for eleven.
    records: Sorted<K, Place, Box<(Stamp, Timestamp, T)>>,
    order: BTreeSet<(Place, K)>,
    arrivals: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Place(Option<(Stamp, usize)>, u64);

impl<K: Key, T> Waiting<K, T> {
    pub(crate) fn new(by_time: bool) -> Self {
        Self { by_time, records: Sorted::default(), order: BTreeSet::new(), arrivals: 0 }
    }

    /// Two inputs can bring one stamp, if they branch from one stream. The lower `input` goes first.
    pub(crate) fn push(&mut self, key: K, event: Event<T>, input: usize) {
        self.arrivals += 1;
        self.put(Place(self.by_time.then_some((event.stamp, input)), self.arrivals), key, event);
    }

    /// Puts a record in the place from which one was taken.
    pub(crate) fn put(&mut self, place: Place, key: K, event: Event<T>) {
        self.order.insert((place, key.clone()));
        self.records.insert(key, place, Box::new((event.stamp, event.watermark, event.value)));
    }

    /// The time of the first record, if there is one. Without event times it is [`Timestamp::MIN`].
    pub(crate) fn first_time(&self) -> Option<Timestamp> {
        self.order.first().map(|(Place(stamp, _), _)| stamp.map_or(Timestamp::MIN, |(stamp, _)| stamp.time))
    }

    pub(crate) fn first_key(&self) -> Option<&K> {
        self.order.first().map(|(_, key)| key)
    }

    /// Takes the first record, if its time `is_due`.
    pub(crate) fn pop_if(&mut self, is_due: impl Fn(Timestamp) -> bool) -> Option<(Place, K, Event<T>)> {
        self.first_time().filter(|&time| is_due(time))?;
        let (place, key) = self.order.pop_first()?;
        let (stamp, watermark, value) = *self.records.remove(&key, &place)?;
        Some((place, key, Event { stamp, watermark, value }))
    }

    /// Whether a key's next record has this place in event time.
    pub(crate) fn next_is_at(&self, key: &K, stamp: Stamp) -> bool {
        let next = self.records.of(key).and_then(|records| records.keys().next());
        matches!(next, Some(Place(Some((next, _)), _)) if *next == stamp)
    }
}

impl<K: Key, T: Data> Table for Waiting<K, T> {
    fn unsaved(&self) -> usize {
        self.records.unsaved()
    }

    fn save(&mut self, changes: &mut Changes) -> Result<()> {
        self.records.save(changes)
    }

    fn fields(&self) -> usize {
        self.records.fields()
    }

    fn restore(&mut self, field: &Field<'_>) -> Result<()> {
        let (key, place @ Place(_, arrival)) = field.name()?;
        self.order.insert((place, key));
        self.arrivals = self.arrivals.max(arrival);
        self.records.restore(field)
    }
}
