//! A job file's `sinks` and `rejects`. Each kind has a file of its own.

mod by;
mod changing;
mod csv;
mod discard;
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
mod sorted_set;
mod stream;
mod template;

use redbrook_flow::{Job, Stream};
use redbrook_sql::lower::Rows;
use redbrook_sql::plan::{NodeId, Plan};
use redbrook_sql::problem::Problem;
use redbrook_sql::schema::{FieldSet, Schema};
use redbrook_sql::value::{Packer, Record};
use schemars::JsonSchema;
use serde::Deserialize;
use smol_str::SmolStr;

use self::changing::Changes;
pub(crate) use self::changing::{Changing, event_fields};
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
    SortedSet(sorted_set::Model),
    Discard(discard::Model),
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
            Self::SortedSet(_) => "sorted_set",
            Self::Discard(_) => "discard",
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

    fn compile(self, input: Input<'_>, scope: &mut Scope) -> Result<Box<dyn Output>, Problem> {
        match self {
            Self::Stdout(model) => file::compile_stdout(model, input),
            Self::File(model) => file::compile_file(model, input, scope),
            Self::Stream(model) => stream::compile(model, input),
            Self::List(model) => list::compile(model, input),
            Self::Hash(model) => hash::compile(model, input),
            Self::SortedSet(model) => sorted_set::compile(model, input),
            Self::Discard(model) => discard::compile(model, input),
            #[cfg(feature = "postgres")]
            Self::Postgres(model) => postgres::compile(model, input),
            #[cfg(feature = "http")]
            Self::Http(model) => http::compile(model, input, scope),
            #[cfg(feature = "elasticsearch")]
            Self::Elasticsearch(model) => elasticsearch::compile(model, input, scope),
            #[cfg(feature = "kafka")]
            Self::Kafka(model) => kafka::compile(model, input),
            #[cfg(feature = "rabbitmq")]
            Self::Rabbitmq(model) => rabbitmq::compile(model, input),
        }
    }
}

/// What a sink is given.
#[derive(Clone, Copy, Default)]
pub(crate) struct Input<'a> {
    /// That of the rows, or `None` for dead letters.
    pub(crate) schema: Option<&'a Schema>,
    /// Whether the sink's own steps read `source`, and so may let only one table through.
    picks_tables: bool,
    /// Set if the rows can be taken back.
    pub(crate) changing: Option<&'a Changing>,
}

impl Input<'_> {
    /// The fields that a sink's `option` lists. If it lists none, a result that changes needs a key of its own.
    #[cfg(any(feature = "elasticsearch", feature = "postgres"))]
    fn key_or_own(
        self,
        option: &str,
        listed: Vec<Spanned<SmolStr>>,
        target: &Spanned<String>,
    ) -> Result<Vec<Spanned<SmolStr>>, Problem> {
        match self.changing.filter(|_| listed.is_empty()).map(|result| result.key.as_deref()) {
            None => Ok(listed),
            Some(Some(own @ [_, ..])) => Ok(own.iter().map(|name| target.with(name.clone())).collect()),
            Some(_) => Err(target
                .problem("this result changes, and the sink has no key to find its rows by")
                .help(format!("name the fields that tell its rows apart, as in `{option}: [id]`"))),
        }
    }
}

/// A sink, with what it knows of its rows.
pub(crate) struct Destination {
    output: Box<dyn Output>,
    changing: Option<Changing>,
}

impl Destination {
    /// Checks a sink for the rows of `node`. `picks_tables` is whether its own steps read `source`.
    pub(crate) fn compile(
        kind: Kind,
        plan: &Plan,
        node: NodeId,
        picks_tables: bool,
        scope: &mut Scope,
    ) -> Result<Self, Problem> {
        let (name, changing) = (kind.name(), Changing::of(plan, node));
        let input =
            Input { schema: Some(&plan[node].output.schema), picks_tables, changing: changing.as_ref() };
        let output = kind.compile(input, scope)?;
        // The rows that it remembers can be taken back only by the query that gave them.
        let id = || format!("{name} {} of {}", output.place().unwrap_or_default(), plan.fingerprint(node));
        let changing = changing.map(|changing| changing.named(scope.claim_id_for(&id())));
        Ok(Self { output, changing })
    }

    pub(crate) fn required(&self) -> FieldSet {
        self.output.required()
    }

    pub(crate) fn keeps_rows(&self) -> bool {
        self.output.place().is_some()
    }

    pub(crate) fn write(&self, rows: Rows, context: &Context) -> Result<(), Problem> {
        match rows {
            Rows::Appends(records) => self.output.write(records, context),
            Rows::Changes(changes) => self.output.write_changes(changes, self.changing()?, context),
        }
    }

    fn changing(&self) -> Result<&Changing, Problem> {
        self.changing.as_ref().ok_or_else(|| Problem::new("this sink was checked for rows that only append"))
    }
}

/// One kind of sink, checked.
pub(crate) trait Output: Send + Sync {
    /// What it reads of each record.
    fn required(&self) -> FieldSet {
        FieldSet::whole()
    }

    /// The fields that choose a message's partition or route.
    fn by(&self) -> &[SmolStr] {
        &[]
    }

    /// Makes the rows of its change events.
    fn packer(&self) -> Packer {
        Packer::whole()
    }

    /// If it keeps rows: where, under which key, and with which fields.
    fn place(&self) -> Option<String> {
        None
    }

    fn write(&self, records: Stream<Record>, context: &Context) -> Result<(), Problem>;

    /// Writes a result that changes. A sink that keeps no rows gets change events.
    fn write_changes(&self, changes: Changes, changing: &Changing, context: &Context) -> Result<(), Problem> {
        self.write(changing.events(changes, self.by(), self.packer()), context)
    }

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
        None => kind.try_map(|kind| kind.compile(Input::default(), scope)),
    }
}
