//! Where a job's records come from.
//!
//! A [`Source`] has one or more *splits*: files, streams, partitions. Each is read by one [`Reader`], in
//! order, from a position that the job commits together with its state. That is all it takes to be read
//! exactly once.
//!
//! ```
//! use redbrook_core::source::{Batch, Flow, Reader, Source, Split};
//! use redbrook_core::Result;
//!
//! /// The numbers below a bound.
//! struct Below(u64);
//! struct Counter { next: u64, bound: u64 }
//!
//! impl Source for Below {
//!     type Item = u64;
//!     type Position = u64;
//!     type Reader = Counter;
//!
//!     fn name(&self) -> String {
//!         format!("numbers below {}", self.0)
//!     }
//!
//!     async fn open(&self, split: Split<u64>) -> Result<Counter> {
//!         Ok(Counter { next: split.position.unwrap_or(0), bound: self.0 })
//!     }
//! }
//!
//! impl Reader<u64, u64> for Counter {
//!     async fn read(&mut self, limit: usize) -> Result<Batch<u64, u64>> {
//!         let numbers: Vec<u64> = (self.next..self.bound).take(limit).collect();
//!         self.next += numbers.len() as u64;
//!         let flow = if self.next == self.bound { Flow::Ended } else { Flow::Behind };
//!         Ok(Batch::new(numbers, self.next, flow))
//!     }
//! }
//! ```

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{
    Cause, DEFAULT_MAX_RECORD_SIZE, DeadLetter, Error, Guarantee, JobId, Origin, Result, Timestamp, TooLarge,
};

/// The [size of a batch](Split::batch_bytes) when memory is not short.
pub const DEFAULT_BATCH_BYTES: usize = 1 << 20;

/// Something that a job reads.
///
/// After an [`Unavailable`](crate::ErrorKind::Unavailable) error from any method, the job waits and tries
/// again, with a new reader if need be. Any other error stops the job.
pub trait Source: Send + Sync + 'static {
    /// The type of its records.
    type Item: Send + 'static;
    /// A place between two records of a split. It is stored with each commit, so keep it small.
    type Position: Serialize + DeserializeOwned + Send + Sync + 'static;
    /// Reads one split.
    type Reader: Reader<Self::Item, Self::Position>;

    /// What it reads, such as `stream orders`. It is shown to users and is part of the job's plan, so it must
    /// hold no password and be the same on every run.
    fn name(&self) -> String;

    /// The names of its splits, in a stable order. By default there is one.
    fn splits(&self) -> impl Future<Output = Result<Vec<String>>> + Send {
        async { Ok(vec![self.name()]) }
    }

    /// How often to ask for the [`splits`](Self::splits) again, if more can appear. The job then takes them on by itself, and
    /// keeps those that are no longer listed. By default they are fixed, and a change needs an upgrade.
    fn discovery_interval(&self) -> Option<Duration> {
        None
    }

    /// Whether its splits are many, or come and go, as files do. One task then reads them all, oldest event time first,
    /// and keeps only a few open. It finds them with [`list`](Self::list), and forgets those that are no longer listed.
    ///
    /// The [place](Origin::place) of each record must be its split's name, a colon, and something without one. Positions
    /// are not [confirmed](Self::confirm), and the lag is taken from the [sizes](Listed::size).
    fn is_pooled(&self) -> bool {
        false
    }

    /// The splits that a [pooled](Self::is_pooled) source has now, in a stable order. It is asked when the task starts,
    /// and then at the [discovery interval](Self::discovery_interval). An empty list makes the job forget nothing.
    fn list(&self) -> impl Future<Output = Result<Vec<Listed>>> + Send {
        async { Ok(self.splits().await?.into_iter().map(Listed::new).collect()) }
    }

    /// Hears where each split of a [pooled](Self::is_pooled) source stands, before its task first lists or opens any.
    /// This is for a source whose input can move from one split to another.
    fn resume(&self, _positions: impl Iterator<Item = Result<(String, Self::Position)>>) -> Result<()> {
        Ok(())
    }

    /// Starts to read a split.
    fn open(&self, split: Split<Self::Position>) -> impl Future<Output = Result<Self::Reader>> + Send;

    /// Fails if the split can no longer be read from its position. It must change nothing: an upgrade or a restore asks
    /// before it gives up the job's present state.
    fn check(&self, split: Split<Self::Position>) -> impl Future<Output = Result<()>> + Send {
        async move {
            drop(split);
            Ok(())
        }
    }

    /// Hears that everything before `split.position` is committed and durable, and will never be asked for
    /// again. Calls are in order, but not every position is confirmed, and one can be confirmed twice.
    fn confirm(&self, split: Split<Self::Position>) -> impl Future<Output = Result<()>> + Send {
        async move {
            drop(split);
            Ok(())
        }
    }

    /// Removes what it keeps outside the store for a job that is gone for good, such as a replication slot. That is a
    /// job that has been deleted, or one whose run has ended on a store that does not [last](Split::is_lasting).
    fn forget(&self, _job: &str, _is_lasting: bool) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// How much lies beyond `split.position`, for the job's status. It is asked every few seconds.
    fn lag(&self, split: Split<Self::Position>) -> impl Future<Output = Result<Lag>> + Send {
        async move {
            drop(split);
            Ok(Lag::default())
        }
    }

    /// Whether it can [`reread`](Self::reread) rejected records, so that they can be replayed.
    fn can_reread(&self) -> bool {
        false
    }

    /// Makes a record of each of these dead letters of a split, from its [origin](DeadLetter::origin).
    fn reread(
        &self,
        _split: &str,
        _letters: &[DeadLetter],
    ) -> impl Future<Output = Result<Vec<Result<Self::Item, Cause>>>> + Send {
        async { Err(Error::invalid(format!("{} cannot read a dead letter again", self.name()))) }
    }

    /// Its `max_record_size`. The source rejects a larger record as [`TooLarge`], and the job cuts dead letters to it.
    fn record_size_limit(&self) -> usize {
        DEFAULT_MAX_RECORD_SIZE
    }

    /// Exactly once, the default, means that reading from a position gives the same records every time.
    fn guarantee(&self) -> Guarantee {
        Guarantee::ExactlyOnce
    }

    /// Whether what it has [confirmed](Self::confirm) is gone for good, as a queue's messages are.
    fn is_consumed(&self) -> bool {
        false
    }

    /// Whether only the machine on which the job first ran can read it.
    fn is_local(&self) -> bool {
        false
    }

    /// Whether its batches carry [times](Batch::times).
    fn has_message_times(&self) -> bool {
        false
    }
}

/// A split of a source, as one job sees it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Split<P> {
    /// The job that reads it.
    pub job: JobId,
    /// One of the names that [`Source::splits`] gave.
    pub name: String,
    /// Where to go on from, or `None` on the first run.
    pub position: Option<P>,
    /// Where to stop.
    pub extent: Extent,
    /// With no position: whether it appeared after the job's first run, so that all of it is new to the job.
    pub is_added: bool,
    /// Whether the job's store outlives this process. If not, no later run goes on from a position, so the source must
    /// leave nothing behind for one.
    pub is_lasting: bool,
    /// In a [pool](Source::is_pooled): whether this run has seen it as `position` left it, so that any change since
    /// was made while the job ran.
    pub is_watched: bool,
    /// For a reader: its share of the worker's memory. A batch ends with the record that takes it to this many
    /// [bytes](Batch::bytes), and the reader holds no more than a few times as much.
    pub batch_bytes: usize,
}

impl<P> Split<P> {
    /// A split from its parts.
    pub fn new(job: JobId, name: impl Into<String>, position: Option<P>, extent: Extent) -> Self {
        Self {
            job,
            name: name.into(),
            position,
            extent,
            is_added: false,
            is_lasting: true,
            is_watched: false,
            batch_bytes: DEFAULT_BATCH_BYTES,
        }
    }
}

/// A split of a [pooled](Source::is_pooled) source, as it is now.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Listed {
    /// Its name.
    pub name: String,
    /// A number that changes whenever it may have more to read. Without one, it is opened again at each listing.
    pub version: Option<u64>,
    /// Its size in bytes, or 0 if that is not known.
    pub size: u64,
    /// How long ago it last changed, at least. A job that starts counts this towards its `idle_after`.
    pub quiet_for: Duration,
}

impl Listed {
    /// A split of which only the name is known.
    pub fn new(name: String) -> Self {
        Self { name, version: None, size: 0, quiet_for: Duration::ZERO }
    }
}

/// When a split of a [pool](Source::is_pooled), whose reader has come to the present end, is to be opened again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reopen {
    /// Once its [version](Listed::version) has changed.
    WhenChanged,
    /// At the next listing.
    WhenListed,
}

/// How far a job is behind a split, by whichever measures the source knows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Lag {
    /// Records not yet committed.
    pub records: Option<u64>,
    /// Bytes not yet committed.
    pub bytes: Option<u64>,
    /// The age of the last record read, or 0 if there is no newer one.
    pub seconds: Option<f64>,
}

impl Lag {
    /// So many records, if that is known.
    pub fn of_records(records: Option<u64>) -> Self {
        Self { records, ..Self::default() }
    }

    /// So many bytes, if that is known.
    pub fn of_bytes(bytes: Option<u64>) -> Self {
        Self { bytes, ..Self::default() }
    }
}

/// How much of its sources a run reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Extent {
    /// To their own end, which a stream never reaches.
    #[default]
    All,
    /// To where they end now, as if nothing could follow.
    Drain,
    /// To where they end now. A later run goes on from there, so a half-written record is left for it.
    CatchUp,
}

/// Reads one split, in order. It runs in a task of its own, a little ahead of the job.
pub trait Reader<T, P>: Send + 'static {
    /// The next records, at most `limit` of them, counting the unreadable ones.
    ///
    /// It may wait for input only after it has returned [`Flow::CaughtUp`], since that is what makes the job
    /// commit. It is not called again after [`Flow::Ended`] or an error, and is cancelled only to be dropped.
    fn read(&mut self, limit: usize) -> impl Future<Output = Result<Batch<T, P>>> + Send;
}

/// What follows a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// More records are ready, or may be.
    Behind,
    /// The split is read to its present end.
    CaughtUp,
    /// The split is read to the end of its [`Extent`].
    Ended,
}

/// Consecutive records of a split. It may be empty.
#[non_exhaustive]
pub struct Batch<T, P> {
    /// The records that could be read.
    pub records: Vec<T>,
    /// Those that could not. They go to the dead letters.
    pub unreadable: Vec<(Origin, Cause)>,
    /// The size of all of them as they were read. It counts against the worker's memory until they are processed.
    pub bytes: usize,
    /// The position after the batch.
    pub position: P,
    /// What follows it.
    pub flow: Flow,
    /// The broker's own time for each of `records`, or nothing.
    pub times: Vec<Timestamp>,
    /// Says where each of `records` came from, should a later step reject it.
    pub origins: Option<Box<dyn Origins>>,
    /// How much of the split is read after this batch, and its whole size, in any one unit.
    pub share: Option<(u64, u64)>,
    /// When the request that found this batch was sent. The split then counts as silent only up to that moment, so a
    /// stalled connection is not taken for silence. A reader that sets it also gives empty batches while it waits.
    pub asked_at: Option<std::time::Instant>,
    /// In a [pool](Source::is_pooled): closes a reader that has caught up, which otherwise stays open and waits. After
    /// one that has ended a catch-up, the default is [`Reopen::WhenChanged`].
    pub reopen: Option<Reopen>,
}

impl<T, P> Batch<T, P> {
    /// A batch with only what every batch needs.
    pub fn new(records: Vec<T>, position: P, flow: Flow) -> Self {
        Self {
            records,
            unreadable: Vec::new(),
            bytes: 0,
            position,
            flow,
            times: Vec::new(),
            origins: None,
            share: None,
            asked_at: None,
            reopen: None,
        }
    }

    /// Adds a record that could not be read. Of one that is [`TooLarge`], it keeps only the start.
    pub fn reject(&mut self, origin: Origin, cause: Cause) {
        let origin = match cause.downcast_ref::<TooLarge>() {
            Some(too_large) => too_large.excerpt(origin),
            None => origin,
        };
        self.unreadable.push((origin, cause));
    }
}

/// The origins of a batch's records. Few are ever asked for, so keep the raw input and work them out on demand.
pub trait Origins: Send + Sync {
    /// The origin of the record at `index` in [`Batch::records`].
    fn origin(&self, index: usize) -> Origin;
}

/// [`Origins`] for a source that has each one at hand anyway.
#[derive(Debug, Default)]
pub struct KnownOrigins(Vec<Origin>);

impl KnownOrigins {
    /// Adds a record to `batch`, or else the cause of its being unreadable.
    pub fn add<T, P>(&mut self, batch: &mut Batch<T, P>, origin: Origin, record: Result<T, Cause>) {
        batch.bytes += origin.raw.len();
        match record {
            Ok(record) => {
                batch.records.push(record);
                self.0.push(origin);
            }
            Err(cause) => batch.reject(origin, cause),
        }
    }
}

impl Origins for KnownOrigins {
    fn origin(&self, index: usize) -> Origin {
        self.0.get(index).cloned().unwrap_or_default()
    }
}
