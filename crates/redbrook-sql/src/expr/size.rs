//! The limit on what an expression may build, so that one record cannot exhaust memory.
//!
//! Lists and objects share their parts, so a value that takes little memory can be vast once it is written or compared.
//! Each part therefore counts as often as it occurs, and counting stops at the limit.

use crate::value::{Fault, Record, Value};

const MAX_BYTES: usize = 16 << 20;
/// What each item or field counts, beside its text.
const ITEM_BYTES: usize = 8;
/// Writing, comparing and dropping a value all recurse.
const MAX_DEPTH: usize = 100;

/// Refuses to build something of so many bytes, if that is too many.
pub(super) fn check_size(bytes: usize) -> Result<(), Fault> {
    if bytes > MAX_BYTES { Err("the result would be longer than 16 MiB".into()) } else { Ok(()) }
}

pub(super) fn bounded_text(text: impl AsRef<str>) -> Result<Value, Fault> {
    check_size(text.as_ref().len()).map(|()| Value::string(text))
}

/// It takes no more of `items` once they are over the limit.
pub(super) fn bounded_list(items: impl IntoIterator<Item = Value>) -> Result<Value, Fault> {
    let (items, mut bytes) = (items.into_iter(), 0);
    let mut list = Vec::with_capacity(items.size_hint().0.min(MAX_BYTES / ITEM_BYTES));
    for item in items {
        count(&item, 1, &mut bytes)?;
        list.push(item);
    }
    Ok(Value::List(list.into()))
}

pub(super) fn bounded_object(fields: Record) -> Result<Value, Fault> {
    let object = Value::object(fields);
    count(&object, 0, &mut 0).map(|()| object)
}

/// Adds the size of a value that lies within `depth` others.
fn count(value: &Value, depth: usize, bytes: &mut usize) -> Result<(), Fault> {
    *bytes += ITEM_BYTES;
    match value {
        Value::String(text) => *bytes += text.len(),
        Value::List(_) | Value::Object(_) if depth == MAX_DEPTH => {
            return Err(format!("the result would be nested more than {MAX_DEPTH} levels deep"));
        }
        Value::List(items) => items.iter().try_for_each(|item| count(item, depth + 1, bytes))?,
        Value::Object(fields) => fields.iter().try_for_each(|(name, value)| {
            *bytes += name.len();
            count(value, depth + 1, bytes)
        })?,
        _ => {}
    }
    check_size(*bytes)
}
