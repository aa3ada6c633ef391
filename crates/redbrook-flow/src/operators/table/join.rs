//! Joins two tables by their key.

use serde::{Deserialize, Serialize};

use super::rule::{HalfChanged, Results, Rule};
use super::update::Update;
use crate::data::{Data, Key};
use crate::state::{self, Values};

/// A key's joined row, if it has one.
pub(crate) type Row<L, R, O> = fn(Option<&L>, Option<&R>) -> Option<O>;

#[derive(Serialize, Deserialize)]
pub(crate) enum Input<L, R> {
    Left(Update<L>),
    Right(Update<R>),
}

pub(crate) struct ByKey<K, L, R, O> {
    row: Row<L, R, O>,
    left: Values<K, L>,
    right: Values<K, R>,
    half_changed: HalfChanged<K>,
}

impl<K: Key, L: Data, R: Data, O> ByKey<K, L, R, O> {
    pub(crate) fn new(row: Row<L, R, O>) -> Self {
        Self { row, left: Values::default(), right: Values::default(), half_changed: HalfChanged::default() }
    }
}

impl<K: Key, L: Data, R: Data, O: Send + 'static> Rule for ByKey<K, L, R, O> {
    type Key = K;
    type Input = Input<L, R>;
    type Output = (K, Update<O>);

    fn apply(
        &mut self,
        key: &K,
        input: Self::Input,
        results: &mut Results<Self::Output>,
    ) -> Option<Self::Input> {
        let is_change = match input {
            Input::Left(update) => update.changes(&mut self.left, key),
            Input::Right(update) => update.changes(&mut self.right, key),
        };
        if self.half_changed.shows(key, is_change, results) {
            results.push((key.clone(), Update::of((self.row)(self.left.get(key), self.right.get(key)))));
        }
        None
    }

    fn tables(&mut self) -> Vec<&mut dyn state::Table> {
        vec![self.left.table(), self.right.table(), self.half_changed.table()]
    }

    fn clear_some(&mut self) -> bool {
        self.left.clear_some() && self.right.clear_some()
    }
}
