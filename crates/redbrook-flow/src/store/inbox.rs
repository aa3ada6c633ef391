//! Reading an inbox of an embedded store.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use redbrook_core::Result;
use redbrook_core::store::{Batch, BatchId, Inbox};
use tokio::sync::watch;

use super::catalog::{Key, Waiting};
use super::medium::{Backend, Durable, Medium, Payload, page};

/// For each inbox that has been read: changes with each post, and closes when the task is deleted.
#[derive(Default)]
pub(super) struct Wakers(Mutex<HashMap<Key, watch::Sender<()>>>);

impl Wakers {
    pub(super) fn subscribe(&self, key: Key) -> watch::Receiver<()> {
        self.0.lock().entry(key).or_default().subscribe()
    }

    pub(super) fn wake(&self, key: &Key) {
        if let Some(posts) = self.0.lock().get(key) {
            posts.send_replace(());
        }
    }

    pub(super) fn close(&self, key: &Key) {
        self.0.lock().remove(key);
    }
}

pub(super) struct Reader<B> {
    backend: Arc<B>,
    key: Key,
    posts: watch::Receiver<()>,
    next_id: u64,
}

impl<B> Reader<B> {
    pub(super) fn new(backend: Arc<B>, key: Key, posts: watch::Receiver<()>) -> Self {
        Self { backend, key, posts, next_id: 0 }
    }
}

#[async_trait]
impl<B: Backend> Inbox for Reader<B> {
    async fn next(&mut self, max_bytes: usize) -> Result<Vec<(BatchId, Batch)>> {
        loop {
            self.posts.mark_unchanged();
            let (key, from) = (self.key.clone(), self.next_id);
            let batches =
                self.backend.run(Durable::Later, move |medium| read(medium, &key, from, max_bytes)).await?;
            if let Some((id, _)) = batches.last() {
                self.next_id = id.0 + 1;
                return Ok(batches);
            }
            self.posts.changed().await.map_err(|_| self.key.missing())?;
        }
    }
}

fn read(medium: &impl Medium, key: &Key, from: u64, max_bytes: usize) -> Result<Vec<(BatchId, Batch)>> {
    let waiting = medium.catalog().task(key)?.inbox.range(from..);
    let batches = page(waiting, max_bytes, |(_, batch)| batch.payload.size()).map(|(&id, batch)| {
        let &Waiting { producer, previous, marker, ref payload } = batch;
        Ok((BatchId(id, 0), Batch { producer, previous, marker, payload: medium.load(payload)? }))
    });
    batches.collect()
}
