//! Which fields of a record are read.

use std::collections::BTreeMap;

use smol_str::SmolStr;

use super::{Nesting, Type};

/// The fields that an expression, or the rest of a job, reads.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FieldSet {
    /// The fields that are read by name.
    pub names: Vec<SmolStr>,
    /// Whether the record is also read as a whole, as by a sink that writes it.
    pub whole: bool,
    /// What is read of the records inside it. They go by the operator that put them there and not by a path, since they can
    /// be renamed, aggregated or taken out of a list before they are read.
    nested: BTreeMap<Nesting, FieldSet>,
}

impl FieldSet {
    pub fn whole() -> Self {
        Self { whole: true, ..Self::default() }
    }

    #[must_use]
    pub fn with<'a>(mut self, names: impl IntoIterator<Item = &'a SmolStr>) -> Self {
        names.into_iter().for_each(|name| self.insert(name));
        self
    }

    #[must_use]
    pub fn union(mut self, other: &Self) -> Self {
        self.add(other);
        self
    }

    pub(crate) fn insert(&mut self, name: &SmolStr) {
        if !self.names.contains(name) {
            self.names.push(name.clone());
        }
    }

    pub(crate) fn add(&mut self, other: &Self) {
        other.names.iter().for_each(|name| self.insert(name));
        self.whole |= other.whole;
        other.nested.iter().for_each(|(nesting, fields)| self.within(*nesting).add(fields));
    }

    pub(crate) fn without(mut self, name: &str) -> Self {
        self.names.retain(|own| own != name);
        self
    }

    /// What remains to be read of an operator's input when the operator makes new records.
    pub(crate) fn only_nested(&self) -> Self {
        Self { nested: self.nested.clone(), ..Self::default() }
    }

    pub(crate) fn within(&mut self, nesting: Nesting) -> &mut Self {
        self.nested.entry(nesting).or_default()
    }

    /// What is read of the records that `nesting` puts into a field.
    pub(crate) fn of_nested(&self, nesting: Nesting) -> Self {
        let mut fields = Self { whole: self.whole, ..self.only_nested() };
        let own = fields.nested.remove(&nesting);
        own.iter().fold(fields, Self::union)
    }

    /// Notes that a value of this type is read as a whole, and so is every record in it.
    pub(crate) fn add_records_in(&mut self, ty: &Type) {
        match ty {
            Type::List(item) => self.add_records_in(item),
            Type::Object(schema) => match schema.nesting {
                Some(nesting) => self.within(nesting).whole = true,
                None => schema.fields.iter().for_each(|(_, ty)| self.add_records_in(ty)),
            },
            _ => {}
        }
    }
}

impl<'a> FromIterator<&'a FieldSet> for FieldSet {
    fn from_iter<I: IntoIterator<Item = &'a FieldSet>>(sets: I) -> Self {
        sets.into_iter().fold(Self::default(), Self::union)
    }
}
