//! Where a job's results go.
//!
//! A task first *encodes* its output and commits it, together with its state. Only then does it *deliver*
//! it, and after a crash it delivers the very same bytes again. A sink is exactly once if such a repeat
//! changes nothing, and a [`Delivery`] offers two ways to see to that: its markers, and its offset.
//!
//! ```
//! use std::collections::HashMap;
//! use std::sync::Mutex;
//! use redbrook_core::sink::{Delivery, Receipt, Sink};
//! use redbrook_core::{Cause, Guarantee, JobId, Marker, Result, TaskId};
//!
//! /// Stands for a database, whose transaction would hold both the rows and the marker.
//! #[derive(Default)]
//! struct Ledger(Mutex<(Vec<Vec<u8>>, HashMap<(JobId, TaskId, String), Marker>)>);
//!
//! impl Sink for Ledger {
//!     type Item = String;
//!
//!     fn name(&self) -> String {
//!         "ledger".into()
//!     }
//!
//!     fn guarantee(&self) -> Guarantee {
//!         Guarantee::ExactlyOnce
//!     }
//!
//!     fn encode(&self, line: &String, out: &mut Vec<u8>) -> Result<(), Cause> {
//!         Ok(out.extend_from_slice(line.as_bytes()))
//!     }
//!
//!     async fn deliver(&self, delivery: &Delivery) -> Result<Receipt> {
//!         let (rows, markers) = &mut *self.0.lock().unwrap();
//!         let held = markers.entry((delivery.job.clone(), delivery.task, delivery.step.clone())).or_default();
//!         if *held != delivery.previous {
//!             return Ok(Receipt::Holds(*held));
//!         }
//!         rows.extend(delivery.records.iter().map(<[u8]>::to_vec));
//!         *held = delivery.marker;
//!         Ok(Receipt::Taken)
//!     }
//! }
//! ```

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::store::Token;
use crate::{Cause, Guarantee, JobId, Marker, Result, TaskId};

/// Something that a job writes to. All of a worker's tasks share one value.
///
/// After an [`Unavailable`](crate::ErrorKind::Unavailable) error from any method, the job waits and repeats
/// the call. Any other error stops the job, and what was not delivered waits in the store for the next run.
pub trait Sink: Send + Sync + 'static {
    /// The type of its records.
    type Item: Send + 'static;

    /// What it writes, such as `stream totals`. It is shown to users and is part of the job's plan, so it must
    /// hold no password and be the same on every run.
    fn name(&self) -> String;

    /// What it promises when a delivery is repeated.
    fn guarantee(&self) -> Guarantee {
        Guarantee::AtLeastOnce
    }

    /// Appends a record to `out`, in whatever form [`deliver`](Self::deliver) wants back. An error rejects
    /// this one record, and whatever it appended is discarded.
    fn encode(&self, record: &Self::Item, out: &mut Vec<u8>) -> Result<(), Cause>;

    /// Writes what one commit holds for one destination, and returns once that is durable. A task's
    /// deliveries to a destination come one at a time, in order.
    fn deliver(&self, delivery: &Delivery) -> impl Future<Output = Result<Receipt>> + Send;

    /// A record as [`encode`](Self::encode) made it, for people who watch the job's output.
    fn show(&self, encoded: &[u8]) -> String {
        String::from_utf8_lossy(encoded).trim_end().to_owned()
    }

    /// Whether its destination can turn down single records, so that a delivery may end in [`Receipt::Refused`].
    fn may_refuse(&self) -> bool {
        false
    }

    /// How many records a delivery should have. A task commits as soon as it has that many for one destination, so a
    /// delivery may go over by what the last batch of input gave. It also commits by bytes, at about a megabyte.
    fn max_delivery_records(&self) -> usize {
        10_000
    }

    /// How many destinations it has that cannot be written in one atomic step, such as a topic's partitions.
    fn destinations(&self) -> usize {
        1
    }

    /// Which of them a record goes to.
    fn route(&self, _record: &Self::Item) -> usize {
        0
    }

    /// Whether all records must pass through one task, as for a file. Such a sink has one destination.
    fn has_one_writer(&self) -> bool {
        false
    }

    /// Whether only the machine on which the job first ran can write it.
    fn is_local(&self) -> bool {
        false
    }

    /// Whether its first delivery replaces what was there, as in a file. It then gets to [`stage`](Self::stage), and a run
    /// that ends well without a record for it makes an empty delivery. Such a sink has one writer.
    ///
    /// Between [`open`](Self::open) and any delivery the job proves that it still owns the task. So what the sink took hold
    /// of there belongs to no later owner, however long this process was frozen.
    fn may_stage(&self) -> bool {
        false
    }

    /// Comes before the commit of the first delivery. It may make a place to write to that no one sees yet, and give its
    /// name. That is committed with the delivery, and until then the sink must leave what is there as it is.
    fn stage(
        &self,
        _opening: &Opening,
        _owner: Token,
    ) -> impl Future<Output = Result<Option<String>>> + Send {
        async { Ok(None) }
    }

    /// For a sink that may stage: whether it holds nothing at all. A job that reads on after a drain then starts it anew.
    fn is_empty(&self) -> impl Future<Output = Result<bool>> + Send {
        async { Ok(false) }
    }

    /// Hears that a task is about to write, each time one starts on this worker, even if it never has a record.
    fn open(&self, _opening: &Opening) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Fails if [`open`](Self::open) would, or if the sink no longer holds what the task has written. It must change
    /// nothing: an upgrade or a restore asks before it gives up the job's present state.
    fn check(&self, _opening: &Opening) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Removes the markers of a job that is being reset or deleted.
    fn forget(&self, _job: &JobId) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }
}

/// What a task has written to a sink before it starts, in bytes, over all destinations.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Opening {
    /// The job.
    pub job: JobId,
    /// The task.
    pub task: TaskId,
    /// How much is known to be delivered.
    pub delivered: u64,
    /// How much is committed. What lies beyond `delivered` may have arrived, and is about to be sent again.
    pub committed: u64,
    /// Whether the task has committed nothing for the sink since the job was made, upgraded or restored.
    pub is_first: bool,
    /// Whether it may replace what the job does not know to be its own: after a reset or a restore, or on a store that
    /// remembers nothing.
    pub may_replace: bool,
    /// What [`Sink::stage`] gave, if the delivery that it was committed with is about to be sent again.
    pub staged: Option<String>,
    /// When a sink with one writer is to go back to a savepoint: the CRC-32 of all that is committed.
    pub checksum: Option<u32>,
}

impl Opening {
    /// An opening from its parts.
    pub fn new(job: JobId, task: TaskId, delivered: u64, committed: u64) -> Self {
        let is_first = committed == 0;
        Self { job, task, delivered, committed, is_first, may_replace: false, staged: None, checksum: None }
    }
}

/// The records that one commit of one task holds for one destination. There is at least one, unless the sink
/// [may stage](Sink::may_stage).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Delivery {
    /// The job.
    pub job: JobId,
    /// The task that committed them.
    pub task: TaskId,
    /// The id of the step that writes them. Two steps can write to one place, so keep a marker for each.
    pub step: String,
    /// Which of the sink's destinations they go to.
    pub destination: usize,
    /// The marker of this task's previous delivery to this destination. Write only if it is the one held.
    pub previous: Marker,
    /// The marker to store in its place, atomically with the records.
    pub marker: Marker,
    /// How many bytes this task has sent to this destination before.
    pub offset: u64,
    /// The records, as [`Sink::encode`] made them.
    pub records: Records,
}

impl Delivery {
    /// A task's first delivery to destination 0. Set the other fields to make any other.
    pub fn new(job: JobId, task: TaskId, marker: Marker, records: Records) -> Self {
        Self {
            job,
            task,
            step: String::new(),
            destination: 0,
            previous: Marker::NONE,
            marker,
            offset: 0,
            records,
        }
    }

    /// An id for the record at `index` that is the same in every repeat, for destinations that drop duplicates.
    pub fn record_id(&self, index: usize) -> String {
        let Self { job, task, step, destination, marker, .. } = self;
        format!("{:016x}-{task}-{step}-{destination}-{}-{index}", job.generation, marker.epoch)
    }
}

/// A destination's answer to a delivery.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Receipt {
    /// It is written.
    Taken,
    /// It is written, but for these records, which go to the dead letters. The sink must have said that it
    /// [may refuse](Sink::may_refuse). One that keeps markers must answer a repeat of its last delivery in the same way.
    Refused(Vec<Refusal>),
    /// Nothing was written, because the destination holds this marker and not the previous one. The job works
    /// out whether that is a harmless repeat or a sign that one side lost data.
    Holds(Marker),
}

impl Receipt {
    /// For a delivery that is written, but for `refusals`, of which there may be none.
    pub fn without(refusals: Vec<Refusal>) -> Self {
        if refusals.is_empty() { Self::Taken } else { Self::Refused(refusals) }
    }
}

/// A record that a destination will never take.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Refusal {
    /// The record, as its dead letter is to show it.
    pub record: Bytes,
    /// Why not.
    pub cause: String,
}

impl Refusal {
    /// A refusal from its parts.
    pub fn new(record: &[u8], cause: impl std::fmt::Display) -> Self {
        Self { record: Bytes::copy_from_slice(record), cause: cause.to_string() }
    }
}

/// Encoded records, end to end in one buffer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Records {
    bytes: Bytes,
    lengths: Vec<usize>,
}

impl Records {
    /// Records of the given lengths, which add up to the length of `bytes`.
    pub fn new(bytes: Bytes, lengths: Vec<usize>) -> Self {
        Self { bytes, lengths }
    }

    /// All of them, with nothing in between.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// How many there are.
    pub fn len(&self) -> usize {
        self.lengths.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.lengths.is_empty()
    }

    /// Each of them, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        let mut rest = &self.bytes[..];
        self.lengths.iter().map(move |&length| {
            let record;
            (record, rest) = rest.split_at(length.min(rest.len()));
            record
        })
    }
}

impl<R: AsRef<[u8]>> FromIterator<R> for Records {
    fn from_iter<I: IntoIterator<Item = R>>(records: I) -> Self {
        let (mut bytes, mut lengths) = (Vec::new(), Vec::new());
        for record in records {
            bytes.extend_from_slice(record.as_ref());
            lengths.push(record.as_ref().len());
        }
        Self::new(bytes.into(), lengths)
    }
}
