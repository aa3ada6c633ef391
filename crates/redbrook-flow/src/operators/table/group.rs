//! Regroups a table's rows, and keeps an aggregate of each group up to date.

use std::sync::Arc;

use super::replacement::Replacement;
use super::rule::{Results, Rule};
use super::update::Update;
use crate::Weighted;
use crate::data::{Data, Key};
use crate::state::{self, Values};

pub(crate) struct Fold<G, V, A> {
    add: Arc<dyn Fn(Option<A>, V) -> A + Send + Sync>,
    subtract: Arc<dyn Fn(A, V) -> A + Send + Sync>,
    /// The number of rows in each group, and their aggregate.
    groups: Values<G, (u64, A)>,
}

impl<G: Key, V, A: Data> Fold<G, V, A> {
    pub(crate) fn new(
        add: Arc<dyn Fn(Option<A>, V) -> A + Send + Sync>,
        subtract: Arc<dyn Fn(A, V) -> A + Send + Sync>,
    ) -> Self {
        Self { add, subtract, groups: Values::default() }
    }
}

impl<G: Key, V: Data, A: Data + Clone> Rule for Fold<G, V, A> {
    type Key = G;
    type Input = Replacement<V>;
    type Output = (G, Update<A>);

    fn apply(
        &mut self,
        key: &G,
        changes: Self::Input,
        results: &mut Results<Self::Output>,
    ) -> Option<Self::Input> {
        let mut group = self.groups.remove(key);
        for Weighted { row, weight } in changes {
            group = if weight < 0 {
                group
                    .filter(|(rows, _)| *rows > 1)
                    .map(|(rows, total)| (rows - 1, (self.subtract)(total, row)))
            } else {
                let (rows, total) = group.unzip();
                Some((rows.unwrap_or(0) + 1, (self.add)(total, row)))
            };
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
        vec![self.groups.table()]
    }

    fn clear_some(&mut self) -> bool {
        self.groups.clear_some()
    }
}
