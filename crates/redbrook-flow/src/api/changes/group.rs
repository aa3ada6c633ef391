use std::sync::Arc;

use serde::Serialize;

use crate::Weighted;
use crate::api::stream::Stream;
use crate::graph::Node;
use crate::operators::changes::group::combine::Combine;
use crate::operators::changes::group::distinct::Distinct;
use crate::operators::changes::group::merge::Merge;
use crate::operators::changes::group::{Counted, Counting, GroupBy};

impl<T: Serialize + Send + 'static> Stream<Weighted<T>> {
    /// Keeps a row for each group up to date.
    #[doc(hidden)]
    pub fn group<G: GroupBy<T>>(self, rules: G) -> Stream<Weighted<G::Row>> {
        let (is_one, rules) = (rules.only_key().is_some(), Arc::new(Counting(rules)));
        let partials = self.combined(rules.clone());
        let partials = if is_one { partials.gather() } else { partials.shuffle() };
        partials.then(Node::new("group", move || Merge::<T, G>::new(rules.clone())))
    }

    /// Gives the key of each group once. No record may be taken back.
    #[doc(hidden)]
    pub fn distinct_keys<G: GroupBy<T>>(self, rules: G) -> Stream<G::Key> {
        let distinct = Node::new("distinct", Distinct::<G::Key, Counted<G::Accumulator>>::default);
        self.combined(Arc::new(Counting(rules))).shuffle().then(distinct)
    }

    /// Whether its records' stamps put them in one order on every run. After a shuffle, only event time does.
    #[doc(hidden)]
    pub fn has_order(&self) -> bool {
        self.is_timed() || !self.graph.lock().follows_exchange(self.outlet.node)
    }

    fn combined<G: GroupBy<T>>(self, rules: Arc<Counting<G>>) -> Stream<(G::Key, Counted<G::Accumulator>)> {
        let combine = Node::new("combine", move || Combine::<T, G>::new(rules.clone()));
        self.without_event_time().then(combine.assists())
    }
}
