use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use redbrook_core::source::{Batch, Extent, Reader, Source, Split};
use redbrook_core::{Error, Result};

use super::text::TextFile;
use super::{Location, other_than_file};
use crate::format::syntax::HEAD_SIZE;
use crate::format::{Encoding, Format};
use crate::output::unblock;
use crate::scan::{Position, Pump, Scanner, Settings, TextReader};

/// Reads a file, exactly once.
///
/// A job that is run again goes on where it stopped. The file may have grown by then. If it was replaced or cut
/// short, the job stops and says so.
pub struct FileSource<T> {
    location: Location,
    settings: Settings<T>,
}

impl<T> FileSource<T> {
    /// Reads the file at `path`. The path names the source in the job's plan and in dead letters.
    pub fn new(path: impl Into<PathBuf>, format: impl Into<Format<T>>) -> Self {
        Self { location: Location::new(path), settings: Settings::new(format.into()) }
    }

    /// The folder that a relative path starts from, in place of the current one. It is no part of the name.
    #[must_use]
    pub fn relative_to(mut self, folder: impl Into<PathBuf>) -> Self {
        self.location.folder = folder.into();
        self
    }

    /// The encoding of a file that has no byte-order mark. The default is UTF-8.
    #[must_use]
    pub fn encoding(mut self, encoding: Encoding) -> Self {
        self.settings.encoding = encoding;
        self
    }

    /// The size, in bytes and with its line end, past which a record is rejected. The default is 4 MiB.
    #[must_use]
    pub fn max_record_size(mut self, bytes: usize) -> Self {
        self.settings.max_record_size = bytes;
        self
    }
}

impl<T: Send + 'static> Source for FileSource<T> {
    type Item = T;
    type Position = Position;
    type Reader = FileReader<T>;

    fn name(&self) -> String {
        format!("file {}", self.location.name())
    }

    async fn splits(&self) -> Result<Vec<String>> {
        // A mistyped path is found here, before any sink has replaced the results of the last run.
        let location = self.location.clone();
        unblock(move || open_file(&location).map(|_| vec![location.name()])).await
    }

    async fn open(&self, split: Split<Position>) -> Result<FileReader<T>> {
        self.settings.check()?;
        let (location, settings) = (self.location.clone(), self.settings.clone());
        unblock(move || FileReader::open(&location, settings, &split)).await
    }

    async fn check(&self, split: Split<Position>) -> Result<()> {
        self.open(split).await.map(drop)
    }

    fn is_local(&self) -> bool {
        true
    }
}

/// The [`Reader`] of a [`FileSource`].
pub struct FileReader<T> {
    text: TextReader<T>,
    progress: Arc<AtomicU64>,
    size: u64,
}

impl<T> FileReader<T> {
    fn open(location: &Location, settings: Settings<T>, split: &Split<Position>) -> Result<Self> {
        let failed = |error| read_error(location, error);
        let file = TextFile::new(open_file(location)?, settings.encoding, split.extent != Extent::All)
            .map_err(failed)?;
        let settings = Settings { encoding: file.encoding, ..settings };
        let mut scanner = Scanner::new(&location.name(), settings, split.extent == Extent::CatchUp);
        let position = split.position.unwrap_or_default();
        let text = if position.offset == 0 {
            file.read_from(0).map_err(failed)?
        } else {
            let head =
                file.read_from(0).and_then(|mut text| take(&mut text, HEAD_SIZE + 1)).map_err(failed)?;
            let sample_size = position.last.size;
            let mut text =
                file.read_from(position.offset.saturating_sub(sample_size.into())).map_err(failed)?;
            if !position.follows(&head, &take(&mut text, sample_size.into()).map_err(failed)?) {
                return Err(Error::failed(format!(
                    "{} was replaced, edited or cut short since the job read it up to line {}; put the old file \
                     back, or start the job again with --reset",
                    location.name(),
                    position.lines
                )));
            }
            scanner.resume(&head, position)?;
            text
        };
        let TextFile { encoding, progress, size, .. } = file;
        let pump = Pump::start(move || Ok((text, encoding)))?;
        Ok(Self { text: TextReader::new(scanner, pump, false), progress, size })
    }
}

impl<T: Send + 'static> Reader<T, Position> for FileReader<T> {
    async fn read(&mut self, limit: usize) -> Result<Batch<T, Position>> {
        let mut batch = self.text.read(limit).await?;
        let read = self.progress.load(Ordering::Relaxed);
        batch.share = Some((read, self.size.max(read)));
        Ok(batch)
    }
}

fn open_file(location: &Location) -> Result<File> {
    let path = location.path();
    match other_than_file(&path) {
        Some(what) => Err(read_error(
            location,
            format_args!("it is {what}, not a file; name a file, or pipe the text into a `stdin` source"),
        )),
        None => File::open(path).map_err(|error| read_error(location, error)),
    }
}

fn read_error(location: &Location, cause: impl std::fmt::Display) -> Error {
    Error::failed(format!("cannot read {}: {cause}", location.path().display()))
}

/// The next `size` bytes, or all that are left.
fn take(text: &mut impl Read, size: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    text.take(size as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}
