//! A value with its place among the others of its group.

use std::cmp::Ordering;

use redbrook_flow::Stamp;
use serde::{Deserialize, Serialize};

use crate::value::{SortKey, Value};

/// Members go by their places, and then by their values. Only those that are spelt alike are equal, so no result
/// depends on which of two came first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Member(pub Option<Box<Place>>, pub Value);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Place {
    By(SortKey),
    At(Stamp),
}

impl Member {
    pub(super) fn value(&self) -> &Value {
        &self.1
    }

    /// About how many bytes it has.
    pub(super) fn size(&self) -> usize {
        let place = match self.0.as_deref() {
            None => 0,
            Some(Place::By(key)) => key.values().map(size_of_value).sum(),
            Some(Place::At(_)) => VALUE_BYTES,
        };
        place + size_of_value(&self.1)
    }
}

/// What any value is taken to need, beside its text.
pub(super) const VALUE_BYTES: usize = 16;

/// About how many bytes a value has.
#[inline]
pub(super) fn size_of_value(value: &Value) -> usize {
    let contents = match value {
        Value::String(text) => text.len(),
        Value::List(items) => items.iter().map(size_of_value).sum(),
        Value::Object(fields) => fields.iter().map(|(name, value)| name.len() + size_of_value(value)).sum(),
        _ => 0,
    };
    VALUE_BYTES + contents
}

impl Ord for Member {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.cmp(&other.0).then_with(|| self.1.strict_cmp(&other.1))
    }
}

impl PartialOrd for Member {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Member {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Member {}
