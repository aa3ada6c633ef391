//! Lets a reader be written as one function that runs from start to end, rather than as a state machine.

use std::fmt;
use std::pin::Pin;

use redbrook_core::source::{Batch, Reader};
use redbrook_core::{Error, Result};
use tokio::sync::{mpsc, watch};

/// The [`Reader`] of most sources of this crate. It does nothing between two calls of `read`.
pub struct Reading<T, P> {
    work: Pin<Box<dyn Future<Output = Result<()>> + Send>>,
    limit: watch::Sender<usize>,
    batches: mpsc::Receiver<Batch<T, P>>,
}

/// Where that function puts its batches.
pub(crate) struct Outlet<T, P> {
    limit: watch::Receiver<usize>,
    batches: mpsc::Sender<Batch<T, P>>,
}

impl<T, P> Reading<T, P> {
    pub(crate) fn new<F>(work: impl FnOnce(Outlet<T, P>) -> F) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let ((limit, asked), (given, batches)) = (watch::channel(1), mpsc::channel(1));
        Self { work: Box::pin(work(Outlet { limit: asked, batches: given })), limit, batches }
    }
}

impl<T, P> Outlet<T, P> {
    /// The most records that the next batch may have.
    pub(crate) fn limit(&self) -> usize {
        *self.limit.borrow()
    }

    /// Returns when the next batch is asked for, which after the last one is never.
    pub(crate) async fn give(&mut self, batch: Batch<T, P>) {
        self.limit.mark_unchanged();
        if self.batches.send(batch).await.is_err() || self.limit.changed().await.is_err() {
            std::future::pending().await
        }
    }
}

impl<T: Send + 'static, P: Send + 'static> Reader<T, P> for Reading<T, P> {
    async fn read(&mut self, limit: usize) -> Result<Batch<T, P>> {
        self.limit.send_replace(limit);
        tokio::select! {
            biased;
            outcome = &mut self.work => Err(outcome.err().unwrap_or_else(|| Error::failed("a reader was read past its end"))),
            Some(batch) = self.batches.recv() => Ok(batch),
        }
    }
}

impl<T, P> fmt::Debug for Reading<T, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reading").finish_non_exhaustive()
    }
}
