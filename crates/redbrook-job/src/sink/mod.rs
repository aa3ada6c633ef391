//! A job file's `sinks` and `rejects`. Each kind has a file of its own.

mod file;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "rabbitmq")]
mod rabbitmq;
mod stream;

use redbrook_flow::{Job, Stream};
use serde::Deserialize;

use crate::Context;
use crate::pipeline::{Build, Upstream};
use crate::problem::Problem;
use crate::scope::Scope;
use crate::shape::{Needs, Shape};
use crate::step::{self, Steps};
use crate::value::Record;
use crate::yaml::{OneOf, Spanned};

pub(crate) type Model = OneOf<Common, Kind>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Common {
    steps: Option<Spanned<Vec<step::Model>>>,
}

#[derive(Deserialize)]
#[serde(rename = "sink", rename_all = "snake_case")]
pub(crate) enum Kind {
    Stdout(file::StdoutModel),
    File(file::FileModel),
    Stream(stream::Model),
    #[cfg(feature = "kafka")]
    Kafka(kafka::Model),
    #[cfg(feature = "rabbitmq")]
    Rabbitmq(rabbitmq::Model),
}

impl Kind {
    /// `shape` is that of the records, or `None` for dead letters.
    fn compile(self, shape: Option<&Shape>, scope: &mut Scope) -> Result<Box<dyn Output>, Problem> {
        match self {
            Self::Stdout(model) => Ok(file::compile_stdout(model)),
            Self::File(model) => file::compile_file(model, scope),
            Self::Stream(model) => stream::compile(model, shape),
            #[cfg(feature = "kafka")]
            Self::Kafka(model) => kafka::compile(model, shape),
            #[cfg(feature = "rabbitmq")]
            Self::Rabbitmq(model) => rabbitmq::compile(model, shape),
        }
    }
}

/// One kind of sink, checked.
pub(crate) trait Output: Send + Sync {
    /// What it reads of each record.
    fn needs(&self) -> Needs {
        Needs::whole()
    }

    fn write(&self, records: Stream<Record>, context: &Context) -> Result<(), Problem>;

    /// Makes it the sink of the job's dead letters.
    fn take_rejects(&self, job: Job, context: &Context) -> Result<Job, Problem>;
}

/// A sink, and the steps that only it has.
pub(crate) struct Sink {
    steps: Steps,
    output: Box<dyn Output>,
}

impl Sink {
    pub(crate) fn compile(
        OneOf(common, kind): Model,
        mut upstream: Upstream,
        scope: &mut Scope,
    ) -> Result<Self, Problem> {
        let steps =
            Steps::compile(common.steps.map_or_else(Vec::new, Spanned::into_inner), &mut upstream, scope)?;
        Ok(Self { steps, output: kind.try_map(|kind| kind.compile(Some(&upstream.shape), scope))? })
    }

    pub(crate) fn needs(&self) -> Needs {
        self.steps.needs(self.output.needs())
    }

    pub(crate) fn attach(&self, records: Stream<Record>, build: &Build) -> Result<(), Problem> {
        self.output.write(self.steps.attach(records, build)?, build.context)
    }
}

pub(crate) fn compile_rejects(
    OneOf(common, kind): Model,
    scope: &mut Scope,
) -> Result<Box<dyn Output>, Problem> {
    match common.steps {
        Some(steps) => {
            Err(steps.problem("`rejects` takes no `steps`, since they could reject a dead letter"))
        }
        None => kind.try_map(|kind| kind.compile(None, scope)),
    }
}
