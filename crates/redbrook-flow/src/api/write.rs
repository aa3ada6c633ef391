use std::sync::Arc;

use redbrook_core::Sink;

use super::stream::Stream;
use crate::graph::{Node, Role};
use crate::operators::refusals::{self, Refused};
use crate::operators::sink::{self, Encoded};

impl<T: Send + 'static> Stream<T> {
    /// Writes the records to a sink.
    pub fn write(self, sink: impl Sink<Item = T>) {
        self.write_shared(Arc::new(sink), true);
    }

    /// Dead letters are no results: they do not count as written, and one that is refused stops the job.
    pub(crate) fn write_shared<S: Sink<Item = T>>(self, sink: Arc<S>, are_results: bool) {
        let hears_refusals = are_results && sink.may_refuse();
        let encoder = sink.clone();
        let encode = Node::stateless("encode", move |turn| sink::encode(&*encoder, turn));
        let mut encoded: Stream<Encoded> = self.then(encode.assists()).timed(false);
        if Sink::destinations(&*sink) == 0 {
            encoded.refuse(format!("{} has no destination; it needs at least one", sink.name()));
        }
        if sink.has_one_writer() {
            encoded = encoded.gather_with(sink::receive);
        }
        let max_records = sink.max_delivery_records();
        let write =
            Node::stateless("sink", move |turn| sink::write(turn, are_results, hears_refusals, max_records));
        let write = write.outputs(hears_refusals.into()).detail(sink.name()).role(Role::Sink(sink));
        let refused: Stream<Refused> = encoded.then(write);
        if hears_refusals {
            // Its exchange must be the node that follows the sink's.
            let _: Stream<()> =
                refused.gather().then(Node::stateless(refusals::KIND, refusals::give_up).outputs(0));
        }
    }
}
