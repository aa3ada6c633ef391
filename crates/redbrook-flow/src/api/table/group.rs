use std::sync::Arc;

use super::{Table, rule_node};
use crate::Weighted;
use crate::api::stream::Stream;
use crate::data::{Data, Key};
use crate::graph::NodeId;
use crate::operators::table::group::Fold;
use crate::operators::table::replacement::Replacement;

/// A table's rows in groups, from [`Table::group_by`], waiting to be told what to make of each.
///
/// When a row changes, its old value is taken out of its old group and its new one is added to its new group. A
/// group that loses its last row is deleted.
#[must_use = "groups do nothing until they are counted, reduced or aggregated"]
pub struct GroupedTable<G, V> {
    changes: Stream<(G, Replacement<V>)>,
    /// The node that keeps the rows.
    rows: NodeId,
}

impl<K: Key, V: Data + Clone> Table<K, V> {
    /// Puts each row in a group.
    pub fn group_by<G: Key>(self, group: impl Fn(&K, &V) -> G + Send + Sync + 'static) -> GroupedTable<G, V> {
        let changes = self.into_changes(|key, replacement| [(key.clone(), replacement)]);
        let rows = changes.outlet.node;
        let changes = changes.prepare(move |(key, replacement)| {
            let mut changes = replacement.into_iter().map(|change| (group(&key, &change.row), change));
            let by_group = match [changes.next(), changes.next()] {
                [Some((from, old)), Some((to, new))] if from == to => {
                    [Some((to, Replacement::from_iter([old, new]))), None]
                }
                apart => apart.map(|it| it.map(|(group, change)| (group, Replacement::from_iter([change])))),
            };
            by_group.into_iter().flatten()
        });
        GroupedTable { changes, rows }
    }
}

impl<G: Key, V: Data + Clone> GroupedTable<G, V> {
    /// The number of rows in each group.
    pub fn count(self) -> Table<G, u64> {
        let changes = self.changes.prepare(|(group, replacement)| {
            let weight = replacement.weight();
            (weight != 0).then(|| (group, Replacement::from_iter([Weighted { row: (), weight }])))
        });
        GroupedTable { changes, rows: self.rows }.aggregate(
            0,
            |count, ()| *count += 1,
            |count, ()| *count -= 1,
        )
    }

    /// Each group's values combined into one. `subtract(total, value)` must undo `add(total, value)`.
    pub fn reduce(
        self,
        add: impl Fn(V, V) -> V + Send + Sync + 'static,
        subtract: impl Fn(V, V) -> V + Send + Sync + 'static,
    ) -> Table<G, V> {
        let add = move |total, value| match total {
            Some(total) => add(total, value),
            None => value,
        };
        self.fold(add, subtract)
    }

    /// Each group's values added to a copy of `initial`. `subtract` must undo `add`, and the result must not
    /// depend on their order.
    pub fn aggregate<A: Data + Clone>(
        self,
        initial: A,
        add: impl Fn(&mut A, &V) + Send + Sync + 'static,
        subtract: impl Fn(&mut A, &V) + Send + Sync + 'static,
    ) -> Table<G, A> {
        self.fold(
            move |total, value| {
                let mut total = total.unwrap_or_else(|| initial.clone());
                add(&mut total, &value);
                total
            },
            move |mut total, value| {
                subtract(&mut total, &value);
                total
            },
        )
    }

    fn fold<A: Data + Clone>(
        self,
        add: impl Fn(Option<A>, V) -> A + Send + Sync + 'static,
        subtract: impl Fn(A, V) -> A + Send + Sync + 'static,
    ) -> Table<G, A> {
        let (add, subtract) = (Arc::new(add), Arc::new(subtract));
        let fold = rule_node("group", self.changes.is_timed(), move || {
            Fold::<G, V, A>::new(add.clone(), subtract.clone())
        });
        Table { updates: self.changes.shuffle().then(fold), parts: vec![(self.rows, "rows")] }
    }
}

impl<G: Key, V: Data + Clone> Clone for GroupedTable<G, V> {
    fn clone(&self) -> Self {
        Self { changes: self.changes.clone(), rows: self.rows }
    }
}
