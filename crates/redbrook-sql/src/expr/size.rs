//! The limit on what an expression may build, so that one record cannot exhaust memory.
//!
//! Lists and objects share their parts, so a value that takes little memory can be vast once it is written or compared.
//! Each part therefore counts as often as it occurs, and counting stops at the limit.

use std::cell::Cell;

use crate::value::{Fault, Record, Value};

const MAX_BYTES: usize = 16 << 20;
/// What each item or field counts, beside its text.
const ITEM_BYTES: usize = 8;
/// Writing, comparing and dropping a value all recurse.
const MAX_DEPTH: usize = 100;

/// Refuses to build something of so many bytes, if that is too many.
pub(crate) fn check_size(bytes: usize) -> Result<(), Fault> {
    if bytes > MAX_BYTES { Err("the result would be longer than 16 MiB".into()) } else { Ok(()) }
}

/// Like [`check_size`], for a list of so many numbers.
pub(super) fn check_length(items: usize) -> Result<(), Fault> {
    check_size(items.saturating_mul(ITEM_BYTES))
}

pub(super) fn bounded_text(text: impl AsRef<str>) -> Result<Value, Fault> {
    check_size(text.as_ref().len()).map(|()| Value::string(text))
}

/// It takes no more of `items` once they are over the limit.
pub(crate) fn bounded_list(items: impl IntoIterator<Item = Value>) -> Result<Value, Fault> {
    try_bounded_list(items.into_iter().map(Ok))
}

pub(super) fn try_bounded_list(items: impl Iterator<Item = Result<Value, Fault>>) -> Result<Value, Fault> {
    let mut bytes = 0;
    let mut list = Vec::with_capacity(items.size_hint().0.min(MAX_BYTES / ITEM_BYTES));
    for item in items {
        let item = item?;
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

/// What a lambda has gone through for one list, with the lambdas inside it. A lambda that scans a list for each item of
/// another builds nothing large, and could still run for hours.
pub(super) struct Work;

thread_local!(static WORK_BYTES: Cell<usize> = const { Cell::new(0) });

impl Work {
    const MAX_BYTES: usize = 1 << 30;
    const CALL_BYTES: usize = 64;

    pub(super) fn start() {
        WORK_BYTES.set(0);
    }

    pub(super) fn add_call() -> Result<(), Fault> {
        Self::add_bytes(Self::CALL_BYTES)
    }

    pub(super) fn add(value: &Value) -> Result<(), Fault> {
        Self::add_bytes(match value {
            Value::String(text) => text.len(),
            Value::List(items) => items.len() * ITEM_BYTES,
            Value::Object(fields) => fields.len() * ITEM_BYTES,
            _ => 0,
        })
    }

    fn add_bytes(bytes: usize) -> Result<(), Fault> {
        WORK_BYTES.set(WORK_BYTES.get().saturating_add(bytes));
        if WORK_BYTES.get() > Self::MAX_BYTES {
            return Err(
                "the lambda would go through more than 1 GiB of values; compute what is the same for \
                every item before it, as a field"
                    .into(),
            );
        }
        Ok(())
    }
}
