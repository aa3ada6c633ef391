//! A file's bytes, read in a way that notices when they are changed meanwhile.

use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::SystemTime;

use crate::scan::SAMPLE_SIZE;

const BLOCK_SIZE: u64 = 256 << 10;

/// An open file as it was at one moment. It may grow, and any other change makes its readers fail.
pub(super) struct Snapshot {
    pub(super) file: Arc<File>,
    pub(super) size: u64,
    modified: SystemTime,
    /// Where its content starts, and the first bytes of that.
    head: (u64, Vec<u8>),
    /// How far the last read got.
    progress: AtomicU64,
    is_overwritten: AtomicBool,
}

impl Snapshot {
    pub(super) fn take(file: Arc<File>, start: u64) -> io::Result<Arc<Self>> {
        let metadata = file.metadata()?;
        let (size, modified) = (metadata.len(), metadata.modified()?);
        let head = (start, bytes_at(&file, start, SAMPLE_SIZE as u64)?);
        Ok(Arc::new(Self {
            file,
            size,
            modified,
            head,
            progress: start.into(),
            is_overwritten: false.into(),
        }))
    }

    /// The bytes from `offset` on. If `is_bounded`, those that were added since are left out.
    pub(super) fn read_from(self: &Arc<Self>, offset: u64, is_bounded: bool) -> impl Read + Send + use<> {
        self.progress.store(offset, Ordering::Relaxed);
        let end = if is_bounded { self.size } else { u64::MAX };
        Reader {
            of: self.clone(),
            start: offset,
            at: offset,
            end,
            last: Vec::new(),
            checksum: Default::default(),
        }
    }

    pub(super) fn progress(&self) -> u64 {
        self.progress.load(Ordering::Relaxed)
    }

    /// Whether a reader has failed because the file changed.
    pub(super) fn is_overwritten(&self) -> bool {
        self.is_overwritten.load(Ordering::Relaxed)
    }

    /// Whether it has no name any more.
    pub(super) fn is_deleted(&self) -> bool {
        #[cfg(unix)]
        return self.file.metadata().is_ok_and(|it| std::os::unix::fs::MetadataExt::nlink(&it) == 0);
        #[cfg(not(unix))]
        false
    }

    /// A hash of its last bytes and their offset. In gzip those hold a checksum of the whole text.
    pub(super) fn ending(&self) -> io::Result<u64> {
        let size = self.size.min(SAMPLE_SIZE as u64);
        Ok(xxhash_rust::xxh3::xxh3_64_with_seed(&bytes_at(&self.file, self.size - size, size)?, self.size))
    }

    fn has(&self, offset: u64, bytes: &[u8]) -> io::Result<bool> {
        Ok(bytes_at(&self.file, offset, bytes.len() as u64)? == bytes)
    }
}

struct Reader {
    of: Arc<Snapshot>,
    start: u64,
    at: u64,
    end: u64,
    /// The end of the last read.
    last: Vec<u8>,
    /// Of all from `start` on.
    checksum: crc32fast::Hasher,
}

impl Reader {
    /// An edit in the middle shows only if all is read again, which is not needed unless the file was written to.
    fn is_all_unchanged(&self) -> io::Result<bool> {
        if self.of.file.metadata()?.modified()? == self.of.modified {
            return Ok(true);
        }
        let mut again = crc32fast::Hasher::new();
        for offset in (self.start..self.at).step_by(BLOCK_SIZE as usize) {
            again.update(&bytes_at(&self.of.file, offset, BLOCK_SIZE.min(self.at - offset))?);
        }
        Ok(again.finalize() == self.checksum.clone().finalize())
    }
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if buffer.is_empty() {
            return Ok(0);
        }
        let room = self.end.saturating_sub(self.at).min(buffer.len() as u64) as usize;
        let count = read_at(&self.of.file, &mut buffer[..room], self.at)?;
        // What came before is looked at afterwards, so it vouches for these bytes too.
        let is_intact = (count > 0 || (self.at >= self.of.size && self.is_all_unchanged()?))
            && self.of.has(self.of.head.0, &self.of.head.1)?
            && self.of.has(self.at - self.last.len() as u64, &self.last)?;
        if !is_intact {
            self.of.is_overwritten.store(true, Ordering::Relaxed);
            return Err(io::Error::other(
                "it was overwritten or cut short while it was being read; put it back and run the job again, or start \
                 again with --reset",
            ));
        }
        if count > 0 {
            self.checksum.update(&buffer[..count]);
            self.last = buffer[count.saturating_sub(SAMPLE_SIZE)..count].to_vec();
            self.at += count as u64;
            self.of.progress.store(self.at, Ordering::Relaxed);
        }
        Ok(count)
    }
}

/// `size` bytes, or as many as there are.
fn bytes_at(file: &File, offset: u64, size: u64) -> io::Result<Vec<u8>> {
    let (mut bytes, mut filled) = (vec![0; size as usize], 0);
    while filled < bytes.len()
        && let count @ 1.. = read_at(file, &mut bytes[filled..], offset + filled as u64)?
    {
        filled += count;
    }
    bytes.truncate(filled);
    Ok(bytes)
}

/// Readers on several threads share a handle, so none may rely on its offset.
fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
    #[cfg(unix)]
    return std::os::unix::fs::FileExt::read_at(file, buffer, offset);
    #[cfg(windows)]
    std::os::windows::fs::FileExt::seek_read(file, buffer, offset)
}
