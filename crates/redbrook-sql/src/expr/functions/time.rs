//! Time functions. They work in UTC unless they are given a zone.

use jiff::civil::{self, DateTime};
use jiff::tz::{Offset, TimeZone};
use redbrook_core::Timestamp;
use smol_str::StrExt;
use sqlparser::ast::DataType;

use super::{Arguments, Function, INT, Prepared, TIMESTAMP, apply_strictly, compiled, strict};
use crate::decode::{Readings, Unit, time_zone};
use crate::expr::Want::{self, Any, Number, Text};
use crate::expr::arithmetic::{self, Operator};
use crate::expr::cast;
use crate::expr::typed::Typed;
use crate::problem::Problem;
use crate::schema::Type;
use crate::value::{Decimal, Fault, Interval, Rounding, Value};

pub(super) const TIME: Want = Want::Timestamp;

const DAY: i64 = 86_400_000_000;
/// 3 January 2000, a Monday: where weeks, and buckets of exact length, are counted from.
const ORIGIN: i64 = 10_959 * DAY;

pub(super) const FUNCTIONS: &[Function] = &[
    strict("now current_timestamp", &[], TIMESTAMP, |_| Ok(Value::Timestamp(Timestamp::now()))).volatile(),
    strict("current_date today", &[], TIMESTAMP, |_| Ok(start_of_day(Timestamp::now()))).volatile(),
    compiled("date", &[Any], |mut a| cast::cast(a.remove(0), &DataType::Date, false)),
    compiled("date_add", &[TIME, Want::Interval], |a| arithmetic::binary(Operator::Add, a)),
    strict("last_day", &[TIME], TIMESTAMP, |a| {
        let last = to_civil(a.timestamp(0)?, Offset::UTC)?.date().last_of_month();
        Ok(Value::Timestamp(from_civil(last.into())))
    }),
    compiled("date_trunc datetrunc", &[Text, TIME, Text], date_trunc).optional(1),
    compiled("date_diff datediff", &[Text, TIME, TIME], |arguments| {
        let width = Prepared::new(&arguments, 0, period)?;
        apply_strictly(arguments, Type::Int, move |a| date_diff(*width.get(a)?, a))
    }),
    strict("time_bucket date_bin", &[Want::Interval, TIME, TIME], TIMESTAMP, |a| {
        let origin = a.or(2, |a, index| a.timestamp(index).map(Some), None)?;
        bucket(a.interval(0)?, a.timestamp(1)?, origin).map(Value::Timestamp)
    })
    .optional(1),
    compiled("timezone", &[Text, TIME], |arguments| {
        let zone = zone(&arguments, 0)?;
        apply_strictly(arguments, Type::Timestamp, move |a| {
            let time = a.timestamp(1)?;
            to_civil(time, offset_at(&*zone.get(a)?, time)).map(from_civil).map(Value::Timestamp)
        })
    }),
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
    compiled("to_years", &[Number], |a| so_many("year", a)),
    compiled("to_months", &[Number], |a| so_many("month", a)),
    compiled("to_weeks", &[Number], |a| so_many("week", a)),
    compiled("to_days", &[Number], |a| so_many("day", a)),
    compiled("to_hours", &[Number], |a| so_many("hour", a)),
    compiled("to_minutes", &[Number], |a| so_many("minute", a)),
    compiled("to_seconds", &[Number], |a| so_many("second", a)),
    compiled("to_milliseconds", &[Number], |a| so_many("millisecond", a)),
    compiled("to_microseconds", &[Number], |a| so_many("microsecond", a)),
];

pub(in crate::expr) fn start_of_day(time: Timestamp) -> Value {
    Value::Timestamp(Timestamp::from_micros(time.as_micros().div_euclid(DAY).saturating_mul(DAY)))
}

fn out_of_range(_: impl Sized) -> Fault {
    "the time is out of range".into()
}

#[inline]
pub(super) fn to_civil(time: Timestamp, offset: Offset) -> Result<DateTime, Fault> {
    time.to_civil(offset).ok_or(()).map_err(out_of_range)
}

fn from_civil(time: DateTime) -> Timestamp {
    Timestamp::from_civil(time, Offset::UTC)
}

/// No zone changes its offset in the last day of 9999, which is all that jiff's instants lack.
pub(super) fn offset_at(zone: &TimeZone, time: Timestamp) -> Offset {
    zone.to_offset(time.to_jiff().unwrap_or(jiff::Timestamp::MAX))
}

/// The zone that an optional argument names.
pub(super) fn zone(arguments: &[Typed], index: usize) -> Result<Prepared<TimeZone>, Problem> {
    if index < arguments.len() {
        Prepared::new(arguments, index, time_zone)
    } else {
        Ok(Prepared::Constant(TimeZone::UTC))
    }
}

fn so_many(unit: &str, mut arguments: Vec<Typed>) -> Result<Typed, Problem> {
    arguments.insert(0, Typed::constant(Value::Interval(period(unit)?)));
    arithmetic::binary(Operator::Multiply, arguments)
}

fn period(name: &str) -> Result<Interval, Problem> {
    let names =
        ["year", "quarter", "month", "week", "day", "hour", "minute", "second", "millisecond", "microsecond"];
    Interval::unit(&name.to_ascii_lowercase_smolstr())
        .ok_or_else(|| Problem::unknown("unit of time", name, names))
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

fn date_trunc(arguments: Vec<Typed>) -> Result<Typed, Problem> {
    let (width, zone) = (Prepared::new(&arguments, 0, period)?, zone(&arguments, 2)?);
    apply_strictly(arguments, Type::Timestamp, move |a| match a.0.len() {
        2 => bucket(*width.get(a)?, a.timestamp(1)?, None).map(Value::Timestamp),
        _ => start_in_zone(*width.get(a)?, a.timestamp(1)?, &*zone.get(a)?),
    })
}

fn start_in_zone(width: Interval, time: Timestamp, zone: &TimeZone) -> Result<Value, Fault> {
    let offset = offset_at(zone, time);
    let start = to_civil(bucket(width, from_civil(to_civil(time, offset)?), None)?, Offset::UTC)?;
    // An hour that the clocks repeat is told apart by its offset; a day may start under another one.
    Ok(Value::Timestamp(if width.total_micros() < i128::from(DAY) {
        Timestamp::from_civil(start, offset)
    } else {
        Readings::in_zone(start, zone).earlier
    }))
}

/// How many boundaries of the unit lie between two times.
fn date_diff(width: Interval, a: Arguments) -> Result<Value, Fault> {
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
    let invalid = || format!("{} is not a valid date and time", Value::list(a.0.iter().copied().cloned()));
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
