//! The fields that choose a message's partition or route.

use redbrook_sql::value::{Key, Record, Value};
use smol_str::SmolStr;

use super::Input;
use crate::yaml::Spanned;

#[derive(Clone)]
pub(super) struct By {
    pub(super) names: Vec<SmolStr>,
    /// Whether the messages are the change events of a result. The fields are then those of their rows.
    is_of_events: bool,
}

impl By {
    pub(super) fn new(names: Vec<Spanned<SmolStr>>, input: Input<'_>) -> Self {
        Self {
            names: names.into_iter().map(Spanned::into_inner).collect(),
            is_of_events: input.changing.is_some(),
        }
    }

    pub(super) fn values<'a>(&'a self, record: &'a Record) -> impl Iterator<Item = &'a Value> {
        let row = match self.is_of_events.then(|| (record.get("after"), record.get("before"))) {
            Some((Value::Object(row), _) | (_, Value::Object(row))) => row,
            _ => record,
        };
        self.names.iter().map(|name| row.get(name))
    }

    pub(super) fn key(&self, record: &Record) -> SmolStr {
        key_text(self.values(record))
    }
}

/// One field gives its bare text, so that a record goes where any other producer would put that key.
pub(super) fn key_text<'a>(values: impl Iterator<Item = &'a Value>) -> SmolStr {
    match Key::from_iter(values).parts() {
        [Value::Null] => SmolStr::default(),
        [only] => only.to_text(),
        parts => Value::list(parts.iter().cloned()).to_text(),
    }
}
