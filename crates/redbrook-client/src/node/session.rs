use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};

use super::Node;
use super::queue::Replies;
use crate::backoff::deadline;
use crate::connection::{CommandBatch, Connection, MAX_KEPT_BUFFER_BYTES, check_progress, lost, silent};
use crate::{Command, Error, ErrorKind, Outcome, Result, handshake, resp};

/// Pipelines the node's queue over one connection, until that fails or the closed client has nothing left to do.
pub(super) async fn serve(node: &Node, mut connection: Connection, is_standalone: bool) -> Result<()> {
    let mut session = Session {
        node,
        output: Output::default(),
        pending: VecDeque::new(),
        pending_commands: 0,
        concurrency: 0,
        last_progress: Instant::now(),
        doubted_at: None,
        next_probe: Some(deadline(Instant::now(), node.context.config.timeouts.idle_ping)),
        is_standalone,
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
    /// When the present silence last caused a search for the primary.
    doubted_at: Option<Instant>,
    /// `None` while a probe is pending.
    next_probe: Option<Instant>,
    is_standalone: bool,
}

/// A request that has left the queue, and so may run.
struct Pending {
    /// `None` for a probe.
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
            if self.node.has_successor() {
                if self.pending.is_empty() || self.doubted_at.is_some() {
                    return Err(self.node.replacement());
                }
            } else if self.output.bytes.is_empty() {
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
                    if self.doubted_at.take().is_some() {
                        self.node.troubled.store(false, Ordering::Relaxed);
                    }
                    self.concurrency = self.pending.len();
                    while let Some(frame) = reader.buffered()? {
                        self.deliver(frame)?;
                    }
                }
                () = &mut timer => {
                    self.check_silence()?;
                    self.probe();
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
        self.pending_commands == 0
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
                self.begin(&request.batch, Some(request.caller));
            }
        });
    }

    fn begin(&mut self, batch: &CommandBatch, caller: Option<oneshot::Sender<Replies>>) {
        if self.pending.is_empty() {
            self.last_progress = Instant::now();
        }
        let &CommandBatch { reply_count, patience, .. } = batch;
        batch.wire.pieces().for_each(|piece| self.output.append(piece));
        if caller.is_some() {
            self.pending_commands += reply_count;
        }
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
        if oldest.caller.is_none() {
            self.pending.pop_front();
            self.probed(&frame);
            return Ok(());
        }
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

    /// When a probe is due, or the server's silence calls for a search or ends the connection.
    fn due(&self) -> Instant {
        let probe = self.next_probe.unwrap_or_else(|| deadline(self.last_progress, Duration::MAX));
        self.pending.front().map_or(probe, |oldest| {
            probe.min(self.next_doubt()).min(deadline(self.last_progress, oldest.patience))
        })
    }

    fn next_doubt(&self) -> Instant {
        let idle_ping = self.node.context.config.timeouts.idle_ping;
        self.doubted_at
            .map_or_else(|| deadline(self.last_progress, idle_ping), |at| deadline(at, idle_ping / 2))
    }

    /// A silent server keeps its connection for the whole of a call's patience, unless it has been replaced.
    fn check_silence(&mut self) -> Result<()> {
        let (Some(oldest), now) = (self.pending.front(), Instant::now()) else { return Ok(()) };
        if now >= deadline(self.last_progress, oldest.patience) {
            return Err(silent(oldest.patience));
        }
        if now >= self.next_doubt() {
            if self.node.is_deposed() {
                return Err(self.node.replacement());
            }
            self.doubted_at = Some(now);
            self.node.troubled.store(true, Ordering::Relaxed);
            self.node.fell_silent.notify_waiters();
            self.node.doubt();
        }
        Ok(())
    }

    /// Also on a busy connection, since one that only reads gets no other sign of a demotion. `HELLO` needs no
    /// permission, and is answered while a script runs or data is loaded.
    fn probe(&mut self) {
        let (timeouts, now) = (&self.node.context.config.timeouts, Instant::now());
        if self.next_probe.take_if(|due| *due <= now).is_none() {
            return;
        }
        if self.output.unflushed {
            self.next_probe = Some(deadline(now, timeouts.idle_ping));
        } else {
            self.begin(&CommandBatch::of([&Command::new("HELLO")], timeouts.response), None);
        }
    }

    fn probed(&mut self, reply: &[u8]) {
        self.next_probe = Some(deadline(Instant::now(), self.node.context.config.timeouts.idle_ping));
        self.node.note_alive();
        if self.is_standalone
            && let Ok(greeting) = handshake::read_greeting(reply)
        {
            self.node.note_role(greeting.is_primary);
        }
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
