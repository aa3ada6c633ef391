//! A job file's `sinks` and `rejects`. Each kind has a file of its own.

mod csv;
mod edits;
#[cfg(feature = "elasticsearch")]
mod elasticsearch;
mod file;
mod hash;
#[cfg(feature = "http")]
mod http;
#[cfg(feature = "kafka")]
mod kafka;
mod list;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "rabbitmq")]
mod rabbitmq;
mod stream;
mod template;

use redbrook_flow::{Job, Stream};
use redbrook_sql::problem::Problem;
use redbrook_sql::schema::{FieldSet, Schema};
use redbrook_sql::value::Record;
use schemars::JsonSchema;
use serde::Deserialize;
use smol_str::SmolStr;

use crate::Context;
use crate::pipeline::{Build, Upstream};
use crate::scope::Scope;
use crate::step::{self, Steps};
use crate::yaml::{OneOf, Spanned};

pub(crate) type Model = OneOf<Common, Kind>;

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(deny_unknown_fields)]
pub(crate) struct Common {
    steps: Option<Spanned<Vec<step::Model>>>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(rename = "sink", rename_all = "snake_case")]
pub(crate) enum Kind {
    Stdout(file::Model),
    File(file::Model),
    Stream(stream::Model),
    List(list::Model),
    Hash(hash::Model),
    #[cfg(feature = "postgres")]
    Postgres(postgres::Model),
    #[cfg(feature = "http")]
    Http(http::Model),
    #[cfg(feature = "elasticsearch")]
    Elasticsearch(elasticsearch::Model),
    #[cfg(feature = "kafka")]
    Kafka(kafka::Model),
    #[cfg(feature = "rabbitmq")]
    Rabbitmq(rabbitmq::Model),
}

impl Kind {
    /// `schema` is that of the records, or `None` for dead letters. `picks_tables` is whether the sink's steps read `source`.
    fn compile(
        self,
        schema: Option<&Schema>,
        picks_tables: bool,
        scope: &mut Scope,
    ) -> Result<Box<dyn Output>, Problem> {
        match self {
            Self::Stdout(model) => file::compile_stdout(model, schema),
            Self::File(model) => file::compile_file(model, schema, scope),
            Self::Stream(model) => stream::compile(model, schema),
            Self::List(model) => list::compile(model, schema),
            Self::Hash(model) => hash::compile(model, schema, picks_tables),
            #[cfg(feature = "postgres")]
            Self::Postgres(model) => postgres::compile(model, schema, picks_tables),
            #[cfg(feature = "http")]
            Self::Http(model) => http::compile(model, schema, scope),
            #[cfg(feature = "elasticsearch")]
            Self::Elasticsearch(model) => elasticsearch::compile(model, schema, picks_tables, scope),
            #[cfg(feature = "kafka")]
            Self::Kafka(model) => kafka::compile(model, schema),
            #[cfg(feature = "rabbitmq")]
            Self::Rabbitmq(model) => rabbitmq::compile(model, schema),
        }
    }
}

/// One kind of sink, checked.
pub(crate) trait Output: Send + Sync {
    /// What it reads of each record.
    fn required(&self) -> FieldSet {
        FieldSet::whole()
    }

    fn write(&self, records: Stream<Record>, context: &Context) -> Result<(), Problem>;

    /// Makes it the sink of the job's dead letters.
    fn take_rejects(&self, _: Job, _: &Context) -> Result<Job, Problem> {
        Err(no_rejects())
    }
}

fn no_rejects() -> Problem {
    Problem::new("`rejects` cannot go to a sink that keeps rows by key")
        .help("use a file, a stream or a list")
}

fn texts(names: &[Spanned<SmolStr>]) -> Vec<String> {
    names.iter().map(|name| name.to_string()).collect()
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
        let picks_tables = steps.required(FieldSet::default()).names.iter().any(|name| name == "source");
        Ok(Self {
            steps,
            output: kind.try_map(|kind| kind.compile(Some(&upstream.schema), picks_tables, scope))?,
        })
    }

    pub(crate) fn required(&self) -> FieldSet {
        self.steps.required(self.output.required())
    }

    /// The records that it would be given.
    pub(crate) fn input(&self, records: Stream<Record>, build: &Build) -> Result<Stream<Record>, Problem> {
        self.steps.attach(records, build)
    }

    /// What is read for `input`, if all of its fields are kept.
    pub(crate) fn needs_for_input(&self) -> FieldSet {
        self.steps.required(FieldSet::whole())
    }

    pub(crate) fn attach(&self, records: Stream<Record>, build: &Build) -> Result<(), Problem> {
        self.output.write(self.input(records, build)?, build.context)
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
        None => kind.try_map(|kind| kind.compile(None, false, scope)),
    }
}
