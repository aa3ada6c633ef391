use std::fmt::Display;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redbrook_core::Result;

use crate::data::Key;
use crate::event::Chunk;
use crate::graph::{Graph, Node, Outlet};
use crate::operators::contract::{Stateless, Turn};
use crate::ttl::{TimeDomain, Ttl};

/// Records of type `T`, at one point of a job.
///
/// Each method adds a step, and nothing runs until the job does. Clone a stream to send its records two ways.
/// Functions given to a step should depend on nothing but the record: after a crash they see again whatever was
/// not committed.
#[must_use = "a stream does nothing until it is written to a sink"]
pub struct Stream<T> {
    pub(crate) graph: Arc<Mutex<Graph>>,
    pub(crate) outlet: Outlet,
    records: PhantomData<fn() -> T>,
}

/// A stream whose records have keys. The next step keeps state for each key, and sees all of that key's records.
#[must_use = "a keyed stream does nothing until a step uses its keys"]
pub struct KeyedStream<K, T> {
    pub(crate) stream: Stream<T>,
    pub(crate) key: Arc<dyn Fn(&T) -> K + Send + Sync>,
}

impl<T: Send + 'static> Stream<T> {
    /// Names the step that made this stream. The id appears in dead letters, and names the step's state.
    pub fn id(self, id: impl Into<String>) -> Self {
        self.graph.lock().nodes[self.outlet.node].id = Some(id.into());
        self
    }

    /// Counts the step that made this stream, which has no state, among the steps of another kind.
    #[doc(hidden)]
    pub fn numbered_as(self, kind: &'static str) -> Self {
        self.graph.lock().nodes[self.outlet.node].kind = kind;
        self
    }

    /// Says that the state of the step that made this stream is about what its sink holds, such as a header.
    #[doc(hidden)]
    pub fn mirrors_sink(self) -> Self {
        self.graph.lock().nodes[self.outlet.node].mirrors_sink = true;
        self
    }

    /// Says that the results of the step that made this stream stand on every record that it has had.
    #[doc(hidden)]
    pub fn cumulative(self) -> Self {
        self.graph.lock().nodes[self.outlet.node].is_cumulative = true;
        self
    }

    /// Adds `version` to the settings of the step that made this stream. Change it when the step's state comes to
    /// mean something else, such as with another key, and an upgrade refuses to carry that state over.
    pub fn version(self, version: &str) -> Self {
        self.graph.lock().nodes[self.outlet.node].detail.extend([" ", version]);
        self
    }

    /// Gives each record a key.
    pub fn key_by<K: Key>(self, key: impl Fn(&T) -> K + Send + Sync + 'static) -> KeyedStream<K, T> {
        KeyedStream { stream: self, key: Arc::new(key) }
    }

    /// Ends the stream without writing it anywhere.
    pub fn discard(self) {
        let _: Stream<()> =
            self.then(Node::new("discard", || Stateless(|_: &mut Turn<'_>| Ok(()))).outputs(0));
    }

    /// Like [`discard`](Self::discard), but each record counts as so many that are written.
    #[doc(hidden)]
    pub fn discard_counting(self, count: fn(&T) -> u64) {
        let discard = Node::stateless("discard", move |turn| {
            let counts = turn.take::<T>(0).into_iter().map(|event| count(&event.value));
            turn.task.counts.written = counts.fold(turn.task.counts.written, u64::saturating_add);
            Ok(())
        });
        let _: Stream<()> = self.then(discard.outputs(0));
    }

    /// Adds a node with no inputs.
    pub(crate) fn start(graph: &Arc<Mutex<Graph>>, node: Node) -> Self {
        let node = graph.lock().add(node, &[]);
        Self { graph: graph.clone(), outlet: Outlet { node, port: 0 }, records: PhantomData }
    }

    /// Adds a node that reads this stream, and gives its main output.
    pub(crate) fn then<U>(self, node: Node) -> Stream<U> {
        let node = self.graph.lock().add(node, &[self.outlet]);
        Stream { graph: self.graph, outlet: Outlet { node, port: 0 }, records: PhantomData }
    }

    /// Adds a node whose input 0 is this stream and whose input 1 is `other`.
    pub(crate) fn then_with<O, U>(self, other: Stream<O>, node: Node) -> Stream<U> {
        if !Arc::ptr_eq(&self.graph, &other.graph) {
            self.refuse(format!(
                "a {} is given a stream of another job; read both in the same one",
                node.kind
            ));
            return self.then(node);
        }
        let node = self.graph.lock().add(node, &[self.outlet, other.outlet]);
        Stream { graph: self.graph, outlet: Outlet { node, port: 0 }, records: PhantomData }
    }

    /// Adds a step with no state, whose tasks share one function.
    pub(crate) fn then_each_turn<U>(
        self,
        kind: &'static str,
        run: impl Fn(&mut Turn<'_>) -> Result<()> + Send + Sync + 'static,
    ) -> Stream<U> {
        self.then(Node::stateless(kind, run))
    }

    /// Another output of the node that made this stream.
    pub(crate) fn side<U>(&self, port: usize) -> Stream<U> {
        Stream { graph: self.graph.clone(), outlet: Outlet { port, ..self.outlet }, records: PhantomData }
    }

    pub(crate) fn is_timed(&self) -> bool {
        self.graph.lock().output(self.outlet).timed
    }

    pub(crate) fn timed(self, timed: bool) -> Self {
        self.graph.lock().output(self.outlet).timed = timed;
        self
    }

    pub(crate) fn require_event_time(&self, step: &str) {
        if !self.is_timed() {
            self.refuse(format!(
                "{step} needs event times; call `event_time` on each stream that leads to it"
            ));
        }
    }

    /// Refuses a TTL that the state of `what` cannot have on this stream.
    pub(crate) fn check_ttl(&self, ttl: Ttl, what: &str) {
        if ttl.duration < Duration::from_micros(1) {
            self.refuse(format!("the TTL of {what} is {:?}; it must be at least 1µs", ttl.duration));
        }
        if ttl.domain == TimeDomain::Event {
            self.require_event_time(&format!("the TTL of {what}"));
        }
    }

    /// Records a mistake, for the job to report before anything runs.
    pub(crate) fn refuse(&self, mistake: impl Display) {
        self.graph.lock().refuse(mistake);
    }
}

impl<T: Clone + Send + 'static> Clone for Stream<T> {
    fn clone(&self) -> Self {
        self.graph.lock().output(self.outlet).copy = Some(Chunk::copy::<T>);
        self.side(self.outlet.port)
    }
}

impl<K, T: Clone + Send + 'static> Clone for KeyedStream<K, T> {
    fn clone(&self) -> Self {
        Self { stream: self.stream.clone(), key: self.key.clone() }
    }
}
