//! A job's slot, and the snapshots that match places in it.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use postgres_protocol::escape::{escape_identifier, escape_literal};
use redbrook_core::{Error, Result};
use tokio::sync::watch;
use tokio_postgres::types::PgLsn;

use super::log::SlotLog;
use super::publication::Publication;
use super::wire::Wire;
use crate::database::Slot;
use crate::database::changes::contract::{Link, Log, gap};
use crate::database::changes::mark::Mark;
use crate::database::session::{Listed, Session, Table};
use crate::postgres::error::Explain;
use crate::postgres::session::{PostgresSession, oid};

pub(super) struct SlotLink {
    pub(super) session: PostgresSession,
    /// Only lower-case letters, digits and underscores.
    pub(super) slot: String,
    pub(super) publication: Publication,
    pub(super) confirmed: watch::Receiver<u64>,
}

impl SlotLink {
    /// The slot, and the place from which it can be read.
    async fn find(&self) -> Result<Option<(Slot, u64)>> {
        let sql = "SELECT active, coalesce(confirmed_flush_lsn, '0/0'), coalesce(restart_lsn, pg_current_wal_flush_lsn()), \
                   pg_current_wal_flush_lsn(), wal_status IS NOT DISTINCT FROM 'lost' OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL, \
                   (plugin, database) IS NOT DISTINCT FROM ('pgoutput', current_database()) \
                   FROM pg_replication_slots s WHERE slot_name = $1";
        let (name, server) = (self.slot.clone(), &self.session.server);
        let Some(row) = self.session.query(sql, &[&name]).await?.pop() else { return Ok(None) };
        let lsn = |index| row.try_get::<_, PgLsn>(index).map(u64::from).on(server);
        let flag = |index| row.try_get::<_, bool>(index).on(server);
        if !flag(5)? {
            return Err(Error::failed(format!(
                "the slot {name} on {server} belongs to another database or plugin; name another as `slot`"
            )));
        }
        let (confirmed, restart, end) = (lsn(1)?, lsn(2)?, lsn(3)?);
        let (lag_bytes, retained_bytes) = (end.saturating_sub(confirmed), end.saturating_sub(restart));
        Ok(Some((
            Slot { name, is_active: flag(0)?, lag_bytes, retained_bytes, is_lost: flag(4)? },
            confirmed,
        )))
    }

    async fn drop_slot(&self) -> Result<()> {
        self.session.query("SELECT pg_drop_replication_slot($1)", &[&self.slot]).await.map(drop)
    }

    /// Runs `CREATE_REPLICATION_SLOT`. Gives where the slot starts, and the name of its snapshot while the wire is open.
    async fn create(&self, slot_and_options: &str) -> Result<(u64, String, Wire)> {
        let mut wire = Wire::connect(&self.session.server).await?;
        let statement = format!("CREATE_REPLICATION_SLOT {slot_and_options}");
        let explain = async {
            tokio::time::sleep(Duration::from_secs(5)).await;
            tracing::warn!(
                "the job waits for older transactions on {} to end; see pg_stat_activity",
                self.session.server
            );
            std::future::pending().await
        };
        let created =
            tokio::select! { created = wire.query(&statement) => created?, never = explain => never };
        let lsn = created.get(1).and_then(|lsn| lsn.parse::<PgLsn>().ok());
        let lsn = lsn
            .ok_or_else(|| Error::failed(format!("{} has made a slot with no start", self.session.server)))?;
        Ok((lsn.into(), created.get(2).cloned().unwrap_or_default(), wire))
    }
}

fn lsn_of(mark: &Mark) -> Result<u64> {
    match mark {
        Mark::Lsn(lsn) => Ok(*lsn),
        _ => Err(gap("the job's position is not one in PostgreSQL's log")),
    }
}

#[async_trait]
impl Link for SlotLink {
    fn session(&mut self) -> &mut (dyn Session + 'static) {
        &mut self.session
    }

    async fn verify(&mut self, mark: &Mark, tables: &[Listed]) -> Result<()> {
        let end = self.end().await?;
        let (name, server) = (&self.slot, &self.session.server);
        let problem = match self.find().await? {
            None => "is gone",
            Some((slot, _)) if slot.is_lost => "has fallen so far behind that the server has given it up",
            Some((_, confirmed)) if confirmed > lsn_of(mark)? => {
                "has been read past the job's position, by another job or by a later run of this one"
            }
            Some(_) if !end.covers(mark) => "is in a log that ends before the job's position",
            Some(_) => {
                let published = self.publication.tables(&self.session).await?.unwrap_or_default();
                return tables.iter().find(|table| !published.contains(&table.name)).map_or(
                    Ok(()),
                    |table| {
                        Err(gap(format_args!(
                            "the publication {} no longer has {}",
                            self.publication.name, table.name
                        )))
                    },
                );
            }
        };
        Err(gap(format_args!("the slot {name} on {server} {problem}")))
    }

    async fn subscribe(&mut self, tables: &[Table], afresh: bool) -> Result<Mark> {
        let published = self.publication.tables(&self.session).await?;
        let mut found = self.find().await?;
        // A slot cannot be read from before its publication was made.
        let is_useless = afresh || (published.is_none() && self.publication.is_own);
        if found.take_if(|(slot, _)| is_useless || slot.is_lost).is_some() {
            self.drop_slot().await?;
        }
        self.publication.publish(&self.session, published.as_deref(), tables).await?;
        Ok(Mark::Lsn(match found {
            Some((_, 0)) => {
                return Err(Error::unavailable(format!("the slot {} is still being made", self.slot)));
            }
            Some((_, confirmed)) => confirmed,
            None => {
                let (lsn, ..) =
                    self.create(&format!("\"{}\" LOGICAL pgoutput NOEXPORT_SNAPSHOT", self.slot)).await?;
                tracing::info!(
                    "{} keeps its log for the new slot {} from now on; when the job is gone for good, run `redbrook cdc drop`",
                    self.session.server,
                    self.slot
                );
                lsn
            }
        }))
    }

    async fn end(&mut self) -> Result<Mark> {
        let end: Vec<PgLsn> = self.session.column("SELECT pg_current_wal_flush_lsn()", &[]).await?;
        Ok(Mark::Lsn(end.first().copied().map_or(0, u64::from)))
    }

    async fn snapshot(&mut self, tables: &[Table]) -> Result<(Box<dyn Session>, Mark)> {
        // Only a new slot pairs a snapshot with a place in the log.
        let slot = format!(
            "redbrook_snapshot_{:016x} TEMPORARY LOGICAL pgoutput EXPORT_SNAPSHOT",
            fastrand::u64(..)
        );
        let (lsn, snapshot, wire) = self.create(&slot).await?;
        let session = PostgresSession::connect(&self.session.server).await?;
        let (client, server) = (&session.client, &session.server);
        let begin = format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET TRANSACTION SNAPSHOT {}",
            escape_literal(&snapshot)
        );
        client.batch_execute(&begin).await.on(server)?;
        drop(wire);
        for Table { sql, listed, .. } in tables {
            let lock = format!("LOCK TABLE {sql} IN ACCESS SHARE MODE");
            client.batch_execute(&lock).await.or_ask(server, session.grant(&listed.name))?;
            // A table that was rewritten after the snapshot looks empty to it.
            let sql = "SELECT relname FROM pg_class WHERE relkind = 'r' AND relfilenode IS DISTINCT FROM pg_relation_filenode(oid) \
                       AND (oid = $1 OR oid IN (SELECT relid FROM pg_partition_tree($1::oid)))";
            if !session.query(sql, &[&oid(listed)]).await?.is_empty() {
                return Err(Error::unavailable(format!("{} has just been rewritten", listed.name)));
            }
        }
        Ok((Box::new(session), Mark::Lsn(lsn)))
    }

    async fn log(&mut self, mark: &Mark, _: &[Arc<str>]) -> Result<Box<dyn Log>> {
        const TRIES: usize = 20;
        // The server takes a moment to notice that the last connection has gone.
        for _ in 0..TRIES {
            match self.find().await? {
                Some((slot, _)) if slot.is_active => tokio::time::sleep(Duration::from_millis(50)).await,
                _ => break,
            }
        }
        let names = (&*self.slot, &*self.publication.name);
        Ok(Box::new(SlotLog::open(&self.session.server, names, lsn_of(mark)?, self.confirmed.clone()).await?))
    }

    async fn slot(&mut self) -> Result<Option<Slot>> {
        Ok(self.find().await?.map(|(slot, _)| slot))
    }

    async fn release(&mut self) -> Result<Vec<String>> {
        let mut dropped = Vec::new();
        if let Some((Slot { name, is_active, .. }, _)) = self.find().await? {
            if is_active {
                return Err(Error::failed(format!("the slot {name} is being read; stop the job first")));
            }
            self.drop_slot().await?;
            dropped.push(format!("slot {name}"));
        }
        let Self { publication, session, .. } = self;
        if publication.is_own && publication.tables(session).await?.is_some() {
            let statement = format!("DROP PUBLICATION {}", escape_identifier(&publication.name));
            session.client.batch_execute(&statement).await.or_ask(&session.server, &statement)?;
            dropped.push(format!("publication {}", publication.name));
        }
        Ok(dropped)
    }
}
