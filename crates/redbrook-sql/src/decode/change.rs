//! Reads the events of a source with `changes`, whose `fields` and `time` describe the rows in them.
//!
//! Each becomes a record with the fields below, in their order. A row that cannot be read does not make its event unreadable,
//! since the table must still lose the row that it replaces. Such a row is cut down to its key, or is null.

use redbrook_core::edit::UNCHANGED;
use smol_str::SmolStr;

use super::{Decoding, RecordReader, Unit};
use crate::schema::FieldSet;
use crate::value::json::{self, Scanner};
use crate::value::spelling::{is_other_case, stand_in};
use crate::value::{Fault, Names, Record, Value};

/// It is null for a tombstone, which says nothing.
pub const OP: &str = "op";
/// With no more than its key and its time.
pub const BEFORE: &str = "before";
pub const AFTER: &str = "after";
/// Why the event is to be rejected, if it is.
pub const FAULT: &str = "fault";
/// When the database made a delete or a truncate, if the source has a time field and the event says.
pub const LOGGED_AT: &str = "logged_at";

const FIELDS: [&str; 5] = [OP, BEFORE, AFTER, FAULT, LOGGED_AT];

/// The new row of an event that was read here.
pub fn after_mut(event: &mut Record) -> &mut Value {
    event.slot_mut(2)
}

/// Whether a value of a new row stands for that of the old row, which the database did not log.
#[inline]
pub fn is_unchanged(value: &Value) -> bool {
    match value {
        Value::String(text) => is_unchanged_text(text),
        Value::List(items) => matches!(&items[..], [Value::String(text)] if text == UNCHANGED),
        _ => false,
    }
}

/// In a binary column it is in base64.
#[inline]
pub(super) fn is_unchanged_text(text: &str) -> bool {
    text == UNCHANGED || text == "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="
}

#[derive(Debug)]
pub(super) struct ChangeReader {
    names: Names,
    after: RecordReader,
    before: RecordReader,
    key: RecordReader,
    time: Option<SmolStr>,
}

/// An event's members, as they are found.
#[derive(Default)]
struct Members<'a> {
    op: Value,
    before: Read,
    after: Read,
    source: Option<&'a str>,
    is_tombstone: bool,
}

/// A row, or what is left of it and why.
type Read = (Value, Option<Fault>);

impl ChangeReader {
    pub(super) fn new(decoding: &Decoding, required: &FieldSet) -> Self {
        let only = |fields: FieldSet| {
            let mut decoding = decoding.clone();
            let is_read = |name: &str| fields.names.iter().any(|own| own == name || is_other_case(own, name));
            decoding.declared.retain(|(name, _)| is_read(name));
            RecordReader::of_rows(&decoding, &fields)
        };
        let key = FieldSet::default().with(&decoding.key);
        Self {
            names: Names::new(FIELDS),
            after: RecordReader::of_rows(decoding, &required.clone().union(&key)),
            before: only(key.clone().with(&decoding.time)),
            key: only(key),
            time: decoding.time.clone(),
        }
    }

    /// What it takes of a record that is no JSON.
    pub(super) fn members() -> FieldSet {
        FieldSet::default().with(&[OP, BEFORE, AFTER].map(SmolStr::new_static))
    }

    pub(super) fn json(&self, text: &str) -> Result<Record, Fault> {
        let (mut scanner, mut members) = (Scanner::new(text), Members::default());
        self.scan(&mut scanner, &mut members)?;
        scanner.finish()?;
        self.event(members)
    }

    /// For an event whose rows are objects, or texts that hold JSON.
    pub(super) fn record(&self, event: &Record) -> Result<Record, Fault> {
        self.event(Members {
            op: event.get(OP).clone(),
            before: self.value(&self.before, event.get(BEFORE)),
            after: self.value(&self.after, event.get(AFTER)),
            ..Members::default()
        })
    }

    fn scan<'a>(&self, scanner: &mut Scanner<'a>, members: &mut Members<'a>) -> Result<(), Fault> {
        if scanner.peek() == Some(b'n') {
            members.is_tombstone = true;
            return scanner.skip();
        }
        scanner.object(|scanner, name| {
            let is = |member: &str| name.eq_ignore_ascii_case(member);
            match scanner.peek() {
                _ if is(OP) => members.op = scanner.value()?,
                _ if is(AFTER) => members.after = self.row(&self.after, scanner)?,
                _ if is(BEFORE) => members.before = self.row(&self.before, scanner)?,
                _ if is("source") => members.source = Some(scanner.skipped()?),
                // Kafka Connect puts the event there, and its schema beside it.
                Some(b'{' | b'n') if is("payload") && members.op.is_null() => self.scan(scanner, members)?,
                _ => scanner.skip()?,
            }
            Ok(())
        })
    }

    /// It fails only if the text is no JSON.
    #[inline]
    fn row(&self, reader: &RecordReader, scanner: &mut Scanner<'_>) -> Result<Read, Fault> {
        if scanner.peek() != Some(b'{') {
            return scanner.value().map(|value| self.value(reader, &value));
        }
        if let Some(key_order) = reader.key_order() {
            let (mut ahead, mut row) = (scanner.clone(), Record::of_nulls(&key_order.names));
            if key_order.read_object(&mut ahead, reader, &mut row).is_some() {
                *scanner = ahead;
                return Ok((Value::object(row), None));
            }
        }
        let text = scanner.skipped()?;
        Ok(self.or_key(reader, |reader| reader.json(text.as_bytes())))
    }

    #[inline]
    fn value(&self, reader: &RecordReader, value: &Value) -> Read {
        match value {
            Value::Null => (Value::Null, None),
            Value::String(text) if text.trim_ascii() == "null" => (Value::Null, None),
            Value::String(text) => self.or_key(reader, |reader| reader.json(text.trim_ascii().as_bytes())),
            Value::Object(row) => self.or_key(reader, |reader| reader.convert_row(row)),
            other => (Value::Null, Some(other.is_not("a row"))),
        }
    }

    fn or_key(&self, reader: &RecordReader, read: impl Fn(&RecordReader) -> Result<Record, Fault>) -> Read {
        match read(reader) {
            Ok(row) => (Value::object(row), None),
            Err(fault) => (read(&self.key).map_or(Value::Null, Value::object), Some(fault)),
        }
    }

    #[inline]
    fn event(
        &self,
        Members { op, before, after, source, is_tombstone }: Members<'_>,
    ) -> Result<Record, Fault> {
        let (fault, source) = match &op {
            Value::Null if is_tombstone => return Ok(Record::of_nulls(&self.names)),
            Value::Null => {
                return Err(
                    "it has no `op`, so it is no change event; if the source gives plain rows, remove its \
                            `changes` and `key`"
                        .into(),
                );
            }
            Value::String(op) if op == "t" => (None, source),
            Value::String(op) if op == "d" => {
                (before.1.filter(|_| before.0.is_null()).map(|fault| format!("in `before`: {fault}")), source)
            }
            _ => (
                after.1.or_else(|| self.lacks_time(&after.0)).map(|fault| format!("in `after`: {fault}")),
                None,
            ),
        };
        let logged_at = source.filter(|_| self.time.is_some()).and_then(logged_at).unwrap_or_default();
        Ok(Record::of(
            &self.names,
            [op, before.0, after.0, fault.map_or(Value::Null, Value::string), logged_at],
        ))
    }

    #[inline]
    fn lacks_time(&self, row: &Value) -> Option<Fault> {
        let (Some(time), Value::Object(row)) = (&self.time, row) else { return None };
        let is_missing = row.get(time).is_null() || is_unchanged(row.get(time));
        is_missing.then(|| format!("the time field `{time}` is missing or empty"))
    }
}

fn logged_at(source: &str) -> Option<Value> {
    let Value::Object(source) = json::parse(source).ok()? else { return None };
    Unit::Milliseconds.timestamp(source.get("ts_ms")).ok().map(Value::Timestamp)
}

impl RecordReader {
    /// Like [`convert`](Self::convert), for a row whose names the job has not checked.
    fn convert_row(&self, row: &Record) -> Result<Record, Fault> {
        let mut row = row.clone();
        for &slot in &self.any_case {
            let (wanted, names) = (&self.named[slot].0, || row.iter().map(|(name, _)| name));
            let found = stand_in(wanted, names().map(SmolStr::as_str))?;
            if let Some(name) = found.and_then(|place| names().nth(place).cloned()) {
                row.rename(&name, wanted);
            }
        }
        self.convert(row)
    }
}
