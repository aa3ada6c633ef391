//! Records on their way through a task.

use std::any::Any;

use redbrook_core::Timestamp;
use serde::{Deserialize, Serialize};

use crate::data::{self, Key};

/// A record's place in event time. Stamps order by time, and ties by split and then by position in the split,
/// so the order is the same on every run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "(i64, u32, u64)", into = "(i64, u32, u64)")]
pub struct Stamp {
    pub(crate) time: Timestamp,
    pub(crate) split: u32,
    pub(crate) position: u64,
}

impl Stamp {
    /// Stands for the split of a record that a step made, rather than one that a source read.
    pub(crate) const NO_SPLIT: u32 = u32::MAX;

    /// The positions from here up are those of replayed dead letters.
    pub(crate) const FIRST_REPLAYED: u64 = 1 << 62;

    /// The stamp of the record at `position` in `split`, for testing an aggregate by itself.
    pub fn new(time: Timestamp, split: u32, position: u64) -> Self {
        Self { time, split, position }
    }

    /// The record's event time, or [`Timestamp::MIN`] if its stream has none.
    pub fn time(&self) -> Timestamp {
        self.time
    }

    /// Comes before every other stamp of this time.
    pub(crate) fn first_at(time: Timestamp) -> Self {
        Self::new(time, 0, 0)
    }

    /// Comes after every other stamp of this time.
    pub(crate) fn last_at(time: Timestamp) -> Self {
        Self::new(time, u32::MAX, u64::MAX)
    }

    /// The stamp of a result made of two records. It has the later one's time, whichever arrived last.
    pub(crate) fn of_pair(left: Self, right: Self) -> Self {
        let words = [left, right].map(|stamp| [u64::from(stamp.split), stamp.position].map(u64::to_le_bytes));
        let position = xxhash_rust::xxh3::xxh3_64(words.as_flattened().as_flattened());
        Self { time: left.time.max(right.time), split: Self::NO_SPLIT, position }
    }

    /// The stamp of a result that stands for many records. Results of one time order by a hash of their keys,
    /// which does not depend on how keys are spread over tasks.
    pub(crate) fn of_key(
        time: Timestamp,
        key: &impl Key,
        scratch: &mut Vec<u8>,
    ) -> redbrook_core::Result<Self> {
        scratch.clear();
        data::append(key, scratch)?;
        Ok(Self { time, split: Self::NO_SPLIT, position: xxhash_rust::xxh3::xxh3_64(scratch) })
    }
}

impl From<(i64, u32, u64)> for Stamp {
    fn from((micros, split, position): (i64, u32, u64)) -> Self {
        Self { time: Timestamp::from_micros(micros), split, position }
    }
}

impl From<Stamp> for (i64, u32, u64) {
    fn from(stamp: Stamp) -> Self {
        (stamp.time.as_micros(), stamp.split, stamp.position)
    }
}

/// A record, with what the engine knows of it.
#[derive(Clone, Debug)]
pub(crate) struct Event<T> {
    pub stamp: Stamp,
    /// Its own split's watermark just before it. Judging lateness by this, rather than by the task's watermark,
    /// is what makes results independent of batch sizes.
    pub watermark: Timestamp,
    pub value: T,
}

impl<T> Event<T> {
    /// A step's own result. The step holds the watermark back for it, so it is never late.
    pub(crate) fn made(stamp: Stamp, value: T) -> Self {
        Self { stamp, watermark: Timestamp::MIN, value }
    }

    #[inline]
    pub(crate) fn map<U>(self, f: impl FnOnce(T) -> U) -> Event<U> {
        Event { stamp: self.stamp, watermark: self.watermark, value: f(self.value) }
    }

    #[inline]
    pub(crate) fn filter_map<U>(self, f: impl FnOnce(T) -> Option<U>) -> Option<Event<U>> {
        Some(Event { stamp: self.stamp, watermark: self.watermark, value: f(self.value)? })
    }

    /// Another value in this one's place.
    #[inline]
    pub(crate) fn with<U>(&self, value: U) -> Event<U> {
        Event { stamp: self.stamp, watermark: self.watermark, value }
    }
}

/// Records of one time stay as they came.
pub(crate) fn sort_by_time<T>(events: &mut [Event<T>]) {
    if !events.is_sorted_by_key(|event| event.stamp.time) {
        // Records are large, and this moves each once.
        events.sort_by_cached_key(|event| event.stamp.time);
    }
}

/// A `Vec<Event<T>>`. Types are erased between steps, at the price of one check for a thousand records.
pub(crate) struct Chunk {
    events: Box<dyn Any + Send>,
    pub count: usize,
    /// If they have just crossed a shuffle: the bytes of the largest.
    pub largest: usize,
    into_slices: fn(Self) -> Slices,
}

/// Gives up to so many of the records that are left.
pub(crate) type Slices = Box<dyn FnMut(usize) -> Chunk + Send>;

impl Chunk {
    pub(crate) fn new<T: Send + 'static>(events: Vec<Event<T>>) -> Self {
        Self { count: events.len(), events: Box::new(events), largest: 0, into_slices: Self::slices_of::<T> }
    }

    pub(crate) fn into_slices(self) -> Slices {
        (self.into_slices)(self)
    }

    fn slices_of<T: Send + 'static>(self) -> Slices {
        let (largest, mut events) = (self.largest, self.into_events::<T>().into_iter());
        Box::new(move |most| Self { largest, ..Self::new(events.by_ref().take(most).collect()) })
    }

    pub(crate) fn into_events<T: 'static>(self) -> Vec<Event<T>> {
        *self.events.downcast().expect("Stream<T> connects only steps whose types agree")
    }

    pub(crate) fn copy<T: Clone + Send + 'static>(&self) -> Self {
        let events: &Vec<Event<T>> = self.events.downcast_ref().expect("Stream<T> copies only its own type");
        Self::new(events.clone())
    }
}
