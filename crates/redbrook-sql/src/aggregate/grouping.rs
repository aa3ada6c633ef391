//! A step's `by` and `aggregate` together, in the terms of the typed API.

use std::fmt;
use std::sync::Arc;

use redbrook_flow::GroupBy;
use redbrook_flow::aggregate::Retract;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;
use sqlparser::ast::Expr;

use super::function::Usage;
use super::totalling::Totalling;
use super::{Aggregates, Inputs, Totals};
use crate::expr::Expression;
use crate::problem::Problem;
use crate::projection::Projection;
use crate::schema::{FieldSet, Schema, Type};
use crate::value::{Fault, Key, Record, Value};

#[derive(Clone)]
pub struct Grouping {
    by: Projection,
    aggregates: Arc<Aggregates>,
    row: Arc<Schema>,
}

/// All that a grouping takes from one record.
#[derive(Serialize, Deserialize)]
pub struct Contribution {
    pub(super) by: Key,
    pub(super) inputs: Inputs,
}

impl Contribution {
    #[inline]
    pub fn key(&self) -> Key {
        self.by.clone()
    }
}

/// A grouping to which outputs are still being added.
pub struct GroupingBuilder {
    by: Projection,
    aggregates: Aggregates,
    /// What an output may read outside its aggregates.
    group: Schema,
    row: Schema,
}

impl GroupingBuilder {
    /// Its rows have the `by` fields, the operator's `own` fields, and then the outputs.
    pub fn new(by: Projection, own: &[(SmolStr, Type)], input: &Schema) -> Result<Self, Problem> {
        let mut group = by.schema();
        own.iter().try_for_each(|(name, ty)| group.add(name, ty.clone()))?;
        Ok(Self { by, aggregates: Aggregates::new(input), row: group.clone(), group })
    }

    /// Compiles an expression over aggregates, and adds those to what the grouping computes.
    pub fn compile(&mut self, text: &str) -> Result<Expression, Problem> {
        self.aggregates.shown = None;
        Expression::compile_aggregated(text, &self.group, &mut self.aggregates)
    }

    /// For records that can be taken back. It comes before anything is compiled.
    #[must_use]
    pub(crate) fn retracting(mut self) -> Self {
        self.aggregates.is_retracting = true;
        self
    }

    /// Like [`compile`](Self::compile), for an expression that is parsed already. `text` is how it is shown.
    pub(crate) fn compile_tree(&mut self, text: &str, tree: &Expr) -> Result<Expression, Problem> {
        self.aggregates.shown = Some(text.into());
        Expression::of_aggregated_tree(text, tree, &self.group, &mut self.aggregates)
    }

    pub fn add_output(&mut self, name: &SmolStr, expression: Expression) -> Result<(), Problem> {
        self.row.add(name, expression.ty().clone())?;
        self.aggregates.add_output(name, expression);
        Ok(())
    }

    pub fn finish(mut self) -> Grouping {
        self.aggregates.lay_out(&self.group);
        Grouping { by: self.by, aggregates: Arc::new(self.aggregates), row: Arc::new(self.row) }
    }
}

impl Grouping {
    pub(crate) fn by(&self) -> &Projection {
        &self.by
    }

    pub(crate) fn has_aggregates(&self) -> bool {
        !self.aggregates.calls.is_empty()
    }

    /// That of its rows.
    pub(crate) fn schema(&self) -> &Schema {
        &self.row
    }

    pub(crate) fn reads(&self) -> FieldSet {
        self.by.reads().union(&self.aggregates.reads())
    }

    #[inline]
    pub fn contribution(&self, record: &Record) -> Result<Contribution, Fault> {
        Ok(Contribution { by: self.by.key(record)?, inputs: self.aggregates.inputs(record)? })
    }

    pub fn aggregate(&self) -> impl Retract<Contribution, Output = Totals> + use<> {
        self.totalling(if self.aggregates.is_retracting { Usage::Changes } else { Usage::Appends })
    }

    /// For groups that are kept up to date. Their state fits only a grouping of the same [`version`](Self::version).
    pub(crate) fn groups(
        &self,
        takes_changes: bool,
        has_order: bool,
    ) -> Result<impl GroupBy<Contribution, Output = Totals, Key = Key, Row = Record> + use<>, Problem> {
        let usage = if takes_changes { Usage::Changes } else { Usage::Groups { has_order } };
        if !usage.has_order() {
            self.aggregates.calls.iter().try_for_each(|call| call.function.check_needs_no_order())?;
        }
        Ok(self.totalling(usage))
    }

    pub(crate) fn version(&self) -> String {
        let ids = Vec::from_iter(self.aggregates.calls.iter().flat_map(|call| call.id.to_le_bytes()));
        format!("of calls {:016x}", xxhash_rust::xxh3::xxh3_64(&ids))
    }

    pub(super) fn totalling(&self, usage: Usage) -> Totalling {
        Totalling::new(Arc::clone(&self.aggregates), self.by.clone(), usage)
    }

    /// The row of one group. `own` starts with the values of the operator's own fields.
    #[inline]
    pub fn row(
        &self,
        key: &Key,
        own: impl IntoIterator<Item = Value>,
        totals: &Totals,
    ) -> Result<Record, Fault> {
        self.aggregates.row(totals, self.by.values_of_key(key).chain(own))
    }
}

/// As a job file lists it.
impl fmt::Display for Grouping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outputs: Vec<_> =
            self.aggregates.outputs.iter().map(|(name, output)| format!("{name}: {output}")).collect();
        write!(f, "by {}, aggregating [{}]", self.by, outputs.join(", "))
    }
}
