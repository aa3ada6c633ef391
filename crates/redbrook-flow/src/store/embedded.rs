//! What the two embedded stores are made of.

use std::fmt;
use std::sync::Arc;

use super::coordination::Ephemeral;
use super::inbox::Wakers;

/// A store inside the worker's process: [`MemoryStore`](super::MemoryStore), or the one in a folder.
#[derive(Default)]
pub struct Embedded<B> {
    pub(super) backend: Arc<B>,
    pub(super) ephemeral: Arc<Ephemeral>,
    pub(super) wakers: Arc<Wakers>,
}

impl<B> Clone for Embedded<B> {
    fn clone(&self) -> Self {
        Self { backend: self.backend.clone(), ephemeral: self.ephemeral.clone(), wakers: self.wakers.clone() }
    }
}

impl<B: fmt::Display> fmt::Debug for Embedded<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Store").field(&self.backend.to_string()).finish()
    }
}
