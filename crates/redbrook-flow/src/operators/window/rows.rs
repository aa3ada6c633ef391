//! The results that a window's operator gives in one turn.

use std::time::Duration;

use redbrook_core::{Result, Timestamp};
use serde::Serialize;

use super::grid::Grid;
use super::{Span, Timing, Windowed};
use crate::aggregate::Aggregate;
use crate::data::Key;
use crate::event::{Event, Stamp};
use crate::operators::contract::Turn;

/// The event time of the results of the window that ends at `end`.
pub(super) fn result_time(end: Timestamp) -> Timestamp {
    end - Duration::from_millis(1)
}

/// Keeps the watermark behind the next result: that of the window ending at `due`, or else of the next to end.
pub(super) fn hold_back(turn: &mut Turn<'_>, grid: &Grid, due: Option<Timestamp>) {
    match due {
        Some(end) => turn.unfinished(result_time(end)),
        None => turn.hold(result_time(grid.next_end(turn.watermark))),
    }
}

pub(super) struct Rows<K, V> {
    events: Vec<Event<Windowed<K, V>>>,
    scratch: Vec<u8>,
}

impl<K: Key, V: Send + 'static> Rows<K, V> {
    pub(super) fn new() -> Self {
        Self { events: Vec::new(), scratch: Vec::new() }
    }

    /// The stamp of a window's first result.
    pub(super) fn stamp(&mut self, key: &K, span: Span) -> Result<Stamp> {
        Stamp::of_key(result_time(span.end()), key, &mut self.scratch)
    }

    /// Finishes an accumulator into a result, or rejects it.
    pub(super) fn push<T, A: Aggregate<T, Output = V>>(
        &mut self,
        turn: &mut Turn<'_>,
        aggregate: &A,
        stamp: Stamp,
        row: Windowed<K, &A::Accumulator>,
    ) -> Result<()> {
        let value = match aggregate.finish(row.value) {
            Ok(value) => value,
            Err(cause) => return turn.reject(stamp, &row, cause),
        };
        let Windowed { key, window_start, window_end, timing, .. } = row;
        self.events.push(Event::made(stamp, Windowed { key, window_start, window_end, timing, value }));
        Ok(())
    }

    pub(super) fn emit(self, turn: &mut Turn<'_>) {
        turn.emit(0, self.events);
    }
}

impl<K, V> Windowed<K, V> {
    pub(super) fn on_time(key: K, Span(window_start, window_end): Span, value: V) -> Self {
        Self { key, window_start, window_end, timing: Timing::OnTime, value }
    }
}

/// Gives up on records whose split was idle when their windows closed, and had not heard of that when it woke.
pub(super) fn missed(
    turn: &mut Turn<'_>,
    first: Stamp,
    records: u64,
    accumulator: &Windowed<impl Serialize, impl Serialize>,
) -> Result<()> {
    turn.task.counts.late += records.saturating_sub(1);
    turn.late(first, accumulator, turn.previous_watermark)
}
