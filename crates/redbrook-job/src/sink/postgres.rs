//! The `postgres` sink.

use std::sync::Arc;

use redbrook_connectors::postgres::Postgres;
use redbrook_core::Edit;
use redbrook_flow::Stream;
use redbrook_sql::problem::Problem;
use schemars::JsonSchema;
use serde::Deserialize;
use smol_str::SmolStr;

use super::edits::{self, Edits, Keeper, Row};
use super::{Input, Output, texts};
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

pub(super) fn compile(model: Model, input: Input<'_>) -> Result<Box<dyn Output>, Problem> {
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
    if upsert == Some(false) && input.changing.is_some() {
        return Err(Problem::new("with `upsert: false` no row could be updated, and this result changes")
            .help("remove `upsert`"));
    }
    let key = input.key_or_own("key", key, &table)?;
    let edits = Edits::compile(
        edits::Model {
            target: &table,
            key: &key,
            fields: &fields,
            changes,
            delete: delete.as_ref(),
            on_truncate,
        },
        input,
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

impl Keeper for PostgresOutput {
    fn edits(&self) -> &Arc<Edits> {
        &self.edits
    }

    fn write_edits(&self, edits: Stream<Edit<Row>>, _: &Context) -> Result<(), Problem> {
        let Self { postgres, table, .. } = self;
        let sink = match table.split_once('{').filter(|_| self.edits.are_routed()) {
            None => postgres.table(table),
            Some((start, _)) if start.contains('.') => postgres.tables(table),
            // No one schema has all of its tables.
            Some(_) => postgres.tables(format!("{DEFAULT_SCHEMA}.{table}")),
        };
        let sink =
            sink.key(&self.key).on_truncate(self.edits.on_truncate).trust_names(self.edits.has_trusted_names);
        edits.write(if self.upserts { sink.upsert() } else { sink });
        Ok(())
    }
}
