//! The state of a user's function: for each key, named collections of encoded values, some of which come due.
//!
//! Each entry is a field. Clearing a large collection writes only a tombstone for its generation; its entries are
//! then removed over many commits, and the tombstone goes last.

mod collection;
mod edit;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use redbrook_core::{Error, Result, Timestamp};

use self::edit::{Holdings, Undo};
use super::journal::Journal;
use super::{Changes, Field, Table};
use crate::data::Key;
use crate::ttl::TimeDomain;

pub(crate) use collection::{Collection, Entry};
pub(crate) use edit::Edit;

/// A place in the list of kinds. It is never stored.
pub(crate) type KindId = usize;

/// A collection that any key may have.
pub(crate) struct Kind {
    /// What its fields are stored under, such as `list orders`.
    pub label: String,
    /// The time in which its entries come due, if they do.
    pub domain: Option<TimeDomain>,
    /// Of a key's entries that are due at one time, those of the lowest rank go first.
    pub rank: u8,
    /// Checks that a stored name and value can be read. With `None`, whatever is stored is removed.
    pub check: Option<Check>,
}

pub(crate) type Check = fn(&[u8], &[u8]) -> Result<()>;

/// An entry that has come due, and is removed.
pub(crate) struct Due<K> {
    pub key: K,
    pub kind: KindId,
    pub time: Timestamp,
    pub name: Bytes,
    pub value: Bytes,
}

/// A key, a kind and a generation.
type CollectionId<K> = (K, KindId, u64);

#[derive(Default)]
struct Loose {
    entries: Collection,
    has_tombstone: bool,
}

pub(crate) struct Collections<K> {
    kinds: Arc<[Kind]>,
    keys: foldhash::HashMap<K, Holdings>,
    /// Collections that no key holds: those being removed and, during a restore, all.
    loose: BTreeMap<CollectionId<K>, Loose>,
    /// Above that of every loose collection.
    generation: u64,
    /// For each domain, when each key next has something due.
    agendas: [BTreeSet<(Timestamp, K)>; 2],
    /// A name of `None` is the tombstone.
    journal: Journal<(CollectionId<K>, Option<Bytes>)>,
    fields: usize,
    /// The number of entries that keys hold.
    len: usize,
    undo: Vec<Undo>,
}

const DOMAINS: [TimeDomain; 2] = [TimeDomain::Event, TimeDomain::Processing];

impl<K: Key> Collections<K> {
    pub(crate) fn new(kinds: Arc<[Kind]>) -> Self {
        Self {
            kinds,
            keys: foldhash::HashMap::default(),
            loose: BTreeMap::new(),
            generation: 0,
            agendas: Default::default(),
            journal: Journal::default(),
            fields: 0,
            len: 0,
            undo: Vec::new(),
        }
    }

    pub(crate) fn of(&self, key: &K) -> Option<&Holdings> {
        self.keys.get(key)
    }

    /// The number of keys, and of their entries.
    pub(crate) fn counts(&self) -> (usize, usize) {
        (self.keys.len(), self.len)
    }

    pub(crate) fn edit<R>(&mut self, key: &K, change: impl FnOnce(Edit<'_>) -> R) -> R {
        let mut fresh = Holdings::default();
        let holdings = self.keys.get_mut(key).unwrap_or(&mut fresh);
        let summary = |holdings: &Holdings| {
            let next_due = DOMAINS.map(|domain| holdings.next_due(&self.kinds, domain).map(|(due, ..)| due));
            (next_due, holdings.iter().map(|(_, collection)| collection.len()).sum::<usize>())
        };
        let (was_due, had) = summary(holdings);
        let outcome = change(Edit { holdings, undo: &mut self.undo, generation: &mut self.generation });
        holdings.0.retain(|(_, collection)| collection.len() > 0);
        let (is_due, has) = summary(holdings);
        self.len = self.len + has - had;
        match (had, has) {
            (0, 1..) => drop(self.keys.insert(key.clone(), fresh)),
            (1.., 0) => drop(self.keys.remove(key)),
            _ => {}
        }
        for (agenda, (was_due, is_due)) in self.agendas.iter_mut().zip(was_due.into_iter().zip(is_due)) {
            if was_due != is_due {
                was_due.inspect(|&due| _ = agenda.remove(&(due, key.clone())));
                agenda.extend(is_due.map(|due| (due, key.clone())));
            }
        }
        for change in self.undo.drain(..) {
            match change {
                Undo::Entry { kind, generation, name, old } => {
                    self.journal.touch(((key.clone(), kind, generation), Some(name)), old.is_some());
                }
                Undo::LeftBehind { kind, old } => {
                    let id = (key.clone(), kind, old.generation);
                    self.journal.touch((id.clone(), None), false);
                    self.loose.insert(id, Loose { entries: old, has_tombstone: true });
                }
            }
        }
        outcome
    }

    /// When the first entry of any key is due.
    pub(crate) fn earliest(&self, domain: TimeDomain) -> Option<Timestamp> {
        self.agendas[domain as usize].first().map(|(due, _)| *due)
    }

    /// When the first entry of one key is due.
    pub(crate) fn earliest_of(&self, key: &K, domain: TimeDomain) -> Option<Timestamp> {
        self.of(key)?.next_due(&self.kinds, domain).map(|(due, ..)| due)
    }

    /// Takes the earliest entry, if it is due at or before `now`.
    pub(crate) fn pop_due(&mut self, domain: TimeDomain, now: Timestamp) -> Option<Due<K>> {
        let (_, key) = self.agendas[domain as usize].first().filter(|(due, _)| *due <= now)?;
        let holdings = self.of(key)?;
        let (time, kind, name) = holdings.next_due(&self.kinds, domain)?;
        let Entry(_, value) = holdings.get(kind)?.get(name)?;
        let due = Due { key: key.clone(), kind, time, name: name.clone(), value: value.clone() };
        self.edit(&due.key, |mut edit| edit.put(kind, due.name.clone(), None));
        Some(due)
    }

    /// For the end of input, when nothing is due any more. Nothing will read what is left, so it needs no
    /// tombstones.
    pub(crate) fn leave_all_behind(&mut self) {
        for (key, holdings) in std::mem::take(&mut self.keys) {
            for (kind, entries) in holdings.0 {
                self.loose
                    .insert((key.clone(), kind, entries.generation), Loose { entries, has_tombstone: false });
            }
        }
        self.len = 0;
    }

    /// Removes one field of what has been left behind, and says whether there was one.
    pub(crate) fn sweep(&mut self) -> bool {
        let Some(mut loose) = self.loose.first_entry() else { return false };
        let name = loose.get().entries.first_name();
        let id = (loose.key().clone(), name.clone());
        match name {
            Some(name) => self.journal.touch(id, loose.get_mut().entries.replace(&name, None).is_some()),
            None => self.journal.touch(id, loose.remove().has_tombstone),
        }
        true
    }
}

impl<K: Key> Table for Collections<K> {
    fn unsaved(&self) -> usize {
        self.journal.len()
    }

    fn save(&mut self, changes: &mut Changes) -> Result<()> {
        let tombstone = Entry::default();
        for ((id, name), stored) in self.journal.drain() {
            let (key, kind, generation) = &id;
            let held = self.keys.get(key).and_then(|holdings| holdings.get(*kind));
            let entry = match (&name, held.filter(|held| held.generation == *generation)) {
                (Some(name), Some(held)) => held.get(name),
                (Some(name), None) => self.loose.get(&id).and_then(|loose| loose.entries.get(name)),
                (None, _) => self.loose.get(&id).filter(|loose| loose.has_tombstone).map(|_| &tombstone),
            };
            changes.put(key, &(&self.kinds[*kind].label, generation, &name), entry, stored)?;
            self.fields = self.fields + usize::from(entry.is_some()) - usize::from(stored);
        }
        Ok(())
    }

    fn fields(&self) -> usize {
        self.fields
    }

    fn restore(&mut self, field: &Field<'_>) -> Result<()> {
        let (key, (label, generation, name)): (K, (String, u64, Option<Bytes>)) = field.name()?;
        let Some(id) = self.kinds.iter().position(|kind| kind.label == label) else {
            return Err(Error::damaged(format!(
                "it holds the {label}, which the step does not declare; declare that again, or `discard` its name"
            )));
        };
        let (kind, Entry(due, value)) = (&self.kinds[id], field.value()?);
        let loose = self.loose.entry((key, id, generation)).or_default();
        loose.entries.generation = generation;
        match name {
            None => loose.has_tombstone = true,
            Some(name) => {
                kind.check.map_or(Ok(()), |check| check(&name, &value)).map_err(|error| error.at(label))?;
                loose.entries.replace(&name, Some(Entry(kind.domain.and(due), value)));
            }
        }
        self.generation = self.generation.max(generation + 1);
        self.fields += 1;
        Ok(())
    }

    fn restored(&mut self) -> Result<()> {
        for (id, Loose { entries, has_tombstone }) in std::mem::take(&mut self.loose) {
            let (key, kind, generation) = &id;
            if has_tombstone || self.kinds[*kind].check.is_none() {
                if !has_tombstone {
                    self.journal.touch((id.clone(), None), false);
                }
                self.loose.insert(id, Loose { entries, has_tombstone: true });
            } else {
                self.edit(key, |edit| *edit.holdings.get_or_start(*kind, *generation) = entries);
            }
        }
        Ok(())
    }
}
