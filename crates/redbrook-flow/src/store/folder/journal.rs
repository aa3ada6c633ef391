//! The segments of a folder: frames are appended to the last, and payloads are read from any.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::sync::Arc;

use bytes::Bytes;
use redbrook_core::Result;
use serde::Serialize;

use super::files::{Files, damaged, explain, segment_name};
use super::frame::{Extent, Frame};
use super::head::{Head, Position};
use super::syncer::Syncer;

pub(super) struct Journal {
    pub syncer: Syncer,
    files: Arc<Files>,
    last: Arc<File>,
    end: Position,
    next: Frame,
    /// The size of each segment but the last.
    sealed: BTreeMap<u64, u64>,
    /// A segment is sealed once it has this many bytes.
    pub segment_bytes: u64,
    /// Since the store was opened.
    pub appended_bytes: u64,
}

impl Journal {
    /// Goes on from where `head` says that the journal is synced, which must be its end.
    pub(super) fn resume(
        files: Arc<Files>,
        head_file: File,
        head: Head,
        segment_bytes: u64,
    ) -> io::Result<Self> {
        let end = head.synced;
        let mut last = File::options().write(true).open(files.segment(end.segment))?;
        last.seek(SeekFrom::Start(end.offset))?;
        let (last, mut sealed) = (Arc::new(last), files.segments()?);
        sealed.remove(&end.segment);
        let syncer = Syncer::start(files.clone(), last.clone(), head_file, head)?;
        Ok(Self {
            syncer,
            files,
            last,
            end,
            next: Frame::default(),
            sealed,
            segment_bytes,
            appended_bytes: 0,
        })
    }

    pub(super) fn end(&self) -> Position {
        self.end
    }

    /// The number and the size of each segment.
    pub(super) fn segments(&self) -> impl Iterator<Item = (u64, u64)> {
        self.sealed.iter().map(|(&number, &size)| (number, size)).chain([(self.end.segment, self.end.offset)])
    }

    pub(super) fn has_segment(&self, number: u64) -> bool {
        number == self.end.segment || self.sealed.contains_key(&number)
    }

    /// Puts bytes in the next frame.
    pub(super) fn stage(&mut self, part: Bytes) -> Extent {
        self.next.push(self.end, part)
    }

    /// Writes a frame with the staged bytes. After an error they are dropped, and the journal is as it was.
    pub(super) fn append(&mut self, changes: &[impl Serialize]) -> Result<()> {
        let end = std::mem::take(&mut self.next).write(&self.last, self.end, changes).map_err(|error| {
            let offset = self.end.offset;
            match self.last.set_len(offset).and_then(|()| (&*self.last).seek(SeekFrom::Start(offset))) {
                Ok(_) => explain(error),
                Err(error) => self.syncer.fail(&error),
            }
        })?;
        self.appended_bytes += end.offset - self.end.offset;
        self.end = end;
        // If no new segment can be made, this one grows on.
        if end.offset >= self.segment_bytes
            && let Err(error) = self.seal()
        {
            tracing::debug!("the store cannot begin a new segment: {error}");
        }
        Ok(())
    }

    /// Begins a new segment, unless the last one is empty. Nothing may be staged.
    pub(super) fn seal(&mut self) -> Result<()> {
        if self.end.offset > 0 {
            let next = Position { segment: self.end.segment + 1, offset: 0, ..self.end };
            self.last = Arc::new(self.new_segment(next.segment).map_err(explain)?);
            self.syncer.seal(self.end, self.last.clone());
            self.sealed.insert(self.end.segment, self.end.offset);
            self.end = next;
        }
        Ok(())
    }

    /// To write over a spare costs about half as much as to fill a new file, whose pages and blocks must be allocated. Its
    /// old frames do not continue our checksum, and are cut off when it is sealed.
    fn new_segment(&self, number: u64) -> io::Result<File> {
        let path = self.files.segment(number);
        match self.syncer.take_spare() {
            Some(spare) => fs::rename(self.files.segment(spare), &path)
                .and_then(|()| File::options().write(true).open(path)),
            None => File::create(path),
        }
    }

    /// Gives back the room that is kept for writing over.
    pub(super) fn release_spares(&self) -> Result<()> {
        self.syncer.release_spares();
        if self.last.metadata().map_err(explain)?.len() > self.end.offset {
            self.last.set_len(self.end.offset).map_err(explain)?;
        }
        Ok(())
    }

    /// Makes the journal begin at the checkpoint that has just been written from `start` on. Once that is durable, the
    /// older segments become spares or are deleted, unless they are still needed.
    pub(super) fn begin_at(&mut self, start: Position, is_needed: impl Fn(u64) -> bool) {
        let unused = self.sealed.extract_if(..start.segment, |&number, _| !is_needed(number));
        self.syncer.begin_at(start, self.end, unused.map(|(number, _)| number).collect());
    }

    /// Appends an extent's bytes to `out`, if they match its checksum.
    pub(super) fn read(&self, extent: &Extent, out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        self.read_unchecked(extent, out)?;
        if crc32fast::hash(&out[start..]) != extent.checksum {
            let cause =
                format!("the checksum of the {} bytes from {} on does not match", extent.len, extent.offset);
            return Err(damaged(&segment_name(extent.segment), cause));
        }
        Ok(())
    }

    /// No file is kept open for reading: to open one costs little beside a payload.
    pub(super) fn read_unchecked(&self, extent: &Extent, out: &mut Vec<u8>) -> Result<()> {
        let read = File::open(self.files.segment(extent.segment)).and_then(|mut file| {
            file.seek(SeekFrom::Start(extent.offset))?;
            file.take(extent.len).read_to_end(out)
        });
        match read {
            Ok(len) if len as u64 == extent.len => Ok(()),
            Ok(_) => Err(damaged(&segment_name(extent.segment), "it is cut short")),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Err(damaged(&segment_name(extent.segment), "it is missing"))
            }
            Err(error) => Err(explain(error)),
        }
    }
}
