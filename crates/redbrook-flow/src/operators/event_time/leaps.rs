//! Keeps one record with a wrong time from making the others of its split late.
//!
//! A time that leaps ahead of the split's highest, or of the clock, moves the watermark only once the next record has
//! confirmed it. A split's first time has nothing to be compared with, so it is a leap too, unless no record follows it for now.

use std::time::Duration;

use redbrook_core::Timestamp;
use serde::{Deserialize, Serialize};

/// Clocks differ, so a time this little ahead of the worker's is no leap.
const SKEW: Duration = Duration::from_secs(60);

/// What a split stores.
#[derive(Serialize, Deserialize)]
pub(super) struct Leaps {
    /// The highest time that has counted.
    highest: Timestamp,
    /// If the last record leapt: its time, and the watermark that it offered.
    unconfirmed: Option<(Timestamp, Timestamp)>,
}

impl Default for Leaps {
    fn default() -> Self {
        Self { highest: Timestamp::MIN, unconfirmed: None }
    }
}

impl Leaps {
    /// For one turn. A split that was idle has taken up a watermark which its own records did not make.
    pub(super) fn at(&mut self, now: Timestamp, max_ahead: Duration, watermark: Timestamp) -> Judge<'_> {
        self.highest = self.highest.max(watermark);
        Judge { leaps: self, max_ahead, future: now + SKEW, limit: Timestamp::MIN }
    }

    /// Whether it holds the split's only time so far, and the clock does not speak against that.
    pub(super) fn has_lone_time(&self, now: Timestamp) -> bool {
        self.highest == Timestamp::MIN && self.unconfirmed.is_some_and(|(time, _)| time <= now + SKEW)
    }

    /// Counts the last leap without a confirmation, and gives its watermark.
    pub(super) fn accept(&mut self) -> Timestamp {
        self.unconfirmed.take().map_or(Timestamp::MIN, |(time, offer)| self.count(time, offer))
    }

    #[inline]
    fn count(&mut self, time: Timestamp, offer: Timestamp) -> Timestamp {
        self.highest = self.highest.max(time);
        offer
    }
}

/// Its methods give the watermark that may be taken up, or [`Timestamp::MIN`].
pub(super) struct Judge<'a> {
    leaps: &'a mut Leaps,
    max_ahead: Duration,
    future: Timestamp,
    /// No time up to this is a leap. It is raised only when one passes it, which spares most records the sum.
    limit: Timestamp,
}

impl Judge<'_> {
    /// Settles the last record's leap, if it made one, by the time of the next.
    #[inline]
    pub(super) fn confirmed_by(&mut self, next: Timestamp) -> Timestamp {
        match self.leaps.unconfirmed.take() {
            Some((time, offer))
                if time <= next + self.max_ahead && (time <= self.future || next > self.future) =>
            {
                self.leaps.count(time, offer)
            }
            _ => Timestamp::MIN,
        }
    }

    /// Takes a record's time, and the watermark that it offers.
    #[inline]
    pub(super) fn believe(&mut self, time: Timestamp, offer: Timestamp) -> Timestamp {
        if time > self.limit {
            self.limit = self.future.min(self.leaps.highest + self.max_ahead);
            if time > self.limit {
                self.leaps.unconfirmed = Some((time, offer));
                return Timestamp::MIN;
            }
        }
        self.leaps.count(time, offer)
    }
}
