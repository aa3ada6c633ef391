//! Works out from some records what to write under `fields`. Nothing here runs with a job: the user sees the result.

use smol_str::SmolStr;

use super::number::{DecimalMark, Notation};
use super::{Conversion, TimeReader};
use crate::value::{Record, Value};

const NULLS: [&str; 8] = ["NA", "N/A", "n/a", "NULL", "null", "None", "\\N", "-"];

#[derive(Default)]
pub struct Inferred {
    /// Each text field that holds something else, with the name of that type.
    pub fields: Vec<(SmolStr, &'static str)>,
    pub nulls: Vec<&'static str>,
    pub has_decimal_comma: bool,
    /// The first field that holds times, and its unit if they are numbers.
    pub time: Option<(SmolStr, Option<&'static str>)>,
}

pub fn infer(records: &[Record]) -> Inferred {
    let (mut inferred, mut names) = (Inferred::default(), Vec::new());
    for (name, _) in records.iter().flat_map(Record::iter) {
        if !names.contains(name) {
            names.push(name.clone());
        }
    }
    let texts = || records.iter().flat_map(Record::iter).filter_map(|(_, value)| text(value));
    let reads = |text: &str, notation| Conversion::Float.text(text, notation).is_ok();
    // A comma before three digits could be grouping, so it settles nothing.
    inferred.has_decimal_comma = texts().any(|text| {
        text.rsplit_once(',').is_some_and(|(_, fraction)| fraction.len() != 3)
            && reads(text, Notation::Stated(DecimalMark::Comma))
    });
    for name in names {
        let values: Vec<_> =
            records.iter().map(|record| record.get(&name)).filter(|it| !it.is_null()).collect();
        inferred.add(name, &values);
    }
    inferred
}

impl Inferred {
    fn add(&mut self, name: SmolStr, values: &[&Value]) {
        let notation =
            if self.has_decimal_comma { Notation::Stated(DecimalMark::Comma) } else { Notation::Unstated };
        let Some(texts) = values.iter().map(|value| text(value)).collect::<Option<Vec<_>>>() else {
            self.time = self
                .time
                .take()
                .or_else(|| Some((name.clone(), Some(unit(&name, values.iter().copied().cloned())?))));
            return;
        };
        let (nulls, texts): (Vec<&str>, Vec<&str>) = texts.into_iter().partition(|text| NULLS.contains(text));
        // A leading zero marks a code, such as a postal one.
        let is_code = |text: &&str| {
            matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..]) && text.bytes().all(|b| b.is_ascii_digit())
        };
        if texts.is_empty() || texts.iter().any(is_code) {
            return;
        }
        let has_fraction = texts.iter().any(|text| text.contains(['.', ',']));
        let candidates = [
            ("int", Conversion::Int),
            ("float", Conversion::Float),
            ("timestamp", Conversion::Timestamp(TimeReader::default())),
            ("bool", Conversion::Bool),
        ];
        let convert = |(ty, conversion): (&'static str, Conversion)| {
            let values =
                texts.iter().map(|text| conversion.text(text, notation).ok()).collect::<Option<Vec<_>>>()?;
            // Digits too many for an int are an id, which a float would round. A single letter is seldom a truth.
            let fits = match ty {
                "int" => !has_fraction,
                "float" => has_fraction,
                "bool" => texts.iter().all(|text| text.len() > 1),
                _ => true,
            };
            fits.then_some((ty, values))
        };
        let Some((ty, values)) = candidates.into_iter().find_map(convert) else { return };
        self.nulls.extend(
            NULLS
                .iter()
                .filter(|null| nulls.contains(null) && !self.nulls.contains(null))
                .collect::<Vec<_>>(),
        );
        match (ty, unit(&name, values.into_iter())) {
            ("timestamp", _) if self.time.is_none() => self.time = Some((name, None)),
            (_, Some(unit)) if self.time.is_none() => self.time = Some((name, Some(unit))),
            _ => self.fields.push((name, ty)),
        }
    }
}

fn text(value: &Value) -> Option<&str> {
    if let Value::String(text) = value { Some(text.trim()) } else { None }
}

/// The unit in which all of the numbers fall in the years 2001 to 2096, if the field is named like a time.
fn unit(name: &str, values: impl Iterator<Item = Value>) -> Option<&'static str> {
    let name = name.to_lowercase();
    let is_named_so = ["ts", "at", "t"].contains(&&*name)
        || ["time", "_at", "_ts", "ts_", "date"].iter().any(|part| name.contains(part));
    let numbers = values
        .map(|value| value.to_i64())
        .collect::<Option<Vec<_>>>()
        .filter(|all| is_named_so && !all.is_empty())?;
    let units = [("s", 1), ("ms", 1_000), ("us", 1_000_000), ("ns", 1_000_000_000)];
    let fits =
        |scale: i64| numbers.iter().all(|number| (1_000_000_000..4_000_000_000).contains(&(number / scale)));
    units.into_iter().find(|&(_, scale)| fits(scale)).map(|(unit, _)| unit)
}
