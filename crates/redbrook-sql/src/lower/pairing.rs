//! What joins and lookups share: the keys by which two records meet, and the record that is made of them.

use std::borrow::Cow;

use redbrook_flow::Stream;
use smallvec::SmallVec;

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

/// Makes the records of a join or a lookup.
pub(super) struct Pairs {
    left: Keys,
    right: Keys,
    alias: FieldWriter,
    fused: Option<(Names, Vec<(Side, Field)>)>,
}

impl Pairs {
    pub(super) fn new(pairing: &Pairing) -> Self {
        let fused = pairing.fused.as_ref().map(|projection| {
            let picks = projection.fields().map(|(_, pick)| {
                let (side, name) = pairing.origin_of(pick).expect("only picks are fused");
                (side, Field::new(name.clone()))
            });
            (projection.names().clone(), picks.collect())
        });
        let (left, right) = (pairing.left.clone(), pairing.right.clone());
        Self { left, right, alias: FieldWriter::new(pairing.alias.clone()), fused }
    }

    /// Fails if two records with one [`MatchKey`] have a number and text where they were to be equal.
    #[inline]
    pub(super) fn check(&self, left: &Row, right: &Row) -> Result<(), Fault> {
        let is_text = |value: &Value| matches!(value, Value::String(_));
        for (KeyPart { field, .. }, KeyPart { field: partner, .. }) in self.left.0.iter().zip(&*self.right.0)
        {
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
        let Some((names, picks)) = &self.fused else { return self.nested(left, right) };
        let mut record = Record::of_nulls(names);
        for (slot, (side, field)) in picks.iter().enumerate() {
            let row = match side {
                Side::Left => left,
                Side::Right => right,
            };
            if let Some(row) = row {
                field.read_into(row, record.slot_mut(slot)).map_err(damaged)?;
            }
        }
        Ok(record)
    }

    /// The left record, with the right one in a field.
    pub(super) fn nested(&self, left: Option<&Row>, right: Option<&Row>) -> Result<Record, Rejected> {
        let mut record = left.map(unpack).transpose()?.unwrap_or_default();
        self.alias.set(&mut record, right.map(unpack).transpose()?.map_or(Value::Null, Value::object));
        Ok(record)
    }
}
