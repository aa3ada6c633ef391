//! A step's `by` and `aggregate` together, in the terms of the typed API.

use std::fmt;
use std::sync::Arc;

use redbrook_core::Cause;
use redbrook_flow::aggregate::{Parts, Retract, Unmerge};
use redbrook_flow::{Aggregate, Stamp};
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;
use sqlparser::ast::Expr;

use super::{Accumulator, Accumulators, Aggregates, Call, Function, Inputs, Totals};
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
    by: Key,
    inputs: Inputs,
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
        Expression::compile_aggregated(text, &self.group, &mut self.aggregates)
    }

    /// For records that can be taken back. It comes before anything is compiled.
    #[must_use]
    pub(crate) fn retracting(self) -> Self {
        self
    }

    /// Like [`compile`](Self::compile), for an expression that is parsed already. `text` is how it is shown.
    pub(crate) fn compile_tree(&mut self, text: &str, tree: &Expr) -> Result<Expression, Problem> {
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
        Totalling(Arc::clone(&self.aggregates), self.by.clone())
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

struct Totalling(Arc<Aggregates>, Projection);

impl Aggregate<Contribution> for Totalling {
    type Accumulator = Accumulators;
    type Output = Totals;

    fn start(&self) -> Accumulators {
        Accumulators::default()
    }

    #[inline]
    fn add(&self, accumulators: &mut Accumulators, record: &Contribution, stamp: Stamp) {
        self.0.add(accumulators, &record.inputs, stamp);
    }

    fn merge(&self, accumulators: &mut Accumulators, other: &Accumulators) {
        self.0.merge(accumulators, other);
    }

    /// The outputs may read the key, so they wait for [`Grouping::row`].
    fn finish(&self, accumulators: &Accumulators) -> Result<Totals, Cause> {
        Ok(self.0.finish(accumulators)?)
    }

    fn admit(&self, accumulators: &Accumulators, record: &Contribution, stamp: Stamp) -> Result<(), Cause> {
        let group = self.1.values_of_key(&record.by);
        Ok(self.0.admit(accumulators, &record.inputs, stamp, group)?)
    }

    fn can_unmerge(&self) -> Unmerge {
        let of_call = |call: &Call| match call.function {
            Function::Count => Unmerge::Possible,
            Function::CountDistinct => Unmerge::Wanted,
            _ => Unmerge::No,
        };
        self.0.calls.iter().map(of_call).fold(Unmerge::Possible, Unmerge::and)
    }

    fn unmerge(&self, accumulators: &mut Accumulators, other: &Accumulators) {
        let other = self.0.aligned(other);
        accumulators
            .0
            .iter_mut()
            .zip(&other.0)
            .filter(|((_, accumulator), _)| accumulator.can_unmerge())
            .for_each(|((_, accumulator), (_, gone))| accumulator.unmerge(gone));
    }

    fn remainder(&self, accumulators: &Accumulators) -> Accumulators {
        let aligned = self.0.aligned(accumulators);
        let part = |(call, (id, own)): (&Call, &(u64, Accumulator))| {
            (*id, if own.can_unmerge() { call.function.start() } else { own.clone() })
        };
        Accumulators(self.0.calls.iter().zip(&aligned.0).map(part).collect())
    }

    fn set_remainder(&self, accumulators: &mut Accumulators, mut remainder: Accumulators) {
        self.0.align(accumulators);
        self.0.align(&mut remainder);
        let parts = accumulators.0.iter_mut().zip(remainder.0);
        parts.filter(|((_, own), _)| !own.can_unmerge()).for_each(|(own, part)| *own = part);
    }

    fn parts(&self, accumulators: &mut Accumulators) -> Option<Parts<Accumulators>> {
        self.0.parts(accumulators)
    }
}

impl Retract<Contribution> for Totalling {
    fn add_weighted(
        &self,
        accumulators: &mut Accumulators,
        record: &Contribution,
        weight: i64,
        stamp: Stamp,
    ) {
        (0..weight).for_each(|_| self.add(accumulators, record, stamp));
    }
}
