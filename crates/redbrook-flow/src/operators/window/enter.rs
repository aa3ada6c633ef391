//! Prepares what crosses the shuffle to a [general](super::general) window.

use redbrook_core::Result;
use serde::Serialize;

use super::combine::Partial;
use super::general::{Entry, EntryOf, Rules};
use super::trigger::Trigger;
use super::windows::{Assigner, assign};
use crate::aggregate::Aggregate;
use crate::data::Key;
use crate::event::Event;
use crate::operators::contract::Turn;

/// Makes each record an accumulator of its own, so that records need not be able to cross a shuffle.
pub(crate) fn records<K: Key, T: Serialize + 'static, A: Aggregate<T>, G: Trigger<T>>(
    turn: &mut Turn<'_>,
    key: &dyn Fn(&T) -> K,
    rules: &Rules<A, G>,
    assigner: Option<&dyn Assigner<T>>,
) -> Result<()> {
    let mut entries = Vec::<Event<(K, EntryOf<T, A, G>)>>::new();
    for event @ Event { stamp, value, .. } in &turn.take::<T>(0) {
        let windows = match assigner.map(|assigner| assign(assigner, value, stamp.time)) {
            None => Vec::new(),
            Some(Ok(windows)) if windows.is_empty() => continue,
            Some(Ok(windows)) => windows,
            Some(Err(cause)) => {
                turn.reject(*stamp, value, cause)?;
                continue;
            }
        };
        let mut accumulator = rules.aggregate.start();
        rules.aggregate.add(&mut accumulator, value, *stamp);
        let signal = rules.trigger.as_ref().map(|trigger| (trigger.signal(value),));
        entries.push(event.with((key(value), Entry { records: 1, accumulator, signal, windows })));
    }
    turn.emit(0, entries);
    Ok(())
}

/// A partial has the stamp of one of its records, and so its windows can be found as that record's.
pub(crate) fn partials<K: Key, T, A: Aggregate<T>, G: Trigger<T>>(turn: &mut Turn<'_>) -> Result<()> {
    let enter = |(key, (_, records, accumulator)): (K, Partial<A::Accumulator>)| {
        (key, EntryOf::<T, A, G> { records, accumulator, signal: None, windows: Vec::new() })
    };
    let entries = turn.take(0).into_iter().map(|event| event.map(enter)).collect();
    turn.emit(0, entries);
    Ok(())
}
