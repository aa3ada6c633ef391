//! From JSON, CSV cells and a stream entry's fields to records.

pub mod change;
mod convert;
mod infer;
mod key_order;
mod letter_case;
mod number;
#[cfg(test)]
mod tests;
mod time;
mod time_format;

use std::sync::OnceLock;

use redbrook_core::{Cause, Decoder};
use smol_str::SmolStr;

use self::change::{BEFORE, ChangeReader, is_unchanged_text};
pub use self::convert::{Conversion, read_bool};
pub use self::infer::{Inferred, infer};
use self::key_order::KeyOrder;
pub use self::number::DecimalMark;
use self::number::Notation;
pub use self::time::{Readings, TimeReader, Unit, time_zone};
pub use self::time_format::{check_format, write_time};
use crate::schema::FieldSet;
use crate::value::json::{Scanner, Token};
use crate::value::spelling::is_other_case;
use crate::value::{Fault, Names, Record, Value, excerpt};

/// How a source's values are to be read.
#[derive(Clone, Debug, Default)]
pub struct Decoding {
    /// The fields with a declared type, the time field among them.
    pub declared: Vec<(SmolStr, Conversion)>,
    /// Texts that stand for null.
    pub nulls: Vec<String>,
    pub decimal: Option<DecimalMark>,
    /// For a source of [change events](change): the key of their rows, which all else here then describes.
    pub key: Vec<SmolStr>,
    /// The field that holds the time of such a row.
    pub time: Option<SmolStr>,
}

/// Builds records that hold the fields a job needs, and no others.
#[derive(Debug)]
pub struct RecordReader {
    /// The fields that are declared, or read by name.
    named: Vec<(SmolStr, Conversion)>,
    /// Their names.
    names: Names,
    /// The places of those that may be found in another letter case.
    any_case: Vec<usize>,
    /// Whether two of them differ only in case.
    has_two_spellings: bool,
    /// How the first JSON object was written.
    key_order: OnceLock<Option<KeyOrder>>,
    /// Whether all other fields are kept too, and all in the order they come in.
    whole: bool,
    nulls: Vec<String>,
    decimal: Option<DecimalMark>,
    /// Whether its records are the rows in change events, in which any value may be [unchanged](change::is_unchanged).
    is_of_changed_rows: bool,
    /// If its records are such events: what reads the rows in them.
    changes: Option<Box<ChangeReader>>,
}

/// Which cells of a table's rows become which fields.
#[derive(Debug)]
pub struct Columns {
    kept: Vec<(usize, SmolStr, Conversion)>,
    names: Names,
    notation: Notation,
}

impl RecordReader {
    pub fn new(decoding: &Decoding, required: &FieldSet) -> Self {
        if decoding.key.is_empty() {
            return Self::of_rows(decoding, required);
        }
        let of_events = Decoding { nulls: decoding.nulls.clone(), ..Decoding::default() };
        let changes = Some(Box::new(ChangeReader::new(decoding, required)));
        Self { changes, ..Self::of_rows(&of_events, &ChangeReader::members()) }
    }

    fn of_rows(decoding: &Decoding, required: &FieldSet) -> Self {
        let mut named = decoding.declared.clone();
        let undeclared =
            required.names.iter().filter(|name| decoding.declared.iter().all(|(own, _)| own != *name));
        named.extend(undeclared.map(|name| (name.clone(), Conversion::Keep)));
        let names = || named.iter().map(|(name, _)| name);
        Self {
            names: Names::new(names().cloned()),
            any_case: (0..named.len()).filter(|slot| !decoding.tells_apart(&named[*slot].0)).collect(),
            has_two_spellings: names().any(|name| names().any(|other| is_other_case(name, other))),
            named,
            key_order: OnceLock::new(),
            whole: required.whole,
            nulls: decoding.nulls.clone(),
            decimal: decoding.decimal,
            is_of_changed_rows: !decoding.key.is_empty(),
            changes: None,
        }
    }

    /// The columns that a table's header must hold.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.named
            .iter()
            .map(|(name, _)| name.as_str())
            .filter(|name| self.changes.is_none() || *name != BEFORE)
    }

    /// Reads a JSON object.
    pub fn json(&self, bytes: &[u8]) -> Result<Record, Fault> {
        let mut record = self.start_json();
        self.json_into(utf8(bytes)?, &mut record).map(|()| record)
    }

    #[inline(always)]
    fn start_json(&self) -> Record {
        self.key_order().map_or_else(Record::default, |key_order| Record::of_nulls(&key_order.names))
    }

    #[inline(always)]
    fn key_order(&self) -> Option<&KeyOrder> {
        self.key_order.get()?.as_ref()
    }

    /// `record` comes from `start_json`.
    #[inline(always)]
    fn json_into(&self, text: &str, record: &mut Record) -> Result<(), Fault> {
        // Another thread may have found the key order since the record was started.
        if !record.is_empty()
            && self.key_order().and_then(|key_order| key_order.read(text, self, record)).is_some()
        {
            return Ok(());
        }
        if let Some(changes) = &self.changes {
            return changes.json(text).map(|event| *record = event);
        }
        self.any_json(text, record)?;
        self.key_order.get_or_init(|| KeyOrder::of(text, self));
        Ok(())
    }

    /// The outer fault is one of syntax, and the inner one is the value's own.
    #[inline(always)]
    fn json_value(
        &self,
        scanner: &mut Scanner<'_>,
        slot: Option<usize>,
    ) -> Result<Result<Value, Fault>, Fault> {
        let conversion = self.conversion(slot);
        let int = match conversion {
            Conversion::Keep | Conversion::Int => scanner.small_int().map(|number| Ok(Value::Int(number))),
            Conversion::Timestamp(TimeReader { unit: Some(unit), .. }) => {
                scanner.small_int().map(|count| unit.timestamp(&Value::Int(count)).map(Value::Timestamp))
            }
            _ => None,
        };
        if let Some(value) = int {
            return Ok(value);
        }
        Ok(match scanner.token()? {
            Token::String(text) if self.is_null(&text) => Ok(Value::Null),
            Token::String(text) if self.is_of_changed_rows && is_unchanged_text(&text) => {
                Ok(Value::string(text))
            }
            token => conversion.token(token, self.notation(false)),
        })
    }

    #[inline(never)]
    fn any_json(&self, text: &str, record: &mut Record) -> Result<(), Fault> {
        if text.trim_ascii_start().starts_with('[') {
            return Err(
                "a record is a JSON object, not an array; if the whole text is one array, set `format: json`"
                    .into(),
            );
        }
        if text.trim_ascii() == "{" {
            return Err(
                "a record must be on one line; rewrite the text with `jq -c`, or put the records in an \
                        array and set `format: json`"
                    .into(),
            );
        }
        let (mut scanner, mut may_stand_in) = (Scanner::new(text), false);
        *record = self.start();
        scanner.object(|scanner, name| {
            let slot = self.slot(name);
            may_stand_in = may_stand_in || self.may_stand_in(name, slot);
            if slot.is_none() && !self.whole {
                return scanner.skip();
            }
            let value = self.json_value(scanner, slot)?;
            self.keep(record, slot, name, value.map_err(|fault| in_field(name, &fault))?);
            Ok(())
        })?;
        scanner.finish()?;
        self.finish(record);
        if may_stand_in { self.read_json_stand_ins(text, record) } else { Ok(()) }
    }

    /// Reads named texts, such as the fields of a stream entry.
    pub fn texts<'a>(
        &self,
        fields: impl IntoIterator<Item = (&'a [u8], &'a [u8])> + Clone,
    ) -> Result<Record, Fault> {
        let read = |text, slot| self.cell(utf8(text)?, self.conversion(slot), self.notation(false));
        let (mut record, mut may_stand_in) = (self.start(), false);
        for (name, text) in fields.clone() {
            let name = utf8(name)?;
            let slot = self.slot(name);
            may_stand_in = may_stand_in || self.may_stand_in(name, slot);
            if slot.is_some() || self.whole {
                self.keep(&mut record, slot, name, read(text, slot).map_err(|fault| in_field(name, &fault))?);
            }
        }
        self.finish(&mut record);
        if may_stand_in {
            let members: Vec<_> =
                fields.into_iter().map(|(name, text)| (String::from_utf8_lossy(name), text)).collect();
            self.read_stand_ins(&members, &mut record, |text, slot| read(text, Some(slot)))?;
        }
        self.with_rows_read(record)
    }

    /// Converts the declared fields of a record that was computed, not read.
    pub fn convert(&self, mut record: Record) -> Result<Record, Fault> {
        for (name, conversion) in &self.named {
            let value = conversion.value(record.get(name)).map_err(|fault| in_field(name, &fault))?;
            record.set(name.clone(), value);
        }
        self.with_rows_read(record)
    }

    /// Prepares to read rows under `header`, in which the job's columns have the job's spelling.
    pub fn under_header<'a>(&self, header: impl IntoIterator<Item = &'a str>, separator: u8) -> Columns {
        let wanted = header
            .into_iter()
            .enumerate()
            .filter(|(_, name)| (self.whole && !name.is_empty()) || self.slot(name).is_some());
        let kept = wanted.map(|(index, name)| (index, name.into(), self.conversion(self.slot(name)).clone()));
        let kept: Vec<(usize, SmolStr, Conversion)> = kept.collect();
        Columns {
            names: Names::new(kept.iter().map(|(_, name, _)| name.clone())),
            kept,
            notation: self.notation(separator == b';'),
        }
    }

    /// Reads a row, given a way to get its cells by position.
    #[inline]
    pub fn row<'a>(&self, columns: &Columns, cell: impl Fn(usize) -> &'a str) -> Result<Record, Fault> {
        let mut record = Record::of_nulls(&columns.names);
        for (slot, (index, name, conversion)) in columns.kept.iter().enumerate() {
            let value = self.cell(cell(*index), conversion, columns.notation);
            *record.slot_mut(slot) = value.map_err(|fault| in_field(name, &fault))?;
        }
        self.with_rows_read(record)
    }

    #[inline(always)]
    fn with_rows_read(&self, record: Record) -> Result<Record, Fault> {
        match &self.changes {
            Some(changes) => changes.record(&record),
            None => Ok(record),
        }
    }

    #[inline]
    fn cell(&self, text: &str, conversion: &Conversion, notation: Notation) -> Result<Value, Fault> {
        let text =
            if matches!(conversion, Conversion::Keep | Conversion::String) { text } else { text.trim() };
        if text.is_empty() || self.is_null(text) { Ok(Value::Null) } else { conversion.text(text, notation) }
    }

    #[inline]
    fn start(&self) -> Record {
        if self.whole { Record::with_capacity(8) } else { Record::of_nulls(&self.names) }
    }

    #[inline(always)]
    fn keep(&self, record: &mut Record, slot: Option<usize>, name: &str, value: Value) {
        match slot {
            Some(slot) if !self.whole => *record.slot_mut(slot) = value,
            _ => record.push(name.into(), value),
        }
    }

    #[inline]
    fn finish(&self, record: &mut Record) {
        if self.whole {
            record.merge_repeated_names();
        }
    }

    #[inline]
    fn slot(&self, name: &str) -> Option<usize> {
        // Names are short, so a loop beats a call to `memcmp`.
        let is_same =
            |own: &str| own.len() == name.len() && own.bytes().zip(name.bytes()).all(|(a, b)| a == b);
        self.named.iter().position(|(own, _)| is_same(own))
    }

    #[inline]
    fn conversion(&self, slot: Option<usize>) -> &Conversion {
        slot.map_or(&Conversion::Keep, |slot| &self.named[slot].1)
    }

    #[inline]
    fn is_null(&self, text: &str) -> bool {
        self.nulls.iter().any(|null| null == text)
    }

    #[inline]
    fn notation(&self, semicolons: bool) -> Notation {
        let unstated = if semicolons { Notation::Semicolons } else { Notation::Unstated };
        self.decimal.map_or(unstated, Notation::Stated)
    }
}

impl Decoder<Record> for RecordReader {
    #[inline]
    fn decode(&self, bytes: &[u8]) -> Result<Record, Cause> {
        Ok(self.json(bytes)?)
    }

    #[inline]
    fn decode_onto(&self, text: &str, records: &mut Vec<Record>) -> Result<(), Cause> {
        let outcome = self.json_into(text, records.push_mut(self.start_json()));
        Ok(outcome.inspect_err(|_| drop(records.pop()))?)
    }
}

fn utf8(bytes: &[u8]) -> Result<&str, Fault> {
    str::from_utf8(bytes)
        .map_err(|_| format!("{} is not UTF-8 text", excerpt(&String::from_utf8_lossy(bytes))))
}

#[cold]
fn in_field(name: &str, fault: &str) -> Fault {
    format!("field `{}`: {fault}", name.escape_debug())
}
