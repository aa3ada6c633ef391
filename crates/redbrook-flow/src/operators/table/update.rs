use serde::{Deserialize, Serialize};

use crate::data::Key;
use crate::state::Values;

/// An upsert: what becomes of a key's row, said by one who need not know the old row. [`Upserts`](super::upserts::Upserts)
/// makes weighted rows of it. An `Option` would not do: stored, it loses a `V` that serialises as null.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Update<V> {
    Set(V),
    Delete,
    /// Sets a row that leaves some of its values to the old one. Only change events give this and the next.
    Patch(V),
    /// Deletes every row in the key's group. A truncate sends one to each group, so it reaches every task once, in order,
    /// however the groups are dealt out while it is on its way.
    Clear,
}

impl<V> Update<V> {
    pub(crate) fn of(value: Option<V>) -> Self {
        value.map_or(Self::Delete, Self::Set)
    }

    pub(crate) fn value(self) -> Option<V> {
        match self {
            Self::Set(value) | Self::Patch(value) => Some(value),
            Self::Delete | Self::Clear => None,
        }
    }

    pub(crate) fn get(&self) -> Option<&V> {
        match self {
            Self::Set(value) | Self::Patch(value) => Some(value),
            Self::Delete | Self::Clear => None,
        }
    }

    /// Gives the value that the row had.
    pub(crate) fn apply_to<K: Key>(self, rows: &mut Values<K, V>, key: &K) -> Option<V> {
        match self.value() {
            Some(value) => rows.insert(key.clone(), value),
            None => rows.remove(key),
        }
    }

    /// Applies it, and says whether it was anything but the delete of a row that is not there.
    pub(crate) fn changes<K: Key>(self, rows: &mut Values<K, V>, key: &K) -> bool {
        let sets = self.get().is_some();
        self.apply_to(rows, key).is_some() || sets
    }
}
