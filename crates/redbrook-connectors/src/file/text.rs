use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::format::Encoding;

/// An open file, seen as UTF-8 text.
pub(super) struct TextFile {
    file: Arc<File>,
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
    pub(super) fn new(file: File, encoding: Encoding, bounded: bool) -> io::Result<Self> {
        let size = file.metadata()?.len();
        let mut start = BufReader::new(&file);
        let encoding = encoding.or_marked(&mut start)?;
        let mark_size = start.stream_position()?;
        Ok(Self { file: Arc::new(file), encoding, mark_size, size, bounded, progress: Arc::default() })
    }

    /// The text from `offset` on. Only the reader that was made last may be used.
    ///
    /// UTF-8 takes a seek. In another encoding the offset is not one of the file, so all before it is decoded.
    pub(super) fn read_from(&self, offset: u64) -> io::Result<Box<dyn Read + Send>> {
        let (sought, skipped) = if self.encoding.is_utf8() { (offset, 0) } else { (0, offset) };
        let start = (&*self.file).seek(SeekFrom::Start(self.mark_size + sought))?;
        self.progress.store(start, Ordering::Relaxed);
        let bytes =
            Gauged { file: Arc::clone(&self.file), progress: Arc::clone(&self.progress), size: self.size };
        let room = if self.bounded { self.size.saturating_sub(start) } else { u64::MAX };
        let mut text = self.encoding.decode(bytes.take(room));
        io::copy(&mut text.by_ref().take(skipped), &mut io::sink())?;
        Ok(text)
    }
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
