use std::time::Duration;

use redbrook_core::{Error, Result};

use crate::script::check_duration;

/// How many permits each key gets, and how they are spread over time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Limit {
    pub(super) shape: Shape,
    pub(super) permits: u32,
    pub(super) period: Duration,
    /// The most permits that a key can get at once.
    pub(super) capacity: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    SlidingWindow,
    TokenBucket,
    LeakyBucket,
}

impl Limit {
    /// At most `permits` in any stretch of time of the length `window`. A permit is free again at most 1% of the
    /// window later than that, which keeps a key within about a kilobyte however high the limit.
    pub fn sliding_window(permits: u32, window: Duration) -> Self {
        Self { shape: Shape::SlidingWindow, permits, period: window, capacity: permits }
    }

    /// A bucket that starts with `burst` permits, holds no more, and is refilled evenly with `permits` each `period`.
    pub fn token_bucket(permits: u32, period: Duration, burst: u32) -> Self {
        Self { shape: Shape::TokenBucket, permits, period, capacity: burst }
    }

    /// `permits` each `period`, evenly spaced, with no burst. A call that is allowed returns when its turn comes. The
    /// bucket holds `capacity` permits, counting the one whose turn it is, and denies those that do not fit.
    pub fn leaky_bucket(permits: u32, period: Duration, capacity: u32) -> Self {
        Self { shape: Shape::LeakyBucket, permits, period, capacity }
    }

    pub(super) fn check(&self) -> Result<()> {
        if self.permits == 0 {
            return Err(Error::invalid(
                "a limit of 0 permits would deny everything for ever; use at least 1",
            ));
        }
        if self.capacity == 0 {
            return Err(Error::invalid(
                "a bucket that holds 0 permits would deny everything; use at least 1",
            ));
        }
        check_duration("the limit's period", self.period)?;
        let to_refill = self.period.as_secs_f64() * f64::from(self.capacity) / f64::from(self.permits);
        let to_refill = Duration::try_from_secs_f64(to_refill).unwrap_or(Duration::MAX);
        check_duration("the time for the bucket to refill", to_refill.max(self.period)).map(drop)
    }

    pub(super) fn period_micros(&self) -> u64 {
        self.period.as_micros() as u64
    }
}
