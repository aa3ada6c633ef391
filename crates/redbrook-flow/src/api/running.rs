use std::sync::Arc;

use super::stream::{KeyedStream, Stream};
use crate::aggregate::Aggregate;
use crate::data::{Data, Key};
use crate::graph::Node;
use crate::operators::running::Running;
use crate::ttl::Ttl;

impl<K: Key, T: Data> KeyedStream<K, T> {
    /// For each record, in source order, gives its key and the aggregate of the key's records so far, at the
    /// record's event time. No record is late for it. It remembers every key until the input ends.
    pub fn running<A: Aggregate<T>>(self, aggregate: A) -> Stream<(K, A::Output)> {
        self.running_for(aggregate, None)
    }

    /// Like [`running`](Self::running), but a key that has had no record for `ttl` is forgotten, and starts again.
    pub fn running_with_ttl<A: Aggregate<T>>(self, aggregate: A, ttl: Ttl) -> Stream<(K, A::Output)> {
        self.stream.check_ttl(ttl, "a running aggregate");
        self.running_for(aggregate, Some(ttl))
    }

    fn running_for<A: Aggregate<T>>(self, aggregate: A, ttl: Option<Ttl>) -> Stream<(K, A::Output)> {
        if let Err(mistake) = aggregate.check() {
            self.stream.refuse(mistake);
        }
        let aggregate = Arc::new(aggregate);
        let running = Node::new("running", move || Running::<K, T, A>::new(aggregate.clone(), ttl));
        let detail = ttl.map(|ttl| format!("ttl {:?} of {}", ttl.duration, ttl.domain));
        self.shuffled().then(running.detail(detail.unwrap_or_default()).in_source_order())
    }
}
