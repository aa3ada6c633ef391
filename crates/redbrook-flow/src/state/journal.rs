use std::collections::hash_map::Entry;
use std::hash::Hash;

/// The entries of a table that were touched since its last save, each with how it stood in the store then.
pub(super) struct Journal<Id, Stored = bool>(foldhash::HashMap<Id, Stored>);

impl<Id: Hash + Eq, Stored> Journal<Id, Stored> {
    /// Only the first touch counts: by the second, memory no longer shows what the store has.
    pub(super) fn touch(&mut self, id: Id, stored: Stored) {
        self.0.entry(id).or_insert(stored);
    }

    /// Notes a removal. An entry that came and went between two saves leaves no trace.
    pub(super) fn remove(&mut self, id: Id, stored: Stored)
    where
        Stored: Default + PartialEq,
    {
        match self.0.entry(id) {
            Entry::Occupied(touched) if *touched.get() == Stored::default() => drop(touched.remove()),
            Entry::Occupied(_) => {}
            Entry::Vacant(untouched) => drop(untouched.insert(stored)),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn drain(&mut self) -> impl Iterator<Item = (Id, Stored)> {
        self.0.drain()
    }
}

impl<Id, Stored> Default for Journal<Id, Stored> {
    fn default() -> Self {
        Self(foldhash::HashMap::default())
    }
}
