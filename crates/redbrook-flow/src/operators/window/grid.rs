//! The arithmetic of tumbling and hopping windows. They are numbered, and window 0 starts at 1970 plus the offset.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jiff::tz::TimeZone;
use redbrook_core::Timestamp;
use serde::{Deserialize, Serialize};

use super::wall_clock::WallClock;
use super::{Hopping, MOST_PANES, Span};
use crate::data;

const LONGEST: Duration = Duration::from_secs(365_000 * 86_400);
/// Earlier times count as this one, about 146,000 years ago, which leaves room to subtract any length.
const DAWN: i64 = i64::MIN / 2;

/// Lengths are in microseconds.
#[derive(Clone)]
pub(crate) struct Grid {
    size: i64,
    every: i64,
    offset: i64,
    wall_clock: Option<Arc<WallClock>>,
}

/// The numbers of the first and the last window that some records count in.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Slice(pub i64, pub i64);

impl Slice {
    /// A damaged one could give rows without end.
    pub(crate) fn checked(self) -> redbrook_core::Result<Self> {
        match self.1.checked_sub(self.0) {
            Some(more) if (0..MOST_PANES as i64).contains(&more) => Ok(self),
            _ => Err(data::unreadable(format!("no record is in the windows {} to {}", self.0, self.1))),
        }
    }
}

/// What it takes to turn a window's number back into its times, for someone who has only the store.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Numbering {
    size: i64,
    every: i64,
    offset: i64,
    zone: Option<String>,
}

impl Numbering {
    /// The time that the windows from `first` to `last` all cover, unless the zone has no name.
    pub(crate) fn shared_by(&self, first: i64, last: i64) -> Option<(Timestamp, Timestamp)> {
        let Self { size, every, offset, .. } = *self;
        let zone = self.zone.as_deref().map(TimeZone::get).transpose().ok()?;
        let grid =
            Grid { size, every, offset, wall_clock: zone.map(|zone| Arc::new(WallClock::new(&zone, every))) };
        Some((grid.span_of(last).0, grid.end_of(first)))
    }
}

impl Grid {
    pub(crate) fn numbering(&self) -> Numbering {
        let zone = self.wall_clock.as_ref().map(|clock| clock.zone.clone());
        Numbering { size: self.size, every: self.every, offset: self.offset, zone }
    }

    pub(crate) fn new(windows: Hopping, zone: Option<&TimeZone>) -> Result<Self, String> {
        let size = length("size", windows.size)?;
        let every = length("step", windows.every)?;
        let offset = if windows.offset.is_zero() { 0 } else { length("offset", windows.offset)? };
        let hop = format!("a window of {:?} starts every {:?}", windows.size, windows.every);
        if every > size {
            return Err(format!("{hop}, so records between two would be in none; start them more often"));
        }
        if (size - 1) / every >= MOST_PANES as i64 {
            return Err(format!("{hop}, so a record would be in over {MOST_PANES}; start them less often"));
        }
        Ok(Self { size, every, offset, wall_clock: zone.map(|zone| Arc::new(WallClock::new(zone, every))) })
    }

    pub(crate) fn tumbles(&self) -> bool {
        self.size == self.every
    }

    /// The windows that hold `time`.
    #[inline]
    pub(crate) fn slice_of(&self, time: Timestamp) -> Slice {
        let place = self.place_of(time);
        let last = place.div_euclid(self.every);
        Slice(if self.tumbles() { last } else { self.first_to_end_after(place) }, last)
    }

    /// The first window that ends after `watermark`.
    #[inline]
    pub(crate) fn first_open(&self, watermark: Timestamp) -> i64 {
        self.first_to_end_after(self.place_of(watermark))
    }

    /// The first end of a window after `watermark`.
    pub(crate) fn next_end(&self, watermark: Timestamp) -> Timestamp {
        self.end_of(self.first_open(watermark))
    }

    /// The end of the last window that holds `time`.
    pub(crate) fn last_end(&self, time: Timestamp) -> Timestamp {
        self.end_of(self.slice_of(time).1)
    }

    pub(crate) fn span_of(&self, window: i64) -> Span {
        Span(self.time_at(window.saturating_mul(self.every)), self.end_of(window))
    }

    pub(crate) fn end_of(&self, window: i64) -> Timestamp {
        self.time_at(window.saturating_mul(self.every).saturating_add(self.size))
    }

    #[inline]
    fn first_to_end_after(&self, place: i64) -> i64 {
        (place - self.size).div_euclid(self.every) + 1
    }

    /// How far `time` is from the start of window 0, by the wall clock.
    #[inline]
    fn place_of(&self, time: Timestamp) -> i64 {
        let time = time.as_micros().max(DAWN);
        self.wall_clock.as_ref().map_or(time, |clock| clock.reading_at(time)) - self.offset
    }

    fn time_at(&self, place: i64) -> Timestamp {
        let reading = place.saturating_add(self.offset);
        Timestamp::from_micros(self.wall_clock.as_ref().map_or(reading, |clock| clock.reaches(reading)))
    }
}

/// One of a window's lengths, in microseconds.
pub(crate) fn length(what: &str, length: Duration) -> Result<i64, String> {
    if length.is_zero() || !length.subsec_nanos().is_multiple_of(1_000_000) || length > LONGEST {
        return Err(format!(
            "a window's {what} is {length:?}; use whole milliseconds, from 1 ms to 365,000 days"
        ));
    }
    Ok(length.as_micros() as i64)
}

impl fmt::Display for Grid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.tumbles() {
            true => write!(f, "tumble {}ms", self.size / 1_000)?,
            false => write!(f, "hop {}ms every {}ms", self.size / 1_000, self.every / 1_000)?,
        }
        if self.offset != 0 {
            write!(f, " offset {}ms", self.offset / 1_000)?;
        }
        self.wall_clock.iter().try_for_each(|clock| write!(f, " in {}", clock.zone))
    }
}
