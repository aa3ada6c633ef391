use std::hash::Hash;
use std::sync::Arc;

use redbrook_core::Cause;
use serde::Serialize;

use crate::Weighted;
use crate::api::stream::Stream;
use crate::data::{Data, Key};
use crate::graph::Node;
use crate::operators::changes::events::{Read, ReadEvents, TableWriter, group_keys};
use crate::operators::changes::net;
use crate::operators::table::rule::InOrder;
use crate::operators::table::update::Update;
use crate::operators::table::upserts::Upserts;

impl<T: Serialize + Send + 'static> Stream<T> {
    /// The rows that a source's change events leave. Events take effect as they come, whatever their times, and their
    /// changes keep those times.
    ///
    /// What `read` has done to the table stands, even if it then rejects the event. `complete` gets an old row and its
    /// [patch](TableWriter::patch). `any_key` makes a different key of each number.
    #[doc(hidden)]
    pub fn into_rows<K: Key, V: Data + Clone + Eq, E: Into<Cause>>(
        self,
        read: impl Fn(&T, &mut TableWriter<K, V>) -> Result<(), E> + Send + Sync + 'static,
        complete: fn(&V, V) -> V,
        any_key: fn(u16) -> K,
    ) -> Stream<Weighted<V>> {
        self.graph.lock().read_splits_in_order(self.outlet.node);
        let read: Read<T, K, V> = Arc::new(move |event, table| read(event, table).map_err(Into::into));
        let keys = group_keys(any_key);
        let updates: Stream<(K, Update<V>)> =
            self.then(Node::new("changes", move || ReadEvents::new(read.clone(), keys.clone())));
        let rows = move || Upserts::<K, V, _>::new(|_, changes| changes).of_events(complete);
        updates.shuffle().then(Node::new("table", move || InOrder::new(rows(), false)))
    }
}

impl<T: Eq + Hash + Send + 'static> Stream<Weighted<T>> {
    /// Leaves out the changes that cancel within a turn, unless they have event times to tell them apart.
    #[doc(hidden)]
    pub fn netted(self) -> Self {
        if self.is_timed() {
            return self;
        }
        let node = Node::stateless("net", |turn| {
            let mut changes = turn.take::<Weighted<T>>(0);
            net(&mut changes);
            turn.emit(0, changes);
            Ok(())
        });
        self.then(node.assists())
    }
}
