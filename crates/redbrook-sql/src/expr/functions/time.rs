//! Time functions. They work in UTC unless they are given a zone.

use jiff::civil::{self, DateTime};
use jiff::tz::{Offset, TimeZone};
use redbrook_core::Timestamp;
use smol_str::StrExt;

use super::{Arguments, Function, INT, TEXT, TIMESTAMP, apply_strictly, compiled, strict};
use crate::decode::{Readings, TimeReader, Unit, check_format, time_zone, write_time};
use crate::expr::Want::{self, Any, Checked, Number, Text};
use crate::expr::typed::Typed;
use crate::problem::Problem;
use crate::schema::Type;
use crate::value::{Decimal, Fault, Interval, Rounding, Value};

const TIME: Want = Want::Timestamp;
const ZONE: Want = Checked(|name| time_zone(name).map(drop));
const PERIOD: Want = Checked(|name| period(name).map(drop));
const FORMAT: Want = Checked(check_format);

const DAY: i64 = 86_400_000_000;
/// 3 January 2000, a Monday: where weeks, and buckets of exact length, are counted from.
const ORIGIN: i64 = 10_959 * DAY;

pub(super) const FUNCTIONS: &[Function] = &[
    strict("now current_timestamp", &[], TIMESTAMP, |_| Ok(Value::Timestamp(Timestamp::now()))),
    strict("current_date today", &[], TIMESTAMP, |_| Ok(start_of_day(Timestamp::now()))),
    compiled("date_part datepart", &[Checked(|name| part(name).map(drop)), Any], date_part),
    compiled("year", &[Any], |a| one_part("year", a)),
    compiled("quarter", &[Any], |a| one_part("quarter", a)),
    compiled("month", &[Any], |a| one_part("month", a)),
    compiled("week", &[Any], |a| one_part("week", a)),
    compiled("day", &[Any], |a| one_part("day", a)),
    compiled("dayofweek", &[Any], |a| one_part("dow", a)),
    compiled("dayofyear", &[Any], |a| one_part("doy", a)),
    compiled("hour", &[Any], |a| one_part("hour", a)),
    compiled("minute", &[Any], |a| one_part("minute", a)),
    compiled("second", &[Any], |a| one_part("second", a)),
    strict("date_trunc datetrunc", &[PERIOD, TIME, ZONE], TIMESTAMP, date_trunc).optional(1),
    strict("date_diff datediff", &[PERIOD, TIME, TIME], INT, date_diff),
    strict("time_bucket date_bin", &[Want::Interval, TIME, TIME], TIMESTAMP, |a| {
        let origin = a.or(2, |a, index| a.timestamp(index).map(Some), None)?;
        bucket(a.interval(0)?, a.timestamp(1)?, origin).map(Value::Timestamp)
    })
    .optional(1),
    strict("timezone", &[ZONE, TIME], TIMESTAMP, |a| {
        let time = a.timestamp(1)?;
        to_civil(time, offset_at(&zone(a, 0)?, time)).map(from_civil).map(Value::Timestamp)
    }),
    compiled("epoch", &[Any], |a| one_part("epoch", a)),
    compiled("epoch_ms", &[Any], epoch_ms),
    strict("epoch_us", &[TIME], INT, |a| Ok(Value::Int(a.timestamp(0)?.as_micros()))),
    strict("to_timestamp", &[Number], TIMESTAMP, |a| {
        // A source's times are rounded down, so that none moves into the next window. SQL takes the nearest.
        let seconds = match a.value(0) {
            Value::Float(seconds) => {
                let micros = (seconds * 1e6).round_ties_even() as i128;
                Decimal::new(micros, 6)
            }
            number => number.to_decimal().and_then(|seconds| seconds.round(6, Rounding::HalfAwayFromZero)),
        };
        Unit::Seconds
            .timestamp(&seconds.map_or_else(|| a.value(0).clone(), Value::Decimal))
            .map(Value::Timestamp)
    }),
    strict("make_date", &[Number; 3], TIMESTAMP, make_timestamp),
    strict("make_timestamp", &[Number; 6], TIMESTAMP, make_timestamp),
    strict("strftime", &[TIME, FORMAT, ZONE], TEXT, |a| {
        write_time(a.timestamp(0)?, a.text(1)?, zone(a, 2)?).map(Value::string)
    })
    .optional(1),
    strict("strptime", &[Text, FORMAT, ZONE], TIMESTAMP, |a| {
        let reader = TimeReader { year: Some(1900), ..TimeReader::with_format(a.text(1)?, zone(a, 2)?) };
        reader.read_text(a.text(0)?.trim()).map(Value::Timestamp)
    })
    .optional(1),
];

pub(in crate::expr) fn start_of_day(time: Timestamp) -> Value {
    Value::Timestamp(Timestamp::from_micros(time.as_micros().div_euclid(DAY).saturating_mul(DAY)))
}

fn out_of_range(_: impl Sized) -> Fault {
    "the time is out of range".into()
}

fn to_civil(time: Timestamp, offset: Offset) -> Result<DateTime, Fault> {
    time.to_civil(offset).ok_or(()).map_err(out_of_range)
}

fn from_civil(time: DateTime) -> Timestamp {
    Timestamp::from_civil(time, Offset::UTC)
}

/// No zone changes its offset in the last day of 9999, which is all that jiff's instants lack.
fn offset_at(zone: &TimeZone, time: Timestamp) -> Offset {
    zone.to_offset(time.to_jiff().unwrap_or(jiff::Timestamp::MAX))
}

fn zone(a: Arguments, index: usize) -> Result<TimeZone, Fault> {
    a.or(index, |a, index| time_zone(a.text(index)?).map_err(|problem| problem.to_string()), TimeZone::UTC)
}

fn period(name: &str) -> Result<Interval, Problem> {
    let names =
        ["year", "quarter", "month", "week", "day", "hour", "minute", "second", "millisecond", "microsecond"];
    Interval::unit(&name.to_ascii_lowercase_smolstr())
        .ok_or_else(|| Problem::unknown("unit of time", name, names))
}

type Part = (&'static str, fn(DateTime) -> i64);

const PARTS: &[Part] = &[
    ("year", |time| time.year().into()),
    ("quarter", |time| (i64::from(time.month()) + 2) / 3),
    ("month", |time| time.month().into()),
    ("week", |time| time.iso_week_date().week().into()),
    ("isoyear", |time| time.iso_week_date().year().into()),
    ("day", |time| time.day().into()),
    ("dow", |time| time.weekday().to_sunday_zero_offset().into()),
    ("isodow", |time| time.weekday().to_monday_one_offset().into()),
    ("doy", |time| time.day_of_year().into()),
    ("hour", |time| time.hour().into()),
    ("minute", |time| time.minute().into()),
    ("second", |time| time.second().into()),
    ("millisecond", |time| i64::from(time.second()) * 1000 + i64::from(time.millisecond())),
    ("microsecond", |time| i64::from(time.second()) * 1_000_000 + i64::from(time.subsec_nanosecond() / 1000)),
];

/// The named part of a calendar time, or `None` for `epoch`.
fn part(name: &str) -> Result<Option<&'static Part>, Problem> {
    let singular = name.strip_suffix(['s', 'S']).unwrap_or(name);
    match PARTS.iter().find(|(own, _)| own.eq_ignore_ascii_case(singular)) {
        None if !name.eq_ignore_ascii_case("epoch") => Err(Problem::unknown(
            "part of a time",
            name,
            PARTS.iter().map(|(name, _)| *name).chain(["epoch"]),
        )),
        part => Ok(part),
    }
}

fn one_part(name: &str, mut arguments: Vec<Typed>) -> Result<Typed, Problem> {
    arguments.insert(0, Typed::constant(Value::string(name)));
    date_part(arguments)
}

fn date_part(mut arguments: Vec<Typed>) -> Result<Typed, Problem> {
    if let Some(time) = arguments.pop_if(|time| time.ty != Type::Interval) {
        arguments.push(time.expect(TIME)?);
    }
    let ty = match arguments[0].text_constant().map(part).transpose()? {
        Some(Some(_)) => Type::Int,
        Some(None) => Type::Float,
        None => Type::Number,
    };
    apply_strictly(arguments, ty, |a| extract(a.text(0)?, a.value(1)))
}

fn extract(name: &str, from: &Value) -> Result<Value, Fault> {
    match (part(name).map_err(|problem| problem.to_string())?, from) {
        (Some((_, read)), Value::Timestamp(time)) => Ok(Value::Int(read(to_civil(*time, Offset::UTC)?))),
        (None, Value::Timestamp(time)) => Ok(Value::Float(time.as_micros() as f64 / 1e6)),
        (None, Value::Interval(interval)) => Ok(Value::Float(interval.seconds())),
        (Some((name, _)), Value::Interval(Interval { months, days, micros })) => {
            Ok(Value::Int(match *name {
                "year" => (months / 12).into(),
                "month" => (months % 12).into(),
                "quarter" => (months % 12 / 3 + 1).into(),
                "day" => (*days).into(),
                "hour" => micros / 3_600_000_000,
                "minute" => micros / 60_000_000 % 60,
                "second" => micros / 1_000_000 % 60,
                "millisecond" => micros / 1000 % 60_000,
                "microsecond" => micros % 60_000_000,
                _ => return Err(format!("an interval has no `{name}`")),
            }))
        }
        (_, other) => Err(other.is_not("a timestamp or an interval")),
    }
}

fn month_number(time: Timestamp) -> Result<i64, Fault> {
    to_civil(time, Offset::UTC).map(|time| i64::from(time.year()) * 12 + i64::from(time.month()) - 1)
}

/// The start of the period of `width` that holds `time`.
fn bucket(width: Interval, time: Timestamp, origin: Option<Timestamp>) -> Result<Timestamp, Fault> {
    match (width.months, i64::try_from(width.exact_micros())) {
        (0, Ok(width @ 1..)) => {
            let origin = origin.map_or(ORIGIN, Timestamp::as_micros);
            let excess = (i128::from(time.as_micros()) - i128::from(origin)).rem_euclid(width.into());
            let start = Timestamp::from_micros(time.as_micros().saturating_sub(excess as i64));
            if start.to_jiff().is_some() { Ok(start) } else { to_civil(start, Offset::UTC).map(from_civil) }
        }
        (1.., Ok(0)) => {
            let (month, origin) = (month_number(time)?, origin.map_or(Ok(2000 * 12), month_number)?);
            let start = month - (month - origin).rem_euclid(width.months.into());
            let year = i16::try_from(start.div_euclid(12)).map_err(out_of_range)?;
            let date = civil::Date::new(year, start.rem_euclid(12) as i8 + 1, 1).map_err(out_of_range)?;
            Ok(from_civil(date.into()))
        }
        _ => Err("a bucket is a positive length of time, or whole months".into()),
    }
}

fn date_trunc(a: Arguments) -> Result<Value, Fault> {
    let width = period(a.text(0)?).map_err(|problem| problem.to_string())?;
    if a.0.len() == 2 {
        return bucket(width, a.timestamp(1)?, None).map(Value::Timestamp);
    }
    let (time, zone) = (a.timestamp(1)?, zone(a, 2)?);
    let offset = offset_at(&zone, time);
    let start = to_civil(bucket(width, from_civil(to_civil(time, offset)?), None)?, Offset::UTC)?;
    // An hour that the clocks repeat is told apart by its offset; a day may start under another one.
    Ok(Value::Timestamp(if width.total_micros() < i128::from(DAY) {
        Timestamp::from_civil(start, offset)
    } else {
        Readings::in_zone(start, &zone).earlier
    }))
}

/// How many boundaries of the unit lie between two times.
fn date_diff(a: Arguments) -> Result<Value, Fault> {
    let width = period(a.text(0)?).map_err(|problem| problem.to_string())?;
    let (from, to) = (bucket(width, a.timestamp(1)?, None)?, bucket(width, a.timestamp(2)?, None)?);
    Ok(Value::Int(match width.months {
        0 => (to.as_micros() - from.as_micros()) / width.exact_micros() as i64,
        months => (month_number(to)? - month_number(from)?) / i64::from(months),
    }))
}

/// As in DuckDB, this converts in whichever direction its argument calls for.
fn epoch_ms(arguments: Vec<Typed>) -> Result<Typed, Problem> {
    let ty = match &arguments[0].ty {
        Type::Timestamp => Type::Int,
        number if number.is_number() => Type::Timestamp,
        open if open.is_open() => Type::Any,
        other => return Err(other.is_not("a number or a timestamp", "int")),
    };
    apply_strictly(arguments, ty, |a| match a.value(0) {
        Value::Timestamp(time) => {
            let micros = time.as_micros();
            Ok(Value::Int(micros / 1000 + micros % 1000 / 500))
        }
        number => Unit::Milliseconds.timestamp(number).map(Value::Timestamp),
    })
}

fn make_timestamp(a: Arguments) -> Result<Value, Fault> {
    let invalid = || format!("{} is not a valid date and time", Value::list(a.0.iter().cloned()));
    let small = |index| i8::try_from(a.or(index, Arguments::int, 0)?).map_err(|_| invalid());
    let year = i16::try_from(a.int(0)?).map_err(|_| invalid())?;
    let date = civil::Date::new(year, small(1)?, small(2)?).map_err(|_| invalid())?;
    let (hour, minute) = (i64::from(small(3)?), i64::from(small(4)?));
    let micros = (a.or(5, Arguments::float, 0.0)? * 1e6).round() as i64;
    // SQL allows a leap second, and 24:00:00.
    let is_valid = hour >= 0 && (0..60).contains(&minute) && (0..=60_000_000).contains(&micros);
    match is_valid.then(|| (hour * 60 + minute) * 60_000_000 + micros) {
        Some(time @ ..=DAY) => {
            Ok(Value::Timestamp(Timestamp::from_micros(from_civil(date.into()).as_micros() + time)))
        }
        _ => Err(invalid()),
    }
}
