//! A zone's wall clock, made so that it never runs backwards: where the real one is put back, this one stands
//! still until the real one has caught up. So no window is opened twice.
//!
//! Instants and readings are in microseconds since 1970.

use jiff::tz::{Offset, TimeZone};

const HOUR: i64 = 3_600_000_000;

/// Every change of the zone is worked out beforehand, so that a record costs one binary search.
pub(super) struct WallClock {
    pub zone: String,
    /// In order. The first is from the beginning of time.
    eras: Vec<Era>,
}

/// The time between two changes of the clock.
struct Era {
    from: i64,
    offset: i64,
    /// The highest reading before `from`.
    reached: i64,
}

impl WallClock {
    /// The clock for windows that start `every` so often.
    pub(super) fn new(zone: &TimeZone, every: i64) -> Self {
        let micros = |offset: Offset| i64::from(offset.seconds()) * 1_000_000;
        let first = zone.to_offset(jiff::Timestamp::MIN);
        let mut eras = vec![Era { from: i64::MIN, offset: micros(first), reached: i64::MIN }];
        let mut real = micros(first);
        for change in zone.following(jiff::Timestamp::MIN) {
            let jump = micros(change.offset()) - real;
            real += jump;
            // A jump by whole steps moves no boundary, and ignoring it keeps a minute from lasting 61.
            let jump = if HOUR % every == 0 { jump % every } else { jump };
            if let Some(&Era { offset, reached, .. }) = eras.last().filter(|_| jump != 0) {
                let from = change.timestamp().as_microsecond();
                eras.push(Era { from, offset: offset + jump, reached: reached.max(from - 1 + offset) });
            }
        }
        Self { zone: zone.iana_name().map_or_else(|| first.to_string(), str::to_owned), eras }
    }

    #[inline]
    pub(super) fn reading_at(&self, instant: i64) -> i64 {
        let era = self.last_era(|era| era.from <= instant);
        instant.saturating_add(era.offset).max(era.reached)
    }

    /// The first instant at which the clock shows `reading`, or has jumped past it.
    pub(super) fn reaches(&self, reading: i64) -> i64 {
        let era = self.last_era(|era| era.reached < reading);
        reading.saturating_sub(era.offset).max(era.from)
    }

    #[inline]
    fn last_era(&self, fits: impl Fn(&Era) -> bool) -> &Era {
        &self.eras[self.eras.partition_point(fits).saturating_sub(1)]
    }
}
