//! Windows that start at regular times, the same for every key.

use std::time::Duration;

use jiff::tz::TimeZone;

use super::grid::Grid;
use super::{MOST_PANES, Windows};

/// Windows of one size that follow each other with no gap, aligned to 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Tumbling(Hopping);

impl Tumbling {
    /// Windows of a whole number of milliseconds.
    pub const fn of(size: Duration) -> Self {
        Self(Hopping::of(size, size))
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

    /// Starts each window this much later. 1970 began on a Thursday, so weeks start on Monday with four days.
    pub const fn offset(self, offset: Duration) -> Self {
        Self(self.0.offset(offset))
    }

    /// Aligns the windows to the wall clock of `zone`. A day then runs from midnight to midnight, be that 23 hours
    /// or 25. Windows of an hour, or of an even part of one, keep their length when clocks change by an hour.
    pub fn in_zone<T>(self, zone: TimeZone) -> Windows<T> {
        self.0.in_zone(zone)
    }
}

/// Windows of one size that overlap, aligned to 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Hopping {
    pub(super) size: Duration,
    pub(super) every: Duration,
    pub(super) offset: Duration,
}

impl Hopping {
    /// The most windows that one record may be in. Each of them is a row to write.
    pub const MOST_PANES: u32 = MOST_PANES as u32;

    /// Windows of `size`, one starting `every` so often. Both are whole milliseconds, and `size` is from 1 to
    /// [`MOST_PANES`](Self::MOST_PANES) times `every`.
    pub const fn of(size: Duration, every: Duration) -> Self {
        Self { size, every, offset: Duration::ZERO }
    }

    /// Starts each window this much later.
    pub const fn offset(self, offset: Duration) -> Self {
        Self { offset, ..self }
    }

    /// Aligns the windows to the wall clock of `zone`, as [`Tumbling::in_zone`] does. Here it is `every` that
    /// decides whether they keep their length.
    pub fn in_zone<T>(self, zone: TimeZone) -> Windows<T> {
        Windows::aligned(Grid::new(self, Some(&zone)))
    }
}

impl<T> From<Tumbling> for Windows<T> {
    fn from(windows: Tumbling) -> Self {
        windows.0.into()
    }
}

impl<T> From<Hopping> for Windows<T> {
    fn from(windows: Hopping) -> Self {
        Self::aligned(Grid::new(windows, None))
    }
}
