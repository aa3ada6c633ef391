use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

/// The calls of the handler that have yet to end.
pub(super) struct Calls<Call> {
    waiting: FuturesUnordered<Pin<Box<Call>>>,
    /// The room of a call that ended at once, for the next.
    spare: Option<Pin<Box<Call>>>,
}

impl<Call: Future> Calls<Call> {
    pub(super) fn new() -> Self {
        Self { waiting: FuturesUnordered::new(), spare: None }
    }

    pub(super) fn push(&mut self, call: Call) {
        self.waiting.push(Box::pin(call));
    }

    /// Gives the result of a call that never waits, and keeps any other.
    pub(super) fn try_at_once(&mut self, call: Call) -> Option<Call::Output> {
        let room = match &mut self.spare {
            Some(room) => {
                room.set(call);
                room
            }
            none => none.insert(Box::pin(call)),
        };
        // One that waits is polled again by `next`, with a waker that works.
        if let Poll::Ready(result) = room.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return Some(result);
        }
        self.waiting.extend(self.spare.take());
        None
    }

    pub(super) async fn next(&mut self) -> Option<Call::Output> {
        self.waiting.next().await
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(super) fn clear(&mut self) {
        self.waiting.clear();
    }
}
