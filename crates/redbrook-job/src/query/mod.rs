//! A SQL query whose rows come back to the program.

mod bind;
mod handover;
mod result;
mod running;
mod save;
mod tables;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use redbrook_core::{DeadLetter, Error, Result};
use redbrook_flow::MemoryBudget;
use redbrook_sql::problem::Problem;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::result::{ResultSet, Row};
pub use self::running::RunningQuery;
use self::tables::Origin;
use crate::{Context, JobFile, JobFileError};

/// A SQL query, and the tables that it reads. It means what it would under `sql` in a job file.
///
/// ```
/// use redbrook_job::Query;
///
/// #[derive(serde::Serialize)]
/// struct Order { shop: &'static str, cents: u64 }
/// #[derive(serde::Deserialize)]
/// struct Total { shop: String, cents: u64 }
///
/// # #[tokio::main] async fn main() -> redbrook_core::Result<()> {
/// let orders = [("north", 250), ("south", 300), ("north", 100)].map(|(shop, cents)| Order { shop, cents });
/// let totals: Vec<Total> = Query::new("select shop, sum(cents) as cents from orders group by 1 order by 2 desc")
///     .records("orders", orders)
///     .rows()
///     .await?;
/// assert_eq!((totals[0].shop.as_str(), totals[0].cents), ("north", 350));
/// # Ok(()) }
/// ```
///
/// A name in the query is a table that you give it, or else a table of its [job file](Self::job_file). Any other is a
/// file if it is in single quotes, and otherwise the stream of that key on the [context's](Self::context) server. So
/// whoever writes the SQL can read those files and streams.
///
/// Its state is in memory, and it writes nothing to any server.
#[must_use = "a query does nothing until it is run"]
pub struct Query {
    sql: String,
    tables: Vec<(String, Origin)>,
    job_file: Option<Arc<JobFile>>,
    context: Context,
    memory: MemoryBudget,
    on_dead_letter: Option<Observer>,
    gives_events: bool,
}

type Observer = Box<dyn Fn(&DeadLetter) + Send + Sync>;

impl Query {
    /// A query with no tables of its own yet.
    pub fn new(sql: impl Into<String>) -> Self {
        Self {
            sql: sql.into(),
            tables: Vec::new(),
            job_file: None,
            context: Context::new(),
            memory: MemoryBudget::new(MemoryBudget::DEFAULT),
            on_dead_letter: None,
            gives_events: false,
        }
    }

    /// Names a file, or a pattern of files. Its ending gives the format, and its first 1,000 records the types.
    pub fn file(self, name: impl Into<String>, path: impl AsRef<Path>) -> Self {
        self.table(name, Origin::File(path.as_ref().into()))
    }

    /// Names a stream on the [context's](Self::context) server. Its last 1,000 entries give the format and the types.
    pub fn stream(self, name: impl Into<String>, key: impl Into<String>) -> Self {
        self.table(name, Origin::Stream(key.into()))
    }

    /// Names records that serialise as JSON objects. A field whose texts are all RFC 3339 times is a timestamp.
    pub fn records(self, name: impl Into<String>, records: impl IntoIterator<Item: Serialize>) -> Self {
        let lines = records.into_iter().map(|record| serde_json::to_string(&record).map_err(Error::invalid));
        self.table(name, Origin::Records(lines.collect()))
    }

    /// Lets it read the job's `sources` and `views`, with the types and times that they declare.
    pub fn job_file(self, file: impl Into<Arc<JobFile>>) -> Self {
        Self { job_file: Some(file.into()), ..self }
    }

    /// Gives the server that has its streams.
    pub fn context(self, context: Context) -> Self {
        Self { context, ..self }
    }

    /// How many bytes its buffers may hold. The default is 64 MiB. Its state and its result come on top.
    pub fn memory(self, budget: impl Into<MemoryBudget>) -> Self {
        Self { memory: budget.into(), ..self }
    }

    /// Calls `observer` with each rejected or late record, and goes on without it. By default the first is an error.
    pub fn on_dead_letter(self, observer: impl Fn(&DeadLetter) + Send + Sync + 'static) -> Self {
        Self { on_dead_letter: Some(Box::new(observer)), ..self }
    }

    /// Whether a result that changes comes as the change events that a sink would get. It then only appends, in no order.
    pub fn change_events(self, gives_events: bool) -> Self {
        Self { gives_events, ..self }
    }

    /// Reads the tables to where they end now, and gives the final rows in the order of the outermost `order by`.
    ///
    /// A mistake in the query is an error of the kind [`Invalid`](redbrook_core::ErrorKind::Invalid), which shows its place.
    pub async fn rows<T: DeserializeOwned>(self) -> Result<Vec<T>> {
        let (mut query, mut result, mut rows) = (self.start().await?, ResultSet::new(), Vec::new());
        while let Some(changes) = query.next().await? {
            if query.needs_result_set() {
                result.apply(changes);
            } else {
                changes.iter().try_for_each(|change| change.row.parse().map(|row| rows.push(row)))?;
            }
        }
        result.iter().try_for_each(|row| row.parse().map(|row| rows.push(row)))?;
        Ok(rows)
    }

    /// Like [`rows`](Self::rows), but gives the result piece by piece, so that a large one need not be held.
    pub async fn start(self) -> Result<RunningQuery> {
        RunningQuery::start(self, false).await
    }

    /// Keeps the result up to date as files grow and streams gain entries.
    ///
    /// A file's or a stream's first field of times is its event time, and a record may come a minute after a newer one.
    pub async fn follow(self) -> Result<RunningQuery> {
        RunningQuery::start(self, true).await
    }

    fn table(mut self, name: impl Into<String>, origin: Origin) -> Self {
        let name = name.into();
        self.tables.retain(|(earlier, _)| *earlier != name);
        self.tables.push((name, origin));
        self
    }

    /// The problem's span is one of the SQL.
    fn mistake(&self, problem: Problem) -> Error {
        Error::invalid(JobFileError::in_query(problem, &self.sql))
    }

    /// Points at a table's name. Any span that the problem has is one of some other text.
    fn mistake_in_table(&self, name: &str, problem: Problem) -> Error {
        self.mistake(Problem {
            span: Some(0..self.sql.len()),
            word: Some(name.into()),
            earlier: 0,
            ..problem
        })
    }
}

impl fmt::Debug for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Query").field("sql", &self.sql).finish_non_exhaustive()
    }
}
