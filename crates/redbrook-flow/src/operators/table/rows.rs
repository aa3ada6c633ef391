//! A table as users see it: its changes, and its rows for readers outside the job.

use bytes::Bytes;
use redbrook_core::Result;
use serde::{Deserialize, Serialize};

use super::replacement::Replacement;
use super::rule::{Results, Rule};
use super::update::Update;
use crate::Weighted;
use crate::data::{Data, Key};
use crate::state::{self, Values};

/// The kind of the step that [`Table::expose`](crate::Table::expose) adds.
pub(crate) const EXPOSED: &str = "expose";

/// A change to one row of a [`Table`](crate::Table). At least one of `old` and `new` is there.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Change<K, V> {
    /// The row's key.
    pub key: K,
    /// Its value before, or `None` if the row is new.
    pub old: Option<V>,
    /// Its value now, or `None` if it is deleted.
    pub new: Option<V>,
}

impl<K: Key, V> Change<K, V> {
    pub(crate) fn of(key: &K, replacement: Replacement<V>) -> Self {
        let mut change = Self { key: key.clone(), old: None, new: None };
        for Weighted { row, weight } in replacement {
            *(if weight < 0 { &mut change.old } else { &mut change.new }) = Some(row);
        }
        change
    }
}

/// The name of the field that holds a row of an exposed table.
pub(crate) fn row_field(key: &(impl Serialize + ?Sized)) -> Result<Bytes> {
    // The step's first state table holds the updates that wait.
    state::field_name(1, &key, &())
}

pub(crate) struct Exposed<K, V>(pub Values<K, V>);

impl<K: Key, V: Data> Rule for Exposed<K, V> {
    type Key = K;
    type Input = Update<V>;
    type Output = ();

    fn apply(&mut self, key: &K, update: Update<V>, _: &mut Results<()>) -> Option<Update<V>> {
        update.apply_to(&mut self.0, key);
        None
    }

    fn tables(&mut self) -> Vec<&mut dyn state::Table> {
        vec![self.0.table()]
    }

    fn clear_some(&mut self) -> bool {
        true
    }
}
