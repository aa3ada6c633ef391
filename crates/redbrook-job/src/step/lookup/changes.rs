//! A table that is given as change events, in Debezium's schema.

use redbrook_sql::problem::Problem;
use redbrook_sql::schema::{Rest, Schema, Type};
use redbrook_sql::value::{Fault, Record, Value};
use smol_str::SmolStr;

use super::Update;
use crate::step::pairing::Keys;

pub(super) static FIELDS: [SmolStr; 3] =
    [SmolStr::new_inline("op"), SmolStr::new_inline("before"), SmolStr::new_inline("after")];

/// What is known of the rows, given what is known of the events.
pub(super) fn row_schema(events: &Schema) -> Result<Schema, Problem> {
    let field = |name| {
        events.field(name).map_err(|_| {
            Problem::new(format!("the table has `changes: true`, and its records have no `{name}`"))
                .help("change events have `op`, `before` and `after`; keep them through the table's steps")
        })
    };
    let row = |name| match field(name)? {
        Type::Object(schema) => Ok((*schema).clone()),
        open if open.is_open() => Ok(Schema::new(Rest::Json)),
        other => Err(other.is_not("a row", "object")),
    };
    field("op")?;
    row("before")?;
    row("after")
}

/// What an event does to the table. An update that changes a row's key also deletes the old one.
pub(super) fn updates(event: &Record, keys: &Keys) -> Result<impl Iterator<Item = Update> + use<>, Fault> {
    let key_of = |name| match event.get(name) {
        Value::Object(row) => keys.key(row),
        Value::Null if name == "before" => Ok(None),
        other => Err(format!("field `{name}`: {}", other.is_not("a row"))),
    };
    let (old, new) = match event.get("op") {
        Value::String(op) if op == "r" || op == "c" => (None, key_of("after")?),
        Value::String(op) if op == "u" => (key_of("before")?, key_of("after")?),
        Value::String(op) if op == "d" => {
            let unknown = "this delete does not say which row, as `before` lacks the fields in `match`; match on \
                           the primary key, or have the database log whole rows";
            (Some(key_of("before")?.ok_or(unknown)?), None)
        }
        Value::String(op) if op == "t" => {
            return Err("a lookup cannot follow a truncate, and keeps its rows; delete rows instead".into());
        }
        other => return Err(format!("field `op`: expected r, c, u or d, found {}", other.describe())),
    };
    let delete = old.filter(|old| Some(old) != new.as_ref()).map(|old| (old, None));
    Ok(delete.into_iter().chain(new.map(|new| (new, Some(event.get("after").clone())))))
}
