use std::fmt;
use std::time::Duration;

use redbrook_core::Timestamp;

/// Windows of one size that follow each other with no gap, aligned to 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tumbling {
    size: Duration,
}

impl Tumbling {
    /// Windows of a whole number of milliseconds.
    pub const fn of(size: Duration) -> Self {
        Self { size }
    }

    /// Windows of so many seconds.
    pub const fn seconds(seconds: u32) -> Self {
        Self::of(Duration::from_secs(seconds as u64))
    }

    /// Windows of so many minutes.
    pub const fn minutes(minutes: u32) -> Self {
        Self::of(Duration::from_secs(minutes as u64 * 60))
    }

    /// Windows of so many hours.
    pub const fn hours(hours: u32) -> Self {
        Self::of(Duration::from_secs(hours as u64 * 3_600))
    }

    /// Windows of so many days.
    pub const fn days(days: u32) -> Self {
        Self::of(Duration::from_secs(days as u64 * 86_400))
    }

    pub(super) fn check(&self) -> Result<(), String> {
        let size = self.size;
        if size.is_zero() || !size.subsec_nanos().is_multiple_of(1_000_000) || size > Self::days(365_000).size
        {
            return Err(format!(
                "a window's size is {size:?}; use whole milliseconds, from 1 ms to 365,000 days"
            ));
        }
        Ok(())
    }

    /// The end of the window that holds `time`.
    #[inline]
    pub(super) fn end_of(&self, time: Timestamp) -> Timestamp {
        let size = self.size.as_micros() as i64;
        Timestamp::from_micros(time.as_micros().saturating_add(size - time.as_micros().rem_euclid(size)))
    }

    pub(super) fn start_of(&self, end: Timestamp) -> Timestamp {
        end - self.size
    }
}

impl fmt::Display for Tumbling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tumble {}ms", self.size.as_millis())
    }
}
