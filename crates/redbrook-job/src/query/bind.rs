//! Binds a query onto a plan, as a job file's `sql` is bound, and builds its job.

use std::ops::Range;
use std::path::Path;

use redbrook_core::{Error, Permits, Result};
use redbrook_flow::{Job, Stream};
use redbrook_sql::lower::{Connectors, Rows, lower};
use redbrook_sql::plan::{NodeId, Op, Plan, Scan, Sink};
use redbrook_sql::problem::Problem;
use redbrook_sql::query::{Catalog, SortField};
use redbrook_sql::rewrite::rewrite;
use redbrook_sql::schema::FieldSet;
use redbrook_sql::value::{Packer, Record};
use serde::Deserialize;

use super::Query;
use super::handover::Handover;
use super::tables::{Origin, Setting, Table};
use crate::Context;
use crate::build::{Bound, Build};
use crate::scope::Scope;
use crate::sink::{Changing, event_fields};
use crate::source::{self, Source};
use crate::yaml::{JsonText, Node, Spanned};

/// The name of every query's job.
pub(super) const NAME: &str = "query";

/// A query's plan. It starts as its job file's, if it has one.
pub(super) struct BoundQuery<'a> {
    job_file: Option<&'a Bound>,
    /// The plan numbers them after the job file's.
    sources: Vec<Source>,
    plan: Plan,
    result: NodeId,
    /// Set if the result changes, and is to come as change events.
    events: Option<Changing>,
    pub(super) order: Vec<SortField>,
    /// If the result is some of the rows, whichever they are: their places in the order of arrival.
    pub(super) places: Option<Range<u64>>,
}

impl Query {
    pub(super) fn bind(&self, tables: Vec<Table>, follows: bool) -> Result<BoundQuery<'_>> {
        let job_file = self.job_file.as_deref().map(|file| file.bound());
        let mut plan = job_file.map_or_else(Plan::default, |bound| bound.plan.without_sinks());
        let mut catalog = self.job_file.as_ref().map_or_else(Catalog::default, |file| file.catalog().clone());
        let mut sources = Vec::new();
        for table in tables {
            let name = table.name.clone();
            let description = table.describe(Setting { follows, job: Path::new(""), url: None })?;
            let add = || {
                let source = compile(table, &description.join("\n"))?;
                let number = job_file.map_or(0, |bound| bound.sources.len()) + sources.len();
                let scan = source.scan(number);
                sources.push(source);
                // Nobody declared these fields, so one that the query does not read is no reason to reject a record.
                plan.add(None, Op::Scan(Scan { declared: Vec::new(), ..scan }), &[])
            };
            catalog.add_table(&name, add().map_err(|problem| self.mistake_in_table(&name, problem))?);
        }
        let bound = if self.gives_events {
            catalog.bind(&self.sql, &mut plan).map(|result| (result, Vec::new()))
        } else {
            catalog.bind_sorted(&self.sql, &mut plan)
        };
        let (result, order) = bound.map_err(|problem| self.mistake(problem))?;
        let (result, places) = match plan.without_limit(result) {
            Some((result, places)) => (result, Some(places)),
            None => (result, None),
        };
        let events =
            Changing::of(&plan, result).filter(|_| self.gives_events).map(|it| it.named(NAME.into()));
        Ok(BoundQuery { job_file, sources, plan, result, events, order, places })
    }
}

fn compile(table: Table, description: &str) -> Result<Source, Problem> {
    let all_fields = table.all_fields();
    let mut model = source::Model::deserialize(&Node::parse(description, &|_| None)?)?;
    if let Origin::Records(lines) = table.origin {
        let records = lines?.into_iter().map(|line| Spanned::nowhere(JsonText(line)));
        model.1 = Spanned::nowhere(source::Kind::Values(records.collect()));
    }
    let source = Source::compile(model, Some(table.name.into()), &mut Scope::new(NAME, Path::new(NAME)))?;
    match all_fields {
        Some(names) => source.with_only(&names),
        None => Ok(source),
    }
}

impl BoundQuery<'_> {
    /// Whether the rows that are handed over can be taken back.
    pub(super) fn changes(&self) -> bool {
        self.plan[self.result].output.changes() && self.events.is_none()
    }

    pub(super) fn columns(&self) -> Option<Vec<String>> {
        let names = match self.events {
            Some(_) => event_fields(),
            None => self.plan[self.result].output.schema.all_names()?,
        };
        Some(
            names
                .into_iter()
                .filter(|name| self.order.iter().all(|by| by.field != *name))
                .map(String::from)
                .collect(),
        )
    }

    /// Adds the query to `job`, with `handover` as its sink.
    pub(super) fn build(self, job: &Job, context: &Context, handover: Handover) -> Result<()> {
        let Self { job_file, sources, mut plan, result, events, .. } = self;
        let sink = Sink { sink: 0, name: NAME.into(), fields: FieldSet::whole(), keeps_rows: false };
        plan.add(None, Op::Sink(sink), &[result]).map_err(Error::invalid)?;
        let context = context.clone().read_only();
        let mut ends = Ends {
            job_file,
            sources,
            handover,
            events,
            build: Build { job, context: &context, stage: None },
        };
        lower(&rewrite(plan), job, &mut ends).map_err(Error::invalid)?;
        match job.check()?.consumed.first() {
            Some(source) => Err(Error::invalid(format!(
                "{source} gives up each record that is read, so a query would take them from the job; put the query in a \
                 job file"
            ))),
            None => Ok(()),
        }
    }
}

/// A query's sources, and its one sink.
struct Ends<'a> {
    job_file: Option<&'a Bound>,
    sources: Vec<Source>,
    handover: Handover,
    events: Option<Changing>,
    build: Build<'a>,
}

impl<'a> Connectors for Ends<'a> {
    fn scan(&mut self, scan: &Scan) -> Result<Stream<Record>, Problem> {
        let declared = self.job_file.map_or(&[][..], |bound| &bound.sources);
        match declared.get(scan.source) {
            Some(source) => source.attach(&scan.fields, &self.build),
            None => {
                let source = &mut self.sources[scan.source - declared.len()];
                source.attach_only(&scan.fields, &self.build)
            }
        }
    }

    fn sink(&mut self, _: &Sink, rows: Rows) -> Result<(), Problem> {
        self.handover.take(match (rows, &self.events) {
            (Rows::Changes(changes), Some(result)) => {
                Rows::Appends(result.events(changes, &[], Packer::whole()))
            }
            (rows, _) => rows,
        });
        Ok(())
    }

    /// It counts by itself, and takes none of the job's shared permits.
    fn permits(&self, limiter: usize, id: Option<&str>) -> impl Permits + use<'a> {
        let limits = self.job_file.map_or(&[][..], |bound| &bound.limits);
        limits[limiter].permits(NAME, id, &Context::new())
    }
}
