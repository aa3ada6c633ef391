//! The publication, which decides whose changes the slot gives.

use postgres_protocol::escape::escape_identifier;
use redbrook_core::{Error, Result};

use crate::database::session::{Listed, Table, TableName};
use crate::postgres::error::Explain;
use crate::postgres::session::{PostgresSession, oid, quoted};

pub(super) struct Publication {
    pub(super) name: String,
    /// Whether it is Redbrook's to make and to change.
    pub(super) is_own: bool,
}

impl Publication {
    /// The tables whose every change it publishes, if it exists.
    pub(super) async fn tables(&self, session: &PostgresSession) -> Result<Option<Vec<TableName>>> {
        let sql = "SELECT pubinsert AND pubupdate AND pubdelete AND pubtruncate FROM pg_publication WHERE pubname = $1";
        match session.column::<bool>(sql, &[&self.name]).await?[..] {
            [] => return Ok(None),
            [false] => {
                return Err(self.unfit(
                    "leaves out some kinds of change",
                    "SET (publish = 'insert, update, delete, truncate')",
                ));
            }
            _ => {}
        }
        // Servers before version 15 have neither of the two columns.
        let sql = "SELECT schemaname, tablename FROM pg_publication_tables p WHERE pubname = $1 AND NOT EXISTS ( \
                   SELECT FROM pg_publication_rel r JOIN pg_publication ON pg_publication.oid = prpubid \
                   WHERE pubname = $1 AND prrelid = (SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
                   WHERE (nspname, relname) = (p.schemaname, p.tablename)) \
                   AND coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL)";
        let name =
            |row: &tokio_postgres::Row| Ok(TableName { schema: row.try_get(0)?, table: row.try_get(1)? });
        let rows = session.query(sql, &[&self.name]).await?;
        rows.iter().map(name).collect::<Result<_, tokio_postgres::Error>>().map(Some).on(&session.server)
    }

    /// Makes it publish `wanted`, given what it does `now`.
    pub(super) async fn publish(
        &self,
        session: &PostgresSession,
        now: Option<&[TableName]>,
        wanted: &[Table],
    ) -> Result<()> {
        for table in wanted {
            check_identity(session, &table.listed).await?;
        }
        let name = escape_identifier(&self.name);
        let missing = wanted.iter().filter(|table| !now.is_some_and(|now| now.contains(&table.listed.name)));
        let missing: Vec<_> = missing.map(|table| &*table.sql).collect();
        let is_spare =
            |name: &&TableName| self.is_own && wanted.iter().all(|table| table.listed.name != **name);
        let spare: Vec<_> =
            now.into_iter().flatten().filter(is_spare).map(|name| format!("ONLY {}", quoted(name))).collect();
        if !missing.is_empty() {
            let tables = missing.join(", ");
            let statement = match now {
                None => format!(
                    "CREATE PUBLICATION {name} FOR TABLE {tables} WITH (publish_via_partition_root = true)"
                ),
                Some(_) => format!("ALTER PUBLICATION {name} ADD TABLE {tables}"),
            };
            if !self.is_own {
                return Err(Error::failed(format!(
                    "the publication {name} must have {tables}, with no row filter or column list, and a partitioned \
                     table needs publish_via_partition_root; run: {statement};"
                )));
            }
            session.client.batch_execute(&statement).await.or_ask(&session.server, &statement)?;
        }
        if !spare.is_empty() {
            // Their changes cost only time, so a publication that belongs to another user does no harm.
            let statement = format!("ALTER PUBLICATION {name} DROP TABLE {}", spare.join(", "));
            if let Err(error) =
                session.client.batch_execute(&statement).await.or_ask(&session.server, &statement)
            {
                tracing::warn!("the publication {name} has tables that the job does not read: {error}");
            }
        }
        Ok(())
    }

    fn unfit(&self, problem: &str, change: &str) -> Error {
        let name = escape_identifier(&self.name);
        Error::failed(format!("the publication {name} {problem}; run: ALTER PUBLICATION {name} {change};"))
    }
}

/// Publishing a table that has no replica identity would make every update and delete of it fail.
async fn check_identity(session: &PostgresSession, table: &Listed) -> Result<()> {
    let sql = "SELECT c.oid::regclass::text, relpersistence = 'u' FROM pg_class c \
               WHERE (c.oid = $1 OR c.oid IN (SELECT relid FROM pg_partition_tree($1::oid))) AND relkind = 'r' \
               AND (relpersistence = 'u' OR (relreplident <> 'f' AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid \
               AND indimmediate AND CASE relreplident WHEN 'd' THEN indisprimary ELSE indisreplident END))) LIMIT 1";
    let Some(row) = session.query(sql, &[&oid(table)]).await?.pop() else { return Ok(()) };
    let (name, is_unlogged): (String, bool) =
        (row.try_get(0).on(&session.server)?, row.try_get(1).on(&session.server)?);
    Err(Error::failed(match is_unlogged {
        true => format!(
            "{name} is unlogged, so its changes cannot be read; `exclude` it, or run: ALTER TABLE {name} SET LOGGED;"
        ),
        false => format!(
            "{name} has no primary key that its changes can name; give it one, `exclude` it, or run: ALTER TABLE {name} \
             REPLICA IDENTITY FULL;"
        ),
    }))
}
