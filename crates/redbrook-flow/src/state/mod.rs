//! State that lives in memory, and remembers what changed so that a commit costs only that.
//!
//! A stored field is the key's group, the table's place in its operator's list, and then the key and whatever
//! tells its entries apart, in MessagePack.

mod accumulators;
mod agenda;
mod cell;
mod collections;
mod deadlines;
mod journal;
mod small_map;
mod sorted;
mod timers;
mod values;
mod waiting;

use bytes::Bytes;
use redbrook_core::Result;
use redbrook_core::store::StateChanges;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use self::accumulators::Accumulators;
pub(crate) use self::agenda::Agenda;
pub(crate) use self::cell::Cell;
pub(crate) use self::collections::{Check, Collection, Collections, Due, Edit, Entry, Kind, KindId};
pub(crate) use self::deadlines::Deadlines;
pub(crate) use self::small_map::SmallMap;
pub(crate) use self::sorted::{Entries, KeyId, Sorted, spread};
pub(crate) use self::timers::Timers;
pub(crate) use self::values::Values;
pub(crate) use self::waiting::Waiting;
use crate::data;

/// The most results that an operator should make out of its state in one turn. With more due, it calls
/// `Turn::unfinished`, which lets the task commit in between, so no commit grows with the state.
pub(crate) const RESULTS_PER_TURN: usize = 1024;

/// One collection in an operator's state.
pub(crate) trait Table: Send {
    /// About how many fields the next `save` will write or remove.
    fn unsaved(&self) -> usize;

    /// Writes down what has changed since the last call.
    fn save(&mut self, changes: &mut Changes) -> Result<()>;

    /// How many fields it has in the store, once saved. A restore that finds another number fails.
    fn fields(&self) -> usize;

    /// Takes one stored field. They come in any order, each once.
    fn restore(&mut self, field: &Field<'_>) -> Result<()>;

    /// Called after the last field.
    fn restored(&mut self) -> Result<()> {
        Ok(())
    }
}

/// The changes to one step's state, in one buffer.
#[derive(Default)]
pub(crate) struct Changes {
    /// The table that is being saved.
    pub table: u8,
    bytes: Vec<u8>,
    /// Where each field's name ends, and its value, unless it is removed.
    ends: Vec<(usize, Option<usize>)>,
}

impl Changes {
    pub(crate) fn set(
        &mut self,
        key: &impl Serialize,
        entry: &impl Serialize,
        value: &impl Serialize,
    ) -> Result<()> {
        let name_end = self.name(key, entry)?;
        data::append_versioned(value, &mut self.bytes)?;
        self.ends.push((name_end, Some(self.bytes.len())));
        Ok(())
    }

    pub(crate) fn remove(&mut self, key: &impl Serialize, entry: &impl Serialize) -> Result<()> {
        let name_end = self.name(key, entry)?;
        self.ends.push((name_end, None));
        Ok(())
    }

    /// Sets a field that has a value, and removes one that has none but `is_stored`.
    pub(crate) fn put(
        &mut self,
        key: &impl Serialize,
        entry: &impl Serialize,
        value: Option<&impl Serialize>,
        is_stored: bool,
    ) -> Result<()> {
        match value {
            Some(value) => self.set(key, entry, value),
            None if is_stored => self.remove(key, entry),
            None => Ok(()),
        }
    }

    fn name(&mut self, key: &impl Serialize, entry: &impl Serialize) -> Result<usize> {
        let start = self.bytes.len();
        self.bytes.extend([0, self.table]);
        data::append(key, &mut self.bytes)?;
        self.bytes[start] = data::key_group(&self.bytes[start + 2..]);
        data::append(entry, &mut self.bytes)?;
        Ok(self.bytes.len())
    }

    pub(crate) fn finish(self, step: &str) -> Option<StateChanges> {
        if self.ends.is_empty() {
            return None;
        }
        let bytes = Bytes::from(self.bytes);
        let mut changes = StateChanges { step: step.to_owned(), ..StateChanges::default() };
        let mut start = 0;
        for (name_end, value_end) in self.ends {
            let name = bytes.slice(start..name_end);
            match value_end {
                Some(end) => changes.set.push((name, bytes.slice(name_end..end))),
                None => changes.removed.push(name),
            }
            start = value_end.unwrap_or(name_end);
        }
        // An entry that was removed and then added again stays.
        let set: foldhash::HashSet<_> = changes.set.iter().map(|(name, _)| name).collect();
        changes.removed.retain(|name| !set.contains(name));
        Some(changes)
    }
}

/// The name under which [`Changes::set`] stores an entry of the table in this place.
pub(crate) fn field_name(table: u8, key: &impl Serialize, entry: &impl Serialize) -> Result<Bytes> {
    let mut changes = Changes { table, ..Changes::default() };
    changes.name(key, entry)?;
    Ok(changes.bytes.into())
}

/// The name of a stored field, with its key read as a `K` and written again.
pub(crate) fn reencode<K: Serialize + DeserializeOwned>(name: &[u8]) -> Result<Bytes> {
    let Field { table, name: mut rest, .. } = Field::parse(name, &[])?;
    let key: K = rmp_serde::from_read(&mut rest).map_err(data::unreadable)?;
    let mut name = vec![0, table];
    data::append(&key, &mut name)?;
    name[0] = data::key_group(&name[2..]);
    name.extend_from_slice(rest);
    Ok(name.into())
}

/// A stored field, as [`Changes::set`] wrote it.
pub(crate) struct Field<'a> {
    pub table: u8,
    name: &'a [u8],
    value: &'a [u8],
}

impl<'a> Field<'a> {
    pub(crate) fn parse(name: &'a [u8], value: &'a [u8]) -> Result<Self> {
        match name {
            [_group, table, name @ ..] => Ok(Self { table: *table, name, value }),
            _ => Err(data::unreadable("a field's name is cut short")),
        }
    }

    /// Its key, and what tells it from the key's other entries.
    pub(crate) fn name<K: DeserializeOwned, E: DeserializeOwned>(&self) -> Result<(K, E)> {
        let mut name = rmp_serde::Deserializer::from_read_ref(self.name);
        let key = K::deserialize(&mut name).map_err(data::unreadable)?;
        Ok((key, E::deserialize(&mut name).map_err(data::unreadable)?))
    }

    pub(crate) fn value<V: DeserializeOwned>(&self) -> Result<V> {
        data::decode(self.value)
    }
}
