//! Reading times from text and from numbers.

use std::ops::RangeInclusive;

use jiff::SignedDuration;
use jiff::civil::{DateTime, Time};
use jiff::fmt::strtime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use redbrook_core::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;
use smol_str::SmolStr;

use super::time_format::read_parts;
use crate::problem::Problem;
use crate::value::{Decimal, Fault, Rounding, Value, excerpt};

/// The years 1 to 9999.
const VALID_MICROS: RangeInclusive<i64> = -62_135_596_800_000_000..=253_402_300_799_999_999;

/// What a number counts since 1970.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[schemars(inline)]
pub enum Unit {
    #[serde(rename = "s")]
    Seconds,
    #[serde(rename = "ms")]
    Milliseconds,
    #[serde(rename = "us")]
    Microseconds,
    #[serde(rename = "ns")]
    Nanoseconds,
}

impl Unit {
    #[inline]
    pub fn timestamp(self, number: &Value) -> Result<Timestamp, Fault> {
        let nanos = match self {
            Self::Seconds => 1_000_000_000,
            Self::Milliseconds => 1_000_000,
            Self::Microseconds => 1000,
            Self::Nanoseconds => 1,
        };
        let micros = match number {
            Value::Int(count) if nanos == 1 => Some(count.div_euclid(1000)),
            Value::Int(count) => count.checked_mul(nanos / 1000),
            Value::Float(_) | Value::Decimal(_) => exact_micros(number, nanos),
            other => return Err(other.is_not("a number")),
        };
        let valid = micros.filter(|micros| VALID_MICROS.contains(micros));
        valid
            .map(Timestamp::from_micros)
            .ok_or_else(|| format!("{number} is outside the years 1 to 9999; check the `unit`"))
    }
}

fn exact_micros(number: &Value, nanos_in_unit: i64) -> Option<i64> {
    let micros_in_unit = Decimal::new(nanos_in_unit.into(), 3)?;
    let number = number.to_decimal()?.round(6, Rounding::Floor)?;
    number.checked_mul(micros_in_unit)?.round(0, Rounding::Floor)?.to_i64()
}

pub fn time_zone(name: &str) -> Result<TimeZone, Problem> {
    if name.starts_with(['+', '-']) {
        let offset = strtime::parse("%:z", name).ok().and_then(|time| time.offset());
        return offset
            .map(TimeZone::fixed)
            .ok_or_else(|| Problem::new("an offset reads `+02:00` or `-05:30`"));
    }
    TimeZone::get(name).map_err(|_| {
        let known: Vec<_> = jiff::tz::db().available().collect();
        let problem = Problem::unknown("time zone", name, known.iter().map(|zone| zone.as_str()));
        if problem.help.is_some() { problem } else { problem.help("use a name such as `Europe/Paris`") }
    })
}

/// The instants that a local time can be. They differ only in the hour that the clocks repeat.
#[derive(Clone, Copy)]
pub struct Readings {
    pub earlier: Timestamp,
    pub later: Timestamp,
}

impl Readings {
    /// A time that the clocks skip is read as if they had not changed yet, as PostgreSQL does.
    pub fn in_zone(time: DateTime, zone: &TimeZone) -> Self {
        let at = |offset| Timestamp::from_civil(time, offset);
        match zone.to_ambiguous_timestamp(time).offset() {
            AmbiguousOffset::Unambiguous { offset } | AmbiguousOffset::Gap { before: offset, .. } => {
                at(offset).into()
            }
            AmbiguousOffset::Fold { before, after } => Self { earlier: at(before), later: at(after) },
        }
    }

    /// What a reader that [`keeps_both`](TimeReader::keeps_both) has put in a field.
    #[inline]
    pub fn of(value: &Value) -> Option<Self> {
        match value {
            Value::Timestamp(time) => Some((*time).into()),
            Value::List(both) if let [Value::Timestamp(earlier), Value::Timestamp(later)] = both[..] => {
                Some(Self { earlier, later })
            }
            _ => None,
        }
    }
}

impl From<Timestamp> for Readings {
    #[inline]
    fn from(time: Timestamp) -> Self {
        Self { earlier: time, later: time }
    }
}

/// How one field's times are written.
#[derive(Clone, Debug)]
pub struct TimeReader {
    pub unit: Option<Unit>,
    pub format: Option<SmolStr>,
    /// For times with no offset.
    pub zone: TimeZone,
    /// For a format with no year. Without it, the clock decides.
    pub year: Option<i16>,
    /// Whether a time with two [`Readings`] becomes a list of both, for the source's clock to choose from. If not, it
    /// is the later one.
    pub keeps_both: bool,
}

impl Default for TimeReader {
    fn default() -> Self {
        Self { unit: None, format: None, zone: TimeZone::UTC, year: None, keeps_both: false }
    }
}

impl TimeReader {
    pub fn with_format(format: &str, zone: TimeZone) -> Self {
        Self { format: Some(format.into()), zone, ..Self::default() }
    }

    #[inline]
    pub(super) fn number_value(&self, digits: &str) -> Result<Value, Fault> {
        match (self.unit, digits.parse()) {
            (Some(unit), Ok(count)) => unit.timestamp(&Value::Int(count)).map(Value::Timestamp),
            _ => self.text_value(digits),
        }
    }

    #[inline]
    pub(super) fn text_value(&self, text: &str) -> Result<Value, Fault> {
        let Readings { earlier, later } = self.readings(text)?;
        Ok(if self.keeps_both && earlier != later {
            Value::list([earlier, later].map(Value::Timestamp))
        } else {
            Value::Timestamp(later)
        })
    }

    pub fn read_text(&self, text: &str) -> Result<Timestamp, Fault> {
        self.readings(text).map(|readings| readings.later)
    }

    fn readings(&self, text: &str) -> Result<Readings, Fault> {
        if let Some(format) = &self.format {
            return self.formatted(text, format).map_err(|error| {
                format!(
                    "{} does not fit the `format` `{format}`: {}",
                    excerpt(text),
                    error.to_string().escape_debug()
                )
            });
        }
        if let Some(readings) = usual_iso(text.as_bytes(), &self.zone) {
            return Ok(readings);
        }
        if let (Some(unit), Ok(count)) = (self.unit, text.parse()) {
            return unit.timestamp(&Value::Int(count)).map(Readings::from);
        }
        match (Decimal::parse(text), self.unit) {
            (Some(number), Some(unit)) => unit.timestamp(&Value::Decimal(number)).map(Readings::from),
            (Some(number), None) => {
                Err(format!("the time {number} is a number; set `unit` to s, ms, us or ns"))
            }
            (None, _) => self.year_first(text).ok_or_else(|| unreadable(text)),
        }
    }

    fn formatted(&self, text: &str, format: &str) -> Result<Readings, jiff::Error> {
        let time = read_parts(text, format, self.year, Timestamp::now)?;
        Ok(match (time.timestamp(), time.offset(), time.iana_time_zone()) {
            (Some(instant), ..) => Timestamp::from(instant).into(),
            (None, Some(offset), _) => Timestamp::from_civil(time.to_datetime()?, offset).into(),
            (None, None, Some(name)) => Readings::in_zone(time.to_datetime()?, &TimeZone::get(name)?),
            (None, None, None) => Readings::in_zone(time.to_datetime()?, &self.zone),
        })
    }

    /// ISO 8601, and its near relations that can be read in only one way.
    fn year_first(&self, text: &str) -> Option<Readings> {
        if let Some(utc) = text.strip_suffix(" UTC") {
            return iso(&as_iso(utc)?, &TimeZone::UTC);
        }
        let with_zone_name = || {
            // An abbreviation such as `CET` or `IST` can stand for more than one offset.
            let (time, name) = text.rsplit_once(' ').filter(|(_, name)| name.contains('/'))?;
            iso(&as_iso(time)?, &TimeZone::get(name).ok()?)
        };
        let in_the_year_10000 = || text.parse::<Timestamp>().ok().map(Readings::from);
        iso(text, &self.zone)
            .or_else(|| iso(&as_iso(text)?, &self.zone))
            .or_else(with_zone_name)
            .or_else(in_the_year_10000)
    }
}

/// The form that programs write, `2024-05-01T10:00:00.123Z`, in a fraction of the time that [`iso`] takes.
#[inline]
fn usual_iso(text: &[u8], zone: &TimeZone) -> Option<Readings> {
    let number = |digits: &[u8]| {
        digits.iter().try_fold(0, |number, digit| {
            digit.is_ascii_digit().then(|| number * 10 + i32::from(digit - b'0'))
        })
    };
    let (head @ [.., b'-', _, _, b'-', _, _, b'T' | b' ', _, _, b':', _, _, b':', _, _], mut rest) =
        text.split_first_chunk::<19>()?
    else {
        return None;
    };
    let mut nanos = 0;
    if let [b'.', after @ ..] = rest {
        let fraction;
        (fraction, rest) =
            after.split_at(after.iter().take(9).take_while(|byte| byte.is_ascii_digit()).count());
        nanos = number(fraction).filter(|_| !fraction.is_empty())? * 10_i32.pow(9 - fraction.len() as u32);
    }
    let two = |at: usize| number(&head[at..at + 2]).map(|number| number as i8);
    let time =
        DateTime::new(number(&head[..4])? as i16, two(5)?, two(8)?, two(11)?, two(14)?, two(17)?, nanos)
            .ok()?;
    let offset = match *rest {
        [] => return Some(Readings::in_zone(time, zone)),
        [b'Z'] => Offset::UTC,
        [sign @ (b'+' | b'-'), a, b, b':', c @ b'0'..=b'5', d] => {
            let seconds = number(&[a, b])? * 3600 + number(&[c, d])? * 60;
            Offset::from_seconds(if sign == b'-' { -seconds } else { seconds }).ok()?
        }
        _ => return None,
    };
    Some(Timestamp::from_civil(time, offset).into())
}

/// `24:00` is the next midnight, and a leap second is the first of the next minute.
fn iso(text: &str, zone: &TimeZone) -> Option<Readings> {
    let place = |pieces: &Pieces, time| match pieces.to_numeric_offset() {
        Some(offset) => Some(Timestamp::from_civil(time, offset).into()),
        None => Some(Readings::in_zone(time, pieces.to_time_zone().ok()?.as_ref().unwrap_or(zone))),
    };
    let Ok(pieces) = Pieces::parse(text) else {
        let (date, rest) = text.split_once("T24:00")?;
        let text = format!("{date}T00:00{rest}");
        let pieces = Pieces::parse(&text).ok().filter(|pieces| pieces.time() == Some(Time::midnight()))?;
        return place(&pieces, pieces.date().tomorrow().ok()?.into());
    };
    let time = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    let is_leap_second = time.second() == 59 && text.contains(":60");
    place(&pieces, if is_leap_second { time.checked_add(SignedDuration::from_secs(1)).ok()? } else { time })
}

/// Gives the date dashes, fills the month, day and hour to two digits, and closes the gap before an offset.
fn as_iso(text: &str) -> Option<String> {
    let (date, time) = text.split_once([' ', 'T']).unwrap_or((text, "00:00"));
    let mut parts = date.splitn(3, ['-', '/']);
    let (year, month, day) = (parts.next()?, parts.next()?, parts.next()?);
    let (hour, rest) = time.split_once(':')?;
    let rest = rest.replacen(" +", "+", 1).replacen(" -", "-", 1);
    let is_whole = [month, day, hour].iter().all(|part| !part.is_empty());
    is_whole.then(|| format!("{year}-{month:0>2}-{day:0>2}T{hour:0>2}:{rest}"))
}

fn unreadable(text: &str) -> Fault {
    let shown = excerpt(text);
    match text.trim_start_matches(|c: char| c.is_ascii_digit()).as_bytes() {
        rest @ [mark @ (b'/' | b'.' | b'-'), b'0'..=b'9', ..]
            if (1..=2).contains(&(text.len() - rest.len())) =>
        {
            let mark = char::from(*mark);
            format!(
                "{shown} could have its day or its month first; set `format`, starting `%d{mark}%m{mark}%Y` or `%m{mark}%d{mark}%Y`"
            )
        }
        _ => format!("{shown} is not a time such as 2024-05-01T10:00:00Z; set `format` to read another form"),
    }
}

#[cfg(test)]
mod tests {
    use super::super::check_format;
    use super::*;

    fn read(reader: &TimeReader, text: &str) -> String {
        reader.read_text(text).map_or_else(|fault| fault, |time| time.to_string())
    }

    #[test]
    fn year_first_times_need_no_format() {
        for text in [
            "2024-05-01T10:00:00Z",
            "2024-05-01 10:00",
            "2024-05-01T12:00:00+02:00",
            "2024-05-01 05:00:00-05",
            "2024-05-01 12:00:00 +0200",
            "2024-05-01 10:00:00 UTC",
            "2024/05/01 10:00:00",
            "2024/5/1 10:00 UTC",
            "2024-5-1 5:00:00 -05:00",
            "2024-05-01T12:00[Europe/Paris]",
            "2024-05-01 12:00:00 Europe/Paris",
            "2024-04-30 24:00:00-10",
            "2024-05-01T09:59:60Z",
        ] {
            assert_eq!(read(&TimeReader::default(), text), "2024-05-01T10:00:00Z", "{text}");
        }
    }

    #[test]
    fn the_last_day_of_9999_is_read_in_every_form() {
        let new_york = TimeReader { zone: time_zone("America/New_York").unwrap(), ..TimeReader::default() };
        let seconds = TimeReader { unit: Some(Unit::Seconds), ..TimeReader::default() };
        assert_eq!(read(&TimeReader::default(), "9999-12-31 23:59:59.999999"), "9999-12-31T23:59:59.999999Z");
        assert_eq!(
            read(&TimeReader::with_format("%d.%m.%Y", TimeZone::UTC), "31.12.9999"),
            "9999-12-31T00:00:00Z"
        );
        assert_eq!(read(&seconds, "253402300799"), "9999-12-31T23:59:59Z");
        assert_eq!(read(&new_york, "9999-12-31 23:59:59"), "10000-01-01T04:59:59Z");
        assert_eq!(read(&new_york, "10000-01-01T04:59:59Z"), "10000-01-01T04:59:59Z");
    }

    #[test]
    fn nothing_is_guessed() {
        let reader = TimeReader::default();
        assert!(read(&reader, "01/05/2024 10:00").contains("set `format`, starting `%d/%m/%Y`"));
        assert!(read(&reader, "1/5/24 9:00").contains("set `format`, starting `%d/%m/%Y`"));
        assert!(read(&reader, "soon").contains("`format`"));
        assert!(read(&reader, "2024-02-30").contains("not a time"));
        assert!(read(&reader, "1714557605").contains("`unit`"));
        assert!(read(&reader, "20240501").contains("`unit`"));
    }

    #[test]
    fn numbers_are_exact_and_round_down() {
        let read = |unit, text| read(&TimeReader { unit: Some(unit), ..TimeReader::default() }, text);
        assert_eq!(read(Unit::Seconds, "1714557605.123456"), "2024-05-01T10:00:05.123456Z");
        assert_eq!(read(Unit::Nanoseconds, "1714557605123456999"), "2024-05-01T10:00:05.123456Z");
        assert_eq!(read(Unit::Nanoseconds, "-1"), "1969-12-31T23:59:59.999999Z");
        assert_eq!(read(Unit::Seconds, "1969-12-31T23:59:59.9999999Z"), "1969-12-31T23:59:59.999999Z");
        assert!(read(Unit::Seconds, "1714557605000").contains("check the `unit`"));
    }

    #[test]
    fn the_zone_applies_only_where_there_is_no_offset() {
        let reader = TimeReader { zone: time_zone("America/New_York").unwrap(), ..TimeReader::default() };
        assert_eq!(read(&reader, "2024-05-01 06:00"), "2024-05-01T10:00:00Z");
        assert_eq!(read(&reader, "2024-05-01T06:00Z"), "2024-05-01T06:00:00Z");
        assert_eq!(read(&reader, "2024-03-10 02:30"), "2024-03-10T07:30:00Z");
        assert_eq!(read(&reader, "2024-11-03 01:30"), "2024-11-03T06:30:00Z");
    }

    #[test]
    fn a_format_settles_the_order() {
        let reader = TimeReader::with_format("%d/%m/%Y %H:%M", time_zone("+02:00").unwrap());
        assert_eq!(read(&reader, "01/05/2024 12:00"), "2024-05-01T10:00:00Z");
        assert!(read(&reader, "2024-05-01").contains("does not fit the `format`"));
        assert_eq!(
            read(&TimeReader::with_format("%Y%m%d", TimeZone::UTC), "20240501"),
            "2024-05-01T00:00:00Z"
        );
    }

    #[test]
    fn wrong_options_name_the_fix() {
        assert!(time_zone("Europe/Pariss").unwrap_err().to_string().contains("`Europe/Paris`"));
        assert!(check_format("dd/MM/yyyy").unwrap_err().to_string().contains("%d/%m/%Y"));
        assert!(check_format("%Y-%!").is_err());
    }

    #[test]
    fn the_quick_reader_of_iso_times_agrees_with_the_whole_one() {
        let (mut rng, zone, mut read) =
            (fastrand::Rng::with_seed(1), TimeZone::get("Europe/Paris").unwrap(), 0);
        for _ in 0..20_000 {
            let forms =
                ["2024-10-27T02:30:00Z", "0000-02-29 23:59:59.5", "9999-12-31T23:59:59.123456789-12:30"];
            let mut text = forms[rng.usize(..3)].as_bytes().to_vec();
            text.truncate(text.len() - rng.usize(..2));
            for place in [rng.usize(..text.len()), rng.usize(..text.len())] {
                text[place] = *rng.choice(b"0123456789012345.:+Z").unwrap();
            }
            let Some(quick) = usual_iso(&text, &zone) else { continue };
            let text = String::from_utf8(text).unwrap();
            let whole = iso(&text, &zone).map(|whole| (whole.earlier, whole.later));
            assert_eq!(Some((quick.earlier, quick.later)), whole, "{text}");
            read += 1;
        }
        assert!(read > 1_000, "{read}");
    }
}
