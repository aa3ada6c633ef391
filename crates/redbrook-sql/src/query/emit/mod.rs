//! Adds a tree of relations to the plan. On the way down it works out which columns are read. On the way up it learns
//! which rows only append and how their columns follow event time, and so picks the operators that can free their state.

mod clock;
mod group;
mod join;
mod order;
mod output;
mod time;

use std::collections::BTreeMap;
use std::sync::Arc;

use smol_str::{SmolStr, format_smolstr};
use sqlparser::tokenizer::Location;

use self::time::{Times, Timing};
use super::columns::{ColumnSet, Columns, ScanId};
use super::mistake::Result;
use super::relation::{Definition, Operator, Relation};
use super::scalar::{Column, NOW, RANDOM, Scalar, TODAY};
use crate::expr::{Expression, Want};
use crate::plan::{EventTime, NodeId, Op, Plan, Properties};
use crate::problem::Problem;
use crate::projection::Projection;
use crate::schema::{Rest, Schema, Type};
use crate::value::{Names, Record};

/// A node that queries read by its fields' names.
#[derive(Clone)]
pub(super) struct Table {
    pub node: NodeId,
    /// Beside the time column that the node itself knows of.
    times: Vec<(SmolStr, Timing)>,
}

impl Table {
    pub(super) fn of(node: NodeId) -> Self {
        Self { node, times: Vec::new() }
    }
}

pub(super) struct Emitter<'a> {
    plan: &'a mut Plan,
    columns: &'a Columns,
}

/// The field that holds each column.
type Fields = BTreeMap<Column, SmolStr>;

/// A relation that is in the plan.
struct Emitted {
    node: NodeId,
    /// It has at least the columns that were asked for.
    fields: Fields,
    times: Times,
}

impl<'a> Emitter<'a> {
    pub(super) fn new(plan: &'a mut Plan, columns: &'a Columns) -> Self {
        Self { plan, columns }
    }

    /// `needed` may have columns of other relations too.
    fn emit(&mut self, Relation { operator, mut inputs }: Relation, needed: &ColumnSet) -> Result<Emitted> {
        let mut input = || inputs.remove(0);
        match operator {
            Operator::Scan(scan) => self.scan(scan, needed),
            Operator::Values { columns, rows } => self.values(&columns, &rows),
            Operator::Filter(conditions) => self.filter(input(), conditions, needed),
            Operator::Compute(mut definitions) => {
                definitions.retain(|(column, _)| needed.contains(column));
                let rows =
                    self.emit(input(), &and_those_of(needed, definitions.iter().map(|(_, value)| value)))?;
                self.extend(rows, &definitions)
            }
            Operator::Unnest((item, list)) => {
                let rows = self.emit(input(), &and_those_of(needed, [&list]))?;
                self.compile(&list, &rows)?.expect(Want::List).map_err(|problem| list.blame(problem))?;
                let (place, mut rows) = (list.place, self.extend(rows, &[(item, list)])?);
                rows.times.remove(&item);
                self.then(Op::Unnest(rows.fields[&item].clone()), rows, place)
            }
            Operator::Windows(windows) => {
                let rows = self.emit(input(), &and_those_of(needed, [&windows.time]))?;
                self.panes(rows, &windows)
            }
            Operator::Join(join) => self.join([input(), input()], join, needed),
            Operator::Group { keys, mut calls } => {
                calls.retain(|(column, _)| needed.contains(column));
                self.group(input(), &keys, &calls)
            }
            Operator::Over { partition, calls } => {
                self.over(input(), &partition, calls, &mut Vec::new(), needed)
            }
            Operator::Limit { partition, skip, last } => self.limit(input(), &partition, skip..last, needed),
            Operator::Union { columns, of, place } => {
                self.union([input(), input()], &columns, &of, needed, place)
            }
        }
    }

    fn scan(&mut self, scan: ScanId, needed: &ColumnSet) -> Result<Emitted> {
        let scan = self.columns.scan(scan);
        let (node, known) = (scan.table.node, &self.plan[scan.table.node].output);
        let timing = |name: &SmolStr| match scan.table.times.iter().find(|(own, _)| own == name) {
            _ if known.changes() => None,
            Some((_, timing)) => Some(timing.clone()),
            None => (known.time == EventTime::Column(name.clone())).then_some(Timing::EXACT),
        };
        let times = scan.fields.iter().filter_map(|(name, column)| Some((*column, timing(name)?))).collect();
        let read = scan.fields.iter().filter(|(_, column)| needed.contains(column));
        let mut rows =
            Emitted { node, fields: read.map(|(name, column)| (*column, name.clone())).collect(), times };
        if !needed.contains(&scan.whole) {
            return Ok(rows);
        }
        let mut kept = Vec::new();
        for (&column, name) in &rows.fields {
            kept.push((name.clone(), self.compile(&Scalar::of(column, Location::empty()), &rows)?));
        }
        kept.push((self.name(scan.whole, &mut rows.fields), Expression::whole(&scan.schema)));
        self.then(Op::Project(Projection::new(kept)), rows, Location::empty())
    }

    fn values(&mut self, columns: &[Column], rows: &[Vec<Scalar>]) -> Result<Emitted> {
        let (mut fields, none) = (Fields::new(), Schema::new(Rest::Nothing));
        let names = Names::new(columns.iter().map(|&column| self.name(column, &mut fields)));
        let (mut schema, mut records) = (none.clone(), Vec::new());
        for row in rows {
            let mut values = Vec::new();
            for (name, value) in names.as_slice().iter().zip(row) {
                let compiled = self.compile_in(value, &Fields::new(), &none, Some("in `values`"))?;
                let so_far = schema.field(name).unwrap_or(Type::Null);
                schema.set(name, common(&so_far, compiled.ty()).map_err(|problem| value.blame(problem))?);
                values.push(
                    compiled
                        .eval(&Record::default())
                        .map_err(|fault| value.blame(fault.into()))?
                        .into_owned(),
                );
            }
            records.push(Record::of(&names, values));
        }
        let node = self.add(Op::Values(schema.into(), records.into()), &[], Location::empty())?;
        Ok(Emitted { node, fields, times: Times::new() })
    }

    fn filter(
        &mut self,
        input: Relation,
        mut conditions: Vec<Scalar>,
        needed: &ColumnSet,
    ) -> Result<Emitted> {
        let mut rows = match input {
            Relation { operator: Operator::Over { partition, calls }, mut inputs } => {
                self.over(inputs.remove(0), &partition, calls, &mut conditions, needed)?
            }
            input => self.emit(input, &and_those_of(needed, &conditions))?,
        };
        let by_clock = Vec::from_iter(conditions.extract_if(.., |it| it.reads_clock()));
        if let Some(condition) = all_of(&conditions) {
            let compiled =
                self.compile(&condition, &rows)?.expect(Want::Bool).map_err(|it| condition.blame(it))?;
            rows = self.then(Op::Filter(compiled.into()), rows, condition.place)?;
        }
        self.expire(rows, &by_clock)
    }

    fn extend(&mut self, mut rows: Emitted, definitions: &[Definition]) -> Result<Emitted> {
        let Some((_, first)) = definitions.first() else { return Ok(rows) };
        let mut added = Vec::new();
        for (column, value) in definitions {
            let compiled = Arc::new(self.compile(value, &rows)?);
            added.push((self.name(*column, &mut rows.fields), compiled));
            rows.times.extend(self.timing(value, &rows.times).map(|timing| (*column, timing)));
        }
        self.then(Op::Extend(added), rows, first.place)
    }

    fn union(
        &mut self,
        inputs: [Relation; 2],
        columns: &[Column],
        of: &[Vec<Column>; 2],
        needed: &ColumnSet,
        place: Location,
    ) -> Result<Emitted> {
        let (kept, mut fields) =
            (Vec::from_iter((0..columns.len()).filter(|&it| needed.contains(&columns[it]))), Fields::new());
        let names = Vec::from_iter(kept.iter().map(|&it| self.name(columns[it], &mut fields)));
        let (mut nodes, mut timings) = (Vec::new(), Vec::new());
        for (input, own) in inputs.into_iter().zip(of) {
            let rows = self.emit(input, &kept.iter().map(|&it| own[it]).collect())?;
            let picks = kept.iter().map(|&it| self.compile(&Scalar::of(own[it], place), &rows));
            let picks = Projection::new(names.iter().cloned().zip(picks.collect::<Result<Vec<_>>>()?));
            nodes.push(self.add(Op::Project(picks), &[rows.node], place)?);
            timings.push(Vec::from_iter(own.iter().map(|column| rows.times.get(column).cloned())));
        }
        for name in &names {
            let [first, second] =
                [0, 1].map(|side| self.plan[nodes[side]].output.schema.field(name).unwrap_or(Type::Any));
            common(&first, &second).map_err(|it| {
                Problem { cause: format!("in the column `{name}`, {}", it.cause), ..it }.near(place)
            })?;
        }
        let shared =
            columns.iter().zip(&timings[0]).zip(&timings[1]).filter(|((_, first), second)| first == second);
        let times = shared.filter_map(|((column, timing), _)| Some((*column, timing.clone()?))).collect();
        Ok(Emitted { node: self.add(Op::Union, &nodes, place)?, fields, times })
    }

    fn add(&mut self, op: Op, inputs: &[NodeId], place: Location) -> Result<NodeId> {
        self.plan.add(None, op, inputs).map_err(|problem| problem.near(place))
    }

    /// Adds a node that passes the fields of its input on.
    fn then(&mut self, op: Op, mut rows: Emitted, place: Location) -> Result<Emitted> {
        rows.node = self.add(op, &[rows.node], place)?;
        if self.known(&rows).time == EventTime::None {
            rows.times.clear();
        }
        Ok(rows)
    }

    fn known(&self, rows: &Emitted) -> &Properties {
        &self.plan[rows.node].output
    }

    /// Gives a column a field whose name none of the others has.
    fn name(&self, column: Column, fields: &mut Fields) -> SmolStr {
        let name = self.columns.name(column);
        let numbered = (1..).map(|number| format_smolstr!("{name}_{number}"));
        let mut names = [name.clone(), self.columns.label(column)].into_iter().chain(numbered);
        let taken = foldhash::HashSet::from_iter(fields.values());
        let name = names.find(|name| !taken.contains(name)).unwrap_or_default();
        fields.insert(column, name.clone());
        name
    }

    /// For a value that is evaluated once for each of these rows, and again for its retraction.
    fn compile(&self, value: &Scalar, rows: &Emitted) -> Result<Expression> {
        let known = self.known(rows);
        self.compile_in(value, &rows.fields, &known.schema, known.changes().then_some(OVER_CHANGES))
    }

    /// `repeated` says where the value stands, if it must give the same each time for one row.
    fn compile_in(
        &self,
        value: &Scalar,
        fields: &Fields,
        schema: &Schema,
        repeated: Option<&str>,
    ) -> Result<Expression> {
        let tree = self.tree(value, fields, repeated)?;
        Expression::of_tree(&value.text(self.columns), &tree, schema).map_err(|problem| value.blame(problem))
    }

    fn tree(&self, value: &Scalar, fields: &Fields, repeated: Option<&str>) -> Result<sqlparser::ast::Expr> {
        if let Some((place, function)) = repeated.zip(value.call_among(&[&NOW[..], &TODAY, &RANDOM].concat()))
        {
            let problem = Problem::new(format!(
                "`{function}` gives something else each time, so it cannot be used {place}"
            ));
            return Err(value.blame(
                problem.help("compute it in a subquery over a table that only appends").about(function),
            ));
        }
        match value.columns().iter().find(|column| !fields.contains_key(column)) {
            Some(&column) => {
                Err(value
                    .blame(Problem::new(format!("`{}` cannot be read here", self.columns.label(column)))))
            }
            None => Ok(value.with_names(|column| fields.get(&column))),
        }
    }
}

const OVER_CHANGES: &str = "over rows that can be taken back";

fn and_those_of<'s>(columns: &ColumnSet, values: impl IntoIterator<Item = &'s Scalar>) -> ColumnSet {
    values.into_iter().flat_map(Scalar::columns).copied().chain(columns.iter().copied()).collect()
}

fn all_of(conditions: &[Scalar]) -> Option<Scalar> {
    use sqlparser::ast::{BinaryOperator, Expr};
    let operand = |condition: &Scalar| match condition.tree() {
        Expr::BinaryOp { op: BinaryOperator::Or, .. } => condition.operand(),
        tree => tree.clone(),
    };
    let both = |left: Expr, right: Expr| Expr::BinaryOp {
        left: left.into(),
        op: BinaryOperator::And,
        right: right.into(),
    };
    Some(Scalar::new(conditions.iter().map(operand).reduce(both)?, conditions[0].place))
}

fn common(first: &Type, second: &Type) -> Result<Type, Problem> {
    let mixed = || Problem::new(format!("{} cannot be mixed with {}", first.describe(), second.describe()));
    first
        .either(second)
        .ok_or_else(|| mixed().help("convert one of them with `cast`, or declare its type under `fields`"))
}
