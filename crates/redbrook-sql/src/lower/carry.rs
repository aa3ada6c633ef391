//! Leaves behind the fields that an input does not carry.

use smol_str::SmolStr;

use crate::value::{Field, Names, Record};

pub(super) struct Carry(Option<(Names, Vec<Field>)>);

impl Carry {
    pub(super) fn new(carried: Option<&[SmolStr]>) -> Self {
        Self(carried.map(|names| {
            (Names::new(names.iter().cloned()), names.iter().cloned().map(Field::new).collect())
        }))
    }

    pub(super) fn keeps_all(&self) -> bool {
        self.0.is_none()
    }

    /// A copy of what is carried of `record`.
    #[inline]
    pub(super) fn of(&self, record: &Record) -> Record {
        match &self.0 {
            Some((names, fields)) => Record::of(names, fields.iter().map(|field| field.get(record).clone())),
            None => record.clone(),
        }
    }

    #[inline]
    pub(super) fn apply(&self, record: &mut Record) {
        if self.0.as_ref().is_some_and(|(names, _)| !record.shares(names)) {
            *record = self.of(record);
        }
    }
}
