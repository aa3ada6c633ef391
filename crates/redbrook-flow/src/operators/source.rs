//! Brings a user's [`Source`] into the engine, with its types erased.

use std::marker::PhantomData;
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use redbrook_core::source::{Batch, Flow, KnownOrigins, Lag, Listed, Origins, Reader, Reopen, Split};
use redbrook_core::{Cause, DeadLetter, Error, Guarantee, Origin, Result, Source, Timestamp};

use super::contract::{Operator, Turn};
use crate::data;
use crate::event::{Chunk, Event, Stamp};
use crate::state::{Catalog, Table};

/// The first step of a source's stage. It passes on what the task's feed gives it.
pub(crate) struct SourceStep {
    /// If the source is pooled. The feed keeps it up to date.
    pub catalog: Option<Catalog>,
}

impl Operator for SourceStep {
    fn run(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        turn.outputs[0] = turn.inputs[0].records.take();
        Ok(())
    }

    fn tables(&mut self) -> Vec<&mut dyn Table> {
        self.catalog.iter_mut().map(|catalog| catalog as &mut dyn Table).collect()
    }
}

/// Records of a split, ready for the first step.
pub(crate) struct Stamped {
    pub events: Chunk,
    pub count: u64,
    /// The split, and the position of the first record.
    pub first: Stamp,
    /// About how much memory it takes.
    pub bytes: usize,
    pub unreadable: Vec<(Origin, Cause)>,
    pub origins: Option<Box<dyn Origins>>,
}

impl Stamped {
    /// Takes the records out of `batch`. Positions count on from that of `first`, whose time stands in for the broker's.
    fn new<T: Send + 'static, P>(batch: &mut Batch<T, P>, first: Stamp) -> Self {
        let event = |(index, value)| {
            let time = batch.times.get(index).copied().unwrap_or(first.time);
            Event::made(Stamp { time, position: first.position + index as u64, ..first }, value)
        };
        let events: Vec<_> = take(&mut batch.records).into_iter().enumerate().map(event).collect();
        let (unreadable, origins) = (take(&mut batch.unreadable), batch.origins.take());
        // The input is kept for dead letters, and the records hold about as much again.
        let bytes = 2 * batch.bytes + size_of_val(&events[..]) + size_of_val(&unreadable[..]);
        Self { first, count: events.len() as u64, bytes, events: Chunk::new(events), unreadable, origins }
    }
}

/// A batch of a split.
pub(crate) struct Read {
    pub records: Stamped,
    pub position: Bytes,
    pub flow: Flow,
    pub share: Option<(u64, u64)>,
    pub asked_at: Option<std::time::Instant>,
    pub reopen: Option<Reopen>,
}

#[async_trait]
pub(crate) trait AnySource: Send + Sync {
    fn guarantee(&self) -> Guarantee;
    fn is_consumed(&self) -> bool;
    fn is_local(&self) -> bool;
    fn record_size_limit(&self) -> usize;
    fn has_message_times(&self) -> bool;
    fn discovery_interval(&self) -> Option<Duration>;
    fn is_pooled(&self) -> bool;
    async fn splits(&self) -> Result<Vec<String>>;
    async fn list(&self) -> Result<Vec<Listed>>;
    fn resume(&self, positions: Vec<(Arc<str>, Bytes)>) -> Result<()>;
    async fn open(&self, split: Split<Bytes>) -> Result<Box<dyn AnyReader>>;
    async fn check(&self, split: Split<Bytes>) -> Result<()>;
    async fn confirm(&self, split: Split<Bytes>) -> Result<()>;
    async fn forget(&self, job: &str, is_lasting: bool) -> Result<()>;
    async fn lag(&self, split: Split<Bytes>) -> Result<Lag>;
    fn can_reread(&self) -> bool;
    async fn reread(&self, split: &str, letters: &[DeadLetter], first: Stamp) -> Result<Stamped>;
}

#[async_trait]
pub(crate) trait AnyReader: Send {
    /// Reads a batch whose first record is number `first` of split number `split`.
    async fn read(&mut self, limit: usize, split: u32, first: u64) -> Result<Read>;
}

#[async_trait]
impl<S: Source> AnySource for S {
    fn guarantee(&self) -> Guarantee {
        Source::guarantee(self)
    }

    fn is_consumed(&self) -> bool {
        Source::is_consumed(self)
    }

    fn is_local(&self) -> bool {
        Source::is_local(self)
    }

    fn record_size_limit(&self) -> usize {
        Source::record_size_limit(self)
    }

    fn has_message_times(&self) -> bool {
        Source::has_message_times(self)
    }

    fn discovery_interval(&self) -> Option<Duration> {
        Source::discovery_interval(self)
    }

    async fn splits(&self) -> Result<Vec<String>> {
        Source::splits(self).await
    }

    fn is_pooled(&self) -> bool {
        Source::is_pooled(self)
    }

    async fn list(&self) -> Result<Vec<Listed>> {
        Source::list(self).await
    }

    fn resume(&self, positions: Vec<(Arc<str>, Bytes)>) -> Result<()> {
        let decode = |(name, position): (Arc<str>, Bytes)| {
            let position =
                data::decode(&position).map_err(|error| error.at(format!("the position of {name}")))?;
            Ok((name.to_string(), position))
        };
        Source::resume(self, positions.into_iter().map(decode))
    }

    async fn open(&self, split: Split<Bytes>) -> Result<Box<dyn AnyReader>> {
        Ok(Box::new(Typed::<S>(Source::open(self, typed::<S>(split)?).await?, PhantomData)))
    }

    async fn check(&self, split: Split<Bytes>) -> Result<()> {
        Source::check(self, typed::<S>(split)?).await
    }

    async fn confirm(&self, split: Split<Bytes>) -> Result<()> {
        Source::confirm(self, typed::<S>(split)?).await
    }

    async fn forget(&self, job: &str, is_lasting: bool) -> Result<()> {
        Source::forget(self, job, is_lasting).await
    }

    async fn lag(&self, split: Split<Bytes>) -> Result<Lag> {
        Source::lag(self, typed::<S>(split)?).await
    }

    fn can_reread(&self) -> bool {
        Source::can_reread(self)
    }

    async fn reread(&self, split: &str, letters: &[DeadLetter], first: Stamp) -> Result<Stamped> {
        let records = Source::reread(self, split, letters).await?;
        if records.len() != letters.len() {
            return Err(Error::failed(format!("{} did not give a result for each dead letter", self.name())));
        }
        let (mut batch, mut origins) = (Batch::new(Vec::new(), (), Flow::Behind), KnownOrigins::default());
        letters
            .iter()
            .zip(records)
            .for_each(|(letter, record)| origins.add(&mut batch, letter.origin(), record));
        batch.origins = Some(Box::new(origins));
        Ok(Stamped::new(&mut batch, first))
    }
}

fn typed<S: Source>(split: Split<Bytes>) -> Result<Split<S::Position>> {
    let position =
        split.position.as_deref().map(data::decode).transpose().map_err(|e| e.at("its position"))?;
    let mut typed = Split::new(split.job, split.name, position, split.extent);
    (typed.is_added, typed.is_lasting) = (split.is_added, split.is_lasting);
    typed.batch_bytes = split.batch_bytes;
    typed.is_watched = split.is_watched;
    Ok(typed)
}

struct Typed<S: Source>(S::Reader, PhantomData<S>);

#[async_trait]
impl<S: Source> AnyReader for Typed<S> {
    async fn read(&mut self, limit: usize, split: u32, first: u64) -> Result<Read> {
        let mut batch = self.0.read(limit).await?;
        Ok(Read {
            records: Stamped::new(&mut batch, Stamp::new(Timestamp::MIN, split, first)),
            position: data::encode(&batch.position)?,
            flow: batch.flow,
            share: batch.share,
            asked_at: batch.asked_at,
            reopen: batch.reopen,
        })
    }
}
