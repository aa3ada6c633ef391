//! What `join` and `lookup` share: a `match`, and the field that gets the other side's records.

mod keys;
mod match_key;

use redbrook_sql::problem::Problem;
use redbrook_sql::schema::{Demand, FieldSet, Schema, Type};
use redbrook_sql::value::{Record, Value};
use smol_str::SmolStr;

pub(super) use self::keys::{Keys, Match};
pub(super) use self::match_key::MatchKey;
use crate::pipeline::Build;
use crate::yaml::Spanned;

/// A step's `as`: the field that holds the other side's record.
pub(super) struct Alias {
    name: SmolStr,
    demand: Demand,
}

impl Alias {
    /// Adds the field to `schema`.
    pub(super) fn compile(
        name: &Spanned<SmolStr>,
        other: Schema,
        schema: &mut Schema,
    ) -> Result<Self, Problem> {
        if name.is_empty() {
            return Err(name.problem("`as` is empty").help("name the field that gets the other record"));
        }
        let (other, demand) = other.watched();
        schema.set(name, Type::Object(other.into()));
        Ok(Self { name: (**name).clone(), demand })
    }

    /// For adding the other side's source.
    pub(super) fn side<'a>(&'a self, build: &Build<'a>) -> Build<'a> {
        Build { side: Some(&self.name), ..*build }
    }

    /// Takes this field's share out of what is read of the step's output, and gives the rest.
    pub(super) fn pass(&self, mut after: FieldSet) -> FieldSet {
        if after.whole {
            self.demand.add(&FieldSet::whole());
        }
        after.names.retain(|name| *name != self.name);
        after
    }

    /// What is read of the other side's records. It is known once the step has been asked for its needs.
    pub(super) fn other_needs(&self) -> FieldSet {
        self.demand.required()
    }

    pub(super) fn row(&self, record: Option<Record>, other: Option<Value>) -> Record {
        let mut record = record.unwrap_or_default();
        record.set(self.name.clone(), other.unwrap_or_default());
        record
    }
}
