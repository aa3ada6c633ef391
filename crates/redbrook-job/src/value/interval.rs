//! Lengths of time, as SQL has them.

use std::fmt;

use jiff::Span;

use super::{Decimal, Rounding};

const SECOND: i64 = 1_000_000;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;
/// What SQL takes a month to be wherever no calendar applies.
const MONTH: i64 = 30 * DAY;

/// Calendar months, then an exact time. Timestamps are in UTC, so a day is always 24 hours.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Interval {
    pub(crate) months: i32,
    pub(crate) micros: i64,
}

impl Interval {
    pub(crate) fn from_micros(micros: i64) -> Self {
        Self { months: 0, micros }
    }

    /// Reads `90 minutes`, `1.5h`, `1 day 02:30:00` or `2 weeks ago`.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let text = text.trim().to_ascii_lowercase();
        let (mut rest, sign) = text.strip_suffix(" ago").map_or((&*text, 1), |rest| (rest, -1));
        let mut total = None;
        while !rest.is_empty() {
            let (amount, after) = split_while(rest, |c| c.is_ascii_digit() || "+-.:".contains(c));
            let (unit, after) = split_while(after, |c| c.is_ascii_alphabetic());
            let part = match unit {
                "" => Self::clock(amount)?,
                unit => Self::unit(unit)?.times(Decimal::parse(amount)?)?,
            };
            total = Some(part.checked_add(total.unwrap_or_default())?);
            rest = after;
        }
        total?.times(sign.into())
    }

    /// One of the named unit, such as `hour` or `ms`.
    pub(crate) fn unit(name: &str) -> Option<Self> {
        let (months, micros) = match name {
            "us" | "microsecond" | "microseconds" => (0, 1),
            "ms" | "millisecond" | "milliseconds" => (0, 1000),
            "s" | "sec" | "secs" | "second" | "seconds" => (0, SECOND),
            "m" | "min" | "mins" | "minute" | "minutes" => (0, MINUTE),
            "h" | "hr" | "hrs" | "hour" | "hours" => (0, HOUR),
            "d" | "day" | "days" => (0, DAY),
            "w" | "week" | "weeks" => (0, 7 * DAY),
            "mon" | "mons" | "month" | "months" => (1, 0),
            "quarter" | "quarters" => (3, 0),
            "y" | "yr" | "yrs" | "year" | "years" => (12, 0),
            _ => return None,
        };
        Some(Self { months, micros })
    }

    fn clock(text: &str) -> Option<Self> {
        let (text, sign) = text.strip_prefix('-').map_or((text, 1), |text| (text, -1));
        if !(1..=2).contains(&text.matches(':').count()) || text.contains('-') {
            return None;
        }
        let mut parts = text.split(':').zip([HOUR, MINUTE, SECOND]);
        parts.try_fold(Self::default(), |total, (amount, unit)| {
            total.checked_add(Self::from_micros(sign * unit).times(Decimal::parse(amount)?)?)
        })
    }

    /// The length, with 30 days to a month: what intervals are compared by.
    pub(crate) fn total_micros(self) -> i128 {
        i128::from(self.months) * i128::from(MONTH) + i128::from(self.micros)
    }

    pub(crate) fn checked_add(self, other: Self) -> Option<Self> {
        Some(Self {
            months: self.months.checked_add(other.months)?,
            micros: self.micros.checked_add(other.micros)?,
        })
    }

    /// Multiplies. A fraction of a month becomes days.
    pub(crate) fn times(self, factor: Decimal) -> Option<Self> {
        let factor = factor.round(18, Rounding::HalfAwayFromZero)?;
        let months = Decimal::from(i64::from(self.months)).checked_mul(factor)?;
        let whole_months = months.round(0, Rounding::TowardZero)?;
        let spill = months.checked_add(whole_months.negated())?.checked_mul(MONTH.into())?;
        let micros = Decimal::from(self.micros).checked_mul(factor)?.checked_add(spill)?;
        Some(Self {
            months: whole_months.to_i64()?.try_into().ok()?,
            micros: micros.round(0, Rounding::HalfAwayFromZero)?.to_i64()?,
        })
    }

    /// The time this long after `time`. Adding a month to 31 January gives the end of February.
    pub(crate) fn after(self, time: jiff::Timestamp) -> Option<jiff::Timestamp> {
        let time = match self.months {
            0 => time,
            months => {
                let months = Span::new().try_months(months).ok()?;
                time.to_zoned(jiff::tz::TimeZone::UTC).checked_add(months).ok()?.timestamp()
            }
        };
        time.checked_add(jiff::SignedDuration::from_micros(self.micros)).ok()
    }
}

fn split_while(text: &str, keep: impl Fn(char) -> bool) -> (&str, &str) {
    let (head, rest) = text.split_at(text.find(|c| !keep(c)).unwrap_or(text.len()));
    (head, rest.trim_start())
}

/// Prints as `1 year 2 months 3 days 04:05:06.5`, which [`Interval::parse`] reads back.
impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let months = i64::from(self.months);
        let mut space = "";
        for (count, unit) in [(months / 12, "year"), (months % 12, "month"), (self.micros / DAY, "day")] {
            if count != 0 {
                write!(f, "{space}{count} {unit}{}", if count.abs() == 1 { "" } else { "s" })?;
                space = " ";
            }
        }
        let time = (self.micros % DAY).abs();
        if time == 0 && !space.is_empty() {
            return Ok(());
        }
        let sign = if self.micros < 0 { "-" } else { "" };
        write!(f, "{space}{sign}{:02}:{:02}:{:02}", time / HOUR, time / MINUTE % 60, time / SECOND % 60)?;
        match time % SECOND {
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
