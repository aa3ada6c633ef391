use std::io::{self, IoSlice};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::time::timeout;

use crate::context::Context;
use crate::resp::{self, Framer, Wire};
use crate::{Address, Command, Error, ErrorKind, Outcome, Result};

const MIN_READ_BYTES: usize = 4 * 1024;
const MIN_BUFFER_BYTES: usize = 16 * 1024;
/// Buffers that grew beyond this for one large message are not kept.
pub(crate) const MAX_KEPT_BUFFER_BYTES: usize = 1024 * 1024;

pub(crate) trait Socket: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Socket for T {}

/// Encoded commands that travel together.
pub(crate) struct CommandBatch {
    pub(crate) wire: Wire,
    pub(crate) reply_count: usize,
    /// How long the server may stay silent while it owes these replies.
    pub(crate) patience: Duration,
}

impl CommandBatch {
    pub(crate) fn new(patience: Duration) -> Self {
        Self { wire: Wire::new(), reply_count: 0, patience }
    }

    pub(crate) fn of<'a>(commands: impl IntoIterator<Item = &'a Command>, patience: Duration) -> Self {
        let mut batch = Self::new(patience);
        commands.into_iter().for_each(|command| batch.push(command, true));
        batch
    }

    pub(crate) fn push(&mut self, command: &Command, with_source: bool) {
        command.encode(&mut self.wire, with_source);
        self.reply_count += command.reply_count();
    }
}

/// One socket to one server. After any error it must be dropped.
pub(crate) struct Connection {
    pub(crate) address: Address,
    pub(crate) reader: Reader,
    pub(crate) writer: WriteHalf<Box<dyn Socket>>,
}

impl Connection {
    pub(crate) fn new(address: Address, socket: Box<dyn Socket>, max_reply_bytes: usize) -> Self {
        let (socket, writer) = tokio::io::split(socket);
        let framer = Framer::new(max_reply_bytes);
        Self { address, writer, reader: Reader { socket, framer, buffer: BytesMut::new(), last_length: 0 } }
    }

    pub(crate) async fn write(&mut self, batch: &CommandBatch) -> Result<()> {
        let patience = batch.patience;
        let mut pieces = Vec::from_iter(batch.wire.pieces().map(IoSlice::new));
        let mut rest = &mut pieces[..];
        while !rest.is_empty() {
            let written = timeout(patience, self.writer.write_vectored(rest)).await;
            let written = written.map_err(|_| silent(patience))?.map_err(lost)?;
            check_progress(Ok(written))?;
            IoSlice::advance_slices(&mut rest, written);
        }
        timeout(patience, self.writer.flush()).await.map_err(|_| silent(patience))?.map_err(lost)
    }

    /// Writes a batch and reads its replies.
    pub(crate) async fn exchange(&mut self, context: &Context, batch: &CommandBatch) -> Result<Vec<Bytes>> {
        let exchange = async {
            self.write(batch).await?;
            let mut replies = Vec::with_capacity(batch.reply_count);
            while replies.len() < batch.reply_count {
                match self.reader.next(batch.patience).await? {
                    frame if resp::is_push(&frame) => context.monitor.push(&self.address, frame),
                    frame => replies.push(frame),
                }
            }
            Ok(replies)
        };
        exchange.await.map_err(|error: Error| error.at(&self.address).with_outcome(Outcome::Unknown))
    }

    /// Checks an idle connection for what happened meanwhile, so that no command is written to a closed one.
    pub(crate) fn is_alive(&mut self, context: &Context) -> bool {
        loop {
            match self.reader.buffered() {
                Ok(Some(frame)) if resp::is_push(&frame) => context.monitor.push(&self.address, frame),
                Ok(None) => match self.reader.fill().now_or_never() {
                    Some(Ok(())) => {}
                    waiting => return waiting.is_none(),
                },
                _ => return false,
            }
        }
    }
}

/// Cuts what a server sends into whole replies.
pub(crate) struct Reader {
    socket: ReadHalf<Box<dyn Socket>>,
    buffer: BytesMut,
    framer: Framer,
    last_length: usize,
}

impl Reader {
    pub(crate) fn limit_next_reply(&mut self, bytes: usize) {
        self.framer.limit_next_reply(bytes);
    }

    /// The next reply, if all of it has been read.
    pub(crate) fn buffered(&mut self) -> Result<Option<Bytes>> {
        let Some(length) = self.framer.advance(&self.buffer)? else { return Ok(None) };
        let frame = self.buffer.split_to(length).freeze();
        if length > MAX_KEPT_BUFFER_BYTES {
            self.buffer = BytesMut::from(&self.buffer[..]);
        }
        self.last_length = length;
        Ok(Some(frame))
    }

    /// Reads more bytes. Dropping the future loses none.
    pub(crate) async fn fill(&mut self) -> Result<()> {
        // Room for the rest of a long string is made while there is little to move. It is within the limit on replies.
        let missing = self.framer.known_length().saturating_sub(self.buffer.len());
        if self.buffer.capacity() - self.buffer.len() < missing.max(MIN_READ_BYTES) {
            // Doubling keeps the copying linear, and a reader of batches gets room for the next one at once.
            let likely = self.last_length.clamp(MIN_BUFFER_BYTES, MAX_KEPT_BUFFER_BYTES);
            self.buffer.reserve(self.buffer.len().max(likely).max(missing + MIN_BUFFER_BYTES));
        }
        check_progress(self.socket.read_buf(&mut self.buffer).await)
    }

    /// The next reply, unless the server stays silent for `patience`.
    pub(crate) async fn next(&mut self, patience: Duration) -> Result<Bytes> {
        loop {
            if let Some(frame) = self.buffered()? {
                return Ok(frame);
            }
            timeout(patience, self.fill()).await.map_err(|_| silent(patience))??;
        }
    }
}

/// Takes the `count` replies to one command, and returns the first error among them, or else the last.
pub(crate) fn answer(
    replies: &mut impl Iterator<Item = Bytes>,
    count: usize,
    from: &Address,
) -> Result<Bytes> {
    let (mut first_error, mut last) = (None, Bytes::new());
    for reply in replies.take(count) {
        first_error = first_error.or_else(|| resp::error_in(&reply));
        last = reply;
    }
    first_error.map_or(Ok(last), |error| Err(error.at(from)))
}

pub(crate) fn check_progress(transferred: io::Result<usize>) -> Result<()> {
    match transferred.map_err(lost)? {
        0 => Err(Error::new(ErrorKind::ConnectionLost, "the server closed the connection")),
        _ => Ok(()),
    }
}

pub(crate) fn lost(error: io::Error) -> Error {
    Error::new(ErrorKind::ConnectionLost, format!("the connection broke: {error}"))
}

pub(crate) fn silent(patience: Duration) -> Error {
    Error::new(
        ErrorKind::Timeout,
        format!("the server was silent for {patience:?}, so the connection was closed"),
    )
}
