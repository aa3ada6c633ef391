//! The store in memory.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Mutex;

use bytes::Bytes;
use redbrook_core::store::Field;
use redbrook_core::{Result, TaskId};

use super::embedded::{Embedded, implement_store};
use super::live::lock;
use super::packed::PackedMap;
use super::storage::{Durable, Limits, Maps, Storage};

/// A store that keeps everything in this process, until it exits. Clones share their data.
///
/// It keeps only the first 10,000 dead letters of each task. To see them all, send them to a sink.
///
/// Leases and heartbeats go by Tokio's clock, so a test may pause and advance it.
#[derive(Clone, Default)]
pub struct MemoryStore(Embedded<Memory>);

impl MemoryStore {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }
}

implement_store!(MemoryStore, Memory, Reach::Process);

/// Tasks are spread over several locks, so that they commit side by side.
#[derive(Default)]
struct Memory([Mutex<Shard>; 32]);

#[derive(Default)]
struct Shard(BTreeMap<Vec<u8>, RefCell<PackedMap>>);

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("memory")
    }
}

impl Storage for Memory {
    const LIMITS: Limits = Limits { dead_letters: 10_000, log_bytes: 0 };

    async fn transact<R: Send + 'static>(
        &self,
        task: Option<TaskId>,
        _: Durable,
        work: impl FnOnce(&mut dyn Maps) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        // Nothing here ever waits, so a busy task would otherwise starve its neighbours.
        tokio::task::coop::consume_budget().await;
        let spread = task.map_or(0, |task| task.stage.wrapping_mul(11).wrapping_add(task.index));
        work(&mut *lock(&self.0[spread as usize % self.0.len()]))
    }
}

impl Maps for Shard {
    fn get(&self, map: &[u8], key: &[u8]) -> Result<Option<Bytes>> {
        Ok(self.0.get(map).and_then(|map| map.borrow().get(key)))
    }

    fn scan(&self, map: &[u8], after: Option<&[u8]>, visit: &mut dyn FnMut(Field) -> bool) -> Result<()> {
        if let Some(map) = self.0.get(map) {
            map.borrow_mut().scan(after, visit);
        }
        Ok(())
    }

    fn put(&mut self, map: &[u8], key: &[u8], value: &Bytes) -> Result<()> {
        match self.0.get_mut(map) {
            Some(map) => map.get_mut().put(key, value),
            None => self.0.entry(map.into()).or_default().get_mut().put(key, value),
        }
        Ok(())
    }

    fn remove(&mut self, map: &[u8], key: &[u8]) -> Result<()> {
        if let Some(map) = self.0.get_mut(map) {
            map.get_mut().remove(key);
        }
        Ok(())
    }

    fn clear(&mut self, prefix: &[u8]) -> Result<()> {
        self.0.retain(|name, _| !name.starts_with(prefix));
        Ok(())
    }
}
