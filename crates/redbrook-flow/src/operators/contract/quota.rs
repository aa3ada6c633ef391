use serde::Serialize;

use super::{RESULTS_PER_TURN, Turn};
use crate::data;

/// A turn's results go into one commit, so they should be no larger than one.
const BYTES_PER_TURN: usize = 1 << 20;

/// What an operator may still make in this turn, if each of its results can hold a copy of something large.
pub(crate) struct Quota {
    results: usize,
    bytes: usize,
}

impl Quota {
    /// For so many results beyond [`RESULTS_PER_TURN`], as long as they are small.
    pub(crate) fn new(turn: &Turn<'_>, more_results: usize) -> Self {
        Self { results: RESULTS_PER_TURN + more_results, bytes: BYTES_PER_TURN.min(turn.task.memory.share()) }
    }

    /// It never is at first, so every turn makes progress.
    #[inline]
    pub(crate) fn is_spent(&self) -> bool {
        self.results == 0 || self.bytes == 0
    }

    /// Counts a result of about so many bytes.
    #[inline]
    pub(crate) fn spend(&mut self, bytes: usize) {
        (self.results, self.bytes) = (self.results.saturating_sub(1), self.bytes.saturating_sub(bytes));
    }
}

/// Weighs the stored values that results copy, but only once the step has stored one that is large enough to matter.
#[derive(Default)]
pub(crate) struct Scale {
    has_seen_large: bool,
}

impl Scale {
    pub(crate) fn note(&mut self, stored: &impl Serialize) {
        if !self.has_seen_large {
            self.note_size(data::size_of(stored));
        }
    }

    pub(crate) fn note_size(&mut self, bytes: usize) {
        self.has_seen_large |= bytes > BYTES_PER_TURN / RESULTS_PER_TURN;
    }

    #[inline]
    pub(crate) fn weigh(&self, copied: &impl Serialize) -> usize {
        if self.has_seen_large { data::size_of(copied) } else { 0 }
    }
}
