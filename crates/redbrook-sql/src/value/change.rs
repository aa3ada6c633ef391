//! Change events, in Debezium's shape.

use std::sync::Arc;

use super::{Fault, Record, Value};

/// What an event says has happened to a table. An old row may have no more than its key, or be missing.
#[derive(Clone, Copy, Debug)]
pub enum ChangeEvent<'a> {
    /// A new row, or one that a snapshot has read.
    Insert(&'a Arc<Record>),
    Update {
        before: Option<&'a Arc<Record>>,
        after: &'a Arc<Record>,
    },
    Delete(Option<&'a Arc<Record>>),
    Truncate,
}

impl<'a> ChangeEvent<'a> {
    #[inline]
    pub fn of(event: &'a Record) -> Result<Self, Fault> {
        let row = |name| match event.get(name) {
            Value::Object(row) => Ok(row),
            other => Err(other),
        };
        let after = || row("after").map_err(|other| format!("field `after`: {}", other.is_not("a row")));
        match event.get("op") {
            Value::String(op) if op == "r" || op == "c" => after().map(Self::Insert),
            Value::String(op) if op == "u" => {
                Ok(Self::Update { before: row("before").ok(), after: after()? })
            }
            Value::String(op) if op == "d" => match row("before") {
                Ok(before) => Ok(Self::Delete(Some(before))),
                Err(Value::Null) => Ok(Self::Delete(None)),
                Err(other) => Err(format!("field `before`: {}", other.is_not("a row"))),
            },
            Value::String(op) if op == "t" => Ok(Self::Truncate),
            other => Err(format!("field `op`: expected r, c, u, d or t, found {}", other.describe())),
        }
    }

    /// The row that it takes away, and the row that it leaves.
    #[inline]
    pub fn rows(self) -> (Option<&'a Record>, Option<&'a Record>) {
        let (before, after) = match self {
            Self::Insert(after) => (None, Some(after)),
            Self::Update { before, after } => (before, Some(after)),
            Self::Delete(before) => (before, None),
            Self::Truncate => (None, None),
        };
        (before.map(Arc::as_ref), after.map(Arc::as_ref))
    }
}
