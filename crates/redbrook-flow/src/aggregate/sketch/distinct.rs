use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use crate::aggregate::Parts;
use crate::data::Key;

/// Every different value seen. It grows with their number.
#[derive(Debug, Serialize, Deserialize)]
#[serde(transparent, bound = "V: Key")]
pub struct Distinct<V> {
    /// In the order of arrival, so the new ones are at the end.
    members: IndexSet<V, foldhash::fast::RandomState>,
    /// How many of them `parts` has given out.
    #[serde(skip)]
    given: usize,
}

impl<V: Key> Distinct<V> {
    /// Adds a value.
    pub fn add(&mut self, value: V) {
        self.members.insert(value);
    }

    /// Adds the values of `other`.
    pub fn merge(&mut self, other: &Self) {
        self.members.extend(other.members.iter().cloned());
    }

    /// The number of different values.
    pub fn count(&self) -> u64 {
        self.members.len() as u64
    }

    /// For [`Aggregate::parts`](crate::Aggregate::parts): the values that are new since the last call.
    pub fn parts(&mut self) -> Parts<Self> {
        let new = &self.members[std::mem::replace(&mut self.given, self.members.len())..];
        let growth = (!new.is_empty()).then(|| Self { members: new.iter().cloned().collect(), given: 0 });
        Parts { head: Self::default(), growth }
    }
}

impl<V> Default for Distinct<V> {
    fn default() -> Self {
        Self { members: IndexSet::default(), given: 0 }
    }
}

/// Nothing of a copy has been stored, so all of it is new.
impl<V: Clone> Clone for Distinct<V> {
    fn clone(&self) -> Self {
        Self { members: self.members.clone(), given: 0 }
    }
}
