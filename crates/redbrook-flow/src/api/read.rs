use std::sync::Arc;

use parking_lot::Mutex;
use redbrook_core::{DeadLetter, Source, Timestamp};

use super::stream::Stream;
use crate::event::{Event, Stamp};
use crate::graph::{Graph, Node, Role};
use crate::operators::source::SourceStep;
use crate::state::Catalog;

impl<T: Send + 'static> Stream<T> {
    pub(crate) fn read(graph: &Arc<Mutex<Graph>>, source: impl Source<Item = T>) -> Self {
        let is_pooled = source.is_pooled();
        let node = Node::new("source", move || SourceStep { catalog: is_pooled.then(Catalog::default) });
        if source.record_size_limit() == 0 {
            let fix = "give the size of the longest record, in bytes";
            graph.lock().refuse(format!("{}: `max_record_size` is 0; {fix}", source.name()));
        }
        Self::start(graph, node.detail(source.name()).role(Role::Source(Arc::new(source))))
    }
}

impl Stream<DeadLetter> {
    pub(crate) fn dead_letters(graph: &Arc<Mutex<Graph>>) -> Self {
        let node = Node::stateless("rejects", |turn| {
            let stamp = Stamp::new(Timestamp::MIN, Stamp::NO_SPLIT, 0);
            let letters =
                turn.task.take_fresh_dead_letters().map(|letter| Event::made(stamp, letter)).collect();
            turn.emit(0, letters);
            Ok(())
        });
        Self::start(graph, node.role(Role::DeadLetters))
    }
}
