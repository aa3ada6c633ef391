//! Writes a delivery's edits in order, in as few statements as that allows, and finds those that the server refuses.

use std::collections::{HashMap, HashSet};
use std::mem::discriminant;

use postgres_protocol::escape::escape_identifier;
use redbrook_core::edit::{Action, JsonRow, OnTruncate};
use redbrook_core::{Cause, Edit, Error, Result};
use tokio_postgres::Client;
use tokio_postgres::error::{DbError, SqlState};

use super::target::Target;
use crate::postgres::error::{Explain, ask, describe};
use crate::postgres::server::Server;

/// An edit that fits its table.
pub(super) struct Write<'a> {
    /// Its number in the delivery.
    index: usize,
    target: &'a Target,
    action: &'a Action<JsonRow<'a>>,
    columns: Vec<usize>,
    key: Option<String>,
    at_most: Option<u64>,
}

impl<'a> Write<'a> {
    pub(super) fn new(
        index: usize,
        target: &'a Target,
        Edit { action, at_most, .. }: &'a Edit<JsonRow<'a>>,
    ) -> Result<Self, Cause> {
        let finds_a_row = target.upserts || !matches!(action, Action::Put(_));
        let columns = target.columns_of(action)?;
        let key = action.row().filter(|_| finds_a_row).map(|row| row.key(&target.key)).transpose()?;
        Ok(Self { index, target, action, columns, key: key.map(Into::into), at_most: *at_most })
    }

    fn is_like(&self, other: &Self) -> bool {
        std::ptr::eq(self.target, other.target)
            && discriminant(self.action) == discriminant(other.action)
            && self.columns == other.columns
    }
}

fn statements(mut writes: &[Write<'_>]) -> Result<String> {
    let mut sql = String::new();
    while let Some(first) = writes.first() {
        // One statement cannot write a row twice.
        let mut keys = HashSet::new();
        let is_fresh =
            |write: &&Write<'_>| write.is_like(first) && write.key.clone().is_none_or(|key| keys.insert(key));
        let run;
        (run, writes) = writes.split_at(writes.iter().take_while(is_fresh).count());
        let rows: Vec<_> = run.iter().filter_map(|write| write.action.row()).collect();
        sql.extend([&*first.target.statement(first.action, &first.columns, &rows)?, "; "]);
    }
    Ok(sql)
}

/// Whether it is about a row's values: their form, a constraint, a limit, or a trigger's objection.
fn is_about_a_row(error: &DbError) -> bool {
    ["21", "22", "23", "44", "54", "P0"].iter().any(|class| error.code().code().starts_with(class))
}

/// Whether it is about the table: its definition, its kind, or the user's rights to it.
fn is_about_a_table(error: &DbError) -> bool {
    ["0A", "42", "55000"].iter().any(|class| error.code().code().starts_with(class))
}

/// Runs inside a transaction. What fails is halved until the edits at fault are alone. Gives their numbers and causes.
pub(super) async fn write(
    client: &Client,
    server: &Server,
    writes: &[Write<'_>],
) -> Result<HashMap<usize, String>> {
    // A truncate is checked against what the edits before it have left.
    let parts = writes.chunk_by(|one, next| one.at_most.is_none() && next.at_most.is_none());
    let (mut parts, mut refused): (Vec<_>, _) = (parts.rev().collect(), HashMap::new());
    while let Some(part @ [first, others @ ..]) = parts.pop() {
        let outcome = match first.at_most {
            Some(rows) => clear(client, &first.target.sql, rows).await,
            None => {
                let sql = format!("SAVEPOINT part; {}RELEASE part", statements(part)?);
                client.batch_execute(&sql).await.map(|()| true)
            }
        };
        let failure = match outcome {
            Ok(true) => continue,
            Ok(false) => return Err(OnTruncate::refusal(&first.target.sql)),
            Err(failure) => failure,
        };
        match failure.as_db_error().filter(|error| is_about_a_row(error) || is_about_a_table(error)) {
            None => return Err(failure).on(server),
            // With one edit left, the message can name its table.
            Some(_) if !others.is_empty() => {
                let (earlier, later) = part.split_at(part.len() / 2);
                parts.extend([later, earlier]);
            }
            Some(error) if is_about_a_row(error) => drop(refused.insert(first.index, describe(error))),
            Some(error) if first.target.is_optional => {
                refused.insert(first.index, advise(server, first.target, error));
            }
            Some(error) => return Err(Error::failed(advise(server, first.target, error))),
        }
        client.batch_execute("ROLLBACK TO part; RELEASE part").await.on(server)?;
    }
    Ok(refused)
}

/// Empties a table unless it has more rows than `at_most`, and says whether it has. If not, the transaction must not commit.
async fn clear(client: &Client, table: &str, at_most: u64) -> Result<bool, tokio_postgres::Error> {
    client.batch_execute("SAVEPOINT part").await?;
    // Looking first takes no lock on the rows of others. Counting what is deleted covers those that came in between.
    let excess = format!("SELECT FROM {table} OFFSET {} LIMIT 1", at_most.min(i64::MAX as u64));
    if client.query_opt(&excess, &[]).await?.is_some()
        || client.execute(&format!("DELETE FROM {table}"), &[]).await? > at_most
    {
        return Ok(false);
    }
    client.batch_execute("RELEASE part").await.map(|()| true)
}

/// The cause and the fix of an error that [is about a table](is_about_a_table).
fn advise(server: &Server, Target { sql: table, schema, key, .. }: &Target, error: &DbError) -> String {
    let (schema, user) = (escape_identifier(schema), escape_identifier(&server.user));
    match *error.code() {
        SqlState::INVALID_COLUMN_REFERENCE => {
            let key: Vec<_> = key.iter().map(|name| escape_identifier(name)).collect();
            format!(
                "{table} has no unique index on `key`; set `key` to the columns of one, or run: CREATE UNIQUE INDEX ON {table} ({});",
                key.join(", ")
            )
        }
        SqlState::INSUFFICIENT_PRIVILEGE if error.routine() == Some("nextval_internal") => {
            ask(server, error, format_args!("GRANT USAGE ON ALL SEQUENCES IN SCHEMA {schema} TO {user}"))
        }
        SqlState::INSUFFICIENT_PRIVILEGE if error.routine() == Some("aclcheck_error") => {
            let on_table = format!("GRANT SELECT, INSERT, UPDATE, DELETE ON {table} TO {user}");
            ask(server, error, format_args!("GRANT USAGE ON SCHEMA {schema} TO {user}; {on_table}"))
        }
        _ => format!("{server} says of {table}: {}", describe(error)),
    }
}
