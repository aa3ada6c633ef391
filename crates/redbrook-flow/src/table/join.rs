//! Joins two tables by their key.

use serde::{Deserialize, Serialize};

use super::rule::{self, HalfChanged, Results, Rule};
use super::{Table, Update};
use crate::data::{Data, Key};
use crate::state::{self, Values};

/// A key's joined row, if it has one.
type Row<L, R, O> = fn(Option<&L>, Option<&R>) -> Option<O>;

impl<K: Key, L: Data + Clone> Table<K, L> {
    /// A row for each key that both tables have. Either both have event times, or neither has.
    pub fn join<R: Data + Clone>(self, right: Table<K, R>) -> Table<K, (L, R)> {
        self.join_by_key(right, "inner", |left, right| left.zip(right).map(|(l, r)| (l.clone(), r.clone())))
    }

    /// Like [`join`](Self::join), with a row for each key of this table.
    pub fn left_join<R: Data + Clone>(self, right: Table<K, R>) -> Table<K, (L, Option<R>)> {
        self.join_by_key(right, "left", |left, right| Some((left?.clone(), right.cloned())))
    }

    /// Like [`join`](Self::join), with a row for each key of either table.
    pub fn full_join<R: Data + Clone>(self, right: Table<K, R>) -> Table<K, (Option<L>, Option<R>)> {
        self.join_by_key(right, "full", |left, right| {
            (left.is_some() || right.is_some()).then(|| (left.cloned(), right.cloned()))
        })
    }

    fn join_by_key<R: Data, O: Send + 'static>(
        self,
        right: Table<K, R>,
        kind: &str,
        row: Row<L, R, O>,
    ) -> Table<K, O> {
        self.require_times_like(&right);
        let join = rule::node("table_join", self.updates.is_timed(), move || ByKey::<K, L, R, O> {
            row,
            left: Values::default(),
            right: Values::default(),
            half_changed: HalfChanged::default(),
        });
        let left = self.updates.prepare(|(key, update)| Some((key, Input::<L, R>::Left(update))));
        let right = right.updates.prepare(|(key, update)| Some((key, Input::<L, R>::Right(update))));
        Table::new(left.shuffle().then_with(right.shuffle(), join.detail(kind)))
    }
}

#[derive(Serialize, Deserialize)]
enum Input<L, R> {
    Left(Update<L>),
    Right(Update<R>),
}

struct ByKey<K, L, R, O> {
    row: Row<L, R, O>,
    left: Values<K, L>,
    right: Values<K, R>,
    half_changed: HalfChanged<K>,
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
        vec![&mut self.left, &mut self.right, &mut self.half_changed]
    }

    fn clear_some(&mut self) -> bool {
        self.left.clear_some() && self.right.clear_some()
    }
}
