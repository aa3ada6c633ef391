//! The half of a foreign-key join that has the left rows, and gives the results.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::data::{Data, Key};
use crate::operators::table::rule::{HalfChanged, Results, Rule};
use crate::operators::table::update::Update;
use crate::state::{self, Sorted, Values};

/// A left row's joined row, if it has one.
pub(crate) type Row<L, R, O> = fn(&L, Option<&R>) -> Option<O>;
type ForeignKey<K, L, F> = Arc<dyn Fn(&K, &L) -> Option<F> + Send + Sync>;

#[derive(Serialize, Deserialize)]
pub(crate) enum News<L, F, R> {
    Left(Update<L>),
    /// How a right row stands that this key has subscribed to.
    Right(F, Update<R>),
    Unsubscribed(F),
}

pub(crate) struct Resolve<K, L, F, R, O> {
    foreign_key: ForeignKey<K, L, F>,
    row: Row<L, R, O>,
    left: Values<K, L>,
    /// A key has one, except while a change of its foreign key is on its way.
    answers: Sorted<K, F, Update<R>>,
    half_changed: HalfChanged<K>,
}

impl<K: Key, L, F: Key, R, O> Resolve<K, L, F, R, O> {
    pub(crate) fn new(foreign_key: ForeignKey<K, L, F>, row: Row<L, R, O>) -> Self {
        Self {
            foreign_key,
            row,
            left: Values::default(),
            answers: Sorted::default(),
            half_changed: HalfChanged::default(),
        }
    }

    /// A key's joined row, or `None` while it waits for an answer. Until then its last one stands.
    fn current(&self, key: &K) -> Option<Update<O>> {
        let Some(left) = self.left.get(key) else { return Some(Update::Delete) };
        let right = match (self.foreign_key)(key, left) {
            Some(foreign) => self.answers.of(key)?.get(&foreign)?.get(),
            None => None,
        };
        Some(Update::of((self.row)(left, right)))
    }
}

impl<K: Key, L: Data, F: Key, R: Data, O: Send + 'static> Rule for Resolve<K, L, F, R, O> {
    type Key = K;
    type Input = News<L, F, R>;
    type Output = (K, Update<O>);

    fn apply(
        &mut self,
        key: &K,
        news: Self::Input,
        results: &mut Results<Self::Output>,
    ) -> Option<Self::Input> {
        let is_change = match news {
            News::Left(update) => update.changes(&mut self.left, key),
            News::Right(foreign, row) => {
                let named = self.left.get(key).and_then(|left| (self.foreign_key)(key, left));
                let is_named = named.as_ref() == Some(&foreign);
                self.answers.insert(key.clone(), foreign, row);
                is_named
            }
            News::Unsubscribed(foreign) => {
                self.answers.remove(key, &foreign);
                false
            }
        };
        if self.half_changed.shows(key, is_change, results)
            && let Some(update) = self.current(key)
        {
            results.push((key.clone(), update));
        }
        None
    }

    fn tables(&mut self) -> Vec<&mut dyn state::Table> {
        vec![self.left.table(), &mut self.answers, self.half_changed.table()]
    }

    fn clear_some(&mut self) -> bool {
        self.left.clear_some() && self.answers.clear_some()
    }
}
