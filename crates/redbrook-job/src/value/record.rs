//! Records: what flows through a job file's steps.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use smallvec::SmallVec;
use smol_str::SmolStr;

use super::Value;

/// A record with no more fields than this needs no allocation.
const INLINE_FIELDS: usize = 5;

static NULL: Value = Value::Null;

/// Named values, in order. No name occurs twice.
///
/// Each record carries its own names, so one that was stored by an earlier version of a job, or that
/// came from JSON of another shape, is read correctly by any [`Field`].
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Record(SmallVec<[(SmolStr, Value); INLINE_FIELDS]>);

impl Record {
    pub(crate) fn with_capacity(fields: usize) -> Self {
        Self(SmallVec::with_capacity(fields))
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &(SmolStr, Value)> {
        self.0.iter()
    }

    /// The named field, found by a search. A missing field is null.
    pub(crate) fn get(&self, name: &str) -> &Value {
        self.position(name).map_or(&NULL, |slot| &self.0[slot].1)
    }

    /// Adds a field that the caller knows is not there yet.
    #[inline]
    pub(crate) fn push(&mut self, name: SmolStr, value: Value) {
        self.0.push((name, value));
    }

    /// Replaces the named field where it stands, or adds it at the end.
    pub(crate) fn set(&mut self, name: SmolStr, value: Value) {
        match self.position(&name) {
            Some(slot) => self.0[slot].1 = value,
            None => self.push(name, value),
        }
    }

    #[inline]
    pub(crate) fn slot_mut(&mut self, slot: usize) -> &mut Value {
        &mut self.0[slot].1
    }

    /// Restores the rule of unique names after unchecked pushes: the last value wins, in the first place.
    pub(crate) fn merge_repeated_names(&mut self) {
        const FEW: usize = 16;
        let repeats = |(slot, (name, _)): (usize, &(SmolStr, _))| self.0[..slot].iter().any(|f| f.0 == *name);
        if self.len() <= FEW && !self.iter().enumerate().any(repeats) {
            return;
        }
        let mut slots = foldhash::HashMap::with_capacity_and_hasher(self.len(), Default::default());
        for (name, value) in std::mem::replace(&mut self.0, SmallVec::with_capacity(slots.capacity())) {
            match *slots.entry(name.clone()).or_insert(self.len()) {
                slot if slot < self.len() => self.0[slot].1 = value,
                _ => self.push(name, value),
            }
        }
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.0.iter().position(|(own, _)| own == name)
    }
}

impl FromIterator<(SmolStr, Value)> for Record {
    fn from_iter<I: IntoIterator<Item = (SmolStr, Value)>>(fields: I) -> Self {
        let mut record = Self(fields.into_iter().collect());
        record.merge_repeated_names();
        record
    }
}

/// Reads one field of many records by its slot.
///
/// The first record fixes the slot. Each later read only confirms the name there, and searches again
/// if the record has another shape.
#[derive(Debug)]
pub(crate) struct Field {
    name: SmolStr,
    slot: AtomicUsize,
}

impl Field {
    pub(crate) fn new(name: impl Into<SmolStr>) -> Self {
        Self { name: name.into(), slot: AtomicUsize::new(0) }
    }

    pub(crate) fn name(&self) -> &SmolStr {
        &self.name
    }

    /// The field's value. A missing field is null.
    #[inline(always)]
    pub(crate) fn get<'a>(&self, record: &'a Record) -> &'a Value {
        match record.0.get(self.slot.load(Relaxed)) {
            Some((name, value)) if *name == self.name => value,
            _ => self.search(record),
        }
    }

    #[cold]
    fn search<'a>(&self, record: &'a Record) -> &'a Value {
        let Some(slot) = record.position(&self.name) else { return &NULL };
        self.slot.store(slot, Relaxed);
        &record.0[slot].1
    }
}

#[cfg(test)]
mod tests {
    use super::super::strategies::record;
    use super::*;

    #[test]
    fn a_field_follows_its_name_through_records_of_different_shapes() {
        let field = Field::new("b");
        for (json, expected) in [
            (r#"{"a":1,"b":2}"#, Value::Int(2)),
            (r#"{"b":3,"a":4}"#, Value::Int(3)),
            (r#"{"c":5}"#, Value::Null),
            (r#"{"x":0,"y":0,"b":6}"#, Value::Int(6)),
        ] {
            assert_eq!(*field.get(&record(json)), expected);
        }
    }

    #[test]
    fn the_last_of_a_repeated_name_wins_in_small_and_large_records() {
        for width in [2, 100] {
            let fields = (0..2 * width).map(|i| (format!("f{}", i % width).into(), Value::Int(i)));
            let expected: Vec<_> =
                (0..width).map(|i| (format!("f{i}").into(), Value::Int(width + i))).collect();
            assert_eq!(Record::from_iter(fields).0.to_vec(), expected);
        }
    }
}
