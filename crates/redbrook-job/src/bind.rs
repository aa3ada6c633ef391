//! Binds a job file's sources, steps and sinks onto a plan.

use redbrook_sql::plan::{EventTime, NodeId, Op, Plan, Properties, Sink};
use redbrook_sql::problem::Problem;
use smol_str::SmolStr;

use crate::build::Bound;
use crate::scope::Scope;
use crate::source::{self, Source};
use crate::yaml::{OneOf, Spanned};
use crate::{sink, step};

pub(crate) struct Binder {
    pub(crate) scope: Scope,
    pub(crate) bound: Bound,
}

impl Binder {
    pub(crate) fn plan(&mut self) -> &mut Plan {
        &mut self.bound.plan
    }

    pub(crate) fn output(&self, node: NodeId) -> &Properties {
        &self.bound.plan[node].output
    }

    /// Binds a source, its own steps, and the steps after it. `side` is the `as` of the join or lookup that has them, if one does.
    pub(crate) fn pipeline(
        &mut self,
        mut source: source::Model,
        steps: Vec<step::Model>,
        side: Option<&SmolStr>,
    ) -> Result<NodeId, Problem> {
        let steps = source.0.take_steps().into_iter().chain(steps).collect();
        let source = Source::compile(source, side.cloned(), &mut self.scope)?;
        let (scan, table) = (source.scan(self.bound.sources.len()), source.table());
        self.bound.sources.push(source);
        let scan = self.plan().add(None, Op::Scan(scan), &[])?;
        let rows = table.map_or(Ok(scan), |table| self.plan().add(None, table, &[scan]))?;
        self.steps(steps, rows)
    }

    pub(crate) fn steps(&mut self, steps: Vec<step::Model>, input: NodeId) -> Result<NodeId, Problem> {
        steps.into_iter().try_fold(input, |input, OneOf(step::Common { id }, kind)| {
            id.iter().try_for_each(|id| self.scope.claim_id(id))?;
            kind.try_map(|kind| {
                let (op, inputs) = kind.bind(input, self)?;
                self.plan().add(id.map(Spanned::into_inner), op, &inputs)
            })
        })
    }

    /// Binds a sink, and the steps that only it has.
    pub(crate) fn sink(&mut self, OneOf(common, kind): sink::Model, input: NodeId) -> Result<(), Problem> {
        let last = self.steps(common.steps.map_or_else(Vec::new, Spanned::into_inner), input)?;
        let picks_tables = self.plan().read_between(input, last).names.iter().any(|name| name == "source");
        kind.try_map(|kind| {
            let name = kind.name().into();
            let output =
                sink::Destination::compile(kind, &self.bound.plan, last, picks_tables, &mut self.scope)?;
            let (fields, keeps_rows) = (output.required(), output.keeps_rows());
            let sink = Sink { sink: self.bound.sinks.len(), name, fields, keeps_rows };
            self.bound.sinks.push(output);
            self.plan().add(None, Op::Sink(sink), &[last]).map(drop)
        })
    }
}

pub(crate) fn require_time(input: &Properties, step: &str) -> Result<(), Problem> {
    if input.time != EventTime::None {
        return Ok(());
    }
    Err(Problem::new(format!("{step} needs event times, and these records have none")).help(
        "add `time: {field: NAME}` to the source, or for a stream's own times `time: {}`; a window with \
         `count` or `clock: processing` gives rows with none",
    ))
}
