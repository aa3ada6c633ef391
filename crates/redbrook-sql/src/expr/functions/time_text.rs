//! `strftime` and `strptime`.

use std::ops::Range;

use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};
use smallvec::SmallVec;
use smol_str::SmolStr;

use super::time::{TIME, offset_at, zone};
use super::{Arguments, Function, Prepared, apply_strictly, compiled};
use crate::decode::{TimeReader, check_format, write_time};
use crate::expr::Want::{Checked, Text, TextOrList};
use crate::expr::size::bounded_text;
use crate::expr::typed::Typed;
use crate::problem::Problem;
use crate::schema::Type;
use crate::value::Value;

pub(super) const FUNCTIONS: &[Function] = &[
    compiled("strftime", &[TIME, Checked(check_format), Text], strftime).optional(1),
    compiled("strptime", &[Text, TextOrList, Text], |a| strptime(a, false)).optional(1),
    compiled("try_strptime", &[Text, TextOrList, Text], |a| strptime(a, true)).optional(1),
];

fn strftime(arguments: Vec<Typed>) -> Result<Typed, Problem> {
    let stencil = arguments[1].text_constant().and_then(Stencil::of);
    let zone = zone(&arguments, 2)?;
    let is_utc = matches!(&zone, Prepared::Constant(zone) if *zone == TimeZone::UTC);
    apply_strictly(arguments, Type::String, move |a| {
        let (time, zone) = (a.timestamp(0)?, zone.get(a)?);
        let offset = || if is_utc { Offset::UTC } else { offset_at(&zone, time) };
        match stencil.as_ref().and_then(|stencil| stencil.fill(time.to_civil(offset())?)) {
            Some(text) => Ok(Value::String(text)),
            None => write_time(time, a.text(1)?, zone.into_owned()).and_then(bounded_text),
        }
    })
}

type Number = fn(DateTime) -> i32;

/// A format whose directives are all numbers of a fixed width, as most are. Writing a time only fills in digits.
#[derive(Default)]
struct Stencil {
    text: Vec<u8>,
    gaps: Vec<(Range<usize>, Number)>,
}

impl Stencil {
    fn of(format: &str) -> Option<Self> {
        let mut stencil = Self::default();
        stencil.add(format).map(|()| stencil)
    }

    fn add(&mut self, format: &str) -> Option<()> {
        let mut bytes = format.bytes();
        while let Some(byte) = bytes.next() {
            if byte != b'%' {
                self.text.push(byte);
                continue;
            }
            match bytes.next()? {
                b'Y' => self.gap(4, |time| time.year().into()),
                b'm' => self.gap(2, |time| time.month().into()),
                b'd' => self.gap(2, |time| time.day().into()),
                b'H' => self.gap(2, |time| time.hour().into()),
                b'M' => self.gap(2, |time| time.minute().into()),
                b'S' => self.gap(2, |time| time.second().into()),
                b'g' => self.gap(3, |time| time.millisecond().into()),
                b'f' => self.gap(6, |time| time.subsec_nanosecond() / 1000),
                b'F' | b'x' => self.add("%Y-%m-%d")?,
                b'T' | b'X' => self.add("%H:%M:%S")?,
                _ => return None,
            }
        }
        Some(())
    }

    fn gap(&mut self, width: usize, number: Number) {
        let start = self.text.len();
        self.text.resize(start + width, b'0');
        self.gaps.push((start..start + width, number));
    }

    /// `None` for a year with a sign.
    #[inline]
    fn fill(&self, time: DateTime) -> Option<SmolStr> {
        let mut text = SmallVec::<[u8; 32]>::from_slice(&self.text);
        for (gap, number) in &self.gaps {
            let mut number = u32::try_from(number(time)).ok()?;
            for digit in text[gap.clone()].iter_mut().rev() {
                (*digit, number) = (b'0' + (number % 10) as u8, number / 10);
            }
        }
        str::from_utf8(&text).ok().map(SmolStr::new)
    }
}

/// With `lenient`, text that fits no format gives null.
fn strptime(arguments: Vec<Typed>, lenient: bool) -> Result<Typed, Problem> {
    for format in arguments[1].code.constant().map_or(&[][..], formats) {
        check_format(&format.to_text())?;
    }
    let zone = zone(&arguments, 2)?;
    apply_strictly(arguments, Type::Timestamp, move |a| {
        let (text, zone) = (a.text(0)?.trim(), zone.get(a)?);
        let mut fault = None;
        for format in formats(a.value(1)) {
            let reader = TimeReader::with_format(Arguments(&[format]).text(0)?, TimeZone::clone(&zone));
            match (TimeReader { year: Some(1900), ..reader }).read_text(text) {
                Ok(time) => return Ok(Value::Timestamp(time)),
                Err(misfit) => fault = fault.or(Some(misfit)),
            }
        }
        if lenient {
            Ok(Value::Null)
        } else {
            Err(fault.unwrap_or_else(|| "the list of formats is empty".into()))
        }
    })
}

/// One format, or a list of them to try in turn.
fn formats(given: &Value) -> &[Value] {
    match given {
        Value::Null => &[],
        Value::List(formats) => formats,
        format => std::slice::from_ref(format),
    }
}
