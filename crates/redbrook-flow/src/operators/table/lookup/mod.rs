//! Adds a table's row to each record of a stream.

pub(crate) mod as_of;
pub(crate) mod latest;
pub(crate) mod upserted;
pub(crate) mod weighted;

use redbrook_core::Timestamp;

use crate::data::{Data, Key};
use crate::event::{Event, Stamp};
use crate::state::{Queue, Table};

/// The input of the records that are looked up, and that of the table's updates.
const STREAM: usize = 0;
pub(crate) const TABLE: usize = 1;

/// What comes of a record and its row, if anything.
pub(crate) type Row<T, V, O> = fn(T, Option<&V>) -> Option<O>;

/// What a lookup keeps of its table.
pub(crate) trait Rows<K>: Send + 'static {
    type Change: Data;
    type Row: Data;

    fn apply(&mut self, key: K, stamp: Stamp, change: Self::Change);

    /// The key's row in force at this time.
    fn at(&self, key: &K, time: Timestamp) -> Option<&Self::Row>;

    fn all(&self) -> impl Iterator<Item = &Self::Row>;

    /// Drops a turn's worth of the rows that no record from `watermark` on can ask for. Says whether it is done.
    fn forget_some(&mut self, _watermark: Timestamp) -> bool {
        true
    }

    /// Drops a turn's worth of all that is left then, at the end of input. Says whether it is done.
    fn clear_some(&mut self) -> bool;

    fn tables(&mut self) -> Vec<&mut dyn Table>;
}

/// Records that wait for the table, each with whether its key is its own.
type Waiting<K, T> = Queue<(K, (T, bool))>;

/// Queues a record that `must_wait`, or that would overtake others. Otherwise gives it back.
fn queue<K: Key, T>(
    waiting: &mut Waiting<K, T>,
    event: Event<(Option<(K,)>, T)>,
    must_wait: bool,
) -> Option<(Option<K>, Event<T>)> {
    let Event { stamp, watermark, value: (key, value) } = event;
    let (key, event) = (key.map(|(key,)| key), Event { stamp, watermark, value });
    match (key, waiting.first().map(|first| first.value.0.clone())) {
        (Some(key), first) if must_wait || first.is_some() => {
            waiting.push(event.map(|record| (key, (record, true))));
        }
        // State lies under a key that this task owns, so it borrows one.
        (None, Some(first)) => _ = waiting.push(event.map(|record| (first, (record, false)))),
        (key, _) => return Some((key, event)),
    }
    None
}

/// The first record, with its key, if its time `is_due`.
fn dequeue<K: Key, T>(
    waiting: &mut Waiting<K, T>,
    is_due: impl Fn(Timestamp) -> bool,
) -> Option<(Option<K>, Event<T>)> {
    let Event { stamp, watermark, value: (key, (value, is_own)) } = waiting.pop_if(is_due)?;
    Some((is_own.then_some(key), Event { stamp, watermark, value }))
}
