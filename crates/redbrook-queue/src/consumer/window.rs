use std::time::Duration;

use tokio::time::Instant;

use super::Settings;

/// A longer reply would keep a server from its other clients.
const LARGEST_FETCH: usize = 1000;
const MOST_BYTES: usize = 32 << 20;
/// An adaptive prefetch holds this much work: enough to hide round trips, and too little to starve other consumers.
const LOOKAHEAD: Duration = Duration::from_millis(250);

/// How much of one topic is held, and how much more to fetch.
pub(super) struct Window {
    capacity: usize,
    most: usize,
    adaptive: bool,
    held: usize,
    bytes: usize,
    usual_size: usize,
    /// Messages handled in the last period of [`LOOKAHEAD`], and in this one.
    handled: [usize; 2],
    period_start: Instant,
}

impl Window {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            capacity: settings.capacity(),
            most: settings.most_held(),
            adaptive: settings.prefetch.is_none(),
            held: 0,
            bytes: 0,
            usual_size: 1,
            handled: [0; 2],
            period_start: Instant::now(),
        }
    }

    pub(super) fn held(&self) -> usize {
        self.held
    }

    pub(super) fn add(&mut self, count: usize, bytes: usize) {
        self.held += count;
        self.bytes += bytes;
        self.usual_size = bytes.checked_div(count).map_or(self.usual_size, |size| size.max(1));
    }

    pub(super) fn remove(&mut self, count: usize, bytes: usize) {
        self.held -= count;
        self.bytes -= bytes;
    }

    pub(super) fn note_handled(&mut self, count: usize) {
        self.handled[1] += count;
    }

    /// How many messages to fetch now, if any. `runnable` ones are running or could start; the other held ones wait for
    /// their turn in an order, for a retry, or for the broker, which is what `settling` says.
    pub(super) fn wanted(&mut self, runnable: usize, settling: bool, now: Instant) -> Option<usize> {
        let age = now.saturating_duration_since(self.period_start);
        if age >= LOOKAHEAD {
            self.handled = [if age < 2 * LOOKAHEAD { self.handled[1] } else { 0 }, 0];
            self.period_start = now;
        }
        let by_speed = self.capacity.saturating_mul(2).saturating_add(self.handled[0].max(self.handled[1]));
        let by_size = (MOST_BYTES / self.usual_size).max(self.capacity);
        let target = if self.adaptive { by_speed } else { self.most }.min(self.most).min(by_size);

        let fitting = MOST_BYTES.saturating_sub(self.bytes) / self.usual_size;
        let room = (target.saturating_sub(runnable).min(self.most.saturating_sub(self.held)))
            .min(fitting.max(self.capacity.saturating_sub(self.held)))
            .min(LARGEST_FETCH);
        // A small fetch is worth its round trip only if handlers are idle and no more room is on its way.
        let worthwhile = room >= (target / 2).min(LARGEST_FETCH) || (runnable < self.capacity && !settling);
        (room > 0 && worthwhile).then_some(room)
    }
}
