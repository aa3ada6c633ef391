//! What joins and lookups share: the keys by which two records meet, and the record that is made of them.

use redbrook_flow::Stream;
use smallvec::SmallVec;

use super::Input;
use super::match_key::MatchKey;
use crate::plan::{KeyPart, Keys, Pairing, Side};
use crate::schema::Type;
use crate::value::{Fault, Field, FieldWriter, Names, Record, Value};

/// A record for the dead letters, and the cause.
pub(super) type Rejected = Box<(Record, Fault)>;

impl Keys {
    /// Rejects the records whose keys cannot be read, and gives the way to the keys of the others.
    pub(super) fn attach(
        &self,
        Input { records, carry }: Input,
    ) -> (Stream<Record>, impl Fn(&Record) -> Option<MatchKey> + use<>) {
        let can_fail = self.0.iter().any(|part| !part.field.is_field() || part.partner.is_some());
        let (checker, reader) = (self.clone(), self.clone());
        let readable = records.try_update(move |record| {
            carry.apply(record);
            if can_fail { checker.key(record).map(drop) } else { Ok(()) }
        });
        (readable.numbered_as("filter"), move |record: &Record| reader.key(record).ok().flatten())
    }

    /// A record's key, or `None` if any part of it is null.
    #[inline]
    pub(super) fn key(&self, record: &Record) -> Result<Option<MatchKey>, Fault> {
        let mut parts = SmallVec::<[_; 2]>::new();
        for KeyPart { field, partner } in &*self.0 {
            let value = field.eval(record)?;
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
    pub(super) fn check(&self, left: &Record, right: &Record) -> Result<(), Fault> {
        let is_text = |value: &Value| matches!(value, Value::String(_));
        for (KeyPart { field, .. }, KeyPart { field: partner, .. }) in self.left.0.iter().zip(&*self.right.0)
        {
            let (value, theirs) = (field.eval(left)?, partner.eval(right)?);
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

    /// The record of the fused projection, if there is one.
    #[inline]
    pub(super) fn projected(&self, left: Option<&Record>, right: Option<&Record>) -> Option<Record> {
        let (names, picks) = self.fused.as_ref()?;
        let values = picks.iter().map(|(side, field)| {
            let record = match side {
                Side::Left => left,
                Side::Right => right,
            };
            record.map_or(Value::Null, |record| field.get(record).clone())
        });
        Some(Record::of(names, values))
    }

    /// The left record, with the right one in a field.
    #[inline]
    pub(super) fn nested(&self, left: Option<Record>, right: Option<Value>) -> Record {
        let mut record = left.unwrap_or_default();
        self.alias.set(&mut record, right.unwrap_or_default());
        record
    }
}
