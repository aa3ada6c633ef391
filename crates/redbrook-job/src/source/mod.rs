//! A job file's `source`. Each kind has a file of its own.

mod changes;
#[cfg(any(feature = "mysql", feature = "postgres"))]
mod database;
mod fields;
mod file;
mod generate;
#[cfg(feature = "http")]
mod http;
#[cfg(feature = "kafka")]
mod kafka;
mod list;
#[cfg(feature = "mqtt")]
mod mqtt;
#[cfg(feature = "rabbitmq")]
mod rabbitmq;
mod sequence;
mod stream;
mod text;
mod time;
mod values;

use std::num::NonZeroUsize;

use redbrook_core::DEFAULT_MAX_RECORD_SIZE;
use redbrook_flow::Stream;
use redbrook_sql::decode::{Decoding, RecordReader};
use redbrook_sql::plan::{EventTime, Op, Scan};
use redbrook_sql::problem::Problem;
use redbrook_sql::schema::{FieldSet, Rest, Schema};
use redbrook_sql::value::Record;
use redbrook_sql::value::spelling::is_other_case;
use schemars::JsonSchema;
use serde::Deserialize;
use smol_str::SmolStr;

use self::fields::Declaration;
pub(crate) use self::file::sample;
pub(crate) use self::text::separator;
use self::time::Clock;
use crate::build::Build;
use crate::scope::Scope;
use crate::step;
use crate::yaml::{Entries, OneOf, OneOrMany, Spanned};

pub(crate) type Model = OneOf<Common, Kind>;

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(deny_unknown_fields)]
pub(crate) struct Common {
    #[serde(default)]
    fields: Entries<Declaration>,
    time: Option<Spanned<time::Model>>,
    changes: Option<Spanned<bool>>,
    key: Option<Spanned<OneOrMany<Spanned<SmolStr>>>>,
    #[serde(default)]
    steps: Vec<step::Model>,
}

impl Common {
    pub(crate) fn take_steps(&mut self) -> Vec<step::Model> {
        std::mem::take(&mut self.steps)
    }
}

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(rename = "source", rename_all = "snake_case")]
pub(crate) enum Kind {
    File(text::Model),
    Stdin(text::Model),
    Values(values::Model),
    Generate(generate::Model),
    Stream(stream::Model),
    List(list::Model),
    #[cfg(feature = "http")]
    Http(http::Model),
    #[cfg(feature = "mqtt")]
    Mqtt(mqtt::Model),
    #[cfg(feature = "postgres")]
    PostgresCdc(database::ChangesModel),
    #[cfg(feature = "mysql")]
    MysqlCdc(database::ChangesModel),
    #[cfg(any(feature = "mysql", feature = "postgres"))]
    SqlPoll(database::PollModel),
    #[cfg(feature = "kafka")]
    Kafka(kafka::Model),
    #[cfg(feature = "rabbitmq")]
    Rabbitmq(rabbitmq::Model),
}

impl Kind {
    /// Its key in a job file.
    fn name(&self) -> &'static str {
        match self {
            Self::File(_) => "file",
            Self::Stdin(_) => "stdin",
            Self::Values(_) => "values",
            Self::Generate(_) => "generate",
            Self::Stream(_) => "stream",
            Self::List(_) => "list",
            #[cfg(feature = "http")]
            Self::Http(_) => "http",
            #[cfg(feature = "mqtt")]
            Self::Mqtt(_) => "mqtt",
            #[cfg(feature = "postgres")]
            Self::PostgresCdc(_) => "postgres_cdc",
            #[cfg(feature = "mysql")]
            Self::MysqlCdc(_) => "mysql_cdc",
            #[cfg(any(feature = "mysql", feature = "postgres"))]
            Self::SqlPoll(_) => "sql_poll",
            #[cfg(feature = "kafka")]
            Self::Kafka(_) => "kafka",
            #[cfg(feature = "rabbitmq")]
            Self::Rabbitmq(_) => "rabbitmq",
        }
    }
}

/// One kind of source, checked.
trait Input: Send + Sync {
    /// What it knows of its records, before `fields` has its say.
    fn schema(&self) -> Schema;

    /// Whether its records come with a time of their own.
    fn has_message_times(&self) -> bool {
        false
    }

    /// The field in which it adds what the broker knows of each message.
    fn metadata(&self) -> Option<&SmolStr> {
        None
    }

    fn attach(&self, reader: RecordReader, build: &Build) -> Result<Stream<Record>, Problem>;
}

/// The setting of that name, or its default.
fn max_record_size(setting: Option<NonZeroUsize>) -> usize {
    setting.map_or(DEFAULT_MAX_RECORD_SIZE, NonZeroUsize::get)
}

pub(crate) struct Source {
    kind: &'static str,
    /// The `as` of the join or lookup that has it, if it is not the job's own.
    side: Option<SmolStr>,
    schema: Schema,
    input: Box<dyn Input>,
    decoding: Decoding,
    clock: Option<Clock>,
}

impl Source {
    pub(crate) fn compile(
        OneOf(common, kind): Model,
        side: Option<SmolStr>,
        scope: &mut Scope,
    ) -> Result<Self, Problem> {
        let (name, mut decoding) =
            (kind.name(), Decoding { key: changes::key(&common, kind.name())?, ..Decoding::default() });
        let input = kind.try_map(|kind| match kind {
            Kind::File(model) => file::compile_file(model, &mut decoding, scope),
            Kind::Stdin(_) if scope.allowed.is_some() => {
                Err(Problem::new("a submitted job has no standard input"))
            }
            Kind::Stdin(model) => file::compile_stdin(model, &mut decoding),
            Kind::Values(model) => values::compile(model),
            Kind::Generate(model) => generate::compile(model),
            Kind::Stream(model) => stream::compile(model, &mut decoding),
            Kind::List(model) => list::compile(model, &mut decoding),
            #[cfg(feature = "http")]
            Kind::Http(model) => http::compile(model, &mut decoding, scope),
            #[cfg(feature = "mqtt")]
            Kind::Mqtt(model) => mqtt::compile(model, &mut decoding),
            #[cfg(feature = "postgres")]
            Kind::PostgresCdc(model) => database::compile_postgres(model, scope),
            #[cfg(feature = "mysql")]
            Kind::MysqlCdc(model) => database::compile_mysql(model, scope),
            #[cfg(any(feature = "mysql", feature = "postgres"))]
            Kind::SqlPoll(model) => database::compile_poll(model),
            #[cfg(feature = "kafka")]
            Kind::Kafka(model) => kafka::compile(model, &mut decoding),
            #[cfg(feature = "rabbitmq")]
            Kind::Rabbitmq(model) => rabbitmq::compile(model, &mut decoding),
        })?;
        let mut schema = match common.changes.as_ref().filter(|_| !decoding.key.is_empty()) {
            Some(flag) => flag.check(|_| changes::rows(&*input, &decoding.key))?,
            None => input.schema(),
        };
        let zone = common.time.as_ref().and_then(|time| time.zone.as_ref());
        for (name, declaration) in &common.fields.0 {
            name.check(|name| schema.field(name))?;
            decoding.declared.push(((**name).clone(), declaration.conversion(zone)?));
        }
        let clock = common
            .time
            .map(|time| time.try_map(|time| time.compile(&schema, &*input, &mut decoding)))
            .transpose()?;
        decoding.declared.iter().for_each(|(name, conversion)| schema.set(name, conversion.ty()));
        Ok(Self { kind: name, side, schema, input, decoding, clock })
    }

    /// Its node, for a plan that knows it by `number`.
    pub(crate) fn scan(&self, number: usize) -> Scan {
        Scan {
            source: number,
            name: self
                .side
                .as_ref()
                .map_or_else(|| self.kind.into(), |side| format!("{} as {side}", self.kind)),
            schema: self.schema.clone().into(),
            time: self.clock.as_ref().map_or(EventTime::None, Clock::event_time),
            declared: self.decoding.declared.iter().map(|(name, _)| name.clone()).collect(),
            fields: FieldSet::whole(),
        }
    }

    /// The node that makes rows of its records, if those are change events.
    pub(crate) fn table(&self) -> Option<Op> {
        (!self.decoding.key.is_empty()).then(|| Op::Table(self.decoding.key.clone()))
    }

    pub(crate) fn attach(&self, required: &FieldSet, build: &Build) -> Result<Stream<Record>, Problem> {
        if build.context.is_read_only && self.kind == "postgres_cdc" {
            return Err(Problem::new(
                "`postgres_cdc` makes a slot in its database, and a query writes to no server",
            )
            .help("put the query in a job file"));
        }
        let reader = RecordReader::new(&self.decoding, required);
        let records = match build.stage {
            Some(stage) => stage.read(build.job, self.side.as_deref(), reader),
            None => self.input.attach(reader, build)?,
        };
        Ok(match &self.clock {
            Some(clock) => clock.attach(records),
            None => records,
        })
    }

    /// Like [`attach`](Self::attach), but a declared field that is not required is not decoded, and so rejects no record.
    pub(crate) fn attach_only(
        &mut self,
        required: &FieldSet,
        build: &Build,
    ) -> Result<Stream<Record>, Problem> {
        let time = self.clock.as_ref().map(Clock::event_time);
        self.decoding.declared.retain(|(name, _)| {
            // Another spelling stays declared, or it would stand in for the one that is read.
            let is_read = required.names.iter().any(|read| read == name || is_other_case(read, name));
            required.whole || is_read || time == Some(EventTime::Column(name.clone()))
        });
        self.attach(required, build)
    }

    /// For a source whose records are known to have just these fields, in this order.
    pub(crate) fn with_only(self, names: &[SmolStr]) -> Result<Self, Problem> {
        let mut schema = Schema::new(Rest::Nothing);
        for name in names {
            schema.set(name, self.schema.field(name)?);
        }
        Ok(Self { schema, ..self })
    }

    pub(crate) fn side(&self) -> Option<SmolStr> {
        self.side.clone()
    }
}
