//! Time functions. They work in UTC unless they are given a zone.

use jiff::civil::{self, DateTime};
use jiff::tz::{Offset, TimeZone};
use redbrook_core::Timestamp;
use smol_str::StrExt;

use super::{Arguments, Function, INT, TEXT, TIMESTAMP, apply_strictly, compiled, strict};
use crate::decode::{TimeReader, Unit, check_format, time_zone};
use crate::expr::Want::{self, Any, Checked, Number, Text};
use crate::expr::typed::Typed;
use crate::problem::Problem;
use crate::shape::Type;
use crate::value::{Fault, Interval, Value};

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
    strict("year", &[TIME], INT, |a| extract("year", a.value(0))),
    strict("quarter", &[TIME], INT, |a| extract("quarter", a.value(0))),
    strict("month", &[TIME], INT, |a| extract("month", a.value(0))),
    strict("week", &[TIME], INT, |a| extract("week", a.value(0))),
    strict("day", &[TIME], INT, |a| extract("day", a.value(0))),
    strict("dayofweek", &[TIME], INT, |a| extract("dow", a.value(0))),
    strict("dayofyear", &[TIME], INT, |a| extract("doy", a.value(0))),
    strict("hour", &[TIME], INT, |a| extract("hour", a.value(0))),
    strict("minute", &[TIME], INT, |a| extract("minute", a.value(0))),
    strict("second", &[TIME], INT, |a| extract("second", a.value(0))),
    strict("date_trunc datetrunc", &[PERIOD, TIME, ZONE], TIMESTAMP, date_trunc).optional(1),
    strict("date_diff datediff", &[PERIOD, TIME, TIME], INT, date_diff),
    strict("time_bucket date_bin", &[Want::Interval, TIME, TIME], TIMESTAMP, |a| {
        let origin = a.or(2, |a, index| a.timestamp(index).map(Some), None)?;
        bucket(a.interval(0)?, a.timestamp(1)?, origin).map(Value::Timestamp)
    })
    .optional(1),
    strict("timezone", &[ZONE, TIME], TIMESTAMP, |a| {
        from_civil(zone(a, 0)?.to_datetime(instant(a.timestamp(1)?)?))
    }),
    compiled("epoch", &[Any], |mut a| {
        a.insert(0, Typed::constant(Value::string("epoch")));
        date_part(a)
    }),
    compiled("epoch_ms", &[Any], epoch_ms),
    strict("epoch_us", &[TIME], INT, |a| Ok(Value::Int(a.timestamp(0)?.as_micros()))),
    strict("to_timestamp", &[Number], TIMESTAMP, |a| {
        Unit::Seconds.timestamp(a.value(0)).map(Value::Timestamp)
    }),
    strict("make_date", &[Number; 3], TIMESTAMP, make_timestamp),
    strict("make_timestamp", &[Number; 6], TIMESTAMP, make_timestamp),
    strict("strftime", &[TIME, FORMAT, ZONE], TEXT, strftime).optional(1),
    strict("strptime", &[Text, FORMAT, ZONE], TIMESTAMP, |a| {
        TimeReader::with_format(a.text(1)?, zone(a, 2)?).read_text(a.text(0)?).map(Value::Timestamp)
    })
    .optional(1),
];

pub(in crate::expr) fn start_of_day(time: Timestamp) -> Value {
    Value::Timestamp(Timestamp::from_micros(time.as_micros().div_euclid(DAY).saturating_mul(DAY)))
}

fn out_of_range(_: impl Sized) -> Fault {
    "the time is out of range".into()
}

fn instant(time: Timestamp) -> Result<jiff::Timestamp, Fault> {
    time.to_jiff().ok_or(()).map_err(out_of_range)
}

fn to_civil(time: Timestamp) -> Result<DateTime, Fault> {
    Ok(Offset::UTC.to_datetime(instant(time)?))
}

fn from_civil(time: DateTime) -> Result<Value, Fault> {
    Offset::UTC.to_timestamp(time).map(Value::instant).map_err(out_of_range)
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
        (Some((_, read)), Value::Timestamp(time)) => Ok(Value::Int(read(to_civil(*time)?))),
        (None, Value::Timestamp(time)) => Ok(Value::Float(time.as_micros() as f64 / 1e6)),
        (None, Value::Interval(interval)) => Ok(Value::Float(interval.total_micros() as f64 / 1e6)),
        (Some((name, _)), Value::Interval(Interval { months, micros })) => Ok(Value::Int(match *name {
            "year" => (months / 12).into(),
            "month" => (months % 12).into(),
            "day" => micros / DAY,
            "hour" => micros % DAY / 3_600_000_000,
            "minute" => micros / 60_000_000 % 60,
            "second" => micros / 1_000_000 % 60,
            "millisecond" => micros / 1000 % 60_000,
            "microsecond" => micros % 60_000_000,
            _ => return Err(format!("an interval has no `{name}`")),
        })),
        (_, other) => Err(other.is_not("a timestamp or an interval")),
    }
}

fn month_number(time: Timestamp) -> Result<i64, Fault> {
    to_civil(time).map(|time| i64::from(time.year()) * 12 + i64::from(time.month()) - 1)
}

/// The start of the period of `width` that holds `time`.
fn bucket(width: Interval, time: Timestamp, origin: Option<Timestamp>) -> Result<Timestamp, Fault> {
    let start = match (width.months, width.micros, origin) {
        (0, 1.., _) => {
            let origin = origin.map_or(ORIGIN, Timestamp::as_micros);
            let excess = (i128::from(time.as_micros()) - i128::from(origin)).rem_euclid(width.micros.into());
            jiff::Timestamp::from_microsecond(time.as_micros().saturating_sub(excess as i64))
        }
        (1.., 0, None) => {
            let month = month_number(time)?;
            let start = month - (month - 2000 * 12).rem_euclid(width.months.into());
            let year = i16::try_from(start.div_euclid(12)).map_err(out_of_range)?;
            let date = civil::Date::new(year, start.rem_euclid(12) as i8 + 1, 1);
            date.and_then(|date| Offset::UTC.to_timestamp(date.into()))
        }
        _ => return Err("a bucket is a positive length of time, or whole months with no origin".into()),
    };
    start.map(Timestamp::from).map_err(out_of_range)
}

fn date_trunc(a: Arguments) -> Result<Value, Fault> {
    let width = period(a.text(0)?).map_err(|problem| problem.to_string())?;
    if a.0.len() == 2 {
        return bucket(width, a.timestamp(1)?, None).map(Value::Timestamp);
    }
    let (time, zone) = (a.timestamp(1)?, zone(a, 2)?);
    let offset = zone.to_offset(instant(time)?);
    let local = Timestamp::from_micros(time.as_micros() + i64::from(offset.seconds()) * 1_000_000);
    let start = to_civil(bucket(width, local, None)?)?;
    // An hour that the clocks repeat is told apart by its offset; a day may start under another one.
    let start = if width.total_micros() < i128::from(DAY) {
        offset.to_timestamp(start)
    } else {
        zone.to_timestamp(start)
    };
    start.map(Value::instant).map_err(out_of_range)
}

/// How many boundaries of the unit lie between two times.
fn date_diff(a: Arguments) -> Result<Value, Fault> {
    let width = period(a.text(0)?).map_err(|problem| problem.to_string())?;
    let (from, to) = (bucket(width, a.timestamp(1)?, None)?, bucket(width, a.timestamp(2)?, None)?);
    Ok(Value::Int(match width.months {
        0 => (to.as_micros() - from.as_micros()) / width.micros,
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
        Value::Timestamp(time) => Ok(Value::Int(time.as_millis())),
        number => Unit::Milliseconds.timestamp(number).map(Value::Timestamp),
    })
}

fn make_timestamp(a: Arguments) -> Result<Value, Fault> {
    let invalid = || format!("{} is not a valid date and time", Value::list(a.0.iter().cloned()));
    let small = |index| i8::try_from(a.or(index, Arguments::int, 0)?).map_err(|_| invalid());
    let year = i16::try_from(a.int(0)?).map_err(|_| invalid())?;
    let micros = (a.or(5, Arguments::float, 0.0)? * 1e6).round() as i64;
    let second = i8::try_from(micros.div_euclid(1_000_000)).map_err(|_| invalid())?;
    let nanos = micros.rem_euclid(1_000_000) as i32 * 1000;
    from_civil(
        DateTime::new(year, small(1)?, small(2)?, small(3)?, small(4)?, second, nanos)
            .map_err(|_| invalid())?,
    )
}

fn strftime(a: Arguments) -> Result<Value, Fault> {
    let time = instant(a.timestamp(0)?)?.to_zoned(zone(a, 2)?);
    // DuckDB's `%f` is always six digits.
    let format: Vec<_> = a.text(1)?.split("%%").map(|piece| piece.replace("%f", "%6f")).collect();
    jiff::fmt::strtime::format(format.join("%%"), &time).map(Value::string).map_err(|error| error.to_string())
}
