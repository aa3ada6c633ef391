//! The one form of a change to a table.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A change to a table: so many copies of a row are added or, with a negative weight, taken back.
///
/// An update takes the old row back and adds the new one. No row is taken back before it has come.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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

/// A change as a sink sees it: a row comes, goes, or takes the place of another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Update<T> {
    /// The row that goes.
    pub before: Option<T>,
    /// The row that comes.
    pub after: Option<T>,
    /// How many times.
    pub copies: u64,
}

impl<T> From<Weighted<T>> for Update<T> {
    fn from(Weighted { row, weight }: Weighted<T>) -> Self {
        let (before, after) = if weight < 0 { (Some(row), None) } else { (None, Some(row)) };
        Self { before, after, copies: weight.unsigned_abs() }
    }
}

/// For people. Shuffles and state have a pair, which is quicker to write and to read.
#[derive(Serialize, Deserialize)]
struct Named<T> {
    row: T,
    weight: i64,
}

impl<T: Serialize> Serialize for Weighted<T> {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let &Self { ref row, weight } = self;
        match serializer.is_human_readable() {
            true => Named { row, weight }.serialize(serializer),
            false => (row, weight).serialize(serializer),
        }
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Weighted<T> {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match deserializer.is_human_readable() {
            true => Named::deserialize(deserializer).map(|Named { row, weight }| Self { row, weight }),
            false => Deserialize::deserialize(deserializer).map(|(row, weight)| Self { row, weight }),
        }
    }
}
