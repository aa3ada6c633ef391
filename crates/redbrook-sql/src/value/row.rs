//! Packed rows: what a record is while it crosses a shuffle or waits in state.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use redbrook_flow::{CodecError, Layout, Names, Packed, Scalar};
use serde::{Deserialize, Serialize, Serializer};
use smol_str::SmolStr;

use super::{Fault, Field, Record, Value};

/// Layouts are never freed, so one place makes no more than this many for the records that come with names of their own.
const MOST_LAYOUTS: u32 = 64;

/// A record as bytes. Copying it decodes nothing, and [`Field::read`] decodes one value.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(transparent)]
pub struct Row(pub(super) Packed);

impl Row {
    #[inline]
    pub fn unpack(&self) -> Result<Record, Fault> {
        let Some(layout) = self.0.layout() else { return self.0.get(0).map_err(damaged) };
        let mut record = Record::of_nulls(&Names::Shared(layout));
        self.0.read_into(record.laid_out_mut()).map_err(damaged)?;
        Ok(record)
    }
}

#[cold]
pub(super) fn damaged(cause: CodecError) -> Fault {
    format!("its stored form is damaged: {cause}")
}

impl Serialize for Row {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            return self.unpack().map_err(serde::ser::Error::custom)?.serialize(serializer);
        }
        self.0.serialize(serializer)
    }
}

/// Makes rows of the records that pass one place.
#[derive(Debug)]
pub struct Packer {
    /// The fields to keep, unless that is all.
    kept: Option<(Names, Vec<Field>)>,
    /// The layout that it last found for a record's own names, and how many it has made.
    last: AtomicU32,
    made: AtomicU32,
}

impl Packer {
    pub fn whole() -> Self {
        Self { kept: None, last: AtomicU32::new(0), made: AtomicU32::new(0) }
    }

    /// Keeps these fields, of which none is named twice. One that a record lacks is null.
    pub fn of<'a>(names: impl IntoIterator<Item = &'a SmolStr>) -> Self {
        let names = Names::new(names.into_iter().cloned());
        let fields = names.as_slice().iter().cloned().map(Field::new).collect();
        Self { kept: Some((names, fields)), ..Self::whole() }
    }

    #[inline]
    pub fn pack(&self, record: &Record) -> Result<Row, Fault> {
        let packed = match &self.kept {
            Some((Names::Shared(layout), fields)) => {
                Packed::new(layout, fields.iter().map(|field| field.get(record)))
            }
            Some((Names::Own(_), fields)) => {
                let kept = fields.iter().map(|field| (field.name().clone(), field.get(record).clone()));
                Packed::with_own_names(&Record::from_iter(kept))
            }
            None => match record.layout().or_else(|| self.layout_of(record)) {
                Some(layout) => Packed::new(layout, record.iter().map(|(_, value)| value)),
                None => Packed::with_own_names(record),
            },
        };
        packed.map(Row).map_err(|cause| format!("it cannot be stored: {cause}"))
    }

    fn layout_of(&self, record: &Record) -> Option<&'static Layout> {
        let names = || record.iter().map(|(name, _)| name);
        if let Some(last) = Layout::numbered(self.last.load(Relaxed)).filter(|last| names().eq(last.names()))
        {
            return Some(last);
        }
        let layout = Layout::known(&Vec::from_iter(names().cloned())).or_else(|| {
            self.made
                .fetch_update(Relaxed, Relaxed, |made| (made < MOST_LAYOUTS).then_some(made + 1))
                .ok()?;
            if let Names::Shared(layout) = Names::new(names().cloned()) { Some(layout) } else { None }
        })?;
        self.last.store(layout.number(), Relaxed);
        Some(layout)
    }
}

impl Field {
    /// The field's value in a row, if that is a whole number or text.
    #[inline]
    pub(crate) fn scalar<'a>(&self, row: &'a Row) -> Option<Scalar<'a>> {
        row.0.scalar(self.slot_in(row.0.layout()?)?)
    }

    /// Like [`read`](Self::read). A value that is built in its place need not be copied, which costs more than decoding.
    #[inline]
    pub(crate) fn read_into(&self, row: &Row, slot: &mut Value) -> Result<(), Fault> {
        match self.scalar(row) {
            Some(Scalar::Int(number)) => *slot = Value::Int(number),
            Some(Scalar::Text(text)) => *slot = Value::string(text),
            None => *slot = self.read(row)?,
        }
        Ok(())
    }

    /// The field's value in a row. A missing field is null.
    pub fn read(&self, row: &Row) -> Result<Value, Fault> {
        let Some(layout) = row.0.layout() else { return Ok(self.get(&row.unpack()?).clone()) };
        self.slot_in(layout).map_or(Ok(Value::Null), |slot| row.0.get(slot).map_err(damaged))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::strategies::{record, seeded, value};
    use super::*;

    #[test]
    fn a_row_is_six_words() {
        assert_eq!(size_of::<Row>(), 48);
    }

    #[test]
    fn records_whose_names_keep_changing_use_up_few_layouts() {
        let (packer, field) = (Packer::whole(), Field::new("same"));
        let mut with_layouts = 0;
        for number in (0..200).chain([0]) {
            let record = record(&format!(r#"{{"changing {number}":1,"same":{number}}}"#));
            let row = packer.pack(&record).unwrap();
            assert_eq!((row.unpack().unwrap(), field.read(&row).unwrap()), (record, Value::Int(number)));
            with_layouts += u32::from(row.0.layout().is_some());
        }
        assert_eq!(with_layouts, MOST_LAYOUTS + 1);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_row_gives_back_the_fields_that_were_kept(a in value(), b in value(), c in value()) {
            let whole = Record::from_iter([("a".into(), a.clone()), ("b".into(), b), ("c".into(), c.clone())]);
            prop_assert_eq!(&Packer::whole().pack(&whole).unwrap().unpack().unwrap(), &whole);

            let row = Packer::of(&["c".into(), "none".into(), "a".into()]).pack(&whole).unwrap();
            let kept = Record::from_iter([("c".into(), c), ("none".into(), Value::Null), ("a".into(), a.clone())]);
            let mut slot = Value::Bool(true);
            Field::new("a").read_into(&row, &mut slot).unwrap();
            prop_assert_eq!((&slot, &Field::new("a").read(&row).unwrap()), (&a, &a));
            prop_assert_eq!(Field::new("b").read(&row).unwrap(), Value::Null);
            prop_assert_eq!(serde_json::to_string(&row).unwrap(), serde_json::to_string(&kept).unwrap());
        }
    }
}
