use std::sync::Arc;

use redbrook_core::source::{Batch, Flow, Origins};
use redbrook_core::{Cause, Edit, Origin, Timestamp, TooLarge};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Cell, Row};

/// What happened to a row. It serialises in Debezium's shape.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Change<R = Row> {
    /// The kind of change.
    pub op: Op,
    /// The row before it, as far as the database logs that. PostgreSQL by default gives only a deleted row's key.
    pub before: Option<R>,
    /// The row after it.
    pub after: Option<R>,
    /// Where and when it happened.
    pub source: Arc<Provenance>,
    /// When it was read, in milliseconds since 1970.
    pub ts_ms: i64,
}

/// The kind of a [`Change`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Op {
    /// A snapshot has read the row.
    #[serde(rename = "r")]
    Read,
    /// It was inserted.
    #[serde(rename = "c")]
    Create,
    /// It was updated, and kept its key. A new key gives a delete and a create.
    #[serde(rename = "u")]
    Update,
    /// It was deleted.
    #[serde(rename = "d")]
    Delete,
    /// Every row of the table that has come so far is gone.
    #[serde(rename = "t")]
    Truncate,
}

impl Op {
    /// Its letter in an event's `op`.
    pub fn code(self) -> &'static str {
        match self {
            Self::Read => "r",
            Self::Create => "c",
            Self::Update => "u",
            Self::Delete => "d",
            Self::Truncate => "t",
        }
    }
}

/// Where and when a [`Change`] happened.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Provenance {
    /// `postgresql` or `mysql`.
    pub connector: Arc<str>,
    /// The database.
    pub db: Arc<str>,
    /// The schema, on PostgreSQL.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema: Option<Arc<str>>,
    /// The table.
    pub table: Arc<str>,
    /// Whether a snapshot gave it.
    pub snapshot: bool,
    /// When it was committed, or else when the table was read, in milliseconds since 1970.
    pub ts_ms: i64,
    /// PostgreSQL's id of the transaction.
    #[serde(rename = "txId", skip_serializing_if = "Option::is_none")]
    pub tx_id: Option<u32>,
    /// Where PostgreSQL's log has the commit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lsn: Option<u64>,
    /// MySQL's log file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<Arc<str>>,
    /// Where the transaction starts in that file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pos: Option<u64>,
    /// MySQL's id of the transaction, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gtid: Option<Arc<str>>,
    /// For a truncate: how many rows of the table the job had been given, if it has seen them all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows: Option<u64>,
    /// For a truncate: how many other tables the job has been given rows of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub other_tables: Option<usize>,
}

impl Change {
    pub(crate) fn new(op: Op, before: Option<Row>, mut after: Option<Row>, source: Arc<Provenance>) -> Self {
        if let (Some(before), Some(after)) = (&before, &mut after) {
            after.fill_from(before);
        }
        Self { op, before, after, source, ts_ms: 0 }
    }

    /// Reads its rows through serde.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<Change<T>, Cause> {
        let [before, after] =
            [&self.before, &self.after].map(|row| row.as_ref().map(Row::decode).transpose());
        Ok(Change {
            op: self.op,
            before: before?,
            after: after?,
            source: self.source.clone(),
            ts_ms: self.ts_ms,
        })
    }

    /// What makes a copy of the table follow it. It fails for a row that got a new key and has a value that was not logged.
    pub fn edit(&self) -> Result<Edit<Row>, Cause> {
        match (self.op, &self.before, &self.after) {
            // Without a count, any row may be another writer's.
            (Op::Truncate, ..) => Ok(Edit::clear_at_most(self.source.rows.unwrap_or(0))),
            (Op::Delete, Some(row), _) => Ok(Edit::delete(row.clone())),
            (_, _, Some(row)) if !row.cells().contains(&Cell::Unchanged) => Ok(Edit::put(row.clone())),
            (Op::Update, _, Some(row)) => Ok(Edit::patch(row.clone().without_unchanged())),
            _ => Err("the database did not log the whole row; have it do so (REPLICA IDENTITY FULL)".into()),
        }
    }

    pub(super) fn row(&self) -> Option<&Row> {
        self.after.as_ref().or(self.before.as_ref())
    }

    fn origin(&self) -> Origin {
        let raw = serde_json::to_vec(self).unwrap_or_else(|_| format!("{self:?}").into_bytes());
        Origin { place: self.source.place(), raw }
    }

    pub(super) fn size(&self) -> usize {
        self.before.iter().chain(&self.after).map(Row::size).sum()
    }
}

impl Provenance {
    /// The table's schema or, on MySQL, its database.
    pub(super) fn namespace(&self) -> &str {
        self.schema.as_ref().unwrap_or(&self.db)
    }

    /// The table, and the place in the log if there is one.
    pub(crate) fn place(&self) -> String {
        let table = format!("{}.{}", self.namespace(), self.table);
        match (self.lsn, &self.file, self.pos) {
            (Some(lsn), ..) => format!("{table} at {:X}/{:X}", lsn >> 32, lsn as u32),
            (_, Some(file), Some(pos)) => format!("{table} at {file}:{pos}"),
            _ => table,
        }
    }
}

/// Stamps `changes` as read now, and rejects those with a row over `max_record_size`.
pub(super) fn batch<P>(
    mut changes: Vec<Change>,
    position: P,
    flow: Flow,
    max_record_size: usize,
) -> Batch<Change, P> {
    let now = Timestamp::now().as_millis();
    changes.iter_mut().for_each(|change| change.ts_ms = now);
    let mut batch = Batch::new(Vec::new(), position, flow);
    changes.retain(|change| {
        let sizes = [&change.before, &change.after].map(|row| row.as_ref().map_or(0, Row::size));
        batch.bytes += sizes[0] + sizes[1];
        // A row that was rejected must not take with it the delete or the update that makes it small again.
        let size = if change.after.is_some() { sizes[1] } else { 0 };
        TooLarge::check(size, max_record_size).map_err(|cause| batch.reject(change.origin(), cause)).is_ok()
    });
    batch.records.clone_from(&changes);
    batch.times = changes.iter().map(|change| Timestamp::from_millis(change.source.ts_ms)).collect();
    batch.origins = Some(Box::new(Copies(changes)));
    batch
}

struct Copies(Vec<Change>);

impl Origins for Copies {
    fn origin(&self, index: usize) -> Origin {
        self.0[index].origin()
    }
}
