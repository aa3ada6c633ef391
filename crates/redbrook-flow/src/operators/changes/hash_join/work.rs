//! Makes probes of the changes that arrive, and keeps those that a turn has no room for.

use std::hash::Hash;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use redbrook_core::{Result, Timestamp};

use super::Arrival;
use super::probe::{Probe, Progress, Sides};
use super::results::Results;
use super::side::Side;
use crate::Weighted;
use crate::data::{self, Data, Key};
use crate::event::{Event, Stamp};
use crate::operators::changes::net;
use crate::state::{Queue, Table, Values};

type Changes<T> = Vec<(Stamp, Weighted<T>)>;

pub(super) struct Work<K, T> {
    pub sides: Sides<K, T>,
    /// The probes that are not done, each with its key and its side.
    waiting: Queue<(K, usize, Changes<T>)>,
    /// Of a key's first waiting probe, if that has begun.
    begun: Values<K, Progress>,
    /// Of the probe at hand.
    progress: Progress,
}

impl<K: Key, T: Data + Clone + Eq + Hash> Work<K, T> {
    pub(super) fn new(sides: Sides<K, T>) -> Self {
        Self { sides, waiting: Queue::by_arrival(), begun: Values::default(), progress: Progress::default() }
    }

    pub(super) fn is_unfinished(&self) -> bool {
        self.waiting.first_time().is_some()
    }

    pub(super) fn resume<O: Send + 'static>(&mut self, results: &mut Results<'_, '_, T, O>) -> Result<()> {
        while results.may_begin()
            && let Some(Event { value: (key, side, changes), .. }) = self.waiting.first()
        {
            let mut progress = self.begun.remove(key).unwrap_or_default();
            if self.sides.probe(&Probe { side: *side, key, changes }, &mut progress, results)? {
                changes.iter().for_each(|(_, change)| results.count(&change.row));
                self.waiting.pop_if(|_| true);
            } else {
                self.begun.insert(key.clone(), progress);
            }
        }
        Ok(())
    }

    /// An addition goes by itself, unless it may be half of an update. A probe has no more than `most` changes.
    pub(super) fn take_on<O: Send + 'static>(
        &mut self,
        side: usize,
        arrived: Vec<Arrival<K, T>>,
        most: usize,
        results: &mut Results<'_, '_, T, O>,
    ) -> Result<()> {
        if arrived.iter().any(|event| event.value.1.weight < 0) {
            for (key, changes) in by_key(arrived) {
                changes
                    .chunks(most)
                    .try_for_each(|changes| self.begin(side, key.as_ref(), changes, results))?;
            }
            return Ok(());
        }
        let mut arrived = arrived.into_iter();
        loop {
            for held in &self.sides.held {
                let keys = arrived.as_slice().iter().filter_map(|event| event.value.0.as_ref());
                held.prefetch_ahead(arrived.len(), keys);
            }
            let Some(Event { stamp, value: (key, change), .. }) = arrived.next() else { return Ok(()) };
            self.begin(side, key.as_ref(), &[(stamp, change)], results)?;
        }
    }

    #[inline]
    fn begin<O: Send + 'static>(
        &mut self,
        side: usize,
        key: Option<&K>,
        changes: &[(Stamp, Weighted<T>)],
        results: &mut Results<'_, '_, T, O>,
    ) -> Result<()> {
        let Some(key) = key else {
            return changes
                .iter()
                .try_for_each(|(stamp, it)| results.alone(side, *stamp, it.with(&it.row), false));
        };
        // Probes wait only once the quota is spent, so none is overtaken.
        if results.may_begin() {
            self.progress.partners.clear();
            if self.sides.probe(&Probe { side, key, changes }, &mut self.progress, results)? {
                return Ok(());
            }
            self.begun.insert(key.clone(), std::mem::take(&mut self.progress));
        }
        self.waiting
            .push(Event::made(Stamp::first_at(Timestamp::MIN), (key.clone(), side, changes.to_vec())));
        Ok(())
    }

    /// The bytes of the largest row that is held or waits. It looks at them all.
    pub(super) fn largest(&self) -> usize {
        let waiting = self.waiting.iter().flat_map(|(_, probe)| &probe.value.2).map(data::size_of);
        self.sides.held.iter().map(Side::largest).chain(waiting).max().unwrap_or(0)
    }

    pub(super) fn tables(&mut self) -> Vec<&mut dyn Table> {
        let mut tables = Vec::with_capacity(8);
        self.sides.held.iter_mut().for_each(|side| side.add_tables_to(&mut tables));
        tables.extend([&mut self.waiting, self.begun.table()]);
        tables
    }
}

/// The net changes of each key.
fn by_key<K: Key, T: Eq + Hash>(arrived: Vec<Arrival<K, T>>) -> IndexMap<Option<K>, Changes<T>, RandomState> {
    let keyed = |(key, Weighted { row, weight })| Weighted { row: (key, row), weight };
    let mut changes = Vec::from_iter(arrived.into_iter().map(|event| event.map(keyed)));
    net(&mut changes);
    let mut keys =
        IndexMap::<_, Changes<T>, _>::with_capacity_and_hasher(changes.len(), RandomState::default());
    for Event { stamp, value: Weighted { row: (key, row), weight }, .. } in changes {
        keys.entry(key).or_default().push((stamp, Weighted { row, weight }));
    }
    keys
}
