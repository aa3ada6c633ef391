//! The `postgres_cdc`, `mysql_cdc` and `sql_poll` sources.

mod event;

use std::num::NonZeroUsize;

use redbrook_connectors::database::{Change, Changes};
#[cfg(feature = "mysql")]
use redbrook_connectors::mysql::MySql;
#[cfg(feature = "postgres")]
use redbrook_connectors::postgres::{Postgres, default_slot};
use redbrook_core::Source;
use redbrook_flow::Stream;
use redbrook_sql::decode::RecordReader;
use redbrook_sql::problem::Problem;
use redbrook_sql::schema::Schema;
use redbrook_sql::value::Record;
use schemars::JsonSchema;
use serde::Deserialize;

use self::event::Events;
use super::{Input, max_record_size};
use crate::build::Build;
use crate::duration::Duration;
use crate::scope::Scope;
use crate::yaml::{OneOrMany, Spanned};

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(deny_unknown_fields)]
pub(crate) struct ChangesModel {
    url: Spanned<String>,
    #[serde(alias = "table")]
    tables: Spanned<OneOrMany<String>>,
    #[serde(default)]
    exclude: OneOrMany<String>,
    snapshot: Option<bool>,
    #[serde(default)]
    on_gap: OnGap,
    discover_every: Option<Spanned<Duration>>,
    #[serde(default)]
    parse_json: bool,
    slot: Option<Spanned<String>>,
    publication: Option<Spanned<String>>,
    max_record_size: Option<NonZeroUsize>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(rename_all = "snake_case")]
enum OnGap {
    #[default]
    Fail,
    Snapshot,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(deny_unknown_fields)]
pub(crate) struct PollModel {
    url: Spanned<String>,
    #[serde(alias = "table")]
    tables: Spanned<OneOrMany<String>>,
    #[serde(default)]
    exclude: OneOrMany<String>,
    column: String,
    #[serde(default)]
    key: OneOrMany<String>,
    every: Option<Spanned<Duration>>,
    settle: Option<Duration>,
    page: Option<NonZeroUsize>,
    max_record_size: Option<NonZeroUsize>,
    #[serde(default)]
    parse_json: bool,
}

struct DatabaseInput<S> {
    source: S,
    parses_json: bool,
}

#[cfg(feature = "postgres")]
pub(super) fn compile_postgres(model: ChangesModel, scope: &mut Scope) -> Result<Box<dyn Input>, Problem> {
    let mut postgres = model.url.check(|url| Ok(Postgres::new(url)?))?;
    let number = scope.change_sources.len() + 1;
    let numbered = (number > 1).then(|| format!("{}_{number}", default_slot(&scope.job)));
    postgres = model.slot.as_deref().cloned().or(numbered).into_iter().fold(postgres, Postgres::slot);
    postgres = model.publication.as_deref().into_iter().fold(postgres, Postgres::publication);
    compile_changes(postgres.changes(patterns(&model.tables)?), model, scope)
}

#[cfg(feature = "mysql")]
pub(super) fn compile_mysql(model: ChangesModel, scope: &mut Scope) -> Result<Box<dyn Input>, Problem> {
    if let Some(name) = model.slot.as_ref().or(model.publication.as_ref()) {
        return Err(name.problem("`slot` and `publication` are for `postgres_cdc`"));
    }
    compile_changes(
        model.url.check(|url| Ok(MySql::new(url)?))?.changes(patterns(&model.tables)?),
        model,
        scope,
    )
}

fn compile_changes(
    mut source: Changes,
    model: ChangesModel,
    scope: &mut Scope,
) -> Result<Box<dyn Input>, Problem> {
    source = source.exclude(model.exclude.0).max_record_size(max_record_size(model.max_record_size));
    if model.snapshot == Some(false) {
        source = source.without_snapshot();
    }
    if matches!(model.on_gap, OnGap::Snapshot) {
        source = source.snapshot_after_gap();
    }
    if let Some(interval) = model.discover_every {
        source = source.discover_every(interval.above_zero()?);
    }
    scope.change_sources.push(source.clone());
    Ok(Box::new(DatabaseInput { source, parses_json: model.parse_json }))
}

pub(super) fn compile_poll(model: PollModel) -> Result<Box<dyn Input>, Problem> {
    let tables = patterns(&model.tables)?;
    let mut source = model.url.check(|url| match url.split_once("://").map(|(scheme, _)| scheme) {
        #[cfg(feature = "postgres")]
        Some("postgres" | "postgresql") => Ok(Postgres::new(url)?.poll(tables, &model.column)),
        #[cfg(feature = "mysql")]
        Some("mysql" | "mariadb") => Ok(MySql::new(url)?.poll(tables, &model.column)),
        _ => Err(Problem::new("the URL is of no database that can be polled")
            .help("start it with postgres:// or mysql://")),
    })?;
    source = source
        .exclude(model.exclude.0)
        .key(model.key.0)
        .max_record_size(max_record_size(model.max_record_size));
    if let Some(every) = model.every {
        source = source.every(every.above_zero()?);
    }
    source = model.settle.into_iter().fold(source, |source, settle| source.settle(settle.0));
    source = model.page.into_iter().fold(source, |source, rows| source.page(rows.get()));
    Ok(Box::new(DatabaseInput { source, parses_json: model.parse_json }))
}

fn patterns(tables: &Spanned<OneOrMany<String>>) -> Result<&[String], Problem> {
    match &tables.0[..] {
        [] => Err(tables.problem("`tables` is empty").help("name one, or a pattern such as `public.*`")),
        patterns => Ok(patterns),
    }
}

impl<S: Source<Item = Change> + Clone> Input for DatabaseInput<S> {
    fn schema(&self) -> Schema {
        event::schema()
    }

    fn has_message_times(&self) -> bool {
        true
    }

    fn attach(&self, reader: RecordReader, build: &Build) -> Result<Stream<Record>, Problem> {
        let events = Events::new(self.parses_json);
        Ok(build.job.read(self.source.clone()).try_map(move |change| reader.convert(events.record(change)?)))
    }
}
