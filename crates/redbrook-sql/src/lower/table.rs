//! The rows that change events leave.

use std::sync::LazyLock;

use redbrook_flow::TableWriter;
use smol_str::SmolStr;

use super::{Carried, Id, Rows, unless_retracted};
use crate::decode::change::{FAULT, OP, is_unchanged};
use crate::value::{ChangeEvent, Fault, Field, Key, Packer, Record, Row, Value};

pub(super) fn lower(key: &[SmolStr], Carried { rows, packer }: Carried, id: Id) -> Rows {
    let events =
        Events { key: key.iter().cloned().map(Field::new).collect(), fault: Field::new(FAULT), packer };
    let any_key = |number: u16| Key::of_one(Value::Int(number.into()));
    let changes = rows.appends().into_rows(move |event, table| events.apply(event, table), complete, any_key);
    Rows::Changes(id.name_cumulative(changes).netted().try_flat_map(|change| {
        unless_retracted(change.weight, known(&change.row)).map(|row| row.map(|row| change.with(row)))
    }))
}

/// Applies what [`decode::change`](crate::decode::change) has read.
struct Events {
    key: Vec<Field>,
    fault: Field,
    packer: Packer,
}

impl Events {
    /// A row that is rejected still takes the place of the one before it, which is out of date.
    #[inline]
    fn apply(&self, event: &Record, table: &mut TableWriter<Key, Row>) -> Result<(), Fault> {
        let fault =
            if let Value::String(fault) = self.fault.get(event) { Some(fault.to_string()) } else { None };
        let (before, after) = match ChangeEvent::of(event) {
            Ok(ChangeEvent::Truncate) => {
                table.truncate();
                return Ok(());
            }
            Ok(change) => change.rows(),
            Err(_) if event.get(OP).is_null() => return Ok(()),
            Err(unknown) => {
                // An update whose new key cannot be read.
                if let Value::Object(before) = event.get("before")
                    && fault.is_some()
                    && *event.get(OP) == Value::string("u")
                {
                    self.key_of(before).into_iter().for_each(|old| table.delete(old));
                }
                return Err(fault.unwrap_or(unknown));
            }
        };
        let [old, new] = [before, after].map(|row| self.key_of(row?));
        let says_which = old.is_some();
        old.filter(|old| Some(old) != new.as_ref()).into_iter().for_each(|old| table.delete(old));
        match (after, new) {
            (Some(row), Some(key)) => match fault.map_or_else(|| self.packer.pack(row), Err) {
                Ok(packed) if row.iter().any(|(_, value)| is_unchanged(value)) => table.patch(key, packed),
                Ok(packed) => table.set(key, packed),
                Err(fault) => {
                    table.delete(key);
                    return Err(fault);
                }
            },
            (Some(row), None) => return Err(fault.unwrap_or_else(|| self.lacks_key("after", Some(row)))),
            (None, _) if !says_which => return Err(fault.unwrap_or_else(|| self.lacks_key("before", before))),
            (None, _) => {}
        }
        Ok(())
    }

    /// It is `None` if any part of it is null.
    #[inline]
    fn key_of(&self, row: &Record) -> Option<Key> {
        let parts = self.key.iter().map(|field| field.get(row));
        parts.clone().all(|part| !part.is_null()).then(|| match &self.key[..] {
            [only] => Key::of(only.get(row)),
            _ => parts.collect(),
        })
    }

    #[cold]
    fn lacks_key(&self, name: &str, row: Option<&Record>) -> Fault {
        let missing = self.key.iter().find(|field| row.is_none_or(|row| field.get(row).is_null()));
        format!(
            "it does not say which row, as `{name}` has no `{}`; the source's `key` must be the table's primary key, or its \
             replica identity",
            missing.map_or("", |field| field.name())
        )
    }
}

/// Gives a new row the old one's values for those that the database did not log.
fn complete(old: &Row, new: Row) -> Row {
    static PACKER: LazyLock<Packer> = LazyLock::new(Packer::whole);
    let completed = || {
        let (old, mut row) = (old.unpack()?, new.unpack()?);
        for (name, value) in old.iter() {
            if is_unchanged(row.get(name)) {
                row.set(name.clone(), value.clone());
            }
        }
        PACKER.pack(&row)
    };
    completed().unwrap_or(new)
}

/// Rejects a row that could not be completed.
#[inline]
fn known(row: &Row) -> Result<Record, Fault> {
    let record = row.unpack()?;
    if let Some((name, _)) = record.iter().find(|(_, value)| is_unchanged(value)) {
        return Err(format!(
            "the database did not log `{name}`, and the table has no earlier row with this key to take it from; have \
             it log whole rows (REPLICA IDENTITY FULL)"
        ));
    }
    Ok(record)
}
