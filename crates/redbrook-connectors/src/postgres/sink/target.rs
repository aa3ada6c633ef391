//! A table that is written, and the SQL that writes it.
//!
//! Rows go to the server as one JSON literal, so it converts each value by the column's own rules.

use postgres_protocol::escape::{escape_identifier, escape_literal};
use redbrook_core::edit::{Action, JsonRow};
use redbrook_core::{Cause, Error, Result};
use tokio_postgres::Client;

use crate::database::session::{Kind, TableName};
use crate::postgres::DEFAULT_SCHEMA;
use crate::postgres::error::Explain;
use crate::postgres::server::Server;
use crate::postgres::session::{Attribute, attributes, quoted};

pub(super) fn table_name(written: &str) -> TableName {
    let (schema, table) = written.split_once('.').unwrap_or((DEFAULT_SCHEMA, written));
    TableName { schema: schema.into(), table: table.into() }
}

pub(super) struct Target {
    pub(super) sql: String,
    columns: Vec<Attribute>,
    pub(super) key: Vec<String>,
    pub(super) upserts: bool,
}

impl Target {
    /// An empty `key` stands for the table's own.
    pub(super) async fn find(
        client: &Client,
        server: &Server,
        written: &str,
        key: &[String],
        upserts: bool,
    ) -> Result<Self> {
        let name = table_name(written);
        let sql = "SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE (nspname, relname) = ($1, $2)";
        let found = client.query_opt(sql, &[&name.schema, &name.table]).await.on(server)?;
        let sql = quoted(&name);
        let missing =
            || Error::failed(format!("{server} has no table {sql}; create it, or correct its name and case"));
        let (columns, own_key) =
            attributes(client, found.ok_or_else(missing)?.try_get(0).on(server)?).await.on(server)?;
        let key = if key.is_empty() { own_key } else { key.to_vec() };
        if let Some(name) = key.iter().find(|name| columns.iter().all(|column| column.name != **name)) {
            return Err(Error::failed(format!("{sql} has no column {name:?}; correct `key`")));
        }
        if upserts && key.is_empty() {
            return Err(Error::failed(format!(
                "{sql} has no key to find its rows by; run: ALTER TABLE {sql} ADD PRIMARY KEY (…);"
            )));
        }
        Ok(Self { sql, columns, key, upserts })
    }

    /// The columns that an action reads of its row, in the table's order.
    pub(super) fn columns_of(&self, action: &Action<JsonRow<'_>>) -> Result<Vec<usize>, Cause> {
        let Some(row) = action.row() else { return Ok(Vec::new()) };
        if self.key.is_empty() && !matches!(action, Action::Put(_)) {
            return Err(
                format!("{} has no key by which to find the row; give it a primary key", self.sql).into()
            );
        }
        let names = row.iter().map(|(name, _)| name);
        let mut used = Vec::new();
        for name in names
            .filter(|name| !matches!(action, Action::Delete(_)) || self.key.iter().any(|own| own == name))
        {
            let at = self.columns.iter().position(|column| column.name == name).ok_or_else(|| {
                let (sql, name) = (&self.sql, escape_identifier(name));
                format!("{sql} has no column {name}; leave the field out, or run: ALTER TABLE {sql} ADD COLUMN {name} …;")
            })?;
            used.extend((!self.columns[at].is_generated).then_some(at));
        }
        used.sort_unstable();
        used.dedup();
        if used.is_empty() { Err("it has no field to write".into()) } else { Ok(used) }
    }

    /// Does the same to each of `rows`, which all have these `columns`.
    pub(super) fn statement(
        &self,
        action: &Action<JsonRow<'_>>,
        columns: &[usize],
        rows: &[&JsonRow<'_>],
    ) -> Result<String> {
        let table = &self.sql;
        let columns: Vec<_> = columns.iter().map(|&at| &self.columns[at]).collect();
        let join = |only_key: Option<bool>, separator: &str, write: &dyn Fn(&Attribute, String) -> String| {
            let chosen = columns
                .iter()
                .filter(|column| only_key.is_none_or(|only| self.key.contains(&column.name) == only));
            chosen
                .map(|column| write(column, escape_identifier(&column.name)))
                .collect::<Vec<_>>()
                .join(separator)
        };
        let json = escape_literal(&serde_json::to_string(rows).map_err(Error::failed)?);
        let declared = join(None, ", ", &|column, name| format!("{name} {}", carrier(column)));
        let from = format!("json_to_recordset({json}::json) AS r({declared})");
        let same_key =
            join(Some(true), " AND ", &|column, name| format!("t.{name} = {}", value(column, &name)));
        Ok(match action {
            Action::Clear => format!("DELETE FROM {table}"),
            Action::Delete(_) => format!("DELETE FROM {table} t USING {from} WHERE {same_key}"),
            Action::Patch(_) => {
                match &*join(Some(false), ", ", &|column, name| format!("{name} = {}", value(column, &name)))
                {
                    "" => "SELECT".into(),
                    set => format!("UPDATE {table} t SET {set} FROM {from} WHERE {same_key}"),
                }
            }
            Action::Put(_) => {
                let (names, values) = (
                    join(None, ", ", &|_, name| name),
                    join(None, ", ", &|column, name| value(column, &name)),
                );
                let key = join(Some(true), ", ", &|_, name| name);
                let conflict = match &*join(Some(false), ", ", &|_, name| format!("{name} = excluded.{name}"))
                {
                    _ if !self.upserts => String::new(),
                    "" => format!(" ON CONFLICT ({key}) DO NOTHING"),
                    set => format!(" ON CONFLICT ({key}) DO UPDATE SET {set}"),
                };
                format!(
                    "INSERT INTO {table} ({names}) OVERRIDING SYSTEM VALUE SELECT {values} FROM {from}{conflict}"
                )
            }
        })
    }
}

/// The type in which a value is taken out of the JSON. Binary data and JSON documents travel as text.
fn carrier(column: &Attribute) -> &str {
    match &column.kind {
        Kind::Bytes | Kind::Json => "text",
        Kind::List(item) if matches!(**item, Kind::Bytes | Kind::Json) => "text[]",
        _ => &column.sql_type,
    }
}

fn value(Attribute { kind, sql_type, .. }: &Attribute, name: &str) -> String {
    match kind {
        Kind::Bytes => format!("decode(r.{name}, 'base64')"),
        Kind::List(item) if **item == Kind::Bytes => {
            format!(
                "CASE WHEN r.{name} IS NOT NULL THEN ARRAY(SELECT decode(item, 'base64') FROM unnest(r.{name}) item) END"
            )
        }
        _ => format!("r.{name}::{sql_type}"),
    }
}
