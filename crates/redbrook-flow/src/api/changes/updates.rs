//! What sinks make of weighted rows.

use crate::api::stream::Stream;
use crate::data::Key;
use crate::graph::Node;
use crate::operators::changes::latest::Latest;
use crate::operators::changes::pair::{self, Pair};
use crate::weighted::{Update, Weighted};

impl<K: Key, T: Key> Stream<Weighted<(Option<K>, T)>> {
    /// The net changes of each turn. A retraction and an addition with the same key are one update.
    #[doc(hidden)]
    pub fn updates_within_turns(self) -> Stream<Update<T>> {
        self.then(Node::stateless("updates", pair::within_turn::<K, T>).assists())
    }
}

impl<K: Key, T: Key> Stream<(K, Weighted<T>)> {
    /// The updates of each key, in order, even if their halves come through different tasks. `id` names the state.
    #[doc(hidden)]
    pub fn updates(self, id: &str) -> Stream<Update<T>> {
        self.paired(id, true).map(|(_, update)| update)
    }

    /// The updates of a table that has one row for each key. Of two rows the later shows, and the other returns when that
    /// goes. A key whose row is updated is never without one. `id` names the state.
    #[doc(hidden)]
    pub fn latest(self, id: &str) -> Stream<Update<T>> {
        self.paired(id, false).then(Node::new("latest", Latest::<K, T>::default)).id(format!("latest-{id}"))
    }

    fn paired(self, id: &str, additions_wait: bool) -> Stream<(K, Update<T>)> {
        let pair = Node::new(pair::KIND, move || Pair::<K, T>::new(additions_wait));
        let paired = self.without_event_time().shuffle().then(Node { waits_for_causes: true, ..pair });
        paired.id(format!("{}-{id}", pair::KIND))
    }
}
