use std::sync::Arc;

use super::{Table, rule_node};
use crate::data::{Data, Key};
use crate::operators::table::foreign::publish::{Publish, Request};
use crate::operators::table::foreign::resolve::{News, Resolve, Row};
use crate::operators::table::rows::Change;
use crate::operators::table::update::Update;

impl<K: Key, L: Data + Clone> Table<K, L> {
    /// A row for each of this table's whose `foreign_key` names a row of `right`. It keeps this table's key, and
    /// follows the changes of both. Either both have event times, or neither has.
    pub fn join_on<F: Key, R: Data + Clone>(
        self,
        right: Table<F, R>,
        foreign_key: impl Fn(&K, &L) -> Option<F> + Send + Sync + 'static,
    ) -> Table<K, (L, R)> {
        self.join_by_foreign_key(right, foreign_key, "inner", |left, right| {
            right.map(|right| (left.clone(), right.clone()))
        })
    }

    /// Like [`join_on`](Self::join_on), with a row for each of this table's.
    pub fn left_join_on<F: Key, R: Data + Clone>(
        self,
        right: Table<F, R>,
        foreign_key: impl Fn(&K, &L) -> Option<F> + Send + Sync + 'static,
    ) -> Table<K, (L, Option<R>)> {
        self.join_by_foreign_key(right, foreign_key, "left", |left, right| {
            Some((left.clone(), right.cloned()))
        })
    }

    fn join_by_foreign_key<F: Key, R: Data + Clone, O: Send + 'static>(
        self,
        right: Table<F, R>,
        foreign_key: impl Fn(&K, &L) -> Option<F> + Send + Sync + 'static,
        kind: &str,
        row: Row<L, R, O>,
    ) -> Table<K, O> {
        self.require_times_like(&right);
        let timed = self.updates.is_timed();
        let foreign_key = Arc::new(foreign_key);
        let changes = self.into_stream();
        let rows = changes.outlet.node;

        let key_of = foreign_key.clone();
        let subscriptions = changes.clone().prepare(move |Change { key, old, new }| {
            let [old, new] = [old, new].map(|value| value.and_then(|value| key_of(&key, &value)));
            let moves = old != new;
            let unsubscribe = old.map(|old| (old, Request::<K, R>::Unsubscribe(key.clone())));
            let subscribe = new.map(|new| (new, Request::Subscribe(key)));
            unsubscribe.into_iter().chain(subscribe).filter(move |_| moves)
        });
        let right = right.updates.prepare(|(key, update)| Some((key, Request::<K, R>::Update(update))));
        let publish = rule_node("subscriptions", timed, Publish::<F, K, L, R>::new);
        let answers = right.shuffle().then_with::<_, (K, News<L, F, R>)>(subscriptions.shuffle(), publish);
        let parts = vec![(rows, "rows"), (answers.outlet.node, "subscriptions")];

        let left =
            changes.prepare(|Change { key, new, .. }| Some((key, News::<L, F, R>::Left(Update::of(new)))));
        let resolve = rule_node("foreign_join", timed, move || Resolve::new(foreign_key.clone(), row));
        Table { updates: left.shuffle().then_with(answers.shuffle(), resolve.detail(kind)), parts }
    }
}
