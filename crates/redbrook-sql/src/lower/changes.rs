//! A table that is given as change events, in Debezium's shape.

use super::match_key::MatchKey;
use crate::plan::Keys;
use crate::value::{Fault, Packer, Record, Row, Value};

/// A key, and its row unless that is deleted.
type Update = (MatchKey, Option<Row>);

/// What an event does to the table. An update that changes a row's key also deletes the old one.
pub(super) fn updates(
    event: &Record,
    keys: &Keys,
    packer: &Packer,
) -> Result<impl Iterator<Item = Update> + use<>, Fault> {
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
    let upsert = match (new, event.get("after")) {
        (Some(new), Value::Object(row)) => Some((new, Some(packer.pack(row)?))),
        _ => None,
    };
    Ok(delete.into_iter().chain(upsert))
}
