use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use redbrook_core::sink::{Delivery, Opening, Receipt, Sink};
use redbrook_core::store::Token;
use redbrook_core::{Cause, Encoder, Error, Guarantee, Json, Result};
use serde::Serialize;

use super::staging::Target;
use super::writer::{Expected, Failure, FormatTest, Writer, size_of};
use super::{Location, other_than_file};
use crate::format::CsvWriter;
use crate::output::{LineEncoder, unblock, write_error};

/// Writes a line for each record to a file, exactly once.
///
/// A job's first run makes the file and the folders above it, and later runs go on where the last one stopped. Each
/// commit fixes where its bytes go, so a delivery that is repeated after a crash changes nothing.
///
/// A file that is already there is replaced once the job has a result. On a store that lasts, that takes a reset or
/// [`overwrite`](Self::overwrite).
pub struct FileSink<T> {
    location: Location,
    encoder: LineEncoder<T>,
    /// What the file has before its first record.
    header: Bytes,
    format_test: Option<FormatTest>,
    overwrites: bool,
    /// `None` until it is opened.
    writer: Mutex<Option<Writer>>,
}

impl<T: 'static> FileSink<T> {
    /// Writes lines that `encoder` makes. The path names the sink in the job's plan.
    pub fn new(path: impl Into<PathBuf>, encoder: impl Encoder<T>) -> Self {
        Self::with(path, LineEncoder::lines(encoder))
    }

    /// [`new`](Self::new), for a format in which a record can hold line breaks.
    pub fn multiline(path: impl Into<PathBuf>, encoder: impl Encoder<T>) -> Self {
        Self::with(path, LineEncoder::rows(encoder))
    }

    fn with(path: impl Into<PathBuf>, encoder: LineEncoder<T>) -> Self {
        let location = Location::new(path);
        Self {
            location,
            encoder,
            header: Bytes::new(),
            format_test: None,
            overwrites: false,
            writer: Mutex::default(),
        }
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

    /// Lets the job replace a file that it did not write.
    #[must_use]
    pub fn overwrite(self) -> Self {
        Self { overwrites: true, ..self }
    }

    /// Adds only to a file whose first bytes pass `test`. For formats that have no fixed header to be known by.
    #[doc(hidden)]
    #[must_use]
    pub fn adding_to(self, test: impl Fn(&[u8]) -> bool + Send + Sync + 'static) -> Self {
        Self { format_test: Some(Arc::new(test)), ..self }
    }

    fn expected(&self, opening: &Opening) -> Result<Expected> {
        if let Some(format) = binary_format(&self.location.written) {
            let cause = format!(
                "its name promises {format}, and the sink writes lines of text; give it another ending"
            );
            return Err(Error::invalid(cause).at(self.location.name()));
        }
        let mut opening = opening.clone();
        opening.may_replace |= self.overwrites;
        Ok(Expected { header: self.header.clone(), format_test: self.format_test.clone(), opening })
    }

    fn held(&self) -> Result<Writer> {
        let writer = self.writer.lock().unwrap_or_else(PoisonError::into_inner).clone();
        writer.ok_or_else(|| Error::failed("the sink has not been opened").at(self.location.name()))
    }

    fn hold(&self, writer: Writer) {
        *self.writer.lock().unwrap_or_else(PoisonError::into_inner) = Some(writer);
    }

    /// Works on the file off the runtime's threads.
    async fn with_target<R: Send + 'static>(
        &self,
        work: impl FnOnce(&Target) -> Result<R, Failure> + Send + 'static,
    ) -> Result<R> {
        let path = self.location.path();
        unblock(move || {
            let name = path.display().to_string();
            if let Some(what) = other_than_file(&path) {
                let cause = format!("it is {what}, not a file; name a file, or use a `stdout` sink");
                return Err(Error::failed(cause).at(name));
            }
            Target::of(&path).map_err(Failure::Io).and_then(|target| work(&target)).map_err(|failure| {
                match failure {
                    Failure::Io(error) => write_error(&name, &error),
                    Failure::Content(cause) => Error::failed(cause).at(name),
                }
            })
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

    fn max_delivery_records(&self) -> usize {
        usize::MAX
    }

    fn encode(&self, record: &T, out: &mut Vec<u8>) -> Result<(), Cause> {
        self.encoder.encode(record, out)
    }

    fn may_stage(&self) -> bool {
        true
    }

    async fn is_empty(&self) -> Result<bool> {
        self.with_target(|target| Ok(size_of(&target.path)? == 0)).await
    }

    async fn open(&self, opening: &Opening) -> Result<()> {
        let expected = self.expected(opening)?;
        let writer = self.with_target(move |target| Writer::open(target, &expected)).await?;
        self.hold(writer);
        Ok(())
    }

    async fn stage(&self, opening: &Opening, owner: Token) -> Result<Option<String>> {
        let (expected, mut writer) = (self.expected(opening)?, self.held()?);
        let writer =
            self.with_target(move |target| writer.stage(target, &expected, owner).map(|()| writer)).await?;
        let staged = writer.staged.clone();
        self.hold(writer);
        Ok(staged)
    }

    async fn check(&self, opening: &Opening) -> Result<()> {
        let expected = self.expected(opening)?;
        self.with_target(move |target| match expected.opening.committed {
            0 => expected.check_replaceable(&target.path),
            _ => expected.check_start(&target.path),
        })
        .await
    }

    async fn deliver(&self, delivery: &Delivery) -> Result<Receipt> {
        let (offset, bytes) = match (delivery.offset, delivery.records.bytes()) {
            (0, bytes) => (0, [&self.header[..], bytes].concat().into()),
            (offset, bytes) => (offset + self.header.len() as u64, bytes.clone()),
        };
        let mut writer = self.held()?;
        self.hold(
            self.with_target(move |target| writer.write(target, offset, &bytes).map(|()| writer)).await?,
        );
        Ok(Receipt::Taken)
    }
}

/// What the ending of `path` names, if that is a format that is not lines of text.
#[doc(hidden)]
pub fn binary_format(path: &Path) -> Option<&'static str> {
    Some(match path.extension()?.to_str()?.to_lowercase().as_str() {
        "gz" | "gzip" | "tgz" | "bz2" | "xz" | "lzma" | "zst" | "zstd" | "lz4" | "br" | "sz" | "snappy"
        | "z" => "a compressed file",
        "zip" | "tar" | "7z" | "rar" => "an archive",
        "xlsx" | "xlsm" | "xlsb" | "xls" | "ods" | "numbers" => "a workbook",
        "pdf" | "doc" | "docx" | "odt" => "a document",
        "db" | "sqlite" | "sqlite3" | "duckdb" | "mdb" | "accdb" | "dbf" => "a database",
        "parquet" | "pq" | "orc" | "avro" | "arrow" | "arrows" | "feather" | "ipc" | "msgpack" | "cbor"
        | "bson" | "pb" | "pkl" | "pickle" | "h5" | "hdf5" | "npy" | "npz" | "rds" | "sav" | "dta" => {
            "a binary format"
        }
        _ => return None,
    })
}
