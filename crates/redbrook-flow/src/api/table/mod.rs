//! Tables: the latest value of each key.

mod foreign;
mod group;
mod join;
mod lookup;
mod rows;

use serde::Serialize;

use super::stream::{KeyedStream, Stream};
use crate::data::{Data, Key};
use crate::graph::{Node, NodeId};
use crate::operators::table::rule::{InOrder, Rule};
use crate::operators::table::update::Update;

pub use self::group::GroupedTable;
pub use self::lookup::Lookup;

/// The latest value of each key, at one point of a job.
///
/// Without event times, updates take effect as they arrive. With them, they take effect in the order of their
/// times, as the watermark passes each. Clone a table to use it twice.
#[must_use = "a table does nothing until it is exposed, looked up or turned into a stream"]
pub struct Table<K, V> {
    /// A key may be deleted though it has no row. A step that needs a row's old value keeps the rows itself, so
    /// what it takes back is always what it was given.
    updates: Stream<(K, Update<V>)>,
    /// The earlier nodes with state that are part of the step that made it, and what each adds to its id.
    parts: Vec<(NodeId, &'static str)>,
}

impl<K: Key, T: Serialize + Send + 'static> KeyedStream<K, T> {
    /// The table in which each record replaces its key's row.
    pub fn into_table(self) -> Table<K, T> {
        self.into_table_with(Some)
    }

    /// The table in which each record replaces its key's row with `row(record)`, or deletes it if that is `None`.
    pub fn into_table_with<V: Send + 'static>(
        self,
        row: impl Fn(T) -> Option<V> + Send + Sync + 'static,
    ) -> Table<K, V> {
        let Self { stream, key } = self;
        let on_time = stream.without_late(None, |_, _| true);
        Table::new(on_time.expand("into_table", move |record| Some((key(&record), Update::of(row(record))))))
    }
}

impl<K: Key, V: Send + 'static> Table<K, V> {
    fn new(updates: Stream<(K, Update<V>)>) -> Self {
        Self { updates, parts: Vec::new() }
    }

    /// Names the step that made this table, as [`Stream::id`] does.
    pub fn id(self, id: impl Into<String>) -> Self {
        let id = id.into();
        for (node, part) in &self.parts {
            self.updates.graph.lock().nodes[*node].id = Some(format!("{id}.{part}"));
        }
        Self { updates: self.updates.id(id), ..self }
    }

    /// Replaces each row's value.
    pub fn map<U: Send + 'static>(self, f: impl Fn(&K, V) -> U + Send + Sync + 'static) -> Table<K, U> {
        self.rewrite("map", move |key, value| Some(f(key, value)))
    }

    /// Keeps the rows for which `keep` is true. An update that makes it false deletes the row.
    pub fn filter(self, keep: impl Fn(&K, &V) -> bool + Send + Sync + 'static) -> Self {
        self.rewrite("filter", move |key, value| keep(key, &value).then_some(value))
    }

    fn rewrite<U: Send + 'static>(
        self,
        kind: &'static str,
        f: impl Fn(&K, V) -> Option<U> + Send + Sync + 'static,
    ) -> Table<K, U> {
        Table::new(self.updates.expand(kind, move |(key, update)| {
            let update = Update::of(update.value().and_then(|value| f(&key, value)));
            Some((key, update))
        }))
    }

    fn require_times_like<J: Key, U: Data>(&self, other: &Table<J, U>) {
        if self.updates.is_timed() != other.updates.is_timed() {
            self.updates.refuse(
                "only one of two joined tables has event times; call `event_time` on the streams of both, or of neither",
            );
        }
    }
}

impl<K: Key, V: Clone + Send + 'static> Clone for Table<K, V> {
    fn clone(&self) -> Self {
        Self { updates: self.updates.clone(), parts: self.parts.clone() }
    }
}

/// A step from table to table.
fn rule_node<R: Rule>(kind: &'static str, timed: bool, rule: impl Fn() -> R + Send + Sync + 'static) -> Node {
    Node::new(kind, move || InOrder::new(rule(), timed))
}
