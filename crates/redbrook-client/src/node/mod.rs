//! One server's shared connection: a queue that callers fill, and a task that empties it.

mod driver;
mod queue;
mod session;
mod standing;
mod successor;
#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use queue::{Priority, Queue};
pub(crate) use standing::Epoch;
use standing::Standing;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::backoff::deadline;
use crate::connection::{CommandBatch, answer};
use crate::context::{Context, lock};
use crate::status::NodeKey;
use crate::{Address, Command, Error, ErrorKind, NodeEvent, NodeInfo, Outcome, Result};

pub(crate) struct Node {
    pub(crate) address: Address,
    context: Arc<Context>,
    key: NodeKey,
    queue: Mutex<Queue>,
    /// Wakes the driver when there is something to write, or the client closes.
    wake: Notify,
    /// Wakes the calls on dedicated connections when the node goes down or stops.
    gone: Notify,
    removed: CancellationToken,
    /// Set from a failure until the next successful connection, and while a reply is overdue.
    troubled: AtomicBool,
    /// Wakes the client's own questions when a reply is overdue.
    fell_silent: Notify,
    /// Wakes the search for a successor.
    doubted: Notify,
    standing: Standing,
}

impl Node {
    pub(crate) fn start(context: &Arc<Context>, info: NodeInfo) -> Arc<Self> {
        let node = Arc::new(Self::new(context, info));
        context.runtime.spawn(driver::run(Arc::clone(&node)));
        node
    }

    fn new(context: &Arc<Context>, info: NodeInfo) -> Self {
        Self {
            address: info.address.clone(),
            context: Arc::clone(context),
            key: context.monitor.add_node(info),
            queue: Mutex::default(),
            wake: Notify::new(),
            gone: Notify::new(),
            removed: CancellationToken::new(),
            troubled: AtomicBool::new(false),
            fell_silent: Notify::new(),
            doubted: Notify::new(),
            standing: Standing::default(),
        }
    }

    pub(crate) fn is_troubled(&self) -> bool {
        self.troubled.load(Ordering::Relaxed)
    }

    /// Fails if the node is down or has left.
    pub(crate) fn check_open(&self) -> Result<()> {
        lock(&self.queue).check_open()
    }

    /// Waits until the node is down or stopped. A call that blocks for ever has no other way to learn of that.
    pub(crate) async fn lost(&self) -> Error {
        loop {
            let gone = self.gone.notified();
            if let Some(error) = lock(&self.queue).loss() {
                return error;
            }
            gone.await;
        }
    }

    pub(crate) async fn send(&self, batch: CommandBatch, deadline: Instant) -> Result<Vec<Bytes>> {
        self.submit(batch, deadline, Priority::Sheddable).await
    }

    /// Asks a question of the client's own, which a full queue does not shed. It does not wait for a silent server,
    /// since another may know the answer.
    pub(crate) async fn ask(&self, command: &Command) -> Result<Bytes> {
        let timeouts = &self.context.config.timeouts;
        let batch = CommandBatch::of([command], timeouts.response);
        let replies = tokio::select! {
            biased;
            replies = self.submit(batch, deadline(Instant::now(), timeouts.connect), Priority::Essential) => replies?,
            () = self.fell_silent.notified() => return Err(self.error(ErrorKind::Timeout, "the server is silent")),
        };
        answer(&mut replies.into_iter(), 1, &self.address)
    }

    /// The batch is queued on the first poll, which is what keeps callbacks in order.
    async fn submit(&self, batch: CommandBatch, deadline: Instant, priority: Priority) -> Result<Vec<Bytes>> {
        let (ticket, replies) = self.with_queue(|queue| queue.push(batch, priority, &self.address))?;
        self.wake.notify_one();
        let error = match timeout_at(deadline, replies).await {
            Ok(Ok(result)) => return result,
            Ok(Err(_)) => {
                Error::new(ErrorKind::ConnectionLost, "the connection was closed before the reply came")
                    .with_outcome(Outcome::Unknown)
            }
            Err(_) if self.with_queue(|queue| queue.withdraw(ticket)) => {
                Error::new(ErrorKind::Timeout, "the call timed out while it waited to be sent")
            }
            Err(_) => unanswered(),
        };
        Err(error.at(&self.address))
    }

    /// Changes the queue, and reports if that filled it or brought it back down.
    fn with_queue<T>(&self, change: impl FnOnce(&mut Queue) -> T) -> T {
        let mut queue = lock(&self.queue);
        let result = change(&mut queue);
        if let Some(event) = queue.review_level(&self.context.config.limits) {
            self.report(event);
        }
        result
    }

    fn report(&self, event: NodeEvent) {
        self.context.monitor.node_event(self.key, event);
    }

    pub(crate) fn describe(&self, info: &NodeInfo) {
        self.context.monitor.describe_node(self.key, info);
    }

    /// Hands back the commands that wait, so that their callers route them anew.
    pub(crate) fn demote(&self) {
        self.depose();
        let error = self.error(ErrorKind::NodeRemoved, "the node is no longer a primary");
        self.with_queue(|queue| queue.fail_all(&error));
    }

    /// Refuses commands from now on, and closes after a delay in which those already written can finish.
    pub(crate) fn remove(&self) {
        self.report(NodeEvent::Deactivated);
        self.with_queue(|queue| queue.shut(self.removal()));
        self.depose();
        self.removed.cancel();
    }

    fn removal(&self) -> Error {
        self.error(ErrorKind::NodeRemoved, "the node has left the deployment")
    }

    fn error(&self, kind: ErrorKind, message: &str) -> Error {
        Error::new(kind, message).at(&self.address)
    }
}

/// A call ran out of time after its command was written.
pub(crate) fn unanswered() -> Error {
    Error::new(ErrorKind::Timeout, "the call timed out before the reply came").with_outcome(Outcome::Unknown)
}
