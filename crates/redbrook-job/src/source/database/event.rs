//! A database's change as a record.

use std::sync::{Arc, Mutex, PoisonError};

use redbrook_connectors::database::{Cell, Change, Op, Provenance, Row};
use redbrook_core::edit::UNCHANGED;
use smol_str::SmolStr;

use crate::shape::{Rest, Shape, Type};
use crate::value::{Decimal, Fault, Record, Value, json};

pub(super) fn shape() -> Shape {
    let (mut shape, object) = (Shape::of_changes(), Type::Object(Shape::new(Rest::Json).into()));
    shape.set(&"op".into(), Type::String);
    ["before", "after", "source"].iter().for_each(|&name| shape.set(&name.into(), object.clone()));
    shape.set(&"ts_ms".into(), Type::Int);
    shape
}

#[derive(Default)]
pub(super) struct Events {
    parses_json: bool,
    /// Changes in a row mostly share their `source`.
    last_source: Mutex<(Arc<Provenance>, Value)>,
}

impl Events {
    pub(super) fn new(parses_json: bool) -> Self {
        Self { parses_json, ..Self::default() }
    }

    pub(super) fn record(&self, change: &Change) -> Result<Record, Fault> {
        let op = match change.op {
            Op::Read => "r",
            Op::Create => "c",
            Op::Update => "u",
            Op::Delete => "d",
            Op::Truncate => "t",
        };
        let mut record = Record::default();
        record.push(SmolStr::new_inline("op"), Value::string(op));
        record.push(SmolStr::new_inline("before"), self.row(change.before.as_ref())?);
        record.push(SmolStr::new_inline("after"), self.row(change.after.as_ref())?);
        record.push(SmolStr::new_inline("source"), self.source(&change.source)?);
        record.push(SmolStr::new_inline("ts_ms"), Value::Int(change.ts_ms));
        Ok(record)
    }

    fn source(&self, source: &Arc<Provenance>) -> Result<Value, Fault> {
        let mut last = self.last_source.lock().unwrap_or_else(PoisonError::into_inner);
        if !Arc::ptr_eq(&last.0, source) {
            let text = serde_json::to_string(source).map_err(|error| error.to_string())?;
            *last = (source.clone(), json::parse(&text)?);
        }
        Ok(last.1.clone())
    }

    fn row(&self, row: Option<&Row>) -> Result<Value, Fault> {
        let Some(row) = row else { return Ok(Value::Null) };
        let mut record = Record::with_capacity(row.iter().len());
        for (name, cell) in row.iter() {
            record.push(name.into(), self.value(cell).map_err(|fault| format!("column {name:?}: {fault}"))?);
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
