//! Regroups a table's rows, and keeps an aggregate of each group up to date.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::rule::{self, Results, Rule};
use super::{Change, Table, Update};
use crate::data::{Data, Key};
use crate::graph::NodeId;
use crate::state::{self, Values};
use crate::stream::Stream;

/// A table's rows in groups, from [`Table::group_by`], waiting to be told what to make of each.
///
/// When a row changes, its old value is taken out of its old group and its new one is added to its new group. A
/// group that loses its last row is deleted.
#[must_use = "groups do nothing until they are counted, reduced or aggregated"]
pub struct GroupedTable<G, V> {
    deltas: Stream<(G, Delta<V>)>,
    /// The node that keeps the rows.
    rows: NodeId,
}

#[derive(Clone, Serialize, Deserialize)]
enum Delta<V> {
    Add(V),
    Remove(V),
    Replace { old: V, new: V },
}

impl<K: Key, V: Data + Clone> Table<K, V> {
    /// Puts each row in a group.
    pub fn group_by<G: Key>(self, group: impl Fn(&K, &V) -> G + Send + Sync + 'static) -> GroupedTable<G, V> {
        let changes = self.into_stream();
        let rows = changes.outlet.node;
        let deltas = changes.prepare(move |Change { key, old, new }| {
            let [old, new] = [old, new].map(|value| value.map(|value| (group(&key, &value), value)));
            let deltas = match (old, new) {
                (Some((from, old)), Some((to, new))) if from == to => {
                    [Some((to, Delta::Replace { old, new })), None]
                }
                (old, new) => [
                    old.map(|(from, old)| (from, Delta::Remove(old))),
                    new.map(|(to, new)| (to, Delta::Add(new))),
                ],
            };
            deltas.into_iter().flatten()
        });
        GroupedTable { deltas, rows }
    }
}

impl<G: Key, V: Data + Clone> GroupedTable<G, V> {
    /// The number of rows in each group.
    pub fn count(self) -> Table<G, u64> {
        let deltas = self.deltas.prepare(|(group, delta)| match delta {
            Delta::Add(_) => Some((group, Delta::Add(()))),
            Delta::Remove(_) => Some((group, Delta::Remove(()))),
            Delta::Replace { .. } => None,
        });
        GroupedTable { deltas, rows: self.rows }.aggregate(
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
        let fold = rule::node("group", self.deltas.is_timed(), move || Fold::<G, V, A> {
            add: add.clone(),
            subtract: subtract.clone(),
            groups: Values::default(),
        });
        Table { updates: self.deltas.shuffle().then(fold), parts: vec![(self.rows, "rows")] }
    }
}

impl<G: Key, V: Data + Clone> Clone for GroupedTable<G, V> {
    fn clone(&self) -> Self {
        Self { deltas: self.deltas.clone(), rows: self.rows }
    }
}

struct Fold<G, V, A> {
    add: Arc<dyn Fn(Option<A>, V) -> A + Send + Sync>,
    subtract: Arc<dyn Fn(A, V) -> A + Send + Sync>,
    /// The number of rows in each group, and their aggregate.
    groups: Values<G, (u64, A)>,
}

impl<G: Key, V: Data, A: Data + Clone> Rule for Fold<G, V, A> {
    type Key = G;
    type Input = Delta<V>;
    type Output = (G, Update<A>);

    fn apply(&mut self, key: &G, delta: Delta<V>, results: &mut Results<Self::Output>) -> Option<Delta<V>> {
        let (old, new) = match delta {
            Delta::Add(new) => (None, Some(new)),
            Delta::Remove(old) => (Some(old), None),
            Delta::Replace { old, new } => (Some(old), Some(new)),
        };
        let mut group = self.groups.remove(key);
        if let Some(old) = old {
            group = group
                .filter(|(rows, _)| *rows > 1)
                .map(|(rows, total)| (rows - 1, (self.subtract)(total, old)));
        }
        if let Some(new) = new {
            let (rows, total) = group.unzip();
            group = Some((rows.unwrap_or(0) + 1, (self.add)(total, new)));
        }
        if !results.more_follows {
            results.push((key.clone(), Update::of(group.as_ref().map(|(_, total)| total.clone()))));
        }
        if let Some(group) = group {
            self.groups.insert(key.clone(), group);
        }
        None
    }

    fn tables(&mut self) -> Vec<&mut dyn state::Table> {
        vec![&mut self.groups]
    }

    fn clear_some(&mut self) -> bool {
        self.groups.clear_some()
    }
}
