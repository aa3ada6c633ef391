//! The parts of a time or an interval.

use jiff::civil::DateTime;
use jiff::tz::Offset;

use super::time::{TIME, to_civil};
use super::{Arguments, Function, Prepared, TEXT, apply_strictly, compiled, strict};
use crate::expr::Want::{Any, Text};
use crate::expr::typed::Typed;
use crate::problem::Problem;
use crate::schema::Type;
use crate::value::{Fault, Interval, Value};

pub(super) const FUNCTIONS: &[Function] = &[
    compiled("date_part datepart", &[Text, Any], date_part),
    compiled("year", &[Any], |a| one_part("year", a)),
    compiled("isoyear", &[Any], |a| one_part("isoyear", a)),
    compiled("quarter", &[Any], |a| one_part("quarter", a)),
    compiled("month", &[Any], |a| one_part("month", a)),
    compiled("week weekofyear", &[Any], |a| one_part("week", a)),
    compiled("day dayofmonth", &[Any], |a| one_part("day", a)),
    compiled("dayofweek weekday", &[Any], |a| one_part("dow", a)),
    compiled("isodow", &[Any], |a| one_part("isodow", a)),
    compiled("dayofyear", &[Any], |a| one_part("doy", a)),
    compiled("hour", &[Any], |a| one_part("hour", a)),
    compiled("minute", &[Any], |a| one_part("minute", a)),
    compiled("second", &[Any], |a| one_part("second", a)),
    compiled("millisecond", &[Any], |a| one_part("millisecond", a)),
    compiled("microsecond", &[Any], |a| one_part("microsecond", a)),
    compiled("epoch", &[Any], |a| one_part("epoch", a)),
    strict("dayname", &[TIME], TEXT, |a| name(a, day_name)),
    strict("monthname", &[TIME], TEXT, |a| name(a, month_name)),
];

pub(super) fn day_name(time: DateTime) -> &'static str {
    const NAMES: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];
    NAMES[time.weekday().to_monday_zero_offset() as usize]
}

pub(super) fn month_name(time: DateTime) -> &'static str {
    #[rustfmt::skip]
    const NAMES: [&str; 12] = [
        "January", "February", "March", "April", "May", "June",
        "July", "August", "September", "October", "November", "December",
    ];
    NAMES[time.month() as usize - 1]
}

fn name(a: Arguments, of: fn(DateTime) -> &'static str) -> Result<Value, Fault> {
    to_civil(a.timestamp(0)?, Offset::UTC).map(of).map(Value::string)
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
    let part = Prepared::new(&arguments, 0, part)?;
    let ty = match part {
        Prepared::Constant(Some(_)) => Type::Int,
        Prepared::Constant(None) => Type::Float,
        Prepared::Varying { .. } => Type::Number,
    };
    apply_strictly(arguments, ty, move |a| extract(*part.get(a)?, a.value(1)))
}

#[inline]
fn extract(part: Option<&Part>, from: &Value) -> Result<Value, Fault> {
    match (part, from) {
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
