//! Change data capture: a snapshot of some tables, and then each change to them, from the database's log.

mod capture;
pub(crate) mod contract;
mod copy;
mod follow;
mod health;
pub(crate) mod mark;
mod output;
mod position;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use redbrook_core::source::{Lag, Source, Split};
use redbrook_core::{DEFAULT_MAX_RECORD_SIZE, Error, ErrorKind, Result};
use tokio::sync::watch;

use self::capture::Capture;
pub(crate) use self::contract::Database;
pub use self::contract::Slot;
pub use self::health::{Health, HealthMonitor, Phase};
use self::output::Output;
pub use self::position::ChangesPosition;
use super::{Change, Selection};
use crate::Reading;

/// A snapshot of some tables, and then every change to them, in order and exactly once.
#[derive(Clone)]
#[must_use = "a source does nothing until a job reads it"]
pub struct Changes {
    database: Arc<dyn Database>,
    name: String,
    selection: Selection,
    takes_snapshot: bool,
    mends_gaps: bool,
    discover_every: Duration,
    max_record_size: usize,
    health: watch::Sender<Health>,
}

impl Changes {
    pub(crate) fn new(database: Arc<dyn Database>, name: String, selection: Selection) -> Self {
        let (discover_every, health) = (Duration::from_secs(10), watch::Sender::default());
        Self {
            database,
            name,
            selection,
            takes_snapshot: true,
            mends_gaps: false,
            discover_every,
            max_record_size: DEFAULT_MAX_RECORD_SIZE,
            health,
        }
    }

    /// Leaves out the tables that match these patterns.
    pub fn exclude(mut self, patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.selection.exclude(patterns);
        self
    }

    /// Gives only the changes from the first run on, and not the rows that the tables have then.
    pub fn without_snapshot(self) -> Self {
        Self { takes_snapshot: false, ..self }
    }

    /// When the log no longer has changes that the job needs, gives a truncate and a new snapshot of each table. By
    /// default the job stops.
    pub fn snapshot_after_gap(self) -> Self {
        Self { mends_gaps: true, ..self }
    }

    /// How often to look for new tables that match. Default: 10 s.
    pub fn discover_every(self, interval: Duration) -> Self {
        Self { discover_every: interval.min(Duration::from_secs(u32::MAX.into())), ..self }
    }

    /// The size, in bytes, past which a row is rejected. The default is 4 MiB.
    pub fn max_record_size(self, bytes: usize) -> Self {
        Self { max_record_size: bytes, ..self }
    }

    /// Its phase and its lag, to look at while a job runs it.
    pub fn health(&self) -> HealthMonitor {
        HealthMonitor(self.health.subscribe())
    }

    /// Checks the server's settings and the user's rights, and gives the tables that match. It changes nothing.
    pub async fn tables(&self, job: &str) -> Result<Vec<String>> {
        let mut link = self.database.link(job, true).await?;
        let tables = self.tables_from(&mut *link, &mut ChangesPosition::default()).await?;
        Ok(tables.iter().map(|table| table.name.to_string()).collect())
    }

    /// The replication slot of the job with this name, if it has one. MySQL has none.
    pub async fn slot(&self, job: &str) -> Result<Option<Slot>> {
        self.database.link(job, true).await?.slot().await
    }

    /// Drops that slot, and the publication that was made with it, and says what it dropped. Do so when a job is gone for
    /// good, or the server will keep its log until the disk is full.
    pub async fn drop_slot(&self, job: &str) -> Result<Vec<String>> {
        self.database.link(job, true).await?.release().await
    }
}

impl Source for Changes {
    type Item = Change;
    type Position = ChangesPosition;
    type Reader = Reading<Change, ChangesPosition>;

    fn name(&self) -> String {
        self.name.clone()
    }

    async fn open(&self, split: Split<ChangesPosition>) -> Result<Self::Reader> {
        if self.discover_every.is_zero() {
            return Err(Error::invalid("`discover_every` must be above zero").at(self.name()));
        }
        let (settings, job, extent) = (self.clone(), split.job.name.to_string(), split.extent);
        Ok(Reading::new(|outlet| async move {
            let out = Output::new(split.position.unwrap_or_default(), outlet, &settings, split.batch_bytes);
            Capture { settings, job, extent, is_lasting: split.is_lasting, out }.run().await
        }))
    }

    async fn check(&self, split: Split<ChangesPosition>) -> Result<()> {
        let mut link = self.database.link(&split.job.name, split.is_lasting).await?;
        match self.tables_from(&mut *link, &mut split.position.unwrap_or_default()).await {
            Err(gap) if gap.kind() == ErrorKind::Damaged && self.mends_gaps => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    async fn confirm(&self, split: Split<ChangesPosition>) -> Result<()> {
        if let Some(ChangesPosition { mark: Some(mark), is_last, .. }) = &split.position {
            self.database.confirm(&split.job.name, mark, *is_last).await;
        }
        Ok(())
    }

    async fn forget(&self, job: &str, is_lasting: bool) -> Result<()> {
        self.database.forget(job, is_lasting).await
    }

    async fn lag(&self, _: Split<ChangesPosition>) -> Result<Lag> {
        let (mut lag, health) = (Lag::default(), self.health.borrow());
        lag.seconds =
            matches!(health.phase, Phase::CatchingUp | Phase::CaughtUp).then(|| health.lag.as_secs_f64());
        Ok(lag)
    }

    fn record_size_limit(&self) -> usize {
        self.max_record_size
    }

    fn has_message_times(&self) -> bool {
        true
    }
}

impl fmt::Debug for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Changes")
            .field("name", &self.name)
            .field("tables", &self.selection)
            .finish_non_exhaustive()
    }
}
