//! The store in memory.

use std::fmt;

use bytes::Bytes;
use parking_lot::Mutex;
use redbrook_core::Result;
use redbrook_core::store::{Reach, Store};

use super::catalog::{Catalog, Change};
use super::embedded::Embedded;
use super::medium::{Backend, Durable, Medium, Payload, Purpose};

/// A store that keeps everything in this process, until it exits. Clones share their data.
///
/// It keeps only the first 10,000 dead letters of each task. To see them all, send them to a sink.
///
/// Leases and heartbeats go by Tokio's clock, so a test may pause and advance it.
pub type MemoryStore = Embedded<Memory>;

impl MemoryStore {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }
}

impl Store for MemoryStore {
    fn name(&self) -> String {
        self.backend.to_string()
    }

    fn reach(&self) -> Reach {
        Reach::Process
    }
}

/// Where a [`MemoryStore`] keeps its bytes.
#[derive(Default)]
pub struct Memory(Mutex<Catalog<Parts>>);

/// The caller's own buffers, uncopied.
type Parts = Vec<Bytes>;

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("memory")
    }
}

impl Backend for Memory {
    type Medium = Catalog<Parts>;

    async fn run<R: Send + 'static>(
        &self,
        _: Durable,
        work: impl FnOnce(&mut Self::Medium) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        // Nothing here ever waits, so a busy task would otherwise starve its neighbours.
        tokio::task::coop::consume_budget().await;
        work(&mut self.0.lock())
    }
}

impl Medium for Catalog<Parts> {
    type Payload = Parts;

    const MAX_DEAD_LETTERS: u64 = 10_000;

    fn catalog(&self) -> &Self {
        self
    }

    fn stage(&mut self, parts: Parts, _: Purpose) -> Parts {
        parts
    }

    fn apply(&mut self, change: Change<Parts>) -> Result<()> {
        Catalog::apply(self, change)
    }

    fn load(&self, parts: &Parts) -> Result<Bytes> {
        Ok(if let [whole] = &parts[..] { whole.clone() } else { parts.concat().into() })
    }
}

impl Payload for Parts {
    fn size(&self) -> usize {
        self.iter().map(Bytes::len).sum()
    }
}
