//! Windows: a result for each key and stretch of time.
//!
//! Tumbling and hopping windows of event time, with no trigger and no allowed lateness, give one row each, so they
//! can share accumulators: `combine` before the shuffle, and `merge` or `slide` after it. A `session` that gives one
//! row is combined too. All others are `general`.

mod aligned;
pub(crate) mod combine;
pub(crate) mod enter;
pub(crate) mod general;
pub(crate) mod grid;
mod lane;
pub(crate) mod merge;
pub(crate) mod records;
mod rows;
pub(crate) mod session;
pub(crate) mod slide;
pub mod trigger;
mod wall_clock;
pub(crate) mod windows;

pub(crate) use self::grid::Numbering;
pub use aligned::{Hopping, Tumbling};
pub use jiff::tz::TimeZone;
use redbrook_core::Timestamp;
use serde::{Deserialize, Serialize};

pub use windows::{Assigner, Windows};

const MOST_PANES: usize = 10_000;

/// A result of one window of one key. Its event time is 1 ms before `window_end`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Windowed<K, V> {
    /// The key.
    pub key: K,
    /// The first instant in the window. Count and global windows have [`Timestamp::MIN`].
    pub window_start: Timestamp,
    /// The first instant after it. Count and global windows have [`Timestamp::MAX`].
    pub window_end: Timestamp,
    /// Which of the window's results this is. It is left out of the serialised form where it is on time.
    #[serde(default, skip_serializing_if = "Timing::is_on_time")]
    pub timing: Timing,
    /// What the window made of its records.
    pub value: V,
}

/// When in its window's life a result was given. Each result replaces the window's earlier ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Timing {
    /// Before its end, because a trigger asked.
    Early,
    /// At its end, or when a trigger closed it.
    #[default]
    OnTime,
    /// After its end, for a record that came within the allowed lateness.
    Update,
}

impl Timing {
    fn is_on_time(&self) -> bool {
        *self == Self::OnTime
    }
}

/// A window's start and end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Span(Timestamp, Timestamp);

impl Span {
    const ALL_TIME: Self = Self(Timestamp::MIN, Timestamp::MAX);
    const NO_TIME: Self = Self(Timestamp::MAX, Timestamp::MIN);

    /// The shortest span that holds both.
    fn with(self, other: Self) -> Self {
        Self(self.0.min(other.0), self.1.max(other.1))
    }

    fn touches(self, other: Self) -> bool {
        self.0 <= other.1 && other.0 <= self.1
    }

    fn start(self) -> Timestamp {
        self.0
    }

    pub(crate) fn end(self) -> Timestamp {
        self.1
    }
}
