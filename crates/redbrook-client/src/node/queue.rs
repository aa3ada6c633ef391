use std::collections::VecDeque;

use bytes::Bytes;
use tokio::sync::oneshot;

use crate::connection::CommandBatch;
use crate::{Address, Error, ErrorKind, Limits, NodeEvent, Result};

pub(super) type Replies = Result<Vec<Bytes>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Priority {
    Sheddable,
    Essential,
}

/// A place in the queue.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket(u64);

pub(super) struct Request {
    ticket: Ticket,
    pub(super) batch: CommandBatch,
    pub(super) caller: oneshot::Sender<Replies>,
}

/// The requests that have not been written. Whatever fails in here was certainly not sent.
#[derive(Default)]
pub(super) struct Queue {
    requests: VecDeque<Request>,
    commands: usize,
    last_ticket: Ticket,
    full: bool,
    /// Why requests are refused until the node is back.
    down: Option<Error>,
    /// Why requests are refused for good.
    shut: Option<Error>,
    stopped: bool,
}

impl Queue {
    pub(super) fn check_open(&self) -> Result<()> {
        self.shut.as_ref().or(self.down.as_ref()).map_or(Ok(()), |error| Err(error.clone()))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    pub(super) fn push(
        &mut self,
        batch: CommandBatch,
        priority: Priority,
        node: &Address,
    ) -> Result<(Ticket, oneshot::Receiver<Replies>)> {
        self.check_open()?;
        if self.full && priority == Priority::Sheddable {
            let message = "the node's queue is full; send less, or raise limits.max_waiting";
            return Err(Error::new(ErrorKind::QueueFull, message).at(node));
        }
        let (caller, replies) = oneshot::channel();
        self.last_ticket.0 += 1;
        self.commands += batch.reply_count;
        self.requests.push_back(Request { ticket: self.last_ticket, batch, caller });
        Ok((self.last_ticket, replies))
    }

    /// The oldest request whose caller still waits.
    pub(super) fn pop(&mut self) -> Option<Request> {
        std::iter::from_fn(|| self.remove(0)).find(|request| !request.caller.is_closed())
    }

    /// Takes a request back, unless it has been written.
    pub(super) fn withdraw(&mut self, ticket: Ticket) -> bool {
        let index = self.requests.binary_search_by_key(&ticket, |request| request.ticket);
        index.is_ok_and(|index| self.remove(index).is_some())
    }

    fn remove(&mut self, index: usize) -> Option<Request> {
        let request = self.requests.remove(index)?;
        self.commands -= request.batch.reply_count;
        Some(request)
    }

    pub(super) fn fail_all(&mut self, error: &Error) {
        while let Some(request) = self.pop() {
            // Fails only if the caller has just left.
            drop(request.caller.send(Err(error.clone())));
        }
    }

    pub(super) fn mark_down(&mut self, error: Error) {
        self.fail_all(&error);
        self.down = Some(error);
    }

    pub(super) fn mark_up(&mut self) {
        self.down = None;
    }

    pub(super) fn shut(&mut self, error: Error) {
        self.fail_all(&error);
        self.shut = Some(error);
    }

    pub(super) fn stop(&mut self, error: Error) {
        self.shut(error);
        self.stopped = true;
    }

    /// Why no more replies should be expected. A removed node may still answer until it stops.
    pub(super) fn loss(&self) -> Option<Error> {
        self.check_open().err().filter(|_| self.stopped || self.down.is_some())
    }

    /// The gap between the two levels keeps a busy queue from flapping.
    pub(super) fn review_level(&mut self, limits: &Limits) -> Option<NodeEvent> {
        let full = if self.full {
            self.commands > limits.resume_waiting
        } else {
            self.commands >= limits.max_waiting
        };
        let changed = std::mem::replace(&mut self.full, full) != full;
        changed.then_some(if full { NodeEvent::QueueFull } else { NodeEvent::QueueOk })
    }
}
