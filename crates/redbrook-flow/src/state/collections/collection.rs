use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use bytes::Bytes;
use redbrook_core::Timestamp;
use serde::{Deserialize, Serialize};

/// A value, and the time at which it expires or fires.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Entry(pub Option<Timestamp>, pub Bytes);

/// Encoded values under encoded names: one key's list, map, set, timers or single value.
#[derive(Default)]
pub(crate) struct Collection {
    /// Tells its fields from those of an earlier collection that is still being removed.
    pub(super) generation: u64,
    /// The entry with the empty name. It is kept apart so that a single value allocates no tree.
    unnamed: Option<Entry>,
    named: BTreeMap<Bytes, Entry>,
    /// The named entries that have a time.
    agenda: BTreeSet<(Timestamp, Bytes)>,
    bytes: usize,
}

impl Collection {
    pub(super) fn new(generation: u64) -> Self {
        Self { generation, ..Self::default() }
    }

    pub(crate) fn len(&self) -> usize {
        self.named.len() + usize::from(self.unnamed.is_some())
    }

    /// The size of its names and values.
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn get(&self, name: &[u8]) -> Option<&Entry> {
        if name.is_empty() { self.unnamed.as_ref() } else { self.named.get(name) }
    }

    /// The entries that have names, in the order of those.
    pub(crate) fn named(&self) -> impl DoubleEndedIterator<Item = (&Bytes, &Entry)> {
        self.named.iter()
    }

    pub(super) fn first_name(&self) -> Option<Bytes> {
        self.unnamed.as_ref().map(|_| Bytes::new()).or_else(|| self.named.keys().next().cloned())
    }

    /// `prefix` and a number, which is above that of every name with this prefix.
    pub(super) fn name_after(&self, prefix: &[u8]) -> Bytes {
        let numbered = |number: u64| [prefix, &number.to_be_bytes()].concat();
        let highest = numbered(u64::MAX);
        let last =
            self.named.range::<[u8], _>((Bound::Included(prefix), Bound::Included(&*highest))).next_back();
        let number = last.and_then(|(name, _)| name.last_chunk()).map(|&number| u64::from_be_bytes(number));
        numbered(number.map_or(0, |number| number + 1)).into()
    }

    /// The time and the name of the entry that is due first.
    pub(super) fn next_due(&self) -> Option<(Timestamp, &Bytes)> {
        static UNNAMED: Bytes = Bytes::new();
        let unnamed = self.unnamed.as_ref().and_then(|Entry(due, _)| Some(((*due)?, &UNNAMED)));
        unnamed.into_iter().chain(self.agenda.first().map(|(due, name)| (*due, name))).min()
    }

    /// Sets or removes an entry, and gives what was there.
    pub(super) fn replace(&mut self, name: &Bytes, entry: Option<Entry>) -> Option<Entry> {
        let size =
            |entry: &Option<Entry>| entry.as_ref().map_or(0, |Entry(_, value)| name.len() + value.len());
        let time = |entry: &Option<Entry>| entry.as_ref().and_then(|Entry(due, _)| *due);
        let (added, due) = (size(&entry), time(&entry));
        let old = match entry {
            _ if name.is_empty() => std::mem::replace(&mut self.unnamed, entry),
            Some(entry) => self.named.insert(name.clone(), entry),
            None => self.named.remove(name),
        };
        self.bytes = self.bytes + added - size(&old);
        if !name.is_empty() && due != time(&old) {
            if let Some(was_due) = time(&old) {
                self.agenda.remove(&(was_due, name.clone()));
            }
            self.agenda.extend(due.map(|due| (due, name.clone())));
        }
        old
    }
}
