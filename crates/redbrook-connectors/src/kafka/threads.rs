//! librdkafka blocks, in its calls and when a client is dropped. That happens on threads of their own rather than on
//! Tokio's pool, whose shutdown would wait for a broker that is down.

use std::ops::Deref;
use std::sync::{Mutex, MutexGuard, PoisonError};

use redbrook_core::{Error, Result};
use tokio::sync::oneshot;

pub(super) fn spawn(work: impl FnOnce() + Send + 'static) -> Result<()> {
    let thread = std::thread::Builder::new().name("redbrook-kafka".into()).spawn(work);
    thread.map(drop).map_err(no_thread)
}

pub(super) fn no_thread(cause: std::io::Error) -> Error {
    Error::failed(format!("cannot start a thread for Kafka: {cause}"))
}

pub(super) async fn off_thread<T: Send + 'static>(
    call: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, receiver) = oneshot::channel();
    spawn(move || drop(sender.send(call())))?;
    receiver.await.map_err(|_| Error::failed("a call to Kafka panicked"))?
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A client that is dropped in the background.
pub(super) struct Detached<T: Send + 'static>(Option<T>);

impl<T: Send> From<T> for Detached<T> {
    fn from(client: T) -> Self {
        Self(Some(client))
    }
}

impl<T: Send> Detached<T> {
    pub(super) fn into_inner(mut self) -> T {
        self.0.take().expect("it is there until the drop")
    }
}

impl<T: Send> Deref for Detached<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("it is there until the drop")
    }
}

impl<T: Send> Drop for Detached<T> {
    fn drop(&mut self) {
        // If no thread starts, the client is dropped here.
        if let Some(Err(error)) = self.0.take().map(|client| spawn(move || drop(client))) {
            tracing::debug!("{error}");
        }
    }
}
