//! The `postgres` sink.

use std::sync::Arc;

use redbrook_connectors::postgres::Postgres;
use redbrook_flow::Stream;
use redbrook_sql::problem::Problem;
use redbrook_sql::schema::{FieldSet, Schema};
use redbrook_sql::value::Record;
use schemars::JsonSchema;
use serde::Deserialize;
use smol_str::SmolStr;

use super::edits::{self, Edits};
use super::{Output, texts};
use crate::Context;
use crate::yaml::{OneOrMany, Spanned};

const DEFAULT_SCHEMA: &str = "public";

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(deny_unknown_fields)]
pub(crate) struct Model {
    url: Spanned<String>,
    table: Spanned<String>,
    #[serde(default)]
    key: OneOrMany<Spanned<SmolStr>>,
    upsert: Option<bool>,
    #[serde(default)]
    fields: OneOrMany<Spanned<SmolStr>>,
    changes: Option<bool>,
    delete: Option<Spanned<String>>,
    on_truncate: Option<edits::OnTruncate>,
}

struct PostgresOutput {
    postgres: Postgres,
    table: String,
    key: Vec<String>,
    upserts: bool,
    edits: Arc<Edits>,
}

pub(super) fn compile(
    model: Model,
    schema: Option<&Schema>,
    picks_tables: bool,
) -> Result<Box<dyn Output>, Problem> {
    let Model {
        url,
        table,
        key: OneOrMany(key),
        upsert,
        fields: OneOrMany(fields),
        changes,
        delete,
        on_truncate,
    } = model;
    let edits = Edits::compile(
        edits::Model {
            target: &table,
            key: &key,
            fields: &fields,
            changes,
            delete: delete.as_ref(),
            on_truncate,
            picks_tables,
        },
        schema,
    )?
    .in_schema(DEFAULT_SCHEMA);
    let (postgres, upserts) =
        (url.check(|url| Ok(Postgres::new(url)?))?, upsert.unwrap_or(edits.need_a_key() || !key.is_empty()));
    Ok(Box::new(PostgresOutput {
        postgres,
        table: table.into_inner(),
        key: texts(&key),
        upserts,
        edits: Arc::new(edits),
    }))
}

impl Output for PostgresOutput {
    fn required(&self) -> FieldSet {
        self.edits.required()
    }

    fn write(&self, records: Stream<Record>, _: &Context) -> Result<(), Problem> {
        let Self { postgres, table, .. } = self;
        let sink = match table.split_once('{').filter(|_| self.edits.are_routed()) {
            None => postgres.table(table),
            Some((start, _)) if start.contains('.') => postgres.tables(table),
            // No one schema has all of its tables.
            Some(_) => postgres.tables(format!("{DEFAULT_SCHEMA}.{table}")),
        };
        let sink =
            sink.key(&self.key).on_truncate(self.edits.on_truncate).trust_names(self.edits.has_trusted_names);
        self.edits.of(records).write(if self.upserts { sink.upsert() } else { sink });
        Ok(())
    }
}
