//! Durations, as job files and the command line write them.

use redbrook_core::{Error, Result};
use redbrook_sql::problem::Problem;
use redbrook_sql::value::Interval;
use schemars::JsonSchema;
use serde::de::{self, Deserialize, Deserializer};

use crate::yaml::{Spanned, described_as};

/// Reads a duration such as `250ms`, `5s`, `10m`, `1h`, `2d` or `1h30m`.
///
/// ```
/// assert_eq!(redbrook_job::parse_duration("1m30s")?.as_secs(), 90);
/// # Ok::<(), redbrook_core::Error>(())
/// ```
pub fn parse_duration(text: &str) -> Result<std::time::Duration> {
    let interval = if text == "0" { Some(Interval::default()) } else { Interval::parse(text) };
    // Elsewhere `1M` is a month, and `10:00` can be ten minutes or ten hours.
    let exact = interval.filter(|interval| interval.months == 0 && !text.contains([':', 'M']));
    match exact.map(|interval| u64::try_from(interval.exact_micros())) {
        Some(Ok(micros)) => Ok(std::time::Duration::from_micros(micros)),
        Some(Err(_)) => Err(Error::invalid(format!("the duration {text:?} is negative"))),
        None => Err(Error::invalid(format!("{text:?} is not a duration such as 250ms, 5s, 10m, 1h or 2d"))),
    }
}

/// A duration in a job file.
#[derive(Clone, Copy, Default)]
pub(crate) struct Duration(pub(crate) std::time::Duration);

impl Spanned<Duration> {
    pub(crate) fn above_zero(&self) -> Result<std::time::Duration, Problem> {
        if self.0.is_zero() { Err(self.problem("this duration must be above zero")) } else { Ok(self.0) }
    }
}

impl JsonSchema for Duration {
    described_as!(|_| { "type": "string", "examples": ["250ms", "5s", "10m", "1h", "2d"] });
}

impl<'de> Deserialize<'de> for Duration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_string(DurationVisitor)
    }
}

/// An error gets the value's own place in the file only while it is being visited.
struct DurationVisitor;

impl de::Visitor<'_> for DurationVisitor {
    type Value = Duration;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a duration such as 5s")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Duration, E> {
        parse_duration(text).map(Duration).map_err(E::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_exact_lengths_and_nothing_that_depends_on_a_calendar() {
        for (text, millis) in
            [("0", 0), ("250ms", 250), ("1.5s", 1500), ("10m", 600_000), ("2d", 172_800_000)]
        {
            assert_eq!(parse_duration(text).unwrap().as_millis(), millis);
        }
        for text in ["", "5", "-1s", "1M", "1 month", "1y", "10:00", "99999999999999999999d"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
