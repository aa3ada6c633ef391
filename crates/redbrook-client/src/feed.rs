use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use tokio::sync::broadcast::{self, error::RecvError};

/// A [`Stream`] of events, notices or pushes from a client. It ends when the client stops.
pub struct Feed<T>(BoxStream<'static, T>);

impl<T: Send + 'static> Feed<T> {
    pub(crate) fn new(stream: impl Stream<Item = T> + Send + 'static) -> Self {
        Self(stream.fuse().boxed())
    }

    /// Follows a broadcast until it sends `None`. `missed` makes the item that stands for those lost to lag.
    pub(crate) fn follow(receiver: broadcast::Receiver<Option<T>>, missed: fn(u64) -> T) -> Self
    where
        T: Clone,
    {
        Self::new(stream::unfold(receiver, move |mut receiver| async move {
            match receiver.recv().await {
                Ok(item) => Some((item?, receiver)),
                Err(RecvError::Lagged(count)) => Some((missed(count), receiver)),
                Err(RecvError::Closed) => None,
            }
        }))
    }

    /// Waits for the next item. Dropping the future loses nothing.
    pub async fn recv(&mut self) -> Option<T> {
        self.0.next().await
    }
}

impl<T> Stream for Feed<T> {
    type Item = T;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T>> {
        self.0.poll_next_unpin(cx)
    }
}

impl<T> fmt::Debug for Feed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Feed").finish_non_exhaustive()
    }
}
