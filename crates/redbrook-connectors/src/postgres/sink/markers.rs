//! The table that makes the sink exactly once: a row for each task, with its last delivery.

use std::collections::HashMap;

use postgres_protocol::escape::{escape_identifier, escape_literal};
use redbrook_core::sink::Delivery;
use redbrook_core::{Error, JobId, Marker, Result};
use tokio_postgres::Client;

use crate::database::MARKERS;
use crate::database::session::TableName;
use crate::postgres::error::Explain;
use crate::postgres::server::Server;
use crate::postgres::session::quoted;

/// The numbers of a delivery's records that were refused, and why.
pub(super) type Refused = HashMap<usize, String>;

pub(super) struct Markers<'a> {
    pub(super) client: &'a Client,
    pub(super) server: &'a Server,
    pub(super) schema: String,
}

impl Markers<'_> {
    pub(super) async fn create(&self) -> Result<()> {
        if self.exist().await? {
            return Ok(());
        }
        let create = format!(
            "CREATE TABLE IF NOT EXISTS {} (job text, sender text, marker text NOT NULL DEFAULT '0-0', \
             refused text NOT NULL DEFAULT '{{}}', PRIMARY KEY (job, sender))",
            self.table()
        );
        // Tasks start together, and two that both find no table would collide.
        let alone = format!("SELECT pg_advisory_xact_lock(hashtext('{MARKERS}')); {create}");
        self.client.batch_execute(&alone).await.or_ask(self.server, format!("{create}; {}", self.grant()))
    }

    /// Begins a transaction, in which the sender's row is locked. Gives what it holds.
    pub(super) async fn begin(&self, delivery: &Delivery) -> Result<(Marker, Refused)> {
        // A constraint that waited for the commit could not be traced to its row.
        self.client
            .batch_execute("BEGIN ISOLATION LEVEL READ COMMITTED; SET CONSTRAINTS ALL IMMEDIATE")
            .await
            .on(self.server)?;
        let sql = format!(
            "INSERT INTO {} AS m (job, sender) VALUES ({}) ON CONFLICT (job, sender) DO UPDATE SET marker = m.marker \
             RETURNING marker, refused",
            self.table(),
            row_of(delivery)
        );
        let row = self.client.query_typed_one(&sql, &[]).await.or_ask(self.server, self.grant())?;
        let (marker, refused): (&str, &str) =
            (row.try_get(0).on(self.server)?, row.try_get(1).on(self.server)?);
        Ok((
            marker.parse()?,
            serde_json::from_str(refused).map_err(|error| Error::damaged(error).at(self.table()))?,
        ))
    }

    pub(super) async fn commit(&self, delivery: &Delivery, refused: &Refused) -> Result<()> {
        let refused = escape_literal(&serde_json::to_string(refused).map_err(Error::failed)?);
        let (table, marker, row) = (self.table(), delivery.marker, row_of(delivery));
        let sql = format!(
            "UPDATE {table} SET marker = '{marker}', refused = {refused} WHERE (job, sender) = ({row}); COMMIT"
        );
        self.client.batch_execute(&sql).await.on(self.server)
    }

    pub(super) async fn forget(&self, job: &JobId) -> Result<()> {
        if self.exist().await? {
            let sql = format!("DELETE FROM {} WHERE job = $1", self.table());
            self.client.execute(&sql, &[&job.to_string()]).await.or_ask(self.server, self.grant())?;
        }
        Ok(())
    }

    async fn exist(&self) -> Result<bool> {
        let sql = "SELECT FROM pg_tables WHERE (schemaname, tablename) = ($1, $2)";
        Ok(self.client.query_opt(sql, &[&self.schema, &MARKERS]).await.on(self.server)?.is_some())
    }

    fn table(&self) -> String {
        quoted(&TableName { schema: self.schema.clone(), table: MARKERS.into() })
    }

    fn grant(&self) -> String {
        let (schema, user) = (escape_identifier(&self.schema), escape_identifier(&self.server.user));
        format!(
            "GRANT USAGE ON SCHEMA {schema} TO {user}; GRANT SELECT, INSERT, UPDATE, DELETE ON {} TO {user}",
            self.table()
        )
    }
}

fn row_of(Delivery { job, task, step, .. }: &Delivery) -> String {
    format!("{}, {}", escape_literal(&job.to_string()), escape_literal(&format!("{task} {step}")))
}
