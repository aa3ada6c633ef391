use super::Table;
use crate::api::exchange::OptionalKey;
use crate::api::late::LateRoute;
use crate::api::stream::Stream;
use crate::data::{self, Data, Key};
use crate::graph::Node;
use crate::operators::table::lookup::as_of::AsOf;
use crate::operators::table::lookup::latest::Latest;
use crate::operators::table::lookup::{Row, TABLE};

/// A stream about to be looked up in a table, from [`Stream::lookup`]. Its records keep their event times.
#[must_use = "a lookup does nothing until `left` or `inner` is called"]
pub struct Lookup<K, T, V> {
    stream: Stream<T>,
    table: Table<K, V>,
    key: OptionalKey<K, T>,
    late: LateRoute<T>,
}

impl<T: Data> Stream<T> {
    /// Finds each record's row in `table`. A record whose key is `None` has no row.
    ///
    /// A table with event times gives the row in force at the record's time, and the record waits until the table
    /// has passed that time. Any other gives its latest row, and records wait while it has a backlog.
    pub fn lookup<K: Key, V: Data + Clone>(
        self,
        table: Table<K, V>,
        key: impl Fn(&T) -> Option<K> + Send + Sync + 'static,
    ) -> Lookup<K, T, V> {
        Lookup { stream: self, table, key: Box::new(key), late: None }
    }
}

impl<K: Key, T: Data, V: Data + Clone> Lookup<K, T, V> {
    /// Hands the stream's late records to `route`, instead of sending them to the dead letters. Records can be late
    /// only for a table with event times.
    pub fn late_records(self, route: impl FnOnce(Stream<T>) + Send + 'static) -> Self {
        Self { late: Some(Box::new(route)), ..self }
    }

    /// Every record, with its row if it has one.
    pub fn left(self) -> Stream<(T, Option<V>)> {
        self.look_up(true, |record, row| Some((record, row.cloned())))
    }

    /// The records that have a row, with it.
    pub fn inner(self) -> Stream<(T, V)> {
        self.look_up(false, |record, row| Some((record, row?.clone())))
    }

    fn look_up<O: Send + 'static>(self, keeps_keyless: bool, row: Row<T, V, O>) -> Stream<O> {
        let Self { mut stream, table, key, late } = self;
        let node = if table.updates.is_timed() {
            stream.require_event_time("a lookup in a table with event times");
            stream = stream.without_late(late, |_, _| true);
            // This is no `table_input`: the two are aligned by their watermarks, so a stream that waited for all
            // of the table would wait for ever.
            let node = Node::new("lookup", move || AsOf::<K, T, V, O>::new(row)).detail("as of");
            Node { reference_input: Some(TABLE), ..node }
        } else {
            if late.is_some() {
                stream.refuse("no record is late for a table without event times; remove `late_records`");
            }
            let node = Node::new("lookup", move || Latest::<K, T, V, O>::new(row)).detail("latest");
            Node { table_input: Some(TABLE), ..node }
        };
        let node = Node { keeps_order: true, reencode: Some(data::reencode::<K>), ..node };
        stream.shuffle_by(key, keeps_keyless).then_with(table.updates.shuffle(), node)
    }
}
