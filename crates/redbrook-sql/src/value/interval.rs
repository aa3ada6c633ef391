//! Lengths of time, as SQL has them.

use std::fmt;

use jiff::Span;
use jiff::tz::Offset;
use redbrook_core::Timestamp;

use super::{Decimal, Rounding};

const SECOND: i64 = 1_000_000;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;
/// What SQL takes a month to be wherever no calendar applies.
const DAYS_IN_MONTH: i64 = 30;

/// Months, days and a time. As in SQL they are kept apart: 36 hours equal a day and a half, but have no `day` part.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

impl Interval {
    /// Whole days and the rest, as two timestamps differ.
    pub fn from_micros(micros: i64) -> Self {
        Self { months: 0, days: (micros / DAY) as i32, micros: micros % DAY }
    }

    /// Reads `90 minutes`, `1.5h`, `1 day 02:30:00` or `2 weeks ago`.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.to_ascii_lowercase();
        let text = text.trim().strip_prefix('@').unwrap_or(&text).trim();
        let (mut rest, sign) = text.strip_suffix(" ago").map_or((text, 1), |rest| (rest, -1));
        let mut total = None;
        while !rest.is_empty() {
            let (amount, after) = split_while(rest, |c| c.is_ascii_digit() || "+-.:".contains(c));
            let (unit, after) = split_while(after, |c| c.is_ascii_alphabetic());
            let part = match unit {
                "" => Self::clock(amount)?,
                unit => Self::unit(unit)?.count(amount)?,
            };
            total = Some(part.checked_add(total.unwrap_or_default())?);
            rest = after;
        }
        total?.times(sign)
    }

    /// One of the named unit, such as `hour` or `ms`.
    pub fn unit(name: &str) -> Option<Self> {
        let (months, days, micros) = match name {
            "us" | "usec" | "usecs" | "microsecond" | "microseconds" => (0, 0, 1),
            "ms" | "msec" | "msecs" | "millisecond" | "milliseconds" => (0, 0, 1000),
            "s" | "sec" | "secs" | "second" | "seconds" => (0, 0, SECOND),
            "m" | "min" | "mins" | "minute" | "minutes" => (0, 0, MINUTE),
            "h" | "hr" | "hrs" | "hour" | "hours" => (0, 0, HOUR),
            "d" | "day" | "days" => (0, 1, 0),
            "w" | "week" | "weeks" => (0, 7, 0),
            "mon" | "mons" | "month" | "months" => (1, 0, 0),
            "quarter" | "quarters" => (3, 0, 0),
            "y" | "yr" | "yrs" | "year" | "years" => (12, 0, 0),
            "decade" | "decades" => (120, 0, 0),
            _ => return None,
        };
        Some(Self { months, days, micros })
    }

    fn clock(text: &str) -> Option<Self> {
        let (text, sign) = text.strip_prefix('-').map_or((text, 1), |text| (text, -1));
        if !(1..=2).contains(&text.matches(':').count()) || text.contains('-') {
            return None;
        }
        let mut parts = text.split(':').zip([HOUR, MINUTE, SECOND]);
        parts.try_fold(Self::default(), |total, (amount, unit)| {
            total.checked_add(Self { micros: sign * unit, ..Self::default() }.count(amount)?)
        })
    }

    /// So many of this unit. A fraction of a year is rounded to months.
    fn count(self, amount: &str) -> Option<Self> {
        let amount = Decimal::parse(amount)?;
        let whole = amount.round(0, Rounding::TowardZero)?;
        let fraction = amount.checked_add(whole.negated())?.to_f64();
        let rest = match self.months {
            12.. => Self { months: (f64::from(self.months) * fraction).round_ties_even() as i32, ..self },
            _ => self.scaled(|part| part * fraction)?,
        };
        self.times(whole.to_i64()?)?.checked_add(rest)
    }

    /// The days and the time together. Timestamps are in UTC, so a day is always 24 hours.
    pub fn exact_micros(self) -> i128 {
        i128::from(self.days) * i128::from(DAY) + i128::from(self.micros)
    }

    /// The length, with 30 days to a month: what intervals are compared by.
    pub fn total_micros(self) -> i128 {
        i128::from(self.months) * i128::from(DAYS_IN_MONTH * DAY) + self.exact_micros()
    }

    /// The length as `epoch` gives it, in which each whole year has 365¼ days.
    pub fn seconds(self) -> f64 {
        let beyond_twelve_months = i128::from(self.months / 12) * i128::from(5 * DAY + 6 * HOUR);
        (self.total_micros() + beyond_twelve_months) as f64 / 1e6
    }

    pub fn checked_add(self, other: Self) -> Option<Self> {
        Some(Self {
            months: self.months.checked_add(other.months)?,
            days: self.days.checked_add(other.days)?,
            micros: self.micros.checked_add(other.micros)?,
        })
    }

    pub fn times(self, factor: i64) -> Option<Self> {
        let times = |part: i32| i64::from(part).checked_mul(factor)?.try_into().ok();
        Some(Self {
            months: times(self.months)?,
            days: times(self.days)?,
            micros: self.micros.checked_mul(factor)?,
        })
    }

    /// Multiplies or divides each part. A fraction of a month becomes days, and one of a day becomes time. Both
    /// are rounded to six places on the way, as they are in PostgreSQL and DuckDB.
    pub fn scaled(self, scale: impl Fn(f64) -> f64) -> Option<Self> {
        let six_places = |number: f64| (number * 1e6).round_ties_even() / 1e6;
        let int = |number: f64| i64::try_from(number as i128).ok().filter(|_| number.is_finite());
        let (months, days) = (scale(self.months.into()), scale(self.days.into()));
        let more_days = six_places(months.fract() * DAYS_IN_MONTH as f64);
        let seconds = six_places((days.fract() + more_days.fract()) * 86_400.0);
        let days = days.trunc() + more_days.trunc() + (seconds / 86_400.0).trunc();
        Some(Self {
            months: int(months)?.try_into().ok()?,
            days: int(days)?.try_into().ok()?,
            micros: int((scale(self.micros as f64) + seconds % 86_400.0 * 1e6).round_ties_even())?,
        })
    }

    /// The time this long after `time`. Adding a month to 31 January gives the end of February.
    pub fn after(self, time: Timestamp) -> Option<Timestamp> {
        let time = match self.months {
            0 => time,
            months => {
                let later = time.to_civil(Offset::UTC)?.checked_add(Span::new().try_months(months).ok()?);
                Timestamp::from_civil(later.ok()?, Offset::UTC)
            }
        };
        let time =
            Timestamp::from_micros((i128::from(time.as_micros()) + self.exact_micros()).try_into().ok()?);
        (time.to_jiff().is_some() || time.to_civil(Offset::UTC).is_some()).then_some(time)
    }
}

fn split_while(text: &str, keep: impl Fn(char) -> bool) -> (&str, &str) {
    let (head, rest) = text.split_at(text.find(|c| !keep(c)).unwrap_or(text.len()));
    (head, rest.trim_start())
}

/// Prints as `1 year 2 months 3 days 04:05:06.5`, which [`Interval::parse`] reads back.
impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { months, days, micros } = *self;
        let mut space = "";
        for (count, unit) in [(months / 12, "year"), (months % 12, "month"), (days, "day")] {
            if count != 0 {
                write!(f, "{space}{count} {unit}{}", if count.unsigned_abs() == 1 { "" } else { "s" })?;
                space = " ";
            }
        }
        if micros == 0 && !space.is_empty() {
            return Ok(());
        }
        let sign = if micros < 0 { "-" } else { "" };
        let [hours, minutes, seconds] =
            [micros / HOUR, micros / MINUTE % 60, micros / SECOND % 60].map(i64::abs);
        write!(f, "{space}{sign}{hours:02}:{minutes:02}:{seconds:02}")?;
        match (micros % SECOND).abs() {
            0 => Ok(()),
            fraction => f.write_str(format!(".{fraction:06}").trim_end_matches('0')),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::strategies::{interval, seeded};
    use super::*;

    #[test]
    fn reads_the_usual_spellings() {
        for (text, printed) in [
            ("90 minutes", "01:30:00"),
            ("1.5h", "01:30:00"),
            ("1 Day 2 hours", "1 day 02:00:00"),
            ("1.5 months", "1 month 15 days"),
            ("2 weeks ago", "-14 days"),
            ("-00:00:01.25", "-00:00:01.25"),
            ("0s", "00:00:00"),
        ] {
            assert_eq!(Interval::parse(text).unwrap().to_string(), printed);
        }
        for text in ["", "5", "minutes", "5 parsecs", "1:2:3:4", "1 day,", "9999999999999 years"] {
            assert_eq!(Interval::parse(text), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn text_round_trips(interval in interval()) {
            prop_assert_eq!(Interval::parse(&interval.to_string()), Some(interval));
        }
    }
}
