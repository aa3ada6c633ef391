//! The one form of a change to a table.

use serde::{Deserialize, Serialize};

/// A change to a table: so many copies of a row are added or, with a negative weight, taken back.
///
/// An update takes the old row back and adds the new one. No row is taken back before it has come.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Weighted<T> {
    /// The whole row.
    pub row: T,
    /// It is never zero.
    pub weight: i64,
}

impl<T> Weighted<T> {
    /// Adds one copy.
    pub fn added(row: T) -> Self {
        Self { row, weight: 1 }
    }

    /// Takes one copy back.
    pub fn retracted(row: T) -> Self {
        Self { row, weight: -1 }
    }

    /// The same change to another row.
    #[inline]
    pub fn with<U>(&self, row: U) -> Weighted<U> {
        Weighted { row, weight: self.weight }
    }
}
