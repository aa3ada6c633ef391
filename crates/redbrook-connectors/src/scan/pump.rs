use std::io::{self, Read};
use std::thread;

use bytes::Bytes;
use redbrook_core::{Error, Result};
use tokio::sync::mpsc::{self, error::TryRecvError};

use crate::format::Encoding;

const BLOCK_SIZE: usize = 256 << 10;
const BLOCKS_AHEAD: usize = 4;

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
        let (blocks, receiver) = mpsc::channel(BLOCKS_AHEAD);
        let work = move || {
            let outcome = open().and_then(|(text, encoding)| {
                copy(text, |block| {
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
fn copy(mut text: impl Read, mut send: impl FnMut(Bytes) -> io::Result<()>) -> io::Result<()> {
    let (mut buffer, mut held) = (vec![0; BLOCK_SIZE], 0);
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
