//! What joins and lookups share: the keys by which two records meet, and the record that is made of them.

use std::borrow::Cow;
use std::sync::Arc;

use redbrook_flow::Stream;
use smallvec::SmallVec;
use smol_str::SmolStr;

use super::match_key::MatchKey;
use super::{Input, Rejected, damaged, unpack};
use crate::expr::Expression;
use crate::plan::{KeyPart, Keys, Pairing, Side};
use crate::schema::Type;
use crate::value::{Fault, Field, FieldWriter, Names, Record, Row, Value};

impl Keys {
    /// Rejects the records whose keys cannot be read. Gives the rows of the others, and the way to their keys.
    pub(super) fn attach(
        &self,
        Input { records, packer }: Input,
    ) -> (Stream<Row>, impl Fn(&Row) -> Option<MatchKey> + use<>) {
        let can_fail = self.0.iter().any(|part| !part.field.is_field() || part.partner.is_some());
        let (checker, reader) = (self.clone(), self.clone());
        let rows = records.try_map(move |record| {
            if can_fail {
                checker.key(record)?;
            }
            packer.pack(record)
        });
        (rows.numbered_as("filter"), move |row: &Row| reader.key_in(row))
    }

    /// The key of a row that was not rejected.
    #[inline]
    fn key_in(&self, row: &Row) -> Option<MatchKey> {
        match &*self.0 {
            [only] if let Some(number) = only.field.int_in(row) => Some(MatchKey::of_one(Value::Int(number))),
            _ => self.key_of(|part| part.eval_packed(row)).ok().flatten(),
        }
    }

    /// A record's key, or `None` if any part of it is null.
    #[inline]
    pub(super) fn key(&self, record: &Record) -> Result<Option<MatchKey>, Fault> {
        self.key_of(|part| part.eval(record).map(Cow::into_owned))
    }

    #[inline]
    fn key_of(&self, eval: impl Fn(&Expression) -> Result<Value, Fault>) -> Result<Option<MatchKey>, Fault> {
        let mut parts = SmallVec::<[_; 2]>::new();
        for KeyPart { field, partner } in &*self.0 {
            let value = eval(field)?;
            if value.is_null() {
                return Ok(None);
            }
            if let Some(partner) = partner.as_ref().filter(|it| it.ty().either(&Type::of(&value)).is_none()) {
                return Err(field.blame(&format!(
                    "{} can never match `{}`, which is {}; `cast` it in an earlier step, or declare both with one type \
                     under `fields`",
                    value.describe(),
                    partner.text(),
                    partner.ty().describe()
                )));
            }
            if self.0.len() == 1 {
                return Ok(Some(MatchKey::of_one(value)));
            }
            parts.push(value);
        }
        Ok(Some(MatchKey::new(&parts)))
    }
}

/// Makes a flat record of some fields of two rows.
pub(super) struct Picker {
    names: Names,
    fields: Vec<(Side, Field)>,
}

impl Picker {
    /// Names beyond the last of the `fields` are left null.
    pub(super) fn new<'a>(names: Names, fields: impl IntoIterator<Item = (Side, &'a SmolStr)>) -> Self {
        Self {
            names,
            fields: fields.into_iter().map(|(side, name)| (side, Field::new(name.clone()))).collect(),
        }
    }

    /// The fields of a missing row are null.
    #[inline]
    pub(super) fn record(&self, left: Option<&Row>, right: Option<&Row>) -> Result<Record, Fault> {
        let mut record = Record::of_nulls(&self.names);
        for (slot, (side, field)) in self.fields.iter().enumerate() {
            let row = match side {
                Side::Left => left,
                Side::Right => right,
            };
            if let Some(row) = row {
                field.read_into(row, record.slot_mut(slot))?;
            }
        }
        Ok(record)
    }
}

/// Makes the records of a join or a lookup.
pub(super) struct Pairs {
    /// The parts of the keys of which only a pair can tell whether their types meet.
    unchecked: Vec<(Arc<Expression>, Arc<Expression>)>,
    alias: FieldWriter,
    fused: Option<Picker>,
}

impl Pairs {
    pub(super) fn new(pairing: &Pairing) -> Self {
        let fused = pairing.fused.as_ref().map(|projection| {
            let picks =
                projection.fields().map(|(_, pick)| pairing.origin_of(pick).expect("only picks are fused"));
            Picker::new(projection.names().clone(), picks)
        });
        let parts =
            pairing.left.0.iter().zip(&*pairing.right.0).map(|(left, right)| (&left.field, &right.field));
        let unchecked = parts.filter(|(left, right)| match (left.ty().is_open(), right.ty().is_open()) {
            (false, false) => left.ty().is_text() != right.ty().is_text(),
            (left, right) => left && right,
        });
        let unchecked = unchecked.map(|(left, right)| (Arc::clone(left), Arc::clone(right))).collect();
        Self { unchecked, alias: FieldWriter::new(pairing.alias.clone()), fused }
    }

    /// For right rows of which only [`check`](Self::check) reads anything. Gives the way to make them of no more than that.
    pub(super) fn reduce_right(&mut self) -> impl Fn(&Record) -> Result<Record, Fault> + use<> {
        let stand_in = |(_, part): &mut (_, Arc<Expression>)| {
            let field = Expression::of_field(part.text().into());
            std::mem::replace(part, field.into())
        };
        let parts = Vec::from_iter(self.unchecked.iter_mut().map(stand_in));
        let names = Names::new(parts.iter().map(|part| part.text()));
        move |record| Record::try_of(&names, parts.iter().map(|part| part.eval(record).map(Cow::into_owned)))
    }

    /// Fails if two records with one [`MatchKey`] have a number and text where they were to be equal.
    #[inline]
    pub(super) fn check(&self, left: &Row, right: &Row) -> Result<(), Fault> {
        let is_text = |value: &Value| matches!(value, Value::String(_));
        for (field, partner) in &self.unchecked {
            if field.int_in(left).is_some() && partner.int_in(right).is_some() {
                continue;
            }
            let (value, theirs) = (field.eval_packed(left)?, partner.eval_packed(right)?);
            if is_text(&value) != is_text(&theirs) {
                let number = if is_text(&value) { partner } else { field };
                return Err(field.blame(&format!(
                    "{} meets {} in `{}`, and a number never matches text; use `cast({} as text)` in an earlier step, \
                     or declare both with one type under `fields`",
                    value.describe(),
                    theirs.describe(),
                    partner.text(),
                    number.text()
                )));
            }
        }
        Ok(())
    }

    /// The record of the fused projection, if there is one, and otherwise the [nested](Self::nested) one.
    #[inline]
    pub(super) fn record(&self, left: Option<&Row>, right: Option<&Row>) -> Result<Record, Rejected> {
        match &self.fused {
            Some(picker) => picker.record(left, right).map_err(damaged),
            None => self.nested(left, right),
        }
    }

    /// The left record, with the right one in a field.
    pub(super) fn nested(&self, left: Option<&Row>, right: Option<&Row>) -> Result<Record, Rejected> {
        let mut record = left.map(unpack).transpose()?.unwrap_or_default();
        self.alias.set(&mut record, right.map(unpack).transpose()?.map_or(Value::Null, Value::object));
        Ok(record)
    }
}
