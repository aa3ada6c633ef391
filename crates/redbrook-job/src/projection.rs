//! Fields computed from a record, as `select` and `by` list them.

use std::fmt;

use schemars::JsonSchema;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use smol_str::SmolStr;

use crate::expr::Expression;
use crate::problem::Problem;
use crate::shape::{Rest, Shape, Type};
use crate::value::{Fault, Key, Names, Record};
use crate::yaml::{Entries, OneOrMany, Spanned, described_as};

/// A list of fields, a mapping of names to expressions, or a list with both.
pub(crate) type Model = OneOrMany<Spanned<Item>>;

pub(crate) enum Item {
    Field(String),
    Named(Entries<Spanned<String>>),
}

pub(crate) struct Projection(Vec<(SmolStr, Expression)>, Names);

impl Projection {
    pub(crate) fn compile(model: &Model, shape: &Shape) -> Result<Self, Problem> {
        let mut projection = Self(Vec::new(), Names::default());
        for item in &model.0 {
            match &**item {
                Item::Field(name) => {
                    item.check(|_| field(name, shape).and_then(|field| projection.add(field)))?
                }
                Item::Named(entries) => {
                    for (name, text) in &entries.0 {
                        let expression = text.check(|text| Expression::compile(text, shape))?;
                        name.check(|name| projection.add((name.clone(), expression)))?;
                    }
                }
            }
        }
        projection.1 = Names::new(projection.0.iter().map(|(name, _)| name.clone()));
        Ok(projection)
    }

    fn add(&mut self, field: (SmolStr, Expression)) -> Result<(), Problem> {
        if self.0.iter().any(|(name, _)| *name == field.0) {
            return Err(given_twice(&field.0));
        }
        self.0.push(field);
        Ok(())
    }

    /// As the key of a step's state. An upgrade refuses to carry that state over to another key.
    pub(crate) fn version(&self) -> String {
        let parts: Vec<_> = self.0.iter().map(|(_, expression)| expression.text()).collect();
        format!("by [{}]", parts.join(", "))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The shape of the records that it makes.
    pub(crate) fn shape(&self) -> Shape {
        let mut shape = Shape::new(Rest::Nothing);
        self.0.iter().for_each(|(name, expression)| shape.set(name, expression.ty().clone()));
        shape
    }

    pub(crate) fn reads(&self) -> impl Iterator<Item = &SmolStr> {
        self.0.iter().flat_map(|(_, expression)| expression.reads())
    }

    pub(crate) fn record(&self, from: &Record) -> Result<Record, Fault> {
        let mut record = Record::of_nulls(&self.1);
        for (slot, (_, expression)) in self.0.iter().enumerate() {
            *record.slot_mut(slot) = expression.eval(from)?.into_owned();
        }
        Ok(record)
    }

    #[inline]
    pub(crate) fn key(&self, from: &Record) -> Result<Key, Fault> {
        match &self.0[..] {
            [(_, only)] => Ok(Key::of(&*only.eval(from)?)),
            parts => parts.iter().map(|(_, part)| part.eval(from)).collect(),
        }
    }

    /// The fields of a key, with room for so many more.
    pub(crate) fn record_of_key(&self, key: &Key, room: usize) -> Record {
        let mut record = Record::with_capacity(self.0.len() + room);
        for ((name, expression), part) in self.0.iter().zip(key.parts()) {
            record.push(name.clone(), expression.ty().of_key_part(part));
        }
        record
    }
}

pub(crate) fn given_twice(name: &str) -> Problem {
    Problem::new(format!("the result would have two fields named `{name}`"))
        .help("give one of them another name")
}

/// A column may have any name. Elsewhere `user.id` reaches into an object, and gives the field `id`.
pub(crate) fn field(name: &str, shape: &Shape) -> Result<(SmolStr, Expression), Problem> {
    let path: Vec<_> = name.split('.').collect();
    let is_column = shape.lists(name) || matches!(shape.field(path[0]), Ok(Type::Undeclared(_)));
    if !is_column && name.contains(['(', '[', '*', '+', '/', '|']) {
        let problem = Problem::new(format!("`{name}` is an expression, so it needs a name"));
        return Err(problem.help(format!("write `NAME: {name}`")));
    }
    let path = if is_column { &[name] } else { &path[..] };
    Ok((path[path.len() - 1].into(), Expression::path(path, shape)?))
}

impl JsonSchema for Item {
    described_as!(|all| { "anyOf": [{ "type": "string" }, all.subschema_for::<Entries<String>>()] });
}

impl<'de> Deserialize<'de> for Item {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ItemVisitor)
    }
}

struct ItemVisitor;

impl<'de> Visitor<'de> for ItemVisitor {
    type Value = Item;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a field, or `name: expression`")
    }

    fn visit_str<E>(self, name: &str) -> Result<Item, E> {
        Ok(Item::Field(name.into()))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Item, A::Error> {
        Entries::deserialize(MapAccessDeserializer::new(map)).map(Item::Named)
    }
}
