//! A database's change as a record.

use std::sync::{Arc, Mutex, PoisonError};

use redbrook_connectors::database::{Cell, Change, Provenance, Row};
use redbrook_core::edit::UNCHANGED;
use redbrook_sql::decode::{Decoding, RecordReader};
use redbrook_sql::schema::{FieldSet, Rest, Schema, Type};
use redbrook_sql::value::{Decimal, Fault, Names, Record, Value, json};

pub(super) fn schema() -> Schema {
    let (mut schema, object) = (Schema::of_changes(), Type::Object(Schema::new(Rest::Json).into()));
    schema.set(&"op".into(), Type::String);
    ["before", "after", "source"].iter().for_each(|&name| schema.set(&name.into(), object.clone()));
    schema.set(&"ts_ms".into(), Type::Int);
    schema
}

pub(super) struct Events {
    parses_json: bool,
    names: Names,
    sources: RecordReader,
    last: Mutex<Last>,
}

/// What changes in a row mostly share.
#[derive(Default)]
struct Last {
    source: (Arc<Provenance>, Value),
    columns: Names,
}

impl Events {
    pub(super) fn new(parses_json: bool) -> Self {
        let names = Names::new(["op", "before", "after", "source", "ts_ms"]);
        let sources = RecordReader::new(&Decoding::default(), &FieldSet::whole());
        Self { parses_json, names, sources, last: Mutex::default() }
    }

    pub(super) fn record(&self, change: &Change) -> Result<Record, Fault> {
        let op = change.op.code();
        let last = &mut *self.last.lock().unwrap_or_else(PoisonError::into_inner);
        if !Arc::ptr_eq(&last.source.0, &change.source) {
            let text = serde_json::to_string(&change.source).map_err(|error| error.to_string())?;
            last.source = (change.source.clone(), self.sources.json(text.as_bytes()).map(Value::object)?);
        }
        let mut record = Record::of_nulls(&self.names);
        *record.slot_mut(0) = Value::string(op);
        *record.slot_mut(1) = self.row(change.before.as_ref(), &mut last.columns)?;
        *record.slot_mut(2) = self.row(change.after.as_ref(), &mut last.columns)?;
        *record.slot_mut(3) = last.source.1.clone();
        *record.slot_mut(4) = Value::Int(change.ts_ms);
        Ok(record)
    }

    fn row(&self, row: Option<&Row>, columns: &mut Names) -> Result<Value, Fault> {
        let Some(row) = row else { return Ok(Value::Null) };
        if !row.iter().map(|(name, _)| name).eq(columns.as_slice()) {
            *columns = Names::new(row.iter().map(|(name, _)| name));
        }
        let mut record = Record::of_nulls(columns);
        for (slot, (name, cell)) in row.iter().enumerate() {
            *record.slot_mut(slot) = self.value(cell).map_err(|fault| format!("column {name:?}: {fault}"))?;
        }
        Ok(Value::object(record))
    }

    fn value(&self, cell: &Cell) -> Result<Value, Fault> {
        Ok(match cell {
            Cell::Null => Value::Null,
            Cell::Bool(value) => Value::Bool(*value),
            Cell::Int(number) => Value::Int(*number),
            Cell::Float(number) => Value::float(*number)?,
            // Text keeps every one of over 38 digits.
            Cell::Decimal(digits) => {
                Decimal::parse(digits).map_or_else(|| Value::string(digits), Value::Decimal)
            }
            Cell::Json(text) if self.parses_json => json::parse(text)?,
            Cell::Text(text) | Cell::Json(text) => Value::string(text),
            Cell::Timestamp(time) => Value::Timestamp(*time),
            Cell::Bytes(bytes) => Value::string(Cell::base64(bytes)),
            Cell::List(items) => {
                Value::list(items.iter().map(|item| self.value(item)).collect::<Result<Vec<_>, _>>()?)
            }
            Cell::Unchanged => Value::string(UNCHANGED),
            other => return Err(format!("{other:?} has no form in a record")),
        })
    }
}
