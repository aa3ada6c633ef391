use redbrook_core::Reason;

use super::Table;
use crate::Weighted;
use crate::api::exchange::OptionalKey;
use crate::api::late::LateRoute;
use crate::api::stream::Stream;
use crate::data::{self, Data, Key};
use crate::event::Event;
use crate::graph::Node;
use crate::operators::table::lookup::as_of::AsOf;
use crate::operators::table::lookup::latest::Latest;
use crate::operators::table::lookup::upserted::Versions;
use crate::operators::table::lookup::weighted::Lifetimes;
use crate::operators::table::lookup::{Row, Rows, TABLE};
use crate::operators::table::update::Update;
use crate::state::Values;

/// A stream about to be looked up in a table, from [`Stream::lookup`]. Its records keep their event times.
#[must_use = "a lookup does nothing until `left` or `inner` is called"]
pub struct Lookup<K, T, V> {
    stream: Stream<T>,
    table: TableInput<K, V>,
    key: OptionalKey<K, T>,
    late: LateRoute<T>,
}

enum TableInput<K, V> {
    Upserts(Stream<(K, Update<V>)>),
    Weighted(Stream<(K, Weighted<V>)>),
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
        Lookup { stream: self, table: TableInput::Upserts(table.updates), key: Box::new(key), late: None }
    }

    /// The same in the rows that `changes` leave. Of several with one key, it finds the one that came last.
    #[doc(hidden)]
    pub fn lookup_in_changes<K: Key, V: Data + Clone>(
        self,
        changes: Stream<(K, Weighted<V>)>,
        key: impl Fn(&T) -> Option<K> + Send + Sync + 'static,
    ) -> Lookup<K, T, V> {
        Lookup { stream: self, table: TableInput::Weighted(changes), key: Box::new(key), late: None }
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
        let is_timed = match &table {
            TableInput::Upserts(updates) => updates.is_timed(),
            TableInput::Weighted(changes) => changes.is_timed(),
        };
        if is_timed {
            stream.require_event_time("a lookup in a table with event times");
            stream = stream.without_late(late, |_, _| true);
        } else if late.is_some() {
            stream.refuse("no record is late for a table without event times; remove `late_records`");
        }
        let records = stream.shuffle_by(key, keeps_keyless);
        match table {
            TableInput::Upserts(updates) if is_timed => {
                records.then_with(updates.shuffle(), as_of(Versions::<K, V>::new, row))
            }
            TableInput::Upserts(updates) => {
                records.then_with(updates.shuffle(), latest(Values::<K, V>::default, row))
            }
            TableInput::Weighted(changes) if is_timed => records
                .then_with(postpone_late(changes).shuffle(), as_of(|| Lifetimes::<K, V>::new(true), row)),
            TableInput::Weighted(changes) => {
                records.then_with(changes.shuffle(), latest(|| Lifetimes::<K, V>::new(false), row))
            }
        }
    }
}

/// This has no `table_input`: the two are aligned by their watermarks, so a stream that waited for all of the table would
/// wait for ever.
fn as_of<K: Key, T: Data, R: Rows<K>, O: Send + 'static>(rows: fn() -> R, row: Row<T, R::Row, O>) -> Node {
    let node = Node::new("lookup", move || AsOf::new(rows(), row)).detail("as of");
    Node { reference_input: Some(TABLE), keeps_order: true, reencode: Some(data::reencode::<K>), ..node }
}

fn latest<K: Key, T: Data, R: Rows<K>, O: Send + 'static>(rows: fn() -> R, row: Row<T, R::Row, O>) -> Node {
    let node = Node::new("lookup", move || Latest::new(rows(), row)).detail("latest");
    Node { table_input: Some(TABLE), keeps_order: true, reencode: Some(data::reencode::<K>), ..node }
}

/// Without a late change the table would be wrong for good. So it counts from its watermark on, which is the same on every
/// run, and a dead letter says that earlier records went without it.
fn postpone_late<K: Key, V: Data>(changes: Stream<(K, Weighted<V>)>) -> Stream<(K, Weighted<V>)> {
    let node = Node::stateless("on_time", |turn| {
        let mut changes = turn.take::<(K, Weighted<V>)>(0);
        for Event { stamp, watermark, value: (_, change) } in &mut changes {
            if stamp.time < *watermark && change.weight > 0 {
                let origin = turn.task.origin(*stamp, || serde_json::to_vec(&change.row));
                let cause = format!(
                    "its time is {}, and the watermark had reached {watermark}, so lookups find it only from then on; a \
                     longer max_delay would wait for it",
                    stamp.time
                );
                turn.task.give_up(Reason::Late, cause, origin, turn.step)?;
            }
            stamp.time = stamp.time.max(*watermark);
        }
        turn.emit(0, changes);
        Ok(())
    });
    changes.then(node.assists())
}
