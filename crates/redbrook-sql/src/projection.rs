//! Named expressions over a record, which make a new record or a key.

use smol_str::SmolStr;

use crate::expr::Expression;
use crate::problem::Problem;
use crate::schema::{Rest, Schema};
use crate::value::{Fault, Key, Names, Record};

pub struct Projection(Vec<(SmolStr, Expression)>, Names);

impl Projection {
    /// The names must differ.
    pub fn new(fields: Vec<(SmolStr, Expression)>) -> Self {
        let names = Names::new(fields.iter().map(|(name, _)| name.clone()));
        Self(fields, names)
    }

    /// As the key of a step's state. An upgrade refuses to carry that state over to another key.
    pub fn version(&self) -> String {
        let parts: Vec<_> = self.0.iter().map(|(_, expression)| expression.text()).collect();
        format!("by [{}]", parts.join(", "))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The schema of the records that it makes.
    pub fn schema(&self) -> Schema {
        let mut schema = Schema::new(Rest::Nothing);
        self.0.iter().for_each(|(name, expression)| schema.set(name, expression.ty().clone()));
        schema
    }

    pub fn reads(&self) -> impl Iterator<Item = &SmolStr> {
        self.0.iter().flat_map(|(_, expression)| expression.reads())
    }

    #[inline]
    pub fn record(&self, from: &Record) -> Result<Record, Fault> {
        let mut record = Record::of_nulls(&self.1);
        for (slot, (_, expression)) in self.0.iter().enumerate() {
            *record.slot_mut(slot) = expression.eval(from)?.into_owned();
        }
        Ok(record)
    }

    #[inline]
    pub fn key(&self, from: &Record) -> Result<Key, Fault> {
        match &self.0[..] {
            [(_, only)] => Ok(Key::of(&*only.eval(from)?)),
            parts => parts.iter().map(|(_, part)| part.eval(from)).collect(),
        }
    }

    /// The fields of a key, with room for so many more.
    pub fn record_of_key(&self, key: &Key, room: usize) -> Record {
        let mut record = Record::with_capacity(self.0.len() + room);
        for ((name, expression), part) in self.0.iter().zip(key.parts()) {
            record.push(name.clone(), expression.ty().of_key_part(part));
        }
        record
    }
}

pub fn given_twice(name: &str) -> Problem {
    Problem::new(format!("the result would have two fields named `{name}`"))
        .help("give one of them another name")
}
