//! Records that a step cannot act on yet.

use std::collections::{BTreeMap, VecDeque};
use std::iter::once;

use redbrook_core::{Result, Timestamp};
use serde::{Deserialize, Serialize};
use slab::Slab;

use super::{Changes, Field, Table};
use crate::data::{Data, Key};
use crate::event::{Event, Stamp};

/// A queue of keyed records: in the order of their stamps if they have event times, and otherwise as they came.
pub(crate) struct Waiting<K, T> {
    by_time: bool,
    /// Those that came since the last save. They lie apart, because each id that comes out of order moves its neighbours.
    fresh: BTreeMap<Id<K>, usize>,
    fresh_records: Slab<Fresh<T>>,
    /// The rest, in a run for each save, under the id of the run's first. So a long queue is read through in order.
    saved: BTreeMap<Id<K>, Run<K, T>>,
    saved_records: usize,
    arrivals: u64,
    /// Those that were taken, and are still in the store.
    gone: Vec<Id<K>>,
    /// Each key's last place among the records of one stamp, of which there can be very many.
    last_twins: foldhash::HashMap<K, Place>,
}

type Id<K> = (Place, K);

struct Fresh<T> {
    event: Event<T>,
    /// Whether the store has an earlier form of it.
    is_stored: bool,
}

struct Run<K, T> {
    first: Event<T>,
    rest: VecDeque<(Id<K>, Event<T>)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Place(Option<(Stamp, usize)>, u64);

impl<K: Key, T> Waiting<K, T> {
    pub(crate) fn new(by_time: bool) -> Self {
        let (fresh, fresh_records, saved, gone, last_twins) = Default::default();
        Self { by_time, fresh, fresh_records, saved, saved_records: 0, arrivals: 0, gone, last_twins }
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
        self.fresh.insert(id, self.fresh_records.insert(Fresh { event, is_stored }));
    }

    fn first(&self) -> Option<&Id<K>> {
        self.fresh.keys().next().into_iter().chain(self.saved.keys().next()).min()
    }

    /// The time of the first record, if there is one. Without event times it is [`Timestamp::MIN`].
    pub(crate) fn first_time(&self) -> Option<Timestamp> {
        let (Place(stamp, _), _) = self.first()?;
        Some(stamp.map_or(Timestamp::MIN, |(stamp, _)| stamp.time))
    }

    pub(crate) fn first_key(&self) -> Option<&K> {
        self.first().map(|(_, key)| key)
    }

    /// Takes the first record, if its time `is_due`.
    pub(crate) fn pop_if(&mut self, is_due: impl Fn(Timestamp) -> bool) -> Option<(Place, K, Event<T>)> {
        self.first_time().filter(|&time| is_due(time))?;
        let (id, event, is_stored) = if self.first() == self.fresh.keys().next() {
            let (id, at) = self.fresh.pop_first()?;
            let Fresh { event, is_stored } = self.fresh_records.remove(at);
            (id, event, is_stored)
        } else {
            let (id, Run { first, rest }) = self.saved.pop_first()?;
            self.saved_records -= 1;
            self.add_run(rest);
            (id, first, true)
        };
        if is_stored {
            self.gone.push(id.clone());
        }
        Some((id.0, id.1, event))
    }

    fn add_run(&mut self, mut rest: VecDeque<(Id<K>, Event<T>)>) {
        let Some((id, first)) = rest.pop_front() else { return };
        // One record far in the future must not keep the room of its whole run.
        if rest.len() < rest.capacity() / 4 {
            rest.shrink_to_fit();
        }
        self.saved.insert(id, Run { first, rest });
    }

    /// Whether the key of the record just taken has another with the same stamp.
    pub(crate) fn has_twin(&mut self, taken: Place, key: &K) -> bool {
        let is_twin = |place: &Place| place.0.zip(taken.0).is_some_and(|((own, _), (stamp, _))| own == stamp);
        if !self.first().is_some_and(|(place, _)| is_twin(place)) {
            return false;
        }
        if !self.last_twins.values().next().is_some_and(is_twin) {
            let runs = self.saved.iter().take_while(|((place, _), _)| is_twin(place));
            let saved = runs.flat_map(|(first, run)| {
                once(first).chain(run.rest.iter().map(|(id, _)| id).take_while(|(place, _)| is_twin(place)))
            });
            let mut twins =
                Vec::from_iter(self.fresh.keys().take_while(|(place, _)| is_twin(place)).chain(saved));
            twins.sort();
            self.last_twins = twins.into_iter().map(|(place, key)| (key.clone(), *place)).collect();
        }
        self.last_twins.get(key).is_some_and(|last| *last > taken)
    }
}

impl<K: Key, T: Data> Table for Waiting<K, T> {
    fn unsaved(&self) -> usize {
        self.fresh.len() + self.gone.len()
    }

    fn save(&mut self, changes: &mut Changes) -> Result<()> {
        self.gone.drain(..).try_for_each(|(place, key)| changes.remove(&key, &place))?;
        let mut run = VecDeque::with_capacity(self.fresh.len());
        for ((place, key), at) in std::mem::take(&mut self.fresh) {
            let Fresh { event, .. } = self.fresh_records.remove(at);
            changes.set(&key, &place, &(event.stamp, event.watermark, &event.value))?;
            run.push_back(((place, key), event));
        }
        self.fresh_records = Slab::new();
        self.saved_records += run.len();
        self.add_run(run);
        Ok(())
    }

    fn fields(&self) -> usize {
        self.fresh.len() + self.saved_records
    }

    fn restore(&mut self, field: &Field<'_>) -> Result<()> {
        let ((key, place @ Place(_, arrival)), (stamp, watermark, value)) = (field.name()?, field.value()?);
        let first = Event { stamp, watermark, value };
        self.saved.insert((place, key), Run { first, rest: VecDeque::new() });
        self.saved_records += 1;
        self.arrivals = self.arrivals.max(arrival);
        Ok(())
    }

    fn restored(&mut self) -> Result<()> {
        let singles = std::mem::take(&mut self.saved);
        self.add_run(singles.into_iter().map(|(id, Run { first, .. })| (id, first)).collect());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::state::Saved;

    #[test]
    fn records_leave_in_order_across_saves_and_restores() {
        for seed in 0..200 {
            let mut rng = Rng::with_seed(seed);
            let (mut waiting, mut store, mut model) =
                (Waiting::<u8, u32>::new(true), Saved::default(), BTreeMap::new());
            for number in 0..300 {
                match rng.u8(..20) {
                    0..10 => {
                        let stamp = Stamp::first_at(Timestamp::from_millis(rng.i64(-5..5)));
                        let (key, input) = (rng.u8(..4), rng.usize(..2));
                        waiting.push(key, Event::made(stamp, number), input);
                        model.insert((stamp, input, number), key);
                    }
                    10..17 => {
                        let Some((id @ (stamp, _, number), key)) = model.pop_first() else { continue };
                        let (place, taken, event) = waiting.pop_if(|_| true).unwrap();
                        assert_eq!((taken, event.value), (key, number), "seed {seed}");
                        let has_twin = model.iter().any(|(id, other)| (id.0, *other) == (stamp, key));
                        assert_eq!(waiting.has_twin(place, &key), has_twin, "seed {seed}");
                        if rng.u8(..4) == 0 {
                            waiting.put(place, key, event);
                            model.insert(id, key);
                        }
                    }
                    17..19 => store.save(&mut waiting),
                    _ => {
                        store.save(&mut waiting);
                        waiting = Waiting::new(true);
                        store.restore(&mut waiting);
                    }
                }
                assert_eq!(waiting.fields(), model.len(), "seed {seed}");
            }
        }
    }
}
