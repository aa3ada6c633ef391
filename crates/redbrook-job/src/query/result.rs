//! A query's rows, and the table that their changes leave.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::{fmt, iter};

use redbrook_core::{Error, Result};
use redbrook_flow::Weighted;
use redbrook_sql::query::SortField;
use redbrook_sql::value::{Value, excerpt};
use serde::Deserialize;

/// A row of a query's result. Rows compare by the query's outermost `order by`, and then by their JSON.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    order: Box<[SortValue]>,
    json: Box<str>,
}

impl Row {
    pub(super) fn new<'a>(json: &str, order: impl Iterator<Item = (Value, &'a SortField)>) -> Self {
        let order = order.map(|(value, by)| SortValue {
            value,
            is_descending: by.is_descending,
            nulls_first: by.nulls_first,
        });
        Self { order: order.collect(), json: json.into() }
    }

    /// The JSON object that a sink would write for it.
    pub fn json(&self) -> &str {
        &self.json
    }

    /// Reads that JSON as a struct or a map.
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        serde_json::from_str(&self.json).map_err(|error| {
            let (row, wanted) = (excerpt(&self.json), std::any::type_name::<T>());
            Error::failed(format!("the row {row} cannot be read as {wanted}: {error}"))
        })
    }
}

impl fmt::Debug for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.json)
    }
}

#[derive(Clone)]
struct SortValue {
    value: Value,
    is_descending: bool,
    nulls_first: bool,
}

impl Ord for SortValue {
    fn cmp(&self, other: &Self) -> Ordering {
        let (own, others) = (&self.value, &other.value);
        let (order, is_reversed) = if own.is_null() || others.is_null() {
            (own.is_null().cmp(&others.is_null()), self.nulls_first)
        } else {
            // `1` and `1.0` tie, so that the next value decides.
            (own.compare(others).unwrap_or_else(|_| own.total_cmp(others)), self.is_descending)
        };
        if is_reversed { order.reverse() } else { order }
    }
}

impl PartialOrd for SortValue {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for SortValue {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for SortValue {}

/// The rows that a query's changes leave, in the query's order.
#[derive(Clone, Debug, Default)]
pub struct ResultSet {
    copies: BTreeMap<Row, i64>,
    len: i64,
}

impl ResultSet {
    /// One with no rows.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds rows, and takes rows back.
    pub fn apply(&mut self, changes: impl IntoIterator<Item = Weighted<Row>>) {
        for Weighted { row, weight } in changes {
            self.len += weight;
            match self.copies.entry(row) {
                Entry::Vacant(entry) => _ = entry.insert(weight),
                Entry::Occupied(entry) if *entry.get() == -weight => _ = entry.remove(),
                Entry::Occupied(mut entry) => *entry.get_mut() += weight,
            }
        }
    }

    /// Each row, as often as the result has it.
    pub fn iter(&self) -> impl Iterator<Item = &Row> + Clone {
        self.copies.iter().flat_map(|(row, &copies)| iter::repeat_n(row, copies.try_into().unwrap_or(0)))
    }

    /// How many rows it has.
    pub fn len(&self) -> usize {
        self.len.try_into().unwrap_or(0)
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}
