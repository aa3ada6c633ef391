use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use flate2::read::MultiGzDecoder;

use crate::format::Encoding;
use crate::format::syntax::HEAD_SIZE;
use crate::scan::Position;

pub(super) type Text = Box<dyn Read + Send>;

pub(super) fn is_gzip(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"))
}

/// An open file, seen as UTF-8 text.
pub(super) struct TextFile {
    pub(super) file: Arc<File>,
    is_gzip: bool,
    pub(super) encoding: Encoding,
    /// The size of its byte-order mark.
    mark_size: u64,
    /// Its size when it was opened.
    pub(super) size: u64,
    /// Whether to leave out what is added after that.
    bounded: bool,
    /// How many of its bytes lie before the next read.
    pub(super) progress: Arc<AtomicU64>,
}

impl TextFile {
    pub(super) fn new(file: Arc<File>, is_gzip: bool, encoding: Encoding, bounded: bool) -> io::Result<Self> {
        let size = file.metadata()?.len();
        let mut text =
            Self { file, is_gzip, encoding, mark_size: 0, size, bounded, progress: Arc::default() };
        let start = take(&mut text.bytes_from(0)?, 3)?;
        let mut unmarked = &start[..];
        text.encoding = encoding.or_marked(&mut unmarked)?;
        text.mark_size = (start.len() - unmarked.len()) as u64;
        Ok(text)
    }

    /// The text from `offset` on. Only the reader that was made last may be used.
    ///
    /// UTF-8 takes a seek. In another encoding the offset is not one of the file, so all before it is decoded.
    pub(super) fn read_from(&self, offset: u64) -> io::Result<Text> {
        let (sought, skipped) = if self.encoding.is_utf8() { (offset, 0) } else { (0, offset) };
        skip(self.encoding.decode(self.bytes_from(self.mark_size + sought)?), skipped)
    }

    /// How many bytes lie beyond `offset`, if offsets are the file's own.
    pub(super) fn size_after(&self, offset: u64) -> Option<u64> {
        (self.encoding.is_utf8() && !self.is_gzip).then(|| self.size.saturating_sub(self.mark_size + offset))
    }

    /// As much of its text as a format may look at for a header.
    pub(super) fn head(&self) -> io::Result<Vec<u8>> {
        take(&mut self.read_from(0)?, HEAD_SIZE + 1)
    }

    /// Its head, and its text from `position` on, if that position was reached in this text.
    pub(super) fn resume(&self, position: &Position) -> io::Result<Option<(Vec<u8>, Text)>> {
        let head = self.head()?;
        if !position.is_in_text_with(&head) {
            return Ok(None);
        }
        let sample_size = position.last.size;
        let mut text = self.read_from(position.offset.saturating_sub(sample_size.into()))?;
        Ok(position.follows(&take(&mut text, sample_size.into())?).then_some((head, text)))
    }

    fn bytes_from(&self, offset: u64) -> io::Result<Text> {
        let start = (&*self.file).seek(SeekFrom::Start(if self.is_gzip { 0 } else { offset }))?;
        self.progress.store(start, Ordering::Relaxed);
        let bytes =
            Gauged { file: Arc::clone(&self.file), progress: Arc::clone(&self.progress), size: self.size };
        let bytes = bytes.take(if self.bounded { self.size.saturating_sub(start) } else { u64::MAX });
        match self.is_gzip {
            true => skip(Box::new(BufReader::new(MultiGzDecoder::new(bytes))), offset),
            false => Ok(Box::new(bytes)),
        }
    }
}

fn skip(mut text: Text, size: u64) -> io::Result<Text> {
    io::copy(&mut text.by_ref().take(size), &mut io::sink())?;
    Ok(text)
}

/// The next `size` bytes, or all that are left.
fn take(text: &mut impl Read, size: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    text.take(size as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Counts what is read, and notices a file that ends before it should.
struct Gauged {
    file: Arc<File>,
    progress: Arc<AtomicU64>,
    size: u64,
}

impl Read for Gauged {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        let before = self.progress.fetch_add(count as u64, Ordering::Relaxed);
        if count == 0 && !buffer.is_empty() && before < self.size {
            return Err(io::Error::other(
                "it was cut short while it was being read; put it back and run the job again",
            ));
        }
        Ok(count)
    }
}
