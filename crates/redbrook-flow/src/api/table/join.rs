use super::{Table, rule_node};
use crate::data::{Data, Key};
use crate::operators::table::join::{ByKey, Input, Row};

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
        let join = rule_node("table_join", self.updates.is_timed(), move || ByKey::<K, L, R, O>::new(row));
        let left = self.updates.prepare(|(key, update)| Some((key, Input::<L, R>::Left(update))));
        let right = right.updates.prepare(|(key, update)| Some((key, Input::<L, R>::Right(update))));
        Table::new(left.shuffle().then_with(right.shuffle(), join.detail(kind)))
    }
}
