use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use redbrook_core::sink::{Delivery, Opening, Receipt, Sink};
use redbrook_core::{Cause, Encoder, Error, Guarantee, Json, Result};
use serde::Serialize;

use super::{Location, other_than_file};
use crate::output::{encode_line, unblock, write_error};

/// Writes a line for each record to a file, exactly once.
///
/// A job's first run replaces the file, and makes the folders above it. Later runs go on where the last one
/// stopped. Each commit fixes where its bytes go, so a delivery that is repeated after a crash changes nothing.
pub struct FileSink<T> {
    location: Location,
    encoder: Box<dyn Encoder<T>>,
}

impl<T: 'static> FileSink<T> {
    /// Writes lines that `encoder` makes. The path names the sink in the job's plan.
    pub fn new(path: impl Into<PathBuf>, encoder: impl Encoder<T>) -> Self {
        Self { location: Location::new(path), encoder: Box::new(encoder) }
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
        encode_line(&*self.encoder, record, out)
    }

    async fn open(&self, opening: &Opening) -> Result<()> {
        let Opening { delivered, committed, is_first, .. } = *opening;
        self.with_path(move |path| {
            if let Some(what) = other_than_file(path) {
                return Ok(Err(not_a_file(what)));
            }
            match size_of(path)? {
                size if committed == 0 || (size == 0 && delivered == 0) => create(path).map(Ok),
                size if size < delivered => Ok(Err(too_short(size, delivered))),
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
        let Opening { committed, checksum, .. } = *opening;
        self.with_path(move |path| {
            Ok(match (other_than_file(path), size_of(path)?, checksum) {
                (Some(what), ..) => Err(not_a_file(what)),
                (_, size, _) if size < committed => Err(too_short(size, committed)),
                (.., Some(checksum)) if checksum_of(path, committed)? != checksum => Err(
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
        let (offset, bytes) = (delivery.offset, delivery.records.bytes().clone());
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

/// The CRC-32 of a file's first `size` bytes.
fn checksum_of(path: &Path, size: u64) -> io::Result<u32> {
    let (mut start, mut checksum) = (BufReader::new(File::open(path)?.take(size)), crc32fast::Hasher::new());
    while let block @ [_, ..] = start.fill_buf()? {
        checksum.update(block);
        let length = block.len();
        start.consume(length);
    }
    Ok(checksum.finalize())
}

/// Makes an empty file that outlasts a power cut, as do the folders that lead to it.
fn create(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let folders: Vec<&Path> = path.ancestors().skip(1).collect();
    let missing = folders.iter().take_while(|folder| !folder.exists()).count();
    folders.first().map_or(Ok(()), fs::create_dir_all)?;
    File::create(&path)?.sync_all()?;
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
