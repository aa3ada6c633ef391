use std::io::{self, Read};
use std::thread;

use bytes::Bytes;
use redbrook_core::{Error, Result};
use tokio::sync::mpsc::{self, error::TryRecvError};

use crate::format::Encoding;

const BLOCK_SIZE: usize = 256 << 10;
const BLOCKS_AHEAD: usize = 4;
/// For one of many files that are open at once. Only two are read ahead.
#[cfg(feature = "file")]
const SMALL_BLOCK_SIZE: usize = 64 << 10;

pub(crate) enum Block {
    /// UTF-8, and the encoding that it was made from.
    Text(Bytes, Encoding),
    End,
    Failed(io::Error),
}

/// Reads ahead on a thread of its own. Unlike one of Tokio's blocking pool, that thread does not hold up the
/// runtime's shutdown when a read never returns. It ends with the first block that nobody takes.
pub(crate) struct Pump(mpsc::Receiver<Block>);

impl Pump {
    /// Starts to read the text that `open` gives. That may block too.
    pub(crate) fn start<R: Read>(
        open: impl FnOnce() -> io::Result<(R, Encoding)> + Send + 'static,
    ) -> Result<Self> {
        Self::on_thread(BLOCK_SIZE, BLOCKS_AHEAD, open)
    }

    /// For one of many files, of about `size` bytes. It blocks for the first block, and a text that ends within that needs
    /// no thread.
    #[cfg(feature = "file")]
    pub(crate) fn frugal(
        mut text: impl Read + Send + 'static,
        encoding: Encoding,
        size: u64,
    ) -> Result<Self> {
        let mut first = Vec::with_capacity(size.min(SMALL_BLOCK_SIZE as u64) as usize + 1);
        let all = match text.by_ref().take(SMALL_BLOCK_SIZE as u64).read_to_end(&mut first) {
            Ok(SMALL_BLOCK_SIZE) => {
                let text = io::Cursor::new(first).chain(text);
                return Self::on_thread(SMALL_BLOCK_SIZE, 1, move || Ok((text, encoding)));
            }
            Ok(_) => vec![Block::Text(first.into(), encoding), Block::End],
            Err(error) => vec![Block::Failed(error)],
        };
        let (blocks, receiver) = mpsc::channel(all.len());
        for block in all {
            blocks.try_send(block).map_err(Error::failed)?;
        }
        Ok(Self(receiver))
    }

    fn on_thread<R: Read>(
        block_size: usize,
        blocks_ahead: usize,
        open: impl FnOnce() -> io::Result<(R, Encoding)> + Send + 'static,
    ) -> Result<Self> {
        let (blocks, receiver) = mpsc::channel(blocks_ahead);
        let work = move || {
            let outcome = open().and_then(|(text, encoding)| {
                copy(text, block_size, |block| {
                    blocks.blocking_send(Block::Text(block, encoding)).map_err(io::Error::other)
                })
            });
            // If the reader is gone, there is nobody to tell.
            drop(blocks.blocking_send(outcome.map_or_else(Block::Failed, |()| Block::End)));
        };
        match thread::Builder::new().name("redbrook-read".into()).spawn(work) {
            Ok(_) => Ok(Self(receiver)),
            Err(error) => Err(Error::failed(format!("cannot start a thread to read with: {error}"))),
        }
    }

    /// The next block, if it has been read.
    pub(super) fn ready(&mut self) -> Option<Block> {
        match self.0.try_recv() {
            Ok(block) => Some(block),
            Err(TryRecvError::Empty) => None,
            Err(TryRecvError::Disconnected) => Some(vanished()),
        }
    }

    pub(super) async fn next(&mut self) -> Block {
        self.0.recv().await.unwrap_or_else(vanished)
    }
}

fn vanished() -> Block {
    Block::Failed(io::Error::other("the thread that was reading it has stopped"))
}

/// Sends `text` on as it comes. Blocks end with a line where they can, which spares the scanner from joining them.
fn copy(
    mut text: impl Read,
    block_size: usize,
    mut send: impl FnMut(Bytes) -> io::Result<()>,
) -> io::Result<()> {
    let (mut buffer, mut held) = (vec![0; block_size], 0);
    loop {
        let filled = match text.read(&mut buffer[held..]) {
            Ok(0) if held == 0 => return Ok(()),
            Ok(0) => return send(Bytes::copy_from_slice(&buffer[..held])),
            Ok(count) => held + count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(error) => return Err(error),
        };
        let cut = memchr::memrchr(b'\n', &buffer[..filled]).map_or(filled, |at| at + 1);
        send(Bytes::copy_from_slice(&buffer[..cut]))?;
        buffer.copy_within(cut..filled, 0);
        held = filled - cut;
    }
}
