//! Writes a delivery's edits in order, in as few statements as that allows, and finds those that the server refuses.

use std::collections::{HashMap, HashSet};
use std::mem::discriminant;

use postgres_protocol::escape::escape_identifier;
use redbrook_core::edit::{Action, JsonRow};
use redbrook_core::{Cause, Error, Result};
use tokio_postgres::Client;
use tokio_postgres::error::{DbError, SqlState};

use super::target::Target;
use crate::postgres::error::{Explain, describe};
use crate::postgres::server::Server;

/// An edit that fits its table.
pub(super) struct Write<'a> {
    /// Its number in the delivery.
    index: usize,
    target: &'a Target,
    action: &'a Action<JsonRow<'a>>,
    columns: Vec<usize>,
    key: Option<String>,
}

impl<'a> Write<'a> {
    pub(super) fn new(
        index: usize,
        target: &'a Target,
        action: &'a Action<JsonRow<'a>>,
    ) -> Result<Self, Cause> {
        let finds_a_row = target.upserts || !matches!(action, Action::Put(_));
        let columns = target.columns_of(action)?;
        let key = action.row().filter(|_| finds_a_row).map(|row| row.key(&target.key)).transpose()?;
        Ok(Self { index, target, action, columns, key: key.map(Into::into) })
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

/// Runs inside a transaction. What fails is halved until the edits at fault are alone. Gives their numbers and causes.
pub(super) async fn write(
    client: &Client,
    server: &Server,
    writes: &[Write<'_>],
) -> Result<HashMap<usize, String>> {
    let (mut parts, mut refused) = (vec![writes], HashMap::new());
    while let Some(part @ [first, others @ ..]) = parts.pop() {
        let outcome =
            client.batch_execute(&format!("SAVEPOINT part; {}RELEASE part", statements(part)?)).await;
        let table = &first.target.sql;
        match outcome.as_ref().err().and_then(tokio_postgres::Error::as_db_error) {
            // With one edit left, the message can name its table.
            Some(error)
                if !others.is_empty() && (is_about_a_row(error) || error.code().code().starts_with("42")) =>
            {
                let (earlier, later) = part.split_at(part.len() / 2);
                parts.extend([later, earlier]);
            }
            Some(error) if is_about_a_row(error) => drop(refused.insert(first.index, describe(error))),
            Some(error) if *error.code() == SqlState::INVALID_COLUMN_REFERENCE => {
                let key: Vec<_> = first.target.key.iter().map(|name| escape_identifier(name)).collect();
                return Err(Error::failed(format!(
                    "{table} has no unique index on `key`; run: CREATE UNIQUE INDEX ON {table} ({});",
                    key.join(", ")
                )));
            }
            _ => {
                let user = escape_identifier(&server.user);
                outcome.or_ask(
                    server,
                    format_args!("GRANT SELECT, INSERT, UPDATE, DELETE ON {table} TO {user}"),
                )?;
                continue;
            }
        }
        client.batch_execute("ROLLBACK TO part; RELEASE part").await.on(server)?;
    }
    Ok(refused)
}
