//! Reads records from blocking input.
//!
//! A [`Pump`] thread does nothing but read blocks of text. A [`Scanner`] cuts them into records, in the task of
//! the reader, so a thread is crossed once for each block.

mod position;
mod pump;
mod scanner;

use redbrook_core::source::{Batch, Flow};
use redbrook_core::{DEFAULT_MAX_RECORD_SIZE, Error, Result};

pub use self::position::Position;
#[cfg(feature = "file")]
pub(crate) use self::position::{SAMPLE_SIZE, Sample, Tracker};
use self::pump::Block;
pub(crate) use self::pump::Pump;
pub(crate) use self::scanner::{Scanner, Tail};
use crate::format::{Encoding, Format};

/// How to read some text.
pub(crate) struct Settings<T> {
    pub(crate) format: Format<T>,
    pub(crate) encoding: Encoding,
    pub(crate) max_record_size: usize,
    /// Whether a blank text needs no header. Where it is the whole input, it is more likely an export that failed.
    pub(crate) may_be_blank: bool,
}

impl<T> Settings<T> {
    pub(crate) fn new(format: Format<T>) -> Self {
        Self {
            format,
            encoding: Encoding::default(),
            max_record_size: DEFAULT_MAX_RECORD_SIZE,
            may_be_blank: false,
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.max_record_size == 0 {
            return Err(Error::invalid(
                "`max_record_size` is 0; give the size of the longest record, in bytes",
            ));
        }
        Ok(())
    }
}

impl<T> Clone for Settings<T> {
    fn clone(&self) -> Self {
        Self { format: self.format.clone(), ..*self }
    }
}

/// A scanner and the pump that feeds it.
pub(crate) struct TextReader<T> {
    scanner: Scanner<T>,
    pump: Pump,
    /// Whether no text means that nobody has written any, rather than that a disk is slow.
    live: bool,
    caught_up: bool,
}

impl<T> TextReader<T> {
    pub(crate) fn new(scanner: Scanner<T>, pump: Pump, live: bool) -> Self {
        Self { scanner, pump, live, caught_up: false }
    }

    pub(crate) async fn read(&mut self, limit: usize) -> Result<Batch<T, Position>> {
        loop {
            let mut batch = self.scanner.scan(limit)?;
            if batch.flow != Flow::CaughtUp {
                self.caught_up = false;
                return Ok(batch);
            }
            let ready = self.pump.ready();
            // This spares a short file a second batch, which would only say that it has ended.
            if matches!(ready, Some(Block::End)) && self.scanner.is_drained() {
                batch.flow = Flow::Ended;
                return Ok(batch);
            }
            let dry = self.live && ready.is_none();
            let is_news =
                !batch.records.is_empty() || !batch.unreadable.is_empty() || (dry && !self.caught_up);
            match ready {
                Some(block) => self.scanner.feed(block)?,
                None if !is_news => self.scanner.feed(self.pump.next().await)?,
                None => {}
            }
            if is_news {
                self.caught_up = dry;
                batch.flow = if dry { Flow::CaughtUp } else { Flow::Behind };
                return Ok(batch);
            }
        }
    }
}
