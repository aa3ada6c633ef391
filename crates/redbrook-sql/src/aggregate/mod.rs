//! A step's `aggregate`: named expressions over `count`, `sum` and the like.

mod accumulator;
mod function;
mod grouping;
mod sum;
#[cfg(test)]
mod tests;
mod wire;

use std::borrow::Cow;

use redbrook_flow::Stamp;
use redbrook_flow::aggregate::Parts;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use smol_str::{SmolStr, format_smolstr};

use self::accumulator::Accumulator;
use self::function::Function;
pub use self::function::NAMES;
pub use self::grouping::{Contribution, Grouping, GroupingBuilder};
pub use self::sum::Sum;
use crate::expr::{AggregateCall, Aggregation, Expression};
use crate::problem::Problem;
use crate::schema::{FieldSet, Schema, Type};
use crate::value::{Fault, Names, Record, Value};

/// The aggregates of one step, and the fields that it computes from them.
struct Aggregates {
    input: Schema,
    calls: Vec<Call>,
    outputs: Vec<(SmolStr, Expression)>,
    /// Whether an output is more than one call, so that it can fail where the calls do not.
    computes: bool,
    rows: Rows,
}

/// How the row of a group is made.
#[derive(Default)]
struct Rows {
    names: Names,
    /// How many fields come before the outputs.
    group_len: usize,
    outputs: Outputs,
}

enum Outputs {
    /// Each is the result of the call at this index.
    Totals(Vec<usize>),
    /// They read a record with these names: the group's fields, and the result of each call.
    Computed(Names),
}

impl Default for Outputs {
    fn default() -> Self {
        Self::Totals(Vec::new())
    }
}

struct Call {
    /// A hash of the call's text. It labels the call's state, so that when a job is edited no
    /// aggregate takes up the state of another.
    id: u64,
    /// The field from which the outputs read its result.
    field: SmolStr,
    function: Function,
    argument: Option<Expression>,
    filter: Option<Expression>,
}

/// What one record gives to each aggregate. Null gives nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
struct Inputs(SmallVec<[Value; 3]>);

/// What the aggregates remember of one group.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(transparent)]
struct Accumulators(SmallVec<[(u64, Accumulator); 2]>);

/// The result of each aggregate for one group.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Totals(SmallVec<[Value; 3]>);

/// An entry of a window's or a running step's state, as a list with what each of its aggregates holds.
pub fn summarise(entry: &redbrook_flow::StateEntry) -> Option<Value> {
    let accumulators = entry.decode::<Accumulators>().ok().filter(|found| !found.0.is_empty())?;
    Some(Value::list(accumulators.0.iter().map(|(_, accumulator)| Value::object(accumulator.summary()))))
}

impl Aggregates {
    /// No aggregates yet, over records of the schema `input`.
    fn new(input: &Schema) -> Self {
        Self {
            input: input.clone(),
            calls: Vec::new(),
            outputs: Vec::new(),
            computes: false,
            rows: Rows::default(),
        }
    }

    fn add_output(&mut self, name: &SmolStr, expression: Expression) {
        self.computes |= !expression.is_field();
        self.outputs.push((name.clone(), expression));
    }

    /// The fields of the input that are read.
    fn reads(&self) -> FieldSet {
        let parts = self.calls.iter().flat_map(|call| call.argument.iter().chain(&call.filter));
        let reads: FieldSet = parts.map(Expression::reads).collect();
        self.outputs.iter().fold(reads, |reads, (_, output)| reads.union(&output.reads().only_nested()))
    }

    /// Evaluates all that can fail for a record, so that adding it cannot.
    #[inline]
    fn inputs(&self, record: &Record) -> Result<Inputs, Fault> {
        let mut inputs = SmallVec::new();
        for call in &self.calls {
            inputs.push(call.input(record)?);
        }
        Ok(Inputs(inputs))
    }

    #[inline]
    fn add(&self, accumulators: &mut Accumulators, inputs: &Inputs, stamp: Stamp) {
        self.align(accumulators);
        accumulators
            .0
            .iter_mut()
            .zip(&inputs.0)
            .for_each(|((_, accumulator), value)| accumulator.add(value, stamp));
    }

    fn merge(&self, accumulators: &mut Accumulators, other: &Accumulators) {
        self.align(accumulators);
        let other = self.aligned(other);
        accumulators
            .0
            .iter_mut()
            .zip(&other.0)
            .for_each(|((_, accumulator), (_, more))| accumulator.merge(more));
    }

    fn finish(&self, accumulators: &Accumulators) -> Result<Totals, Fault> {
        let accumulators = self.aligned(accumulators);
        let totals = self.calls.iter().zip(&accumulators.0).map(|(call, (_, accumulator))| {
            accumulator.finish(&call.function).map_err(|fault| call.blame(fault))
        });
        totals.collect::<Result<_, _>>().map(Totals)
    }

    /// Fails if a group's row would, once a record with these inputs was added.
    fn admit(
        &self,
        accumulators: &Accumulators,
        inputs: &Inputs,
        stamp: Stamp,
        group: impl IntoIterator<Item = Value>,
    ) -> Result<(), Fault> {
        let (accumulators, mut totals) = (self.aligned(accumulators), Totals(SmallVec::new()));
        for ((call, (_, accumulator)), value) in self.calls.iter().zip(&accumulators.0).zip(&inputs.0) {
            // Only a sum can overflow.
            if self.computes || matches!(accumulator, Accumulator::Sum(_)) {
                let total = accumulator.finish_with(&call.function, value, stamp);
                totals.0.push(total.map_err(|fault| call.blame(fault))?);
            }
        }
        if self.computes { self.row(&totals, group).map(drop) } else { Ok(()) }
    }

    /// A piece of growth has only the accumulators that grew; merging aligns it.
    fn parts(&self, accumulators: &mut Accumulators) -> Option<Parts<Accumulators>> {
        self.calls.iter().find(|call| matches!(call.function, Function::CountDistinct))?;
        let (mut heads, mut grown) = (Accumulators::default(), Accumulators::default());
        for (id, accumulator) in &mut accumulators.0 {
            let Parts { head, growth } = accumulator.parts();
            heads.0.push((*id, head));
            grown.0.extend(growth.map(|growth| (*id, growth)));
        }
        Some(Parts { head: heads, growth: (!grown.0.is_empty()).then_some(grown) })
    }

    /// Fixes the names of its rows, once it has all its outputs. Those follow the fields of `group`.
    fn lay_out(&mut self, group: &Schema) {
        let names = |more: Vec<&SmolStr>| Names::new(group.names().chain(more).cloned());
        let total = |(_, output): &(_, Expression)| {
            self.calls.iter().position(|call| output.field() == Some(&call.field))
        };
        self.rows = Rows {
            names: names(self.outputs.iter().map(|(name, _)| name).collect()),
            group_len: group.names().count(),
            outputs: match self.outputs.iter().map(total).collect() {
                Some(totals) => Outputs::Totals(totals),
                None => Outputs::Computed(names(self.calls.iter().map(|call| &call.field).collect())),
            },
        };
    }

    /// The row of a group whose own fields have the first values of `group`.
    #[inline]
    fn row(&self, totals: &Totals, group: impl IntoIterator<Item = Value>) -> Result<Record, Fault> {
        let Rows { names, group_len, outputs } = &self.rows;
        let group = group.into_iter().chain(std::iter::repeat(Value::Null)).take(*group_len);
        match outputs {
            Outputs::Totals(calls) => {
                Ok(Record::of(names, group.chain(calls.iter().map(|&call| totals.0[call].clone()))))
            }
            Outputs::Computed(operands) => {
                let operands = Record::of(operands, group.chain(totals.0.iter().cloned()));
                let mut row =
                    Record::of(names, operands.iter().take(*group_len).map(|(_, value)| value.clone()));
                for (slot, (_, expression)) in (*group_len..).zip(&self.outputs) {
                    *row.slot_mut(slot) = expression.eval(&operands)?.into_owned();
                }
                Ok(row)
            }
        }
    }

    #[inline]
    fn align(&self, accumulators: &mut Accumulators) {
        if !self.is_aligned(accumulators) {
            self.realign(accumulators);
        }
    }

    fn realign(&self, accumulators: &mut Accumulators) {
        if accumulators.0.is_empty() {
            accumulators.0.reserve_exact(self.calls.len());
            return self.calls.iter().for_each(|call| accumulators.0.push((call.id, call.function.start())));
        }
        *accumulators = self.aligned(accumulators).into_owned();
    }

    #[inline]
    fn is_aligned(&self, accumulators: &Accumulators) -> bool {
        accumulators.0.len() == self.calls.len()
            && accumulators.0.iter().zip(&self.calls).all(|((id, _), call)| *id == call.id)
    }

    /// `accumulators` with one accumulator for each call, in order. Only new state, and state that an earlier
    /// version of the job stored, differs from that.
    fn aligned<'a>(&self, accumulators: &'a Accumulators) -> Cow<'a, Accumulators> {
        if self.is_aligned(accumulators) {
            return Cow::Borrowed(accumulators);
        }
        let accumulator = |call: &Call| {
            let stored = accumulators.0.iter().find(|(id, _)| *id == call.id);
            stored.cloned().unwrap_or_else(|| (call.id, call.function.start()))
        };
        Cow::Owned(Accumulators(self.calls.iter().map(accumulator).collect()))
    }
}

impl Aggregation for Aggregates {
    fn input(&self) -> &Schema {
        &self.input
    }

    fn add(&mut self, call: AggregateCall) -> Result<(SmolStr, Type), Problem> {
        let (function, argument, ty) = Function::check(&call.name, call.distinct, call.arguments)?;
        let id = xxhash_rust::xxh3::xxh3_64(call.text.as_bytes());
        let field = format_smolstr!("#{id:x}");
        if self.calls.iter().all(|call| call.id != id) {
            self.calls.push(Call { id, field: field.clone(), function, argument, filter: call.filter });
        }
        Ok((field, ty))
    }
}

impl Call {
    #[inline]
    fn input(&self, record: &Record) -> Result<Value, Fault> {
        if let Some(filter) = &self.filter
            && !filter.holds(record)?
        {
            return Ok(Value::Null);
        }
        let Some(argument) = &self.argument else { return Ok(Value::Bool(true)) };
        let value = argument.eval(record)?;
        self.function.check_input(&value).map_err(|fault| self.blame(fault))?;
        Ok(value.into_owned())
    }

    #[cold]
    fn blame(&self, fault: Fault) -> Fault {
        self.argument.as_ref().map(|argument| argument.blame(&fault)).unwrap_or(fault)
    }
}
