//! Adds a table's row to each record of a stream.

pub(crate) mod as_of;
pub(crate) mod latest;

use redbrook_core::Timestamp;

use crate::data::Key;
use crate::event::Event;
use crate::state::Waiting;

/// The input of the records that are looked up, and that of the table's updates.
const STREAM: usize = 0;
pub(crate) const TABLE: usize = 1;

/// What comes of a record and its row, if anything.
pub(crate) type Row<T, V, O> = fn(T, Option<&V>) -> Option<O>;

/// Records that wait for the table, each with whether its key is its own.
type Queue<K, T> = Waiting<K, (T, bool)>;

/// Queues a record that `must_wait`, or that would overtake others. Otherwise gives it back.
fn queue<K: Key, T>(
    waiting: &mut Queue<K, T>,
    event: Event<(Option<(K,)>, T)>,
    must_wait: bool,
) -> Option<(Option<K>, Event<T>)> {
    let Event { stamp, watermark, value: (key, value) } = event;
    let (key, event) = (key.map(|(key,)| key), Event { stamp, watermark, value });
    match (key, waiting.first_key()) {
        (Some(key), first) if must_wait || first.is_some() => {
            waiting.push(key, event.map(|record| (record, true)), STREAM);
        }
        // State lies under a key that this task owns, so it borrows one.
        (None, Some(first)) => waiting.push(first.clone(), event.map(|record| (record, false)), STREAM),
        (key, _) => return Some((key, event)),
    }
    None
}

/// The first record, with its key, if its time `is_due`.
fn dequeue<K: Key, T>(
    waiting: &mut Queue<K, T>,
    is_due: impl Fn(Timestamp) -> bool,
) -> Option<(Option<K>, Event<T>)> {
    let (_, key, event) = waiting.pop_if(is_due)?;
    Some((event.value.1.then_some(key), event.map(|(record, _)| record)))
}
