//! Records: what flows through a job file's steps.

use std::fmt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use redbrook_flow::{Layout, Names};
use smallvec::SmallVec;
use smol_str::SmolStr;

use super::{Fault, Value, spelling};

/// A record with shared names and no more fields than this needs no allocation.
const INLINE_FIELDS: usize = 5;

static NULL: Value = Value::Null;

/// Named values, in order. No name occurs twice.
///
/// Each record knows its names, so one that was stored by an earlier version of a job, or that came from JSON of
/// another schema, is read correctly by any [`Field`].
#[derive(Clone)]
pub struct Record(Fields);

#[derive(Clone)]
enum Fields {
    Laid(&'static Layout, SmallVec<[Value; INLINE_FIELDS]>),
    Own(Vec<(SmolStr, Value)>),
}

impl Record {
    #[inline]
    pub fn with_capacity(fields: usize) -> Self {
        Self(Fields::Own(Vec::with_capacity(fields)))
    }

    /// A record to fill in through [`slot_mut`](Self::slot_mut).
    #[inline(always)]
    pub fn of_nulls(names: &Names) -> Self {
        Self(match names {
            Names::Shared(layout) if layout.names().len() <= INLINE_FIELDS => Fields::Laid(
                layout,
                SmallVec::from_buf_and_len([const { Value::Null }; _], layout.names().len()),
            ),
            Names::Shared(layout) => {
                Fields::Laid(layout, layout.names().iter().map(|_| Value::Null).collect())
            }
            Names::Own(names) => Fields::Own(names.iter().map(|name| (name.clone(), Value::Null)).collect()),
        })
    }

    /// A record of the first so many `values`. Names that are left over get null.
    #[inline(always)]
    pub fn of(names: &Names, values: impl IntoIterator<Item = Value>) -> Self {
        let mut record = Self::of_nulls(names);
        (0..record.len()).zip(values).for_each(|(slot, value)| *record.slot_mut(slot) = value);
        record
    }

    /// Like [`of`](Self::of), for values that can fail.
    #[inline]
    pub fn try_of(names: &Names, values: impl Iterator<Item = Result<Value, Fault>>) -> Result<Self, Fault> {
        let mut record = Self::of_nulls(names);
        (0..record.len())
            .zip(values)
            .try_for_each(|(slot, value)| value.map(|it| *record.slot_mut(slot) = it))?;
        Ok(record)
    }

    /// Whether it is known at a glance to have exactly these names.
    #[inline]
    pub fn shares(&self, names: &Names) -> bool {
        matches!((&self.0, names), (Fields::Laid(own, _), Names::Shared(layout)) if std::ptr::eq(*own, *layout))
    }

    #[inline]
    pub fn len(&self) -> usize {
        match &self.0 {
            Fields::Laid(_, values) => values.len(),
            Fields::Own(fields) => fields.len(),
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (&SmolStr, &Value)> {
        (0..).map_while(|slot| self.at(slot))
    }

    /// Its names, if they are shared.
    #[inline]
    pub(super) fn layout(&self) -> Option<&'static Layout> {
        if let Fields::Laid(layout, _) = self.0 { Some(layout) } else { None }
    }

    /// Its values, if its names are shared.
    #[inline]
    pub(super) fn laid_out_mut(&mut self) -> &mut [Value] {
        if let Fields::Laid(_, values) = &mut self.0 { values } else { &mut [] }
    }

    /// The named field, found by a search. A missing field is null.
    #[inline]
    pub fn get(&self, name: &str) -> &Value {
        self.iter().find(|(own, _)| *own == name).map_or(&NULL, |(_, value)| value)
    }

    /// Gives a field a name that the caller knows is not there yet.
    pub fn rename(&mut self, name: &str, new_name: &SmolStr) {
        if let Some(slot) = self.position(name) {
            self.own()[slot].0 = new_name.clone();
        }
    }

    /// Adds a field that the caller knows is not there yet.
    #[inline]
    pub fn push(&mut self, name: SmolStr, value: Value) {
        self.own().push((name, value));
    }

    /// Replaces the named field where it stands, or adds it at the end.
    #[inline]
    pub fn set(&mut self, name: SmolStr, value: Value) {
        match self.position(&name) {
            Some(slot) => *self.slot_mut(slot) = value,
            None => self.push(name, value),
        }
    }

    #[inline(always)]
    pub fn slot_mut(&mut self, slot: usize) -> &mut Value {
        match &mut self.0 {
            Fields::Laid(_, values) => &mut values[slot],
            Fields::Own(fields) => &mut fields[slot].1,
        }
    }

    /// Restores the rule of unique names after unchecked pushes: the last value wins, in the first place.
    pub fn merge_repeated_names(&mut self) {
        const FEW: usize = 16;
        let Fields::Own(fields) = &mut self.0 else { return };
        let repeats = |(slot, (name, _)): (usize, &(SmolStr, _))| fields[..slot].iter().any(|f| f.0 == *name);
        if fields.len() <= FEW && !fields.iter().enumerate().any(repeats) {
            return;
        }
        let mut slots = foldhash::HashMap::with_capacity_and_hasher(fields.len(), Default::default());
        for (name, value) in std::mem::replace(fields, Vec::with_capacity(slots.capacity())) {
            match *slots.entry(name.clone()).or_insert(fields.len()) {
                slot if slot < fields.len() => fields[slot].1 = value,
                _ => fields.push((name, value)),
            }
        }
    }

    #[inline]
    fn at(&self, slot: usize) -> Option<(&SmolStr, &Value)> {
        match &self.0 {
            Fields::Laid(layout, values) => layout.names().get(slot).zip(values.get(slot)),
            Fields::Own(fields) => fields.get(slot).map(|(name, value)| (name, value)),
        }
    }

    #[inline]
    fn own(&mut self) -> &mut Vec<(SmolStr, Value)> {
        if let Fields::Laid(layout, values) = &mut self.0 {
            // It is about to gain a field, and seldom just one.
            let mut fields = Vec::with_capacity(values.len() + 3);
            fields.extend(layout.names().iter().cloned().zip(values.drain(..)));
            self.0 = Fields::Own(fields);
        }
        let Fields::Own(fields) = &mut self.0 else {
            unreachable!("it has just been given names of its own")
        };
        fields
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.iter().position(|(own, _)| own == name)
    }
}

impl Default for Record {
    fn default() -> Self {
        Self(Fields::Own(Vec::new()))
    }
}

impl PartialEq for Record {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl FromIterator<(SmolStr, Value)> for Record {
    fn from_iter<I: IntoIterator<Item = (SmolStr, Value)>>(fields: I) -> Self {
        let mut record = Self(Fields::Own(fields.into_iter().collect()));
        record.merge_repeated_names();
        record
    }
}

/// Reads one field of many records by its slot.
///
/// The first record fixes the slot. Each later read only confirms the layout or the name there, and searches again
/// if the record has another schema.
#[derive(Debug)]
pub struct Field {
    name: SmolStr,
    /// The number of the layout in which it was last found, or 0, and below that its slot.
    found: AtomicU64,
}

impl Field {
    pub fn new(name: impl Into<SmolStr>) -> Self {
        Self { name: name.into(), found: AtomicU64::new(0) }
    }

    pub fn name(&self) -> &SmolStr {
        &self.name
    }

    /// The field's value. A missing field is null.
    #[inline(always)]
    pub fn get<'a>(&self, record: &'a Record) -> &'a Value {
        let found = self.found.load(Relaxed);
        let slot = found as u32 as usize;
        match &record.0 {
            Fields::Laid(layout, values) if u64::from(layout.number()) == found >> 32 => &values[slot],
            Fields::Own(fields) if fields.get(slot).is_some_and(|(name, _)| *name == self.name) => {
                &fields[slot].1
            }
            _ => self.search(record),
        }
    }

    /// Like [`get`](Self::get), but where the name is absent it is also looked for in another letter case.
    #[inline]
    pub fn get_in_any_case<'a>(&self, record: &'a Record) -> Result<&'a Value, Fault> {
        let value = self.get(record);
        if !value.is_null() {
            return Ok(value);
        }
        let slot = spelling::stand_in(&self.name, record.iter().map(|(name, _)| name.as_str()))?;
        Ok(slot.and_then(|slot| record.at(slot)).map_or(value, |(_, value)| value))
    }

    /// The field's slot in the records of a layout.
    #[inline]
    pub(super) fn slot_in(&self, layout: &Layout) -> Option<usize> {
        let found = self.found.load(Relaxed);
        if u64::from(layout.number()) == found >> 32 {
            return Some(found as u32 as usize);
        }
        let slot = layout.names().iter().position(|name| *name == self.name)?;
        self.found.store(u64::from(layout.number()) << 32 | slot as u64, Relaxed);
        Some(slot)
    }

    #[cold]
    fn search<'a>(&self, record: &'a Record) -> &'a Value {
        let Some(slot) = record.position(&self.name) else { return &NULL };
        let layout = if let Fields::Laid(layout, _) = record.0 { layout.number() } else { 0 };
        self.found.store(u64::from(layout) << 32 | slot as u64, Relaxed);
        record.at(slot).map_or(&NULL, |(_, value)| value)
    }
}

/// Sets one field of many records, which go on sharing their names.
#[derive(Debug)]
pub struct FieldWriter {
    name: SmolStr,
    /// For the first layouts that it meets. Records of any other get names of their own.
    known: [OnceLock<Transition>; 4],
}

/// What setting a field makes of a layout.
#[derive(Debug)]
struct Transition {
    from: &'static Layout,
    to: Names,
    slot: usize,
}

impl FieldWriter {
    pub fn new(name: SmolStr) -> Self {
        Self { name, known: Default::default() }
    }

    /// Like [`Record::set`].
    #[inline]
    pub fn set(&self, record: &mut Record, value: Value) {
        if let Fields::Laid(layout, values) = &mut record.0
            && let Some(Transition { to: Names::Shared(to), slot, .. }) = self.transition(layout)
        {
            *layout = to;
            match values.get_mut(*slot) {
                Some(place) => *place = value,
                None => values.push(value),
            }
        } else {
            record.set(self.name.clone(), value);
        }
    }

    #[inline]
    fn transition(&self, from: &'static Layout) -> Option<&Transition> {
        let learn = || {
            let slot = from.names().iter().position(|name| *name == self.name);
            let names = from.names().iter().chain(slot.is_none().then_some(&self.name));
            Transition { from, to: Names::new(names.cloned()), slot: slot.unwrap_or(from.names().len()) }
        };
        self.known.iter().map(|known| known.get_or_init(learn)).find(|known| std::ptr::eq(known.from, from))
    }
}

#[cfg(test)]
mod tests {
    use super::super::strategies::record;
    use super::*;

    #[test]
    fn a_field_follows_its_name_through_records_of_different_schemas() {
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
    fn shared_names_behave_as_own_ones_do() {
        let (field, mut shared) = (Field::new("b"), Record::of_nulls(&Names::new(["a", "b"])));
        *shared.slot_mut(1) = Value::Int(2);
        assert_eq!((&shared, field.get(&shared)), (&record(r#"{"a":null,"b":2}"#), &Value::Int(2)));
        assert_eq!(field.get(&Record::of_nulls(&Names::new(["x", "y"]))), &Value::Null);
        shared.set("a".into(), Value::Int(1));
        shared.set("c".into(), Value::Int(3));
        assert_eq!((&shared, field.get(&shared)), (&record(r#"{"a":1,"b":2,"c":3}"#), &Value::Int(2)));
    }

    #[test]
    fn a_writer_sets_a_field_in_records_of_any_number_of_layouts() {
        let writer = FieldWriter::new("b".into());
        for names in ["a", "b", "a b c", "c a", "b a", "x y z", "a", "p q r s t"] {
            let mut written = Record::of(&Names::new(names.split(' ')), (0..).map(Value::Int));
            let mut expected = written.clone();
            writer.set(&mut written, Value::Bool(true));
            expected.set("b".into(), Value::Bool(true));
            assert_eq!(written, expected);
            assert!(names != "a" || written.shares(&Names::new(["a", "b"])));
        }
    }

    #[test]
    fn the_last_of_a_repeated_name_wins_in_small_and_large_records() {
        for width in [2, 100] {
            let fields = (0..2 * width).map(|i| (format!("f{}", i % width).into(), Value::Int(i)));
            let expected: Vec<_> =
                (0..width).map(|i| (format!("f{i}").into(), Value::Int(width + i))).collect();
            assert_eq!(*Record::from_iter(fields).own(), expected);
        }
    }
}
