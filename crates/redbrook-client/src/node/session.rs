use std::collections::VecDeque;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};

use super::Node;
use super::queue::Replies;
use crate::backoff::deadline;
use crate::connection::{Connection, MAX_KEPT_BUFFER_BYTES, Parcel, check_progress, lost, silent};
use crate::{Command, Error, ErrorKind, Outcome, Result, resp};

/// Pipelines the node's queue over one connection, until that fails or the closed client has nothing left to do.
pub(super) async fn serve(node: &Node, mut connection: Connection) -> Result<()> {
    let mut session = Session {
        node,
        output: Output::default(),
        pending: VecDeque::new(),
        pending_commands: 0,
        concurrency: 0,
        last_progress: Instant::now(),
    };
    let result = session.run(&mut connection).await.map_err(|error| error.at(&node.address));
    if let Err(error) = &result {
        for caller in session.pending.into_iter().filter_map(|pending| pending.caller) {
            drop(caller.send(Err(error.clone().with_outcome(Outcome::Unknown))));
        }
    }
    result
}

struct Session<'a> {
    node: &'a Node,
    output: Output,
    pending: VecDeque<Pending>,
    pending_commands: usize,
    /// How many requests were pending when replies last came.
    concurrency: usize,
    last_progress: Instant,
}

/// A request that has left the queue, and so may run.
struct Pending {
    caller: Option<oneshot::Sender<Replies>>,
    replies: Vec<Bytes>,
    reply_count: usize,
    patience: Duration,
}

impl Session<'_> {
    async fn run(&mut self, Connection { reader, writer, .. }: &mut Connection) -> Result<()> {
        let timer = sleep_until(self.due());
        tokio::pin!(timer);
        loop {
            if self.output.bytes.is_empty() {
                self.take_batch();
            }
            if self.is_finished() {
                return Ok(());
            }
            // A timer that is merely early is left to fire, which is cheaper than moving it for every reply.
            if self.due() < timer.deadline() {
                timer.as_mut().reset(self.due());
            }
            tokio::select! {
                biased;
                written = self.output.write_to(writer), if self.output.unflushed => {
                    written?;
                    // A long upload is progress, but more commands for a silent server are not.
                    if self.pending.len() == 1 {
                        self.last_progress = Instant::now();
                    }
                }
                filled = reader.fill() => {
                    filled?;
                    self.last_progress = Instant::now();
                    self.concurrency = self.pending.len();
                    while let Some(frame) = reader.buffered()? {
                        self.deliver(frame)?;
                    }
                }
                () = &mut timer => {
                    self.check_silence()?;
                    timer.as_mut().reset(self.due());
                }
                () = self.node.wake.notified() => {
                    // Tokio runs a woken task next, so without this each of many callers would get a write of its own.
                    if self.concurrency > 1 {
                        tokio::task::yield_now().await;
                    }
                }
            }
        }
    }

    fn is_finished(&self) -> bool {
        self.pending.is_empty()
            && self.node.context.closed.is_cancelled()
            && self.node.with_queue(|queue| queue.is_empty())
    }

    fn take_batch(&mut self) {
        let limits = &self.node.context.config.limits;
        let goal = self.pending_commands.saturating_add(limits.max_batch).min(limits.max_pending);
        self.node.with_queue(|queue| {
            while self.pending_commands < goal
                && self.output.bytes.len() < MAX_KEPT_BUFFER_BYTES
                && let Some(request) = queue.pop()
            {
                self.begin(&request.parcel, Some(request.caller));
            }
        });
    }

    fn begin(&mut self, parcel: &Parcel, caller: Option<oneshot::Sender<Replies>>) {
        if self.pending.is_empty() {
            self.last_progress = Instant::now();
        }
        let &Parcel { reply_count, patience, .. } = parcel;
        self.output.append(&parcel.wire);
        self.pending_commands += reply_count;
        self.pending.push_back(Pending {
            caller,
            replies: Vec::with_capacity(reply_count),
            reply_count,
            patience,
        });
    }

    fn deliver(&mut self, frame: Bytes) -> Result<()> {
        if resp::is_push(&frame) {
            self.node.context.monitor.push(&self.node.address, frame);
            return Ok(());
        }
        let Some(oldest) = self.pending.front_mut() else {
            return Err(Error::new(ErrorKind::Protocol, "the server sent a reply to no command"));
        };
        oldest.replies.push(frame);
        self.pending_commands -= 1;
        if let Some(done) = self.pending.pop_front_if(|oldest| oldest.replies.len() == oldest.reply_count)
            && let Some(caller) = done.caller
        {
            // Fails only if the caller has left.
            drop(caller.send(Ok(done.replies)));
        }
        Ok(())
    }

    /// When the server's silence calls for a ping, or ends the connection.
    fn due(&self) -> Instant {
        let idle_ping = self.node.context.config.timeouts.idle_ping;
        deadline(self.last_progress, self.pending.front().map_or(idle_ping, |oldest| oldest.patience))
    }

    fn check_silence(&mut self) -> Result<()> {
        if Instant::now() >= self.due() {
            if let Some(oldest) = self.pending.front() {
                return Err(silent(oldest.patience));
            }
            self.begin(
                &Parcel::of([&Command::new("PING")], self.node.context.config.timeouts.response),
                None,
            );
        }
        Ok(())
    }
}

/// Bytes on their way to the socket.
#[derive(Default)]
struct Output {
    bytes: BytesMut,
    unflushed: bool,
    oversized: bool,
}

impl Output {
    fn append(&mut self, wire: &[u8]) {
        self.bytes.extend_from_slice(wire);
        self.unflushed = true;
        self.oversized |= self.bytes.len() > MAX_KEPT_BUFFER_BYTES;
    }

    /// Takes one step, so that dropping the future loses nothing.
    async fn write_to(&mut self, writer: &mut (impl AsyncWrite + Unpin)) -> Result<()> {
        if !self.bytes.is_empty() {
            return check_progress(writer.write_buf(&mut self.bytes).await);
        }
        writer.flush().await.map_err(lost)?;
        self.unflushed = false;
        if self.oversized {
            *self = Self::default();
        }
        Ok(())
    }
}
