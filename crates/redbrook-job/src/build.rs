//! Builds a job of a plan, with the connectors that the job file names.

use redbrook_core::Permits;
use redbrook_flow::{Job, Stream};
use redbrook_sql::lower::{Connectors, Rows, lower};
use redbrook_sql::plan::{Plan, Scan, Sink};
use redbrook_sql::problem::Problem;
use redbrook_sql::rewrite::rewrite;
use redbrook_sql::value::Record;

use crate::Context;
use crate::limiter::NamedLimit;
use crate::sink::Destination;
use crate::source::Source;
use crate::testing::Stage;

/// A plan as it was written, and what it knows only by number.
#[derive(Default)]
pub(crate) struct Bound {
    pub(crate) plan: Plan,
    pub(crate) sources: Vec<Source>,
    pub(crate) sinks: Vec<Destination>,
    pub(crate) limits: Vec<NamedLimit>,
}

/// A job that is being built.
#[derive(Clone, Copy)]
pub(crate) struct Build<'a> {
    pub(crate) job: &'a Job,
    pub(crate) context: &'a Context,
    /// In a test, what stands in for the sources and the sink.
    pub(crate) stage: Option<&'a Stage>,
}

impl Bound {
    /// Adds `plan`, which is this one's or a part of it, to the job.
    pub(crate) fn build(&self, plan: Plan, build: Build<'_>) -> Result<(), Problem> {
        lower(&rewrite(plan), build.job, &mut Named { bound: self, build })
    }
}

/// The connectors that a job file names.
struct Named<'a> {
    bound: &'a Bound,
    build: Build<'a>,
}

impl<'a> Connectors for Named<'a> {
    fn scan(&mut self, scan: &Scan) -> Result<Stream<Record>, Problem> {
        self.bound.sources[scan.source].attach(&scan.fields, &self.build)
    }

    fn sink(&mut self, sink: &Sink, rows: Rows) -> Result<(), Problem> {
        match self.build.stage {
            Some(stage) => stage.write(rows),
            None => self.bound.sinks[sink.sink].write(rows, self.build.context)?,
        }
        Ok(())
    }

    fn permits(&self, limiter: usize, id: Option<&str>) -> impl Permits + use<'a> {
        self.bound.limits[limiter].permits(self.build.job.name(), id, self.build.context)
    }
}
