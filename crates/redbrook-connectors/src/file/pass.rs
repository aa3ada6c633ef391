//! One reading of one file, from a position to its end.

use std::sync::Arc;

use redbrook_core::Result;
use redbrook_core::source::Batch;

use super::Location;
use super::snapshot::Snapshot;
use super::text::TextFile;
use crate::scan::{Position, Pump, Scanner, Settings, Tail, TextReader};

pub(super) struct Pass<T> {
    text: TextReader<T>,
    bytes: Arc<Snapshot>,
}

impl<T> Pass<T> {
    /// `None` if `from` was not reached in this file's text.
    pub(super) fn start(
        location: &Location,
        file: &TextFile,
        from: &Position,
        settings: &Settings<T>,
        tail: Tail,
        is_one_of_many: bool,
    ) -> Result<Option<Self>> {
        let (encoding, failed) = (file.encoding, |error| location.read_error(error));
        let mut scanner = Scanner::new(&location.name(), Settings { encoding, ..settings.clone() }, tail);
        let head = (from.offset > 0).then(|| file.head()).transpose().map_err(failed)?;
        let Some((tracker, text)) = file.resume(from).map_err(failed)? else { return Ok(None) };
        if let Some(head) = head {
            scanner.resume(&head, tracker)?;
        }
        let pump = match is_one_of_many {
            true => Pump::frugal(text, encoding, file.size_after(from.offset).unwrap_or(u64::MAX))?,
            false => Pump::start(move || Ok((text, encoding)))?,
        };
        Ok(Some(Self { text: TextReader::new(scanner, pump, false), bytes: file.bytes.clone() }))
    }

    pub(super) async fn read(&mut self, limit: usize) -> Result<Batch<T, Position>> {
        let mut batch = self.text.read(limit).await?;
        let read = self.bytes.progress();
        batch.share = Some((read, self.bytes.size.max(read)));
        Ok(batch)
    }
}
