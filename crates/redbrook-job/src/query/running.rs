//! A query that has started.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use redbrook_core::sink::Records;
use redbrook_core::source::Extent;
use redbrook_core::{DeadLetter, Error, Result};
use redbrook_flow::{Job, JobHandle, MemoryStore, Summary, Weighted};
use redbrook_sql::query::SortField;
use tokio::sync::mpsc;

use super::handover::{Handover, decode};
use super::{Query, Row, bind};

/// Nobody wants what a stopped query has yet to deliver.
const STOP_TIMEOUT: Duration = Duration::from_millis(200);

/// A [`Query`] that has started. It reads on only as its rows are taken, and ends when it is dropped.
///
/// ```no_run
/// use redbrook_job::{Query, ResultSet};
///
/// # async fn leaders() -> redbrook_core::Result<()> {
/// let sql = "select player, sum(points) as points from 'scores.jsonl' group by 1 order by 2 desc limit 3";
/// let (mut query, mut leaders) = (Query::new(sql).follow().await?, ResultSet::new());
/// while let Some(changes) = query.next().await? {
///     leaders.apply(changes);
///     println!("{:?}", Vec::from_iter(leaders.iter()));
/// }
/// # Ok(()) }
/// ```
#[must_use = "the query ends when this is dropped"]
pub struct RunningQuery {
    job: JobHandle,
    deliveries: mpsc::Receiver<Records>,
    /// The first dead letter, if the program has no observer for them.
    unobserved: mpsc::Receiver<Error>,
    order: Arc<[SortField]>,
    columns: Option<Vec<String>>,
    changes: bool,
    /// The places of the rows that are wanted, and how many rows have come.
    limit: Option<(Range<u64>, u64)>,
}

impl RunningQuery {
    pub(super) async fn start(mut query: Query, follows: bool) -> Result<Self> {
        let (tables, _) = query.find_tables().await?;
        let (first_letter, unobserved) = mpsc::channel(1);
        let fail = move |letter: &DeadLetter| drop(first_letter.try_send(Error::failed(letter)));
        let job = Job::new(bind::NAME)
            .extent(if follows { Extent::All } else { Extent::Drain })
            .memory(query.memory.clone())
            .stop_timeout(STOP_TIMEOUT)
            .mask(query.job_file.as_ref().map(|file| file.mask().clone()).unwrap_or_default())
            .on_dead_letter(query.on_dead_letter.take().unwrap_or_else(|| Box::new(fail)));

        let bound = query.bind(tables, follows)?;
        let order = Arc::<[SortField]>::from(bound.order.clone());
        let (columns, changes) = (bound.columns(), bound.changes());
        let limit = bound.places.clone().map(|places| (places, 0));
        let (handover, deliveries) = Handover::new(Arc::clone(&order));
        bound.build(&job, &query.context, handover)?;

        let job = job.start(MemoryStore::new()).await?;
        Ok(Self { job, deliveries, unobserved, order, columns, changes, limit })
    }

    /// The names of the result's columns, unless only its rows can tell, as with `select *` from JSON.
    pub fn columns(&self) -> Option<&[String]> {
        self.columns.as_deref()
    }

    /// Whether its rows can be taken back or have an order, so that only a [`ResultSet`](super::ResultSet) shows the
    /// result. If not, each row is final, and has the weight 1.
    pub fn needs_result_set(&self) -> bool {
        self.changes || !self.order.is_empty()
    }

    /// The next changes to the result, or `None` at its end. Dropping the future loses none.
    pub async fn next(&mut self) -> Result<Option<Vec<Weighted<Row>>>> {
        let records = if self.limit.as_ref().is_some_and(|(wanted, seen)| *seen >= wanted.end) {
            self.stop().await.map(|_| None)?
        } else {
            tokio::select! {
                biased;
                Some(error) = self.unobserved.recv() => return Err(error),
                Some(records) = self.deliveries.recv() => Some(records),
                ended = self.job.wait() => ended.map(|_| self.deliveries.try_recv().ok())?,
            }
        };
        self.unobserved.try_recv().map_or(Ok(()), Err)?;
        let Some(records) = records else { return Ok(None) };
        let is_wanted = |_: &&[u8]| {
            let Some((wanted, seen)) = &mut self.limit else { return true };
            *seen += 1;
            wanted.contains(&(*seen - 1))
        };
        records
            .iter()
            .filter(is_wanted)
            .map(|change| decode(change, &self.order))
            .collect::<Result<_>>()
            .map(Some)
    }

    /// Ends it, if it has not ended, and gives its counts. Changes that have not been taken may be dropped.
    pub async fn stop(&mut self) -> Result<Summary> {
        self.deliveries.close();
        self.job.stop().await
    }

    /// The job that computes it, as for its [status](JobHandle::status).
    pub fn job(&self) -> &JobHandle {
        &self.job
    }
}

impl fmt::Debug for RunningQuery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunningQuery").field("columns", &self.columns).finish_non_exhaustive()
    }
}
