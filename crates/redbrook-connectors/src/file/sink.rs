use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use redbrook_core::sink::{Delivery, Opening, Receipt, Sink};
use redbrook_core::{Cause, Encoder, Error, Guarantee, Json, Result};
use serde::Serialize;

use super::{Location, other_than_file};
use crate::format::CsvWriter;
use crate::output::{LineEncoder, unblock, write_error};

const OTHER_COLUMNS: &str =
    "its header has other columns than the job writes now; write to another file, or anew with --reset";

/// Writes a line for each record to a file, exactly once.
///
/// A job's first run replaces the file, and makes the folders above it. Later runs go on where the last one
/// stopped. Each commit fixes where its bytes go, so a delivery that is repeated after a crash changes nothing.
pub struct FileSink<T> {
    location: Location,
    encoder: LineEncoder<T>,
    /// What the file has before its first record.
    header: Bytes,
}

impl<T: 'static> FileSink<T> {
    /// Writes lines that `encoder` makes. The path names the sink in the job's plan.
    pub fn new(path: impl Into<PathBuf>, encoder: impl Encoder<T>) -> Self {
        Self { location: Location::new(path), encoder: LineEncoder::lines(encoder), header: Bytes::new() }
    }

    /// [`new`](Self::new), for a format in which a record can hold line breaks.
    pub fn multiline(path: impl Into<PathBuf>, encoder: impl Encoder<T>) -> Self {
        Self { location: Location::new(path), encoder: LineEncoder::rows(encoder), header: Bytes::new() }
    }

    /// Writes CSV with a header.
    pub fn csv(path: impl Into<PathBuf>, writer: CsvWriter) -> Self
    where
        T: Serialize,
    {
        let mut header = Vec::new();
        writer.header(&mut header);
        header.push(b'\n');
        Self { header: header.into(), ..Self::multiline(path, writer) }
    }

    /// Writes JSON Lines, through serde.
    pub fn json_lines(path: impl Into<PathBuf>) -> Self
    where
        T: Serialize,
    {
        Self::new(path, Json)
    }

    /// The folder that a relative path starts from, in place of the current one. It is no part of the name.
    #[must_use]
    pub fn relative_to(mut self, folder: impl Into<PathBuf>) -> Self {
        self.location.folder = folder.into();
        self
    }

    fn with_header(&self, size: u64) -> u64 {
        size.saturating_add(self.header.len() as u64)
    }

    /// Works on the file off the runtime's threads. The inner error is about what the file holds.
    async fn with_path(
        &self,
        work: impl FnOnce(&Path) -> io::Result<Result<(), String>> + Send + 'static,
    ) -> Result<()> {
        let path = self.location.path();
        unblock(move || {
            let name = path.display().to_string();
            work(&path)
                .map_err(|error| write_error(&name, &error))?
                .map_err(|cause| Error::failed(cause).at(name))
        })
        .await
    }
}

impl<T: Send + 'static> Sink for FileSink<T> {
    type Item = T;

    fn name(&self) -> String {
        format!("file {}", self.location.name())
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::ExactlyOnce
    }

    fn has_one_writer(&self) -> bool {
        true
    }

    fn is_local(&self) -> bool {
        true
    }

    fn encode(&self, record: &T, out: &mut Vec<u8>) -> Result<(), Cause> {
        self.encoder.encode(record, out)
    }

    async fn open(&self, opening: &Opening) -> Result<()> {
        let (header, is_first) = (self.header.clone(), opening.is_first);
        let (is_new, has_delivered) = (opening.committed == 0, opening.delivered > 0);
        let [delivered, committed] =
            [opening.delivered, opening.committed].map(|size| self.with_header(size));
        self.with_path(move |path| {
            if let Some(what) = other_than_file(path) {
                return Ok(Err(not_a_file(what)));
            }
            match size_of(path)? {
                size if is_new || (size == 0 && !has_delivered) => create(path, &header).map(Ok),
                size if size < delivered => Ok(Err(too_short(size, delivered))),
                _ if !starts_with(path, &header)? => Ok(Err(OTHER_COLUMNS.into())),
                size if size > committed && is_first => {
                    let file = File::options().write(true).open(path)?;
                    file.set_len(committed).and_then(|()| file.sync_all()).map(Ok)
                }
                size if size > committed => Ok(Err(format!(
                    "it has {size} bytes, but the job wrote only {committed}; take out what was added, or write it \
                     anew with --reset"
                ))),
                _ => Ok(Ok(())),
            }
        })
        .await
    }

    async fn check(&self, opening: &Opening) -> Result<()> {
        let (header, checksum) = (self.header.clone(), opening.checksum);
        let committed = if opening.committed == 0 { 0 } else { self.with_header(opening.committed) };
        self.with_path(move |path| {
            Ok(match (other_than_file(path), size_of(path)?, checksum) {
                (Some(what), ..) => Err(not_a_file(what)),
                _ if committed == 0 => Ok(()),
                (_, size, _) if size < committed => Err(too_short(size, committed)),
                _ if !starts_with(path, &header)? => Err(OTHER_COLUMNS.into()),
                (.., Some(checksum)) if checksum_of(path, header.len() as u64..committed)? != checksum => Err(
                    "it has been written anew since the savepoint, which would go on from the wrong rows; put back a \
                     copy from that time, or write to another file with --upgrade"
                        .into(),
                ),
                _ => Ok(()),
            })
        })
        .await
    }

    async fn deliver(&self, delivery: &Delivery) -> Result<Receipt> {
        let (offset, bytes) = (self.with_header(delivery.offset), delivery.records.bytes().clone());
        // The file is opened anew each time: a handle would go on writing to one that was removed.
        self.with_path(move |path| {
            let size = size_of(path)?;
            if size < offset {
                return Ok(Err(too_short(size, offset)));
            }
            let mut file = File::options().write(true).open(path)?;
            file.seek(SeekFrom::Start(offset))?;
            file.write_all(&bytes)?;
            file.sync_data().map(Ok)
        })
        .await?;
        Ok(Receipt::Taken)
    }
}

/// A file that does not exist has no bytes.
fn size_of(path: &Path) -> io::Result<u64> {
    match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(0),
        metadata => Ok(metadata?.len()),
    }
}

fn starts_with(path: &Path, header: &[u8]) -> io::Result<bool> {
    Ok(checksum_of(path, 0..header.len() as u64)? == crc32fast::hash(header))
}

/// The CRC-32 of some of a file's bytes.
fn checksum_of(path: &Path, bytes: Range<u64>) -> io::Result<u32> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(bytes.start))?;
    let (mut start, mut checksum) =
        (BufReader::new(file.take(bytes.end - bytes.start)), crc32fast::Hasher::new());
    while let block @ [_, ..] = start.fill_buf()? {
        checksum.update(block);
        let length = block.len();
        start.consume(length);
    }
    Ok(checksum.finalize())
}

/// Makes a file with only a header, which outlasts a power cut, as do the folders that lead to it.
fn create(path: &Path, header: &[u8]) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let folders: Vec<&Path> = path.ancestors().skip(1).collect();
    let missing = folders.iter().take_while(|folder| !folder.exists()).count();
    folders.first().map_or(Ok(()), fs::create_dir_all)?;
    let mut file = File::create(&path)?;
    file.write_all(header).and_then(|()| file.sync_all())?;
    if cfg!(unix) {
        folders.iter().take(missing + 1).try_for_each(|folder| File::open(folder)?.sync_all())?;
    }
    Ok(())
}

fn not_a_file(what: &str) -> String {
    format!("it is {what}, not a file; name a file, or use a `stdout` sink")
}

fn too_short(size: u64, written: u64) -> String {
    format!(
        "it has {size} bytes, but the job wrote {written}, so it was removed or cut short; put it back, or write \
         it anew with --reset"
    )
}
