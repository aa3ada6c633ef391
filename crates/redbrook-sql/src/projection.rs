//! Named expressions over a record, which make a new record or a key.

use std::fmt;
use std::sync::Arc;

use smol_str::SmolStr;

use crate::expr::Expression;
use crate::schema::{FieldSet, Rest, Schema};
use crate::value::{Fault, Key, Names, Record, Value};

#[derive(Clone)]
pub struct Projection {
    names: Names,
    expressions: Arc<[Arc<Expression>]>,
}

impl Projection {
    /// The names must differ.
    pub fn new(fields: impl IntoIterator<Item = (SmolStr, impl Into<Arc<Expression>>)>) -> Self {
        let (names, expressions): (Vec<_>, Vec<_>) =
            fields.into_iter().map(|(name, expression)| (name, expression.into())).unzip();
        Self { names: Names::new(names), expressions: expressions.into() }
    }

    pub fn is_empty(&self) -> bool {
        self.expressions.is_empty()
    }

    /// The schema of the records that it makes.
    pub fn schema(&self) -> Schema {
        let mut schema = Schema::new(Rest::Nothing);
        self.fields().for_each(|(name, expression)| schema.set(name, expression.ty().clone()));
        schema
    }

    #[inline]
    pub fn record(&self, from: &Record) -> Result<Record, Fault> {
        let mut record = Record::of_nulls(&self.names);
        for (slot, expression) in self.expressions.iter().enumerate() {
            *record.slot_mut(slot) = expression.eval(from)?.into_owned();
        }
        Ok(record)
    }

    pub(crate) fn names(&self) -> &Names {
        &self.names
    }

    pub(crate) fn fields(&self) -> impl Iterator<Item = (&SmolStr, &Arc<Expression>)> {
        self.names.as_slice().iter().zip(&*self.expressions)
    }

    /// As the key of a step's state. An upgrade refuses to carry that state over to another key.
    pub(crate) fn version(&self) -> String {
        let parts: Vec<_> = self.expressions.iter().map(|expression| expression.text()).collect();
        format!("by [{}]", parts.join(", "))
    }

    pub(crate) fn reads(&self) -> FieldSet {
        self.expressions.iter().map(|expression| expression.reads()).collect()
    }

    /// Whether it only keeps fields, under the names that they have.
    pub(crate) fn only_keeps(&self) -> bool {
        self.fields().all(|(name, expression)| expression.field() == Some(name))
    }

    /// The name under which it passes on a field of its input unchanged.
    pub(crate) fn name_of(&self, field: &SmolStr) -> Option<&SmolStr> {
        self.fields().find(|(_, expression)| expression.field() == Some(field)).map(|(name, _)| name)
    }

    #[inline]
    pub(crate) fn key(&self, from: &Record) -> Result<Key, Fault> {
        match &*self.expressions {
            [only] => Ok(Key::of(&*only.eval(from)?)),
            parts => parts.iter().map(|part| part.eval(from)).collect(),
        }
    }

    /// The parts of one of its keys, as values of their fields' types.
    #[inline]
    pub(crate) fn values_of_key(&self, key: &Key) -> impl Iterator<Item = Value> {
        self.expressions.iter().zip(key.parts()).map(|(expression, part)| expression.ty().of_key_part(part))
    }
}

/// As a job file lists it.
impl fmt::Display for Projection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let field = |(name, expression): (&SmolStr, &Arc<Expression>)| match expression.as_path() {
            [.., last] if last == name => expression.to_string(),
            _ => format!("{name}: {expression}"),
        };
        write!(f, "[{}]", self.fields().map(field).collect::<Vec<_>>().join(", "))
    }
}
