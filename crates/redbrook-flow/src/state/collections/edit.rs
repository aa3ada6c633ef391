//! Changes to one key's collections, which can be taken back.

use bytes::Bytes;
use redbrook_core::Timestamp;

use super::{Collection, Entry, Kind, KindId};
use crate::ttl::TimeDomain;

/// A collection with more entries than this is cleared by leaving it behind, to be removed bit by bit.
const CLEARED_AT_ONCE: usize = 64;

/// One key's collections. Outside an [`Edit`], none is empty.
#[derive(Default)]
pub(crate) struct Holdings(pub(super) Vec<(KindId, Collection)>);

impl Holdings {
    pub(crate) fn get(&self, kind: KindId) -> Option<&Collection> {
        self.iter().find(|(id, _)| *id == kind).map(|(_, collection)| collection)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &(KindId, Collection)> {
        self.0.iter()
    }

    pub(super) fn get_or_start(&mut self, kind: KindId, generation: u64) -> &mut Collection {
        let index = self.0.iter().position(|(id, _)| *id == kind).unwrap_or_else(|| {
            self.0.reserve_exact(1);
            self.0.push((kind, Collection::new(generation)));
            self.0.len() - 1
        });
        &mut self.0[index].1
    }

    /// The entry that is due first in a domain.
    pub(super) fn next_due(&self, kinds: &[Kind], domain: TimeDomain) -> Option<(Timestamp, KindId, &Bytes)> {
        let timed = self.iter().filter(|(id, _)| kinds[*id].domain == Some(domain));
        let firsts =
            timed.filter_map(|(id, collection)| collection.next_due().map(|(due, name)| (due, *id, name)));
        firsts.min_by_key(|&(due, id, _)| (due, kinds[id].rank))
    }
}

/// A change, with what it takes to reverse it.
pub(super) enum Undo {
    Entry { kind: KindId, generation: u64, name: Bytes, old: Option<Entry> },
    LeftBehind { kind: KindId, old: Collection },
}

/// One key's collections, while they are being changed.
pub(crate) struct Edit<'a> {
    pub(super) holdings: &'a mut Holdings,
    pub(super) undo: &'a mut Vec<Undo>,
    /// Of the collections that are started now.
    pub(super) generation: &'a mut u64,
}

impl Edit<'_> {
    pub(crate) fn get(&self, kind: KindId) -> Option<&Collection> {
        self.holdings.get(kind)
    }

    pub(crate) fn entry(&self, kind: KindId, name: &[u8]) -> Option<&Entry> {
        self.get(kind)?.get(name)
    }

    /// Sets or removes an entry, and says whether there was one.
    pub(crate) fn put(&mut self, kind: KindId, name: Bytes, entry: Option<Entry>) -> bool {
        let collection = self.holdings.get_or_start(kind, *self.generation);
        let sets = entry.is_some();
        let old = collection.replace(&name, entry);
        let existed = old.is_some();
        if sets || existed {
            self.undo.push(Undo::Entry { kind, generation: collection.generation, name, old });
        }
        existed
    }

    /// Adds an entry after all those whose names start with `prefix`.
    pub(crate) fn push(&mut self, kind: KindId, prefix: &[u8], entry: Entry) {
        let name = self.holdings.get_or_start(kind, *self.generation).name_after(prefix);
        self.put(kind, name, Some(entry));
    }

    pub(crate) fn clear(&mut self, kind: KindId) {
        let collection = self.holdings.get_or_start(kind, *self.generation);
        if collection.len() > CLEARED_AT_ONCE {
            *self.generation += 1;
            let old = std::mem::replace(collection, Collection::new(*self.generation));
            self.undo.push(Undo::LeftBehind { kind, old });
        }
        while let Some(name) = self.get(kind).and_then(Collection::first_name) {
            self.put(kind, name, None);
        }
    }

    /// Takes back every change of this edit.
    pub(crate) fn roll_back(&mut self) {
        for change in self.undo.drain(..).rev() {
            match change {
                Undo::Entry { kind, generation, name, old } => {
                    self.holdings.get_or_start(kind, generation).replace(&name, old);
                }
                Undo::LeftBehind { kind, old } => *self.holdings.get_or_start(kind, *self.generation) = old,
            }
        }
    }
}
