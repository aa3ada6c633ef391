//! A source and the steps after it.

use redbrook_flow::{Job, Stream};
use redbrook_sql::problem::Problem;
use redbrook_sql::schema::{FieldSet, Schema};
use redbrook_sql::value::Record;

use crate::Context;
use crate::scope::Scope;
use crate::source::{self, Source};
use crate::step::{self, Steps};
use crate::testing::Stage;

/// What is known of the records that pass one point of a job.
#[derive(Clone)]
pub(crate) struct Upstream {
    pub(crate) schema: Schema,
    /// Whether they have an event time.
    pub(crate) timed: bool,
}

impl Upstream {
    pub(crate) fn require_time(&self, step: &str) -> Result<(), Problem> {
        if self.timed {
            return Ok(());
        }
        Err(Problem::new(format!("{step} needs event times, and these records have none")).help(
            "add `time: {field: NAME}` to the source, or for a stream's own times `time: {}`; a window with \
             `count` or `clock: processing` gives rows with none",
        ))
    }
}

/// A job that is being built.
#[derive(Clone, Copy)]
pub(crate) struct Build<'a> {
    pub(crate) job: &'a Job,
    pub(crate) context: &'a Context,
    /// In a test, what stands in for the sources.
    pub(crate) stage: Option<&'a Stage>,
    /// The `as` of the join or lookup whose source is being added, if it is not the job's own.
    pub(crate) side: Option<&'a str>,
}

pub(crate) struct Pipeline {
    source: Source,
    steps: Steps,
}

impl Pipeline {
    pub(crate) fn compile(
        source: source::Model,
        steps: Vec<step::Model>,
        scope: &mut Scope,
    ) -> Result<(Self, Upstream), Problem> {
        let (source, mut upstream) = Source::compile(source, scope)?;
        let steps = Steps::compile(steps, &mut upstream, scope)?;
        Ok((Self { source, steps }, upstream))
    }

    /// Adds the pipeline to the job. `required` is what will be read of its records.
    pub(crate) fn attach(&self, required: FieldSet, build: &Build) -> Result<Stream<Record>, Problem> {
        self.steps.attach(self.source.attach(&self.steps.required(required), build)?, build)
    }
}
