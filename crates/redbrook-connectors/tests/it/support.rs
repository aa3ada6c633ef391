use std::fs;
use std::io::Write;
use std::path::PathBuf;

use redbrook_connectors::file::{FilePosition, FileSource};
use redbrook_connectors::format::{self, Csv, CsvDecoder, Format, Header, Row};
use redbrook_core::source::{Extent, Flow, Reader, Source, Split};
use redbrook_core::{Cause, JobId, Origin, Result, Text};
use tempfile::TempDir;

pub(crate) fn job() -> JobId {
    JobId { name: "test".into(), generation: 1 }
}

/// A file named `in`, in a folder of its own.
pub(crate) struct Input(TempDir);

impl Input {
    pub(crate) fn new(bytes: impl AsRef<[u8]>) -> Self {
        let input = Self(TempDir::new().unwrap());
        input.replace(bytes);
        input
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.0.path().join("in")
    }

    pub(crate) fn replace(&self, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(), bytes).unwrap();
    }

    pub(crate) fn append(&self, bytes: impl AsRef<[u8]>) {
        fs::File::options().append(true).open(self.path()).unwrap().write_all(bytes.as_ref()).unwrap();
    }

    pub(crate) fn source<T>(&self, format: impl Into<Format<T>>) -> FileSource<T> {
        FileSource::new("in", format).relative_to(self.0.path())
    }

    pub(crate) fn lines(&self) -> FileSource<String> {
        self.source(format::lines(Text))
    }
}

/// All that one or more readers gave.
#[derive(Debug, PartialEq)]
pub(crate) struct Outcome<T> {
    pub(crate) records: Vec<T>,
    pub(crate) origins: Vec<Origin>,
    pub(crate) rejected: Vec<(Origin, String)>,
}

impl<T> Outcome<T> {
    pub(crate) fn places(&self) -> Vec<&str> {
        self.origins.iter().map(|origin| origin.place.as_str()).collect()
    }

    #[track_caller]
    pub(crate) fn assert_rejected(&self, expected: &[(&str, &str)]) {
        assert_eq!(self.rejected.len(), expected.len(), "{:?}", self.rejected);
        for ((origin, cause), (place, words)) in self.rejected.iter().zip(expected) {
            assert_eq!(origin.place, *place);
            assert!(cause.contains(words), "{cause:?} does not say {words:?}");
        }
    }
}

/// Reads a file over several runs, as a job that is stopped and started would.
pub(crate) struct Runs<T> {
    pub(crate) outcome: Outcome<T>,
    position: Option<FilePosition>,
}

impl<T: Send + 'static> Runs<T> {
    pub(crate) fn new() -> Self {
        Self {
            outcome: Outcome { records: Vec::new(), origins: Vec::new(), rejected: Vec::new() },
            position: None,
        }
    }

    /// Reads a batch for each of `limits` with a new reader, and says whether that reached the end.
    pub(crate) async fn run(
        &mut self,
        source: &FileSource<T>,
        extent: Extent,
        limits: impl IntoIterator<Item = usize>,
    ) -> Result<bool> {
        let mut reader = source.open(Split::new(job(), "in", self.position.clone(), extent)).await?;
        for limit in limits {
            let batch = reader.read(limit).await?;
            assert!(batch.records.len() + batch.unreadable.len() <= limit);
            assert_ne!(batch.flow, Flow::CaughtUp, "a file never waits for input");
            let origins = (0..batch.records.len()).map(|index| batch.origins.as_ref().unwrap().origin(index));
            self.outcome.origins.extend(origins);
            self.outcome.records.extend(batch.records);
            self.outcome
                .rejected
                .extend(batch.unreadable.into_iter().map(|(at, cause)| (at, cause.to_string())));
            self.position =
                Some(serde_json::from_value(serde_json::to_value(batch.position).unwrap()).unwrap());
            if batch.flow == Flow::Ended {
                let (read, size) = batch.share.unwrap();
                assert_eq!(read, size);
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(crate) async fn finish(&mut self, source: &FileSource<T>, extent: Extent) -> Result<()> {
        self.run(source, extent, std::iter::repeat(4096)).await.map(drop)
    }
}

pub(crate) async fn try_read<T: Send + 'static>(source: FileSource<T>) -> Result<Outcome<T>> {
    let mut runs = Runs::new();
    runs.finish(&source, Extent::All).await?;
    Ok(runs.outcome)
}

pub(crate) async fn read<T: Send + 'static>(source: FileSource<T>) -> Outcome<T> {
    try_read(source).await.unwrap()
}

/// Reads rows as `name=cell` pairs, leaving out the nulls.
pub(crate) fn pairs(columns: &'static [&'static str]) -> Csv<String> {
    format::csv_with(Pairs(columns))
}

struct Pairs(&'static [&'static str]);

impl CsvDecoder<String> for Pairs {
    type Layout = Header;

    fn columns(&self) -> Vec<String> {
        self.0.iter().map(|&column| column.to_owned()).collect()
    }

    fn layout(&self, header: &Header) -> Result<Header, Cause> {
        Ok(header.clone())
    }

    fn decode(&self, header: &Header, row: &Row<'_>) -> Result<String, Cause> {
        let names = header.names().iter().enumerate();
        let pairs: Vec<_> =
            names.filter_map(|(index, name)| Some(format!("{name}={}", row.get(index)?))).collect();
        Ok(pairs.join(" "))
    }
}

pub(crate) fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[track_caller]
pub(crate) fn assert_says(error: impl ToString, words: &[&str]) {
    let message = error.to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} does not say all of {words:?}");
    assert!(!message.contains('\n'), "{message:?} is not one line");
}
