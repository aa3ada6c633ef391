//! `lookup`: adds a table's row to each record.

mod changes;

use std::sync::Arc;

use redbrook_flow::{Stream, Table};
use redbrook_sql::problem::Problem;
use redbrook_sql::schema::FieldSet;
use redbrook_sql::value::{Fault, Record, Value};
use schemars::JsonSchema;
use serde::Deserialize;
use smol_str::SmolStr;

use super::pairing::{Alias, Keys, Match, MatchKey};
use super::{Step, named};
use crate::pipeline::{Build, Pipeline, Upstream};
use crate::scope::Scope;
use crate::yaml::Spanned;
use crate::{source, step};

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(deny_unknown_fields)]
pub(crate) struct Model {
    table: Spanned<TableModel>,
    r#as: Spanned<SmolStr>,
    r#match: Match,
    #[serde(default)]
    kind: Kind,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(deny_unknown_fields)]
struct TableModel {
    source: source::Model,
    #[serde(default)]
    steps: Vec<step::Model>,
    changes: Option<bool>,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(rename = "kind of lookup", rename_all = "snake_case")]
enum Kind {
    #[default]
    Left,
    Inner,
}

/// A key, and its row unless that is deleted.
type Update = (MatchKey, Option<Value>);

struct Lookup {
    table: Pipeline,
    /// Whether the table's records are change events, rather than its rows.
    changes: bool,
    record_keys: Keys,
    row_keys: Keys,
    alias: Alias,
    kind: Kind,
}

pub(super) fn compile(
    model: Model,
    upstream: &mut Upstream,
    scope: &mut Scope,
) -> Result<Arc<dyn Step>, Problem> {
    let Model { table, r#as, r#match, kind } = model;
    let (table, rows, changes) = table.try_map(|model| {
        let (table, Upstream { schema, timed, .. }) = Pipeline::compile(model.source, model.steps, scope)?;
        if timed {
            upstream.require_time("a lookup in a table with `time`")?;
        }
        let changes = model.changes.unwrap_or(schema.is_of_changes());
        Ok((table, if changes { changes::row_schema(&schema)? } else { schema }, changes))
    })?;
    let (record_keys, row_keys) = Keys::compile(&r#match, &upstream.schema, &rows)?;
    let alias = Alias::compile(&r#as, rows, &mut upstream.schema)?;
    Ok(Arc::new(Lookup { table, changes, record_keys, row_keys, alias, kind }))
}

impl Lookup {
    #[inline]
    fn row(&self, record: Record, row: Option<Value>) -> Result<Record, Box<(Record, Fault)>> {
        if let Some(Value::Object(row)) = &row
            && let Err(fault) = self.record_keys.check_pair(&record, &self.row_keys, row)
        {
            return Err(Box::new((record, fault)));
        }
        Ok(self.alias.row(Some(record), row))
    }

    fn table(&self, id: Option<&str>, build: &Build) -> Result<Table<MatchKey, Value>, Problem> {
        let keys = self.row_keys.clone();
        let updates: Stream<Update> = if self.changes {
            let events =
                self.table.attach(FieldSet::default().with(&changes::FIELDS), &self.alias.side(build))?;
            events.try_flat_map(move |event| changes::updates(event, &keys))
        } else {
            let rows =
                self.table.attach(self.alias.other_needs().with(keys.reads()), &self.alias.side(build))?;
            rows.try_flat_map(move |row| {
                Ok::<_, Fault>(keys.key(row)?.map(|key| (key, Some(Value::object(row.clone())))))
            })
        };
        Ok(named(updates, id).key_by(|(key, _)| key.clone()).into_table_with(|(_, row)| row))
    }
}

impl Step for Lookup {
    fn required(&self, after: FieldSet) -> FieldSet {
        self.alias.pass(after).with(self.record_keys.reads())
    }

    fn attach(
        self: Arc<Self>,
        input: Stream<Record>,
        id: Option<&str>,
        build: &Build,
    ) -> Result<Stream<Record>, Problem> {
        let part = |part| id.map(|id| format!("{id}.{part}"));
        let table = self.table(part("table").as_deref(), build)?;
        let (records, key) = self.record_keys.attach(input);
        let lookup = named(records, part("input").as_deref()).lookup(table, key);
        let version = format!("{} {}", self.record_keys.version(), self.row_keys.version());
        Ok(match self.kind {
            Kind::Left => named(lookup.left().version(&version), id)
                .map_or_reject(move |(record, row)| self.row(record, row)),
            Kind::Inner => named(lookup.inner().version(&version), id)
                .map_or_reject(move |(record, row)| self.row(record, Some(row))),
        })
    }
}
