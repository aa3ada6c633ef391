//! Aggregates: named expressions over `count`, `sum` and the like, for a step's `aggregate` or a query's groups.

mod accumulator;
mod call;
mod dyadic;
mod exact;
mod function;
mod grouping;
mod member;
mod members;
mod middle;
mod multiset;
mod seen;
mod sum;
#[cfg(test)]
mod tests;
mod totalling;
mod wire;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use smol_str::{SmolStr, format_smolstr};

use self::accumulator::Accumulator;
use self::call::Call;
use self::function::Function;
pub use self::function::NAMES;
pub use self::grouping::{Contribution, Grouping, GroupingBuilder};
pub use self::sum::Sum;
use self::totalling::Accumulators;
use crate::expr::{AggregateCall, Aggregation, Expression};
use crate::problem::Problem;
use crate::schema::{FieldSet, Schema, Type};
use crate::value::{Fault, Names, Record, Value};

/// The aggregates of one step, and the fields that it computes from them.
struct Aggregates {
    input: Schema,
    /// Whether records can be taken back.
    is_retracting: bool,
    /// How messages show the calls that are being added, if not as they are spelt.
    shown: Option<String>,
    calls: Vec<Call>,
    /// Each with its spelling.
    filters: Vec<(String, Expression)>,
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

/// What one record gives to each aggregate. Null gives nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
struct Inputs(SmallVec<[Value; 3]>);

/// The result of each aggregate for one group.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Totals(SmallVec<[Value; 3]>);

/// Equal totals make the very same row, so even `0.0` differs from `-0.0`.
impl PartialEq for Totals {
    fn eq(&self, other: &Self) -> bool {
        self.0.len() == other.0.len() && self.0.iter().zip(&other.0).all(|(a, b)| a.strict_cmp(b).is_eq())
    }
}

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
            is_retracting: false,
            shown: None,
            calls: Vec::new(),
            filters: Vec::new(),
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
        let parts = self
            .calls
            .iter()
            .flat_map(|call| call.argument.iter().chain(call.order.iter().map(|part| &part.by)));
        let filters = self.filters.iter().map(|(_, filter)| filter);
        let reads: FieldSet = parts.chain(filters).map(Expression::reads).collect();
        self.outputs.iter().fold(reads, |reads, (_, output)| reads.union(&output.reads().only_nested()))
    }

    /// Evaluates all that can fail for a record, so that adding it cannot.
    #[inline]
    fn inputs(&self, record: &Record) -> Result<Inputs, Fault> {
        let (mut inputs, mut holds) =
            (SmallVec::with_capacity(self.calls.len()), SmallVec::<[bool; 16]>::new());
        for (_, filter) in &self.filters {
            holds.push(filter.holds(record)?);
        }
        for call in &self.calls {
            let is_wanted = call.filter.is_none_or(|filter| holds[filter]);
            inputs.push(if is_wanted { call.input(record)? } else { Value::Null });
        }
        Ok(Inputs(inputs))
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

    /// The place of a filter, which is evaluated once however many calls have it.
    fn share(&mut self, (text, filter): (String, Expression)) -> usize {
        self.filters.iter().position(|(known, _)| *known == text).unwrap_or_else(|| {
            self.filters.push((text, filter));
            self.filters.len() - 1
        })
    }
}

impl Aggregation for Aggregates {
    fn input(&self) -> &Schema {
        &self.input
    }

    fn shown(&self) -> Option<&str> {
        self.shown.as_deref()
    }

    fn add(&mut self, call: AggregateCall) -> Result<(SmolStr, Type), Problem> {
        let AggregateCall { name, text, arguments, distinct, mut order, filter } = call;
        let (function, argument, ty) = Function::check(&name, distinct, arguments, &mut order)?;
        if self.is_retracting {
            function.check_needs_no_order()?;
        }
        let id = xxhash_rust::xxh3::xxh3_64(text.as_bytes());
        let field = format_smolstr!("#{id:x}");
        if self.calls.iter().all(|call| call.id != id) {
            let filter = filter.map(|filter| self.share(filter));
            self.calls.push(Call { id, field: field.clone(), function, argument, order, filter });
        }
        Ok((field, ty))
    }
}
