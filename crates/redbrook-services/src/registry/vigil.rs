//! When a view may have the server expire instances.
//!
//! After an outage every heartbeat is overdue through no fault of its sender. A call that was waiting for the server
//! cannot know that when it is sent, so each call names the span of the server's clock in which it may expire anyone.

use std::ops::Range;
use std::time::Duration;

/// Heartbeats are retried each second, and after an outage get this long to arrive.
const RECOVERY_MICROS: u64 = 3_000_000;

/// A read that reaches the server this much later than it should has met an outage.
const LATENESS: Duration = Duration::from_secs(1);

/// Microseconds on the server's clock.
pub(super) type Span = Range<u64>;

pub(super) const ALWAYS: Span = 0..u64::MAX;
pub(super) const NEVER: Span = 0..0;

pub(super) struct Vigil {
    span: Span,
    longest_gap_micros: u64,
}

impl Vigil {
    pub(super) fn new(read_at: u64, poll: Duration) -> Self {
        let longest_gap_micros = (poll + LATENESS).as_micros() as u64;
        Self { span: 0..read_at + longest_gap_micros, longest_gap_micros }
    }

    /// For the next read.
    pub(super) fn span(&self) -> Span {
        self.span.clone()
    }

    pub(super) fn read(&mut self, at: u64) {
        let recovered_at = at + RECOVERY_MICROS;
        // The lower of the two, since a new primary's clock may be behind.
        let start = if at < self.span.end { self.span.start.min(recovered_at) } else { recovered_at };
        self.span = start..at + self.longest_gap_micros;
    }

    pub(super) fn failed(&mut self) {
        self.span = NEVER;
    }
}
