//! A task's inbox: the rules for posting and consuming batches, and its reader.

use async_trait::async_trait;
use redbrook_core::store::{Batch, BatchId, Inbox, Posted};
use redbrook_core::{JobId, Marker, Result, TaskId};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::embedded::Embedded;
use super::storage::{Durable, PAGE_ITEMS, Storage, number};
use super::task::{Part, Task};

/// A batch without its payload.
#[derive(Serialize, Deserialize)]
struct Envelope {
    producer: TaskId,
    previous: Marker,
    marker: Marker,
    size: usize,
}

/// What an inbox knows of a task that sends to it.
#[derive(Default, Serialize, Deserialize)]
struct Producer {
    marker: Marker,
    waiting_bytes: usize,
}

impl Task<'_> {
    fn producer(&self, id: TaskId) -> Result<Producer> {
        Ok(self.maps.load(&self.map(Part::Producers), id.to_string().as_bytes())?.unwrap_or_default())
    }

    fn save_producer(&mut self, id: TaskId, producer: &Producer) -> Result<()> {
        self.maps.save(&self.map(Part::Producers), id.to_string().as_bytes(), producer)
    }

    fn envelope(&self, key: &[u8]) -> Result<Option<Envelope>> {
        self.maps.load(&self.map(Part::Envelopes), key)
    }

    pub(super) fn post(&mut self, batch: &Batch, room: usize) -> Result<Posted> {
        let &Batch { producer, previous, marker, ref payload } = batch;
        let mut counts = self.counts()?;
        let kept = self.producer(producer)?;
        if kept.marker != previous {
            return Ok(Posted::Holds(kept.marker));
        }
        if kept.waiting_bytes >= room {
            return Ok(Posted::Full);
        }
        counts.inbox += 1;
        counts.last_batch += 1;
        let (key, size) = (counts.last_batch.to_be_bytes(), payload.len());
        self.maps.save(&self.map(Part::Envelopes), &key, &Envelope { producer, previous, marker, size })?;
        self.maps.put(&self.map(Part::Payloads), &key, payload)?;
        self.save_producer(producer, &Producer { marker, waiting_bytes: kept.waiting_bytes + size })?;
        self.save_counts(&counts)?;
        // From inside the transaction, which runs to its end even if the poster is cancelled.
        self.live(|task| task.posts.send_replace(()))?;
        Ok(Posted::Taken)
    }

    /// Removes a batch, and says whether it was there.
    pub(super) fn consume(&mut self, id: BatchId) -> Result<bool> {
        let key = id.0.to_be_bytes();
        let Some(envelope) = self.envelope(&key)? else { return Ok(false) };
        let mut producer = self.producer(envelope.producer)?;
        producer.waiting_bytes -= envelope.size;
        self.save_producer(envelope.producer, &producer)?;
        self.maps.remove(&self.map(Part::Envelopes), &key)?;
        self.maps.remove(&self.map(Part::Payloads), &key)?;
        Ok(true)
    }

    fn batches_after(&self, last_read: u64) -> Result<Vec<(BatchId, Batch)>> {
        self.counts()?;
        let payloads =
            self.maps.page(&self.map(Part::Payloads), Some(&last_read.to_be_bytes()), PAGE_ITEMS)?;
        let batches = payloads.items.into_iter().map(|(key, payload)| {
            let Envelope { producer, previous, marker, .. } =
                self.envelope(&key)?.ok_or_else(|| self.damaged("a batch in its inbox has no sender"))?;
            Ok((BatchId(number(&key)?, 0), Batch { producer, previous, marker, payload }))
        });
        batches.collect()
    }
}

pub(super) struct Reader<S> {
    store: Embedded<S>,
    job: JobId,
    task: TaskId,
    last_read: u64,
    posts: watch::Receiver<()>,
}

impl<S: Storage> Reader<S> {
    pub(super) async fn start(store: &Embedded<S>, job: &JobId, task: TaskId) -> Result<Box<dyn Inbox>> {
        let posts =
            store.task(job, task, Durable::Later, |task| task.live(|it| it.posts.subscribe())).await?;
        Ok(Box::new(Self { store: store.clone(), job: job.clone(), task, last_read: 0, posts }))
    }
}

#[async_trait]
impl<S: Storage> Inbox for Reader<S> {
    async fn next(&mut self) -> Result<Vec<(BatchId, Batch)>> {
        loop {
            self.posts.mark_unchanged();
            let last_read = self.last_read;
            let read = move |task: &mut Task| task.batches_after(last_read);
            let batches = self.store.task(&self.job, self.task, Durable::Later, read).await?;
            if let Some((id, _)) = batches.last() {
                self.last_read = id.0;
                return Ok(batches);
            }
            if self.posts.changed().await.is_err() {
                let deleted = |task: &mut Task| Err(task.damaged("it was deleted while its inbox was read"));
                return self.store.task(&self.job, self.task, Durable::Later, deleted).await;
            }
        }
    }
}
