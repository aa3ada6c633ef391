//! Sinks that stage a batch out of sight, and then publish it in one step.

use std::fmt;

use crate::sink::{Delivery, Receipt, Records, Sink};
use crate::{Cause, Guarantee, JobId, Marker, Result, TaskId};

/// A destination that can stage a batch out of sight, and then publish it in one step, such as a folder or an
/// object store. Wrap it in [`TwoPhase`] to write to it exactly once.
///
/// Both phases come after the job has durably committed the batch. So a batch is never aborted, and its
/// [`BatchId`] always comes with the same records. What is left to the sink is to withstand repeats:
///
/// | What happens | What the sink sees | What it must do |
/// |---|---|---|
/// | A crash in or after `prepare` | `prepare` again, perhaps on another machine | Stage the batch afresh, whatever the first attempt left |
/// | A crash after `commit`, or a lost reply | `prepare` and `commit` again | Succeed, and leave the batch published once |
/// | A worker that lost its task wakes up | Either call, at any later time, even while its successor makes the same one | The same. No attempt may touch what another has staged or published |
///
/// The destination must therefore remember each id that it has published, for as long as a frozen worker could
/// wake up. An attempt that was cut short is not reported: sweep up old staged data when it suits you.
///
/// A task's batches are first published in order, each before the next is prepared. After an
/// [`Unavailable`](crate::ErrorKind::Unavailable) error from either phase, the job waits and starts again at
/// `prepare`. Any other error stops the job, and the batch waits in the store for the next run.
pub trait TwoPhaseSink: Send + Sync + 'static {
    /// The type of its records.
    type Item: Send + 'static;

    /// One attempt's staged data, such as a temporary file. It is never stored.
    type Prepared: Send;

    /// What it writes, as for [`Sink::name`].
    fn name(&self) -> String;

    /// Appends a record to `out`, as for [`Sink::encode`].
    fn encode(&self, record: &Self::Item, out: &mut Vec<u8>) -> Result<(), Cause>;

    /// Stages the records where no reader sees them.
    fn prepare(&self, id: &BatchId, records: &Records)
    -> impl Future<Output = Result<Self::Prepared>> + Send;

    /// Publishes all the staged records or none, and returns once that is durable. If `id` is published already,
    /// readers must see no change; test that and publish in one atomic step.
    fn commit(&self, id: &BatchId, prepared: Self::Prepared) -> impl Future<Output = Result<()>> + Send;

    /// Whether only the machine on which the job first ran can write it.
    fn is_local(&self) -> bool {
        false
    }

    /// Removes what it remembers of a job that is being reset or deleted.
    fn forget(&self, _job: &JobId) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }
}

/// Names the records that one commit of one task holds for one sink.
///
/// It prints as letters, digits, `.`, `_` and `-`, which suit a file's name. One task's names sort in order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct BatchId {
    /// The job.
    pub job: JobId,
    /// The task that committed them.
    pub task: TaskId,
    /// The id of the step that writes them, since two steps can write to one place.
    pub step: String,
    /// The commit. Epochs rise, with gaps where a commit had nothing for this sink.
    pub marker: Marker,
}

impl fmt::Display for BatchId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { job: JobId { name, generation }, task, step, marker: Marker { epoch, nonce } } = self;
        write!(f, "{name}-{generation:016x}-{task}-{step}-{epoch:020}-{nonce:08x}")
    }
}

/// Makes a [`Sink`] of a [`TwoPhaseSink`]: `stream.write(TwoPhase::new(sink))`.
///
/// It keeps no markers, so it cannot notice a store that has lost confirmed writes. Records that the job then makes
/// again come under new ids, and are published twice.
#[derive(Clone, Debug)]
pub struct TwoPhase<S>(S);

impl<S: TwoPhaseSink> TwoPhase<S> {
    /// Wraps a sink.
    pub fn new(sink: S) -> Self {
        Self(sink)
    }
}

impl<S: TwoPhaseSink> Sink for TwoPhase<S> {
    type Item = S::Item;

    fn name(&self) -> String {
        self.0.name()
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::ExactlyOnce
    }

    fn encode(&self, record: &S::Item, out: &mut Vec<u8>) -> Result<(), Cause> {
        self.0.encode(record, out)
    }

    async fn deliver(&self, delivery: &Delivery) -> Result<Receipt> {
        let Delivery { job, task, step, marker, records, .. } = delivery;
        let id = BatchId { job: job.clone(), task: *task, step: step.clone(), marker: *marker };
        let prepared = self.0.prepare(&id, records).await?;
        self.0.commit(&id, prepared).await?;
        Ok(Receipt::Taken)
    }

    fn is_local(&self) -> bool {
        self.0.is_local()
    }

    async fn forget(&self, job: &JobId) -> Result<()> {
        self.0.forget(job).await
    }
}
