use std::hash::Hash;

use redbrook_core::Timestamp;

use crate::Weighted;
use crate::api::stream::Stream;
use crate::data::{Data, Key};
use crate::event::Event;
use crate::graph::Node;
use crate::operators::changes::expire::{Appends, Changes, Expire, Span};

impl<T: Data + Clone + Eq + Hash> Stream<(T, Span)> {
    /// Adds each row when the clock enters its span, and takes it back when the clock leaves it. The rows that are there
    /// at the end of input stay.
    #[doc(hidden)]
    pub fn expire(self) -> Stream<Weighted<T>> {
        let current = self.trimmed(|event: Event<(T, Span)>, now| {
            let (key, span) = (event.stamp.position as u16, &event.value.1);
            (now.max(span.start) < span.end).then(|| event.map(|value| (key, value)))
        });
        current.shuffle().then(Node::new("expire", Expire::<Appends<T>>::default).detail("appends"))
    }
}

impl<K: Key, T: Data + Clone + Eq + Hash> Stream<(K, (Weighted<T>, Span))> {
    /// Like [`expire`](Stream::expire), for rows that can be taken back. Equal rows have the same key and span. Both
    /// halves of an update stay together if they have the same key.
    #[doc(hidden)]
    pub fn expire_changes(self) -> Stream<Weighted<T>> {
        let current = self.trimmed(|event: Event<(K, (Weighted<T>, Span))>, now| {
            let (_, (change, span)) = &event.value;
            // Only the task that has a row knows whether it has gone.
            (!span.is_empty() && (now < span.end || change.weight < 0)).then_some(event)
        });
        current.shuffle().then(Node::new("expire", Expire::<Changes<K, T>>::default).detail("changes"))
    }
}

impl<T: Data> Stream<T> {
    /// Spares the shuffle the rows that have expired already, as most of a backlog has.
    fn trimmed<U: Send + 'static>(
        self,
        keep: impl Fn(Event<T>, Timestamp) -> Option<Event<U>> + Send + Sync + 'static,
    ) -> Stream<U> {
        let node = Node::stateless("current", move |turn| {
            let events = turn.take(0).into_iter().filter_map(|event| keep(event, turn.task.now)).collect();
            turn.emit(0, events);
            Ok(())
        });
        self.without_event_time().then(node.assists())
    }
}
