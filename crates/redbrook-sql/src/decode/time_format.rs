//! Formats with `%` directives. They are jiff's, apart from those to which DuckDB gives another meaning.

use std::borrow::Cow;
use std::time::Duration;

use jiff::civil::Weekday;
use jiff::fmt::strtime::{self, BrokenDownTime};
use jiff::tz::{Offset, TimeZone};
use redbrook_core::Timestamp;

use crate::problem::Problem;
use crate::value::Fault;

const DAY: Duration = Duration::from_secs(86_400);

pub fn check_format(format: &str) -> Result<(), Problem> {
    let help = "a format reads like `%d/%m/%Y %H:%M:%S`";
    match write_time(Timestamp::default(), format, TimeZone::UTC) {
        Ok(_) if format.contains('%') => Ok(()),
        Ok(_) => Err(Problem::new(format!("the time format `{format}` has no `%` directive"))
            .help(help)
            .about(format)),
        Err(error) => Err(Problem::new(format!("not a valid time format: {error}")).help(help).about(format)),
    }
}

pub fn write_time(time: Timestamp, format: &str, zone: TimeZone) -> Result<String, Fault> {
    let format = rewrite(format, |directive| match directive {
        "%g" => Some("%3f"),
        "%f" => Some("%6f"),
        "%n" => Some("%9f"),
        other => iso_form(other),
    });
    let parts = match time.to_jiff() {
        Some(time) => BrokenDownTime::from(&time.to_zoned(zone)),
        // Past jiff's last instant: the zone is as it is then, and the rest is set by hand.
        None => {
            let last = jiff::Timestamp::MAX.to_zoned(zone);
            let local = time.to_civil(last.offset()).filter(|local| local.year() > 0);
            let local = local.ok_or("the time is out of range")?;
            let mut parts = BrokenDownTime::from(local);
            parts.set_offset(Some(last.offset()));
            parts.set_iana_time_zone(last.time_zone().iana_name().map(Into::into));
            parts
        }
    };
    parts.to_string(&*format).map_err(|error| error.to_string())
}

/// The parts of a time. Those that the format leaves out are the first of their kind.
///
/// With no `year` to take, a date that has none gets the latest that puts it no more than a day ahead of `now`.
pub(super) fn read_parts(
    text: &str,
    format: &str,
    year: Option<i16>,
    now: impl FnOnce() -> Timestamp,
) -> Result<BrokenDownTime, jiff::Error> {
    let mut time = parse(text, format)?;
    if time.timestamp().is_some() {
        return Ok(time);
    }
    let has_year = time.year().or(time.iso_week_year()).is_some();
    let has_day = time.month().and(time.day()).is_some() || time.day_of_year().is_some();
    if time.second().is_none() || time.minute().is_none() || time.hour().is_none() {
        time.set_hour(time.hour().or(Some(0)))?;
        time.set_minute(time.minute().or(Some(0)))?;
        time.set_second(time.second().or(Some(0)))?;
    }
    if !has_day {
        if time.iso_week().or(time.monday_based_week()).is_some() {
            time.set_weekday(time.weekday().or(Some(Weekday::Monday)));
        } else if time.sunday_based_week().is_some() {
            time.set_weekday(time.weekday().or(Some(Weekday::Sunday)));
        } else {
            time.set_month(time.month().or(Some(1)))?;
            time.set_day(time.day().or(Some(1)))?;
        }
    }
    match year {
        _ if has_year => {}
        // A made-up year says nothing about the day of the week.
        Some(_) => {
            time.set_year(year)?;
            time.set_weekday(time.weekday().filter(|_| !has_day));
        }
        None if has_day => set_latest_year(&mut time, now() + DAY)?,
        None => {}
    }
    Ok(time)
}

fn set_latest_year(time: &mut BrokenDownTime, limit: Timestamp) -> Result<(), jiff::Error> {
    /// After so many years, 29 February falls on the same day of the week.
    const CYCLE: i16 = 28;
    let Some(limit) = limit.to_civil(Offset::UTC) else { return Ok(()) };
    for year in (limit.year() - CYCLE..=limit.year()).rev() {
        time.set_year(Some(year))?;
        if time.to_datetime().is_ok_and(|time| time <= limit) {
            break;
        }
    }
    Ok(())
}

fn parse(text: &str, format: &str) -> Result<BrokenDownTime, jiff::Error> {
    let format = rewrite(format, |directive| match directive {
        "%g" | "%n" => Some("%f"),
        "%Z" => Some("%Q"),
        other => iso_form(other),
    });
    strtime::parse(&*format, text).or_else(|error| {
        // An offset may be written in any of its forms, and jiff has a directive for each.
        let parse_as = |form| {
            let format = rewrite(&format, |directive| directive.ends_with('z').then_some(form));
            let mut time = strtime::parse(&*format, text).ok()?;
            time.set_offset(time.offset().or(Some(Offset::UTC)));
            Some(time)
        };
        ["%:z", "Z", "%z", "%:::z"].into_iter().find_map(parse_as).ok_or(error)
    })
}

fn iso_form(directive: &str) -> Option<&'static str> {
    match directive {
        "%c" => Some("%Y-%m-%d %H:%M:%S"),
        "%x" => Some("%Y-%m-%d"),
        "%X" => Some("%H:%M:%S"),
        _ => None,
    }
}

/// Replaces the directives for which `replacement` gives something. It gets each with its `%` and its flags.
fn rewrite(format: &str, replacement: impl Fn(&str) -> Option<&'static str>) -> Cow<'_, str> {
    let (mut result, mut copied, mut start) = (String::new(), 0, None);
    for (at, byte) in format.bytes().enumerate() {
        match (start, byte) {
            (None, b'%') => start = Some(at),
            (Some(from), b'%' | b'a'..=b'z' | b'A'..=b'Z') => {
                if let Some(new) = replacement(&format[from..=at]) {
                    result.extend([&format[copied..from], new]);
                    copied = at + 1;
                }
                start = None;
            }
            _ => {}
        }
    }
    if copied == 0 { format.into() } else { (result + &format[copied..]).into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_date_with_no_year_is_the_latest_that_is_not_ahead() {
        for (now, text, format, expected) in [
            ("2027-01-02", "Dec  5 10:00:00", "%b %e %T", "2026-12-05T10:00:00"),
            ("2027-01-02", "Jan  1 10:00:00", "%b %e %T", "2027-01-01T10:00:00"),
            ("2026-12-31", "Jan  1 01:00:00", "%b %e %T", "2027-01-01T01:00:00"),
            ("2027-03-05", "Feb 29 10:00:00", "%b %e %T", "2024-02-29T10:00:00"),
            ("2027-01-02", "Thu Dec 5", "%a %b %e", "2024-12-05T00:00:00"),
        ] {
            let time = read_parts(text, format, None, || format!("{now}T12:00:00Z").parse().unwrap());
            assert_eq!(time.unwrap().to_datetime().unwrap().to_string(), expected);
        }
    }

    #[test]
    fn a_time_of_day_alone_gets_no_date() {
        assert!(read_parts("10:00", "%H:%M", None, Timestamp::now).unwrap().to_datetime().is_err());
    }
}
