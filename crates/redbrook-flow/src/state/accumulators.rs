use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::Arc;

use indexmap::IndexMap;
use redbrook_core::Result;

use super::journal::Journal;
use super::{Changes, Field, Table};
use crate::aggregate::{Aggregate, Parts};
use crate::data::{self, Key};

/// An aggregate's accumulator for each slot `S` (such as a window) and key.
///
/// One that [grows](Aggregate::parts) is stored as a head, which is rewritten, and pieces, which are not.
pub(crate) struct Accumulators<S, K, T, A: Aggregate<T>> {
    aggregate: Arc<A>,
    entries: IndexMap<(S, K), Stored<A::Accumulator>, foldhash::fast::RandomState>,
    /// With the number of fields that each had.
    journal: Journal<(S, K), u32>,
    /// The fields of all entries, those removed since the last save included.
    fields: usize,
    /// How many of them the next save removes.
    doomed: usize,
    /// The pieces that a restore has read so far, to be merged in the order in which they were written.
    pieces: BTreeMap<((S, K), u32), A::Accumulator>,
    records: PhantomData<fn(&T)>,
}

struct Stored<A> {
    accumulator: A,
    /// Field 0 is the head, and the rest are pieces.
    fields: u32,
}

impl<S: Key, K: Key, T, A: Aggregate<T>> Accumulators<S, K, T, A> {
    pub(crate) fn new(aggregate: Arc<A>) -> Self {
        Self {
            aggregate,
            entries: IndexMap::default(),
            journal: Journal::default(),
            fields: 0,
            doomed: 0,
            pieces: BTreeMap::new(),
            records: PhantomData,
        }
    }

    pub(crate) fn get(&self, slot: S, key: K) -> Option<&A::Accumulator> {
        self.entries.get(&(slot, key)).map(|stored| &stored.accumulator)
    }

    /// The accumulator of a slot and key, started if there is none.
    pub(crate) fn get_mut(&mut self, slot: S, key: K) -> &mut A::Accumulator {
        let id = (slot, key);
        let start = || Stored { accumulator: self.aggregate.start(), fields: 0 };
        let stored = self.entries.entry(id.clone()).or_insert_with(start);
        self.journal.touch(id, stored.fields);
        &mut stored.accumulator
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn remove(&mut self, slot: S, key: K) -> Option<A::Accumulator> {
        let (id, stored) = self.entries.swap_remove_entry(&(slot, key))?;
        self.journal.remove(id, stored.fields);
        self.doomed += stored.fields.saturating_sub(1) as usize;
        Some(stored.accumulator)
    }

    /// Says whether there was one.
    pub(crate) fn remove_any(&mut self) -> bool {
        let last = self.entries.last().map(|(id, _)| id.clone());
        last.and_then(|(slot, key)| self.remove(slot, key)).is_some()
    }

    /// The slot and key of each accumulator, in no order.
    pub(crate) fn ids(&self) -> impl Iterator<Item = &(S, K)> {
        self.entries.keys()
    }
}

impl<S: Key, K: Key, T, A: Aggregate<T>> Table for Accumulators<S, K, T, A> {
    fn unsaved(&self) -> usize {
        self.journal.len() + self.doomed
    }

    fn save(&mut self, changes: &mut Changes) -> Result<()> {
        self.doomed = 0;
        for (id, had) in self.journal.drain() {
            let (slot, key) = &id;
            let mut has = 0;
            if let Some(stored) = self.entries.get_mut(&id) {
                stored.fields = stored.fields.max(1);
                match self.aggregate.parts(&mut stored.accumulator) {
                    None => changes.set(key, &(slot, 0), &stored.accumulator)?,
                    Some(Parts { head, growth }) => {
                        changes.set(key, &(slot, 0), &head)?;
                        if let Some(growth) = growth {
                            changes.set(key, &(slot, stored.fields), &growth)?;
                            stored.fields += 1;
                        }
                    }
                }
                has = stored.fields;
            }
            (has..had).try_for_each(|field| changes.remove(key, &(slot, field)))?;
            self.fields = self.fields + has as usize - had as usize;
        }
        Ok(())
    }

    fn fields(&self) -> usize {
        self.fields
    }

    fn restore(&mut self, field: &Field<'_>) -> Result<()> {
        let (key, (slot, number)): (K, (S, u32)) = field.name()?;
        let accumulator = field.value()?;
        match number {
            0 => drop(self.entries.insert((slot, key), Stored { accumulator, fields: 1 })),
            _ => drop(self.pieces.insert(((slot, key), number), accumulator)),
        }
        self.fields += 1;
        Ok(())
    }

    fn restored(&mut self) -> Result<()> {
        for ((id, _), piece) in std::mem::take(&mut self.pieces) {
            let stored = self.entries.get_mut(&id).ok_or_else(|| data::unreadable("a piece has no head"))?;
            self.aggregate.merge(&mut stored.accumulator, &piece);
            stored.fields += 1;
        }
        // What has just been loaded is no growth.
        self.entries.values_mut().for_each(|stored| drop(self.aggregate.parts(&mut stored.accumulator)));
        Ok(())
    }
}
