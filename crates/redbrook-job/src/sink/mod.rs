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
use crate::scope::Scope;
use crate::step;
use crate::yaml::{OneOf, Spanned};

pub(crate) type Model = OneOf<Common, Kind>;

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(deny_unknown_fields)]
pub(crate) struct Common {
    pub(crate) sql: Option<Spanned<String>>,
    pub(crate) steps: Option<Spanned<Vec<step::Model>>>,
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
    /// Its key in a job file.
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Stdout(_) => "stdout",
            Self::File(_) => "file",
            Self::Stream(_) => "stream",
            Self::List(_) => "list",
            Self::Hash(_) => "hash",
            #[cfg(feature = "postgres")]
            Self::Postgres(_) => "postgres",
            #[cfg(feature = "http")]
            Self::Http(_) => "http",
            #[cfg(feature = "elasticsearch")]
            Self::Elasticsearch(_) => "elasticsearch",
            #[cfg(feature = "kafka")]
            Self::Kafka(_) => "kafka",
            #[cfg(feature = "rabbitmq")]
            Self::Rabbitmq(_) => "rabbitmq",
        }
    }

    /// `schema` is that of the records, or `None` for dead letters. `picks_tables` is whether the sink's steps read `source`.
    pub(crate) fn compile(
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

pub(crate) fn compile_rejects(
    OneOf(common, kind): Model,
    scope: &mut Scope,
) -> Result<Box<dyn Output>, Problem> {
    if let Some(sql) = common.sql {
        return Err(sql.problem("`rejects` takes no `sql`, since it gets the dead letters"));
    }
    match common.steps {
        Some(steps) => {
            Err(steps.problem("`rejects` takes no `steps`, since they could reject a dead letter"))
        }
        None => kind.try_map(|kind| kind.compile(None, false, scope)),
    }
}
