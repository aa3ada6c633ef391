use std::time::Duration;

use redbrook_core::{Error, Result};
use tokio::time::Instant;

/// When a [`Balancer`](super::Balancer) stops calling an instance, and for how long.
///
/// Each instance has a circuit. It opens when too many recent calls have failed. Then one trial call is let through
/// after each pause, and the first that succeeds closes it.
#[derive(Clone, Copy, Debug)]
pub struct Breaker {
    failures: u32,
    calls: u32,
    pause: Duration,
}

impl Default for Breaker {
    /// Opens when 5 of the last 10 calls have failed, with a pause of 10 seconds.
    fn default() -> Self {
        Self { failures: 5, calls: 10, pause: Duration::from_secs(10) }
    }
}

impl Breaker {
    /// Opens when `failures` of the last `calls` have failed. At most 64 calls are remembered.
    #[must_use]
    pub fn open_at(self, failures: u32, calls: u32) -> Self {
        Self { failures, calls, ..self }
    }

    /// The time from opening to the first trial call, and between trial calls.
    #[must_use]
    pub fn pause(self, pause: Duration) -> Self {
        Self { pause, ..self }
    }

    pub(super) fn check(&self) -> Result<()> {
        let Self { failures, calls, pause } = *self;
        if failures == 0 || failures > calls || calls > u64::BITS {
            return Err(Error::invalid(format!(
                "a breaker opens at {failures} failures in {calls} calls; use 1 to 64 calls, and from 1 failure to \
                 as many as the calls"
            )));
        }
        if pause.is_zero() {
            return Err(Error::invalid("a breaker's pause is 0, so it would stop no call; use a longer one"));
        }
        Ok(())
    }
}

/// One instance's state under a [`Breaker`].
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Circuit {
    /// A bit for each recent call, set if it failed. The newest is the lowest.
    recent: u64,
    /// While it is open: when the pause began.
    paused_at: Option<Instant>,
    /// Rises when it opens or closes, so that a call begun before then counts for nothing.
    turn: u64,
}

impl Circuit {
    pub(super) fn admits(&self, breaker: &Breaker, now: Instant) -> bool {
        self.paused_at.is_none_or(|paused_at| now.duration_since(paused_at) >= breaker.pause)
    }

    /// Notes a call, and returns the turn to report it under. A trial starts the next pause, so one that is never
    /// reported cannot keep the circuit open for good.
    pub(super) fn begin(&mut self, now: Instant) -> u64 {
        self.paused_at = self.paused_at.map(|_| now);
        self.turn
    }

    pub(super) fn is_open(&self) -> bool {
        self.paused_at.is_some()
    }

    pub(super) fn report(&mut self, breaker: &Breaker, turn: u64, failed: bool, now: Instant) {
        if turn != self.turn {
            return;
        }
        self.recent = (self.recent << 1 | u64::from(failed)) & (u64::MAX >> (u64::BITS - breaker.calls));
        match (self.is_open(), failed) {
            (true, true) => self.paused_at = Some(now),
            (true, false) => *self = Self { recent: 0, paused_at: None, turn: turn + 1 },
            (false, _) if self.recent.count_ones() >= breaker.failures => {
                *self = Self { recent: 0, paused_at: Some(now), turn: turn + 1 };
            }
            (false, _) => {}
        }
    }
}
