//! Fields computed from a record, as `select` and `by` list them.

use std::fmt;

use redbrook_sql::aggregate::{Grouping, GroupingBuilder};
use redbrook_sql::expr::Expression;
use redbrook_sql::problem::Problem;
use redbrook_sql::projection::Projection;
use redbrook_sql::schema::{Schema, Type, given_twice};
use schemars::JsonSchema;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use smol_str::SmolStr;

use crate::yaml::{Entries, OneOrMany, Spanned, described_as};

/// A list of fields, a mapping of names to expressions, or a list with both.
pub(crate) type Model = OneOrMany<Spanned<Item>>;

pub(crate) enum Item {
    Field(String),
    Named(Entries<Spanned<String>>),
}

pub(crate) fn compile(model: &Model, schema: &Schema) -> Result<Projection, Problem> {
    let mut fields: Vec<(SmolStr, Expression)> = Vec::new();
    let mut add = |field: (SmolStr, Expression)| {
        if fields.iter().any(|(name, _)| *name == field.0) {
            return Err(given_twice(&field.0));
        }
        fields.push(field);
        Ok(())
    };
    for item in &model.0 {
        match &**item {
            Item::Field(name) => item.check(|_| field(name, schema).and_then(&mut add))?,
            Item::Named(entries) => {
                for (name, text) in &entries.0 {
                    let expression = text.check(|text| Expression::compile(text, schema))?;
                    name.check(|name| add((name.clone(), expression)))?;
                }
            }
        }
    }
    Ok(Projection::new(fields))
}

/// A step's `by` and `aggregate`. Its rows have the `by` fields, the step's `own`, and the aggregates.
pub(crate) fn grouping(
    by: &Model,
    own: &[(SmolStr, Type)],
    outputs: &Entries<Spanned<String>>,
    input: &Schema,
) -> Result<Grouping, Problem> {
    let mut grouping = GroupingBuilder::new(compile(by, input)?, own, input)?;
    for (name, text) in &outputs.0 {
        let expression = text.check(|text| grouping.compile(text))?;
        name.check(|name| grouping.add_output(name, expression))?;
    }
    Ok(grouping.finish())
}

/// A column may have any name. Elsewhere `user.id` reaches into an object, and gives the field `id`.
pub(crate) fn field(name: &str, schema: &Schema) -> Result<(SmolStr, Expression), Problem> {
    let path: Vec<_> = name.split('.').collect();
    let is_column = schema.lists(name) || matches!(schema.field(path[0]), Ok(Type::Undeclared(_)));
    if !is_column && name.contains(['(', '[', '*', '+', '/', '|']) {
        let problem = Problem::new(format!("`{name}` is an expression, so it needs a name"));
        return Err(problem.help(format!("write `NAME: {name}`")));
    }
    let path = if is_column { &[name] } else { &path[..] };
    Ok((path[path.len() - 1].into(), Expression::path(path, schema)?))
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
