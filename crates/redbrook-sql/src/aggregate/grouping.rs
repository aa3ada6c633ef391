//! A step's `by` and `aggregate` together, in the terms of the typed API.

use std::sync::Arc;

use redbrook_core::Cause;
use redbrook_flow::aggregate::{Parts, Unmerge};
use redbrook_flow::{Aggregate, Stamp};
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{Accumulators, Aggregates, Call, Function, Inputs, Totals};
use crate::expr::Expression;
use crate::problem::Problem;
use crate::projection::{Projection, given_twice};
use crate::schema::{Schema, Type};
use crate::value::{Fault, Key, Record, Value};

pub struct Grouping {
    by: Arc<Projection>,
    aggregates: Arc<Aggregates>,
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
        own.iter().try_for_each(|(name, ty)| add_field(&mut group, name, ty.clone()))?;
        Ok(Self { by, aggregates: Aggregates::new(input), row: group.clone(), group })
    }

    /// Compiles an expression over aggregates, and adds those to what the grouping computes.
    pub fn compile(&mut self, text: &str) -> Result<Expression, Problem> {
        Expression::compile_aggregated(text, &self.group, &mut self.aggregates)
    }

    pub fn add_output(&mut self, name: &SmolStr, expression: Expression) -> Result<(), Problem> {
        add_field(&mut self.row, name, expression.ty().clone())?;
        self.aggregates.add_output(name, expression);
        Ok(())
    }

    /// Also gives the schema of its rows.
    pub fn finish(self) -> (Grouping, Schema) {
        (Grouping { by: Arc::new(self.by), aggregates: Arc::new(self.aggregates) }, self.row)
    }
}

fn add_field(schema: &mut Schema, name: &SmolStr, ty: Type) -> Result<(), Problem> {
    if schema.lists(name) {
        return Err(given_twice(name));
    }
    schema.set(name, ty);
    Ok(())
}

impl Grouping {
    pub fn version(&self) -> String {
        self.by.version()
    }

    pub fn reads(&self) -> impl Iterator<Item = &SmolStr> {
        self.by.reads().chain(self.aggregates.reads())
    }

    #[inline]
    pub fn contribution(&self, record: &Record) -> Result<Contribution, Fault> {
        Ok(Contribution { by: self.by.key(record)?, inputs: self.aggregates.inputs(record)? })
    }

    pub fn aggregate(&self) -> impl Aggregate<Contribution, Output = Totals> + use<> {
        Totalling(Arc::clone(&self.aggregates), Arc::clone(&self.by))
    }

    /// The row of one group. `own` holds the values of the step's own fields.
    pub fn row(
        &self,
        key: &Key,
        own: impl IntoIterator<Item = (SmolStr, Value)>,
        totals: &Totals,
    ) -> Result<Record, Fault> {
        let mut group = self.by.record_of_key(key, self.aggregates.outputs.len() + 3);
        own.into_iter().for_each(|(name, value)| group.push(name, value));
        self.aggregates.row(totals, group)
    }
}

struct Totalling(Arc<Aggregates>, Arc<Projection>);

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
        let group = || self.1.record_of_key(&record.by, self.0.outputs.len());
        Ok(self.0.admit(accumulators, &record.inputs, stamp, group)?)
    }

    fn can_unmerge(&self) -> Unmerge {
        let of_call = |call: &Call| match call.function {
            Function::Count => Unmerge::Possible,
            Function::CountDistinct => Unmerge::Wanted,
            _ => Unmerge::No,
        };
        self.0.calls.iter().map(of_call).max().unwrap_or(Unmerge::Possible)
    }

    fn unmerge(&self, accumulators: &mut Accumulators, other: &Accumulators) {
        let other = self.0.aligned(other);
        accumulators
            .0
            .iter_mut()
            .zip(&other.0)
            .for_each(|((_, accumulator), (_, gone))| accumulator.unmerge(gone));
    }

    fn parts(&self, accumulators: &mut Accumulators) -> Option<Parts<Accumulators>> {
        self.0.parts(accumulators)
    }
}
