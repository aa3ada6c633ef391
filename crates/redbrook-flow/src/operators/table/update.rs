use serde::{Deserialize, Serialize};

use crate::data::Key;
use crate::state::Values;

/// What becomes of a row. An `Option` would not do: stored, it loses a `V` that serialises as null.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Update<V> {
    Set(V),
    Delete,
}

impl<V> Update<V> {
    pub(crate) fn of(value: Option<V>) -> Self {
        value.map_or(Self::Delete, Self::Set)
    }

    pub(crate) fn value(self) -> Option<V> {
        match self {
            Self::Set(value) => Some(value),
            Self::Delete => None,
        }
    }

    pub(crate) fn get(&self) -> Option<&V> {
        match self {
            Self::Set(value) => Some(value),
            Self::Delete => None,
        }
    }

    /// Gives the value that the row had.
    pub(crate) fn apply_to<K: Key>(self, rows: &mut Values<K, V>, key: &K) -> Option<V> {
        match self {
            Self::Set(value) => rows.insert(key.clone(), value),
            Self::Delete => rows.remove(key),
        }
    }

    /// Applies it, and says whether it was anything but the delete of a row that is not there.
    pub(crate) fn changes<K: Key>(self, rows: &mut Values<K, V>, key: &K) -> bool {
        let sets = self.get().is_some();
        self.apply_to(rows, key).is_some() || sets
    }
}
