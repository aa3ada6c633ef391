//! Finds new and changed rows by asking for those above the last one seen.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use redbrook_core::source::{DEFAULT_BATCH_BYTES, Extent, Flow, Source, Split};
use redbrook_core::{DEFAULT_MAX_RECORD_SIZE, Error, Result};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, sleep_until};

use super::change::batch;
use super::changes::Database;
use super::give_way::give_way;
use super::session::{Listed, Range, Session, Table, TableName};
use super::{Change, Op, Selection};
use crate::reading::{Outlet, Reading};

/// Reads tables in the order of a column that rises with each write, such as an id or a time of last change.
///
/// Each version of a row that it sees comes once. It cannot see deletes, nor the versions between two polls.
#[derive(Clone)]
#[must_use = "a source does nothing until a job reads it"]
pub struct Poll {
    database: Arc<dyn Database>,
    selection: Selection,
    column: String,
    key: Vec<String>,
    every: Duration,
    settle: Duration,
    page: usize,
    max_record_size: usize,
    batch_bytes: usize,
}

/// How far a [`Poll`] has read each table.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PollPosition {
    tables: BTreeMap<TableName, Cursor>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Cursor {
    order: Vec<String>,
    after: Option<Vec<String>>,
    /// Whether the rows that were there at the start have all come.
    has_caught_up: bool,
}

/// A table, and how far it may be read.
struct Goal {
    table: Table,
    order: Vec<String>,
    until: Option<String>,
}

impl Poll {
    pub(crate) fn new(database: Arc<dyn Database>, selection: Selection, column: String) -> Self {
        let second = Duration::from_secs(1);
        Self {
            database,
            selection,
            column,
            key: Vec::new(),
            every: second,
            settle: second,
            page: 10_000,
            max_record_size: DEFAULT_MAX_RECORD_SIZE,
            batch_bytes: DEFAULT_BATCH_BYTES,
        }
    }

    /// Leaves out the tables that match these patterns.
    pub fn exclude(mut self, patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.selection.exclude(patterns);
        self
    }

    /// The columns that tell apart rows with the same value in the rising one. Default: the primary key.
    pub fn key(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { key: columns.into_iter().map(Into::into).collect(), ..self }
    }

    /// The time from one poll to the next. Default: 1 s.
    pub fn every(self, every: Duration) -> Self {
        Self { every, ..self }
    }

    /// How long to wait, after seeing a value, for rows with a lower one to be committed. A row whose transaction takes
    /// longer is missed. Default: 1 s.
    pub fn settle(self, settle: Duration) -> Self {
        Self { settle, ..self }
    }

    /// The most rows to ask for in one query. Default: 10,000.
    pub fn page(self, rows: usize) -> Self {
        Self { page: rows, ..self }
    }

    /// The size, in bytes, past which a row is rejected. The default is 4 MiB.
    pub fn max_record_size(self, bytes: usize) -> Self {
        Self { max_record_size: bytes, ..self }
    }

    async fn run(
        self,
        mut position: PollPosition,
        extent: Extent,
        mut outlet: Outlet<Change, PollPosition>,
    ) -> Result<()> {
        let mut session = self.database.connect().await?;
        loop {
            let began = Instant::now();
            let goals = self.goals(&mut *session, &position).await?;
            if !goals.is_empty() {
                sleep(self.settle).await;
            }
            for goal in goals {
                self.read(&mut *session, goal, &mut position, &mut outlet).await?;
            }
            let flow = if extent == Extent::All { Flow::CaughtUp } else { Flow::Ended };
            outlet.give(batch(Vec::new(), position.clone(), flow, self.max_record_size)).await;
            sleep_until(began + self.every.min(Duration::from_secs(u32::MAX.into()))).await;
        }
    }

    async fn goals(
        &self,
        session: &mut (dyn Session + 'static),
        position: &PollPosition,
    ) -> Result<Vec<Goal>> {
        let listed = session.list().await?;
        self.selection.check(listed.iter().map(|table| &table.name).chain(position.tables.keys()))?;
        let mut goals = Vec::new();
        for listed in self.selection.of(&listed) {
            let goal = self.goal(session, &listed).await.map_err(|error| error.at(&listed.name))?;
            if position.tables.get(&listed.name).is_some_and(|cursor| cursor.order != goal.order) {
                return Err(Error::invalid(format!(
                    "{} has been read in another order than by {:?}; undo the change, or start again with --reset",
                    listed.name, goal.order
                )));
            }
            goals.push(goal);
        }
        Ok(goals)
    }

    async fn goal(&self, session: &mut (dyn Session + 'static), listed: &Listed) -> Result<Goal> {
        let table = session.describe(listed).await?;
        let key = if self.key.is_empty() { &table.key } else { &self.key };
        if key.is_empty() {
            return Err(Error::invalid(
                "it has no primary key; name the columns that tell its rows apart as `key`",
            ));
        }
        let order: Vec<_> = [&self.column]
            .into_iter()
            .chain(key.iter().filter(|name| **name != self.column))
            .cloned()
            .collect();
        let mut until = None;
        for name in order.iter().rev() {
            let column = table.column(name).filter(|column| column.cast.is_some()).ok_or_else(|| {
                Error::invalid(format!(
                    "it has no column {name:?} of a type that can be polled, such as a number or a time"
                ))
            })?;
            let sql = &column.sql;
            if session.first(&table, column, &format!("{sql} IS NULL")).await?.is_some() {
                return Err(Error::failed(format!(
                    "{name:?} is null in some rows, which no poll would find; give them a value with an UPDATE"
                )));
            }
            if *name == self.column {
                until = session.first(&table, column, &format!("TRUE ORDER BY {sql} DESC")).await?;
            }
        }
        Ok(Goal { table, order, until: until.and_then(|cell| cell.key_text()) })
    }

    async fn read(
        &self,
        session: &mut (dyn Session + 'static),
        Goal { table, order, until }: Goal,
        position: &mut PollPosition,
        outlet: &mut Outlet<Change, PollPosition>,
    ) -> Result<()> {
        let _giving_way = give_way(&self.database, session, std::slice::from_ref(&table));
        let name = &table.listed.name;
        let mut cursor = Cursor { order, ..position.tables.get(name).cloned().unwrap_or_default() };
        // A rising key shows only new rows. Any other column cannot tell those from changed ones.
        let op = match (cursor.has_caught_up, cursor.order.len()) {
            (false, _) => Op::Read,
            (true, 1) => Op::Create,
            (true, _) => Op::Update,
        };
        let (source, mut count) = (table.read_now(op == Op::Read), self.page);
        while until.is_some() && std::mem::take(&mut count) == self.page {
            let (after, until) = (cursor.after.as_deref(), until.as_deref());
            let range = Range { order: &cursor.order, after, until, limit: Some(self.page) };
            let mut rows = session.rows(&table, range).await?;
            let (mut changes, mut size, mut is_at_end) = (Vec::new(), 0, false);
            while !is_at_end {
                match rows.try_next().await? {
                    Some(row) => {
                        (size, count) = (size + row.size(), count + 1);
                        changes.push(Change::new(op, None, Some(row), source.clone()));
                    }
                    None => is_at_end = true,
                }
                let is_full = is_at_end || changes.len() >= outlet.limit() || size >= self.batch_bytes;
                if let Some(last) = changes.last().and_then(Change::row).filter(|_| is_full) {
                    let null = || Error::unavailable(format!("{name} has gained a row with a null key"));
                    (cursor.after, size) = (Some(last.key_texts(&cursor.order).ok_or_else(null)?), 0);
                    position.tables.insert(name.clone(), cursor.clone());
                    let changes = std::mem::take(&mut changes);
                    outlet.give(batch(changes, position.clone(), Flow::Behind, self.max_record_size)).await;
                }
            }
        }
        position.tables.insert(name.clone(), Cursor { has_caught_up: true, ..cursor });
        Ok(())
    }
}

impl Source for Poll {
    type Item = Change;
    type Position = PollPosition;
    type Reader = Reading<Change, PollPosition>;

    fn name(&self) -> String {
        format!("sql_poll {}", self.database.name())
    }

    async fn open(&self, split: Split<PollPosition>) -> Result<Self::Reader> {
        if self.page == 0 || self.every.is_zero() {
            return Err(Error::invalid("`page` and `every` must be above zero").at(self.name()));
        }
        let source = Self { batch_bytes: split.batch_bytes, ..self.clone() };
        Ok(Reading::new(|outlet| source.run(split.position.unwrap_or_default(), split.extent, outlet)))
    }

    async fn check(&self, split: Split<PollPosition>) -> Result<()> {
        self.goals(&mut *self.database.connect().await?, &split.position.unwrap_or_default()).await.map(drop)
    }

    fn record_size_limit(&self) -> usize {
        self.max_record_size
    }

    fn has_message_times(&self) -> bool {
        true
    }
}

impl std::fmt::Debug for Poll {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Poll")
            .field("tables", &self.selection)
            .field("column", &self.column)
            .finish_non_exhaustive()
    }
}
