//! One reading of one file, from a position to its end.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use redbrook_core::Result;
use redbrook_core::source::Batch;

use super::text::{Text, TextFile};
use crate::scan::{Position, Pump, Scanner, Settings, Tail, TextReader};

pub(super) struct Pass<T> {
    text: TextReader<T>,
    progress: Arc<AtomicU64>,
    size: u64,
}

/// Where a pass starts.
pub(super) enum From {
    Start(Text),
    /// With what [`TextFile::resume`] gave.
    Position(Position, Vec<u8>, Text),
}

impl<T> Pass<T> {
    pub(super) fn start(
        name: &str,
        file: &TextFile,
        from: From,
        settings: &Settings<T>,
        tail: Tail,
    ) -> Result<Self> {
        let encoding = file.encoding;
        let mut scanner = Scanner::new(name, Settings { encoding, ..settings.clone() }, tail);
        let text = match from {
            From::Start(text) => text,
            From::Position(position, head, text) => scanner.resume(&head, position).map(|()| text)?,
        };
        let pump = Pump::start(move || Ok((text, encoding)))?;
        Ok(Self {
            text: TextReader::new(scanner, pump, false),
            progress: Arc::clone(&file.progress),
            size: file.size,
        })
    }

    pub(super) async fn read(&mut self, limit: usize) -> Result<Batch<T, Position>> {
        let mut batch = self.text.read(limit).await?;
        let read = self.progress.load(Ordering::Relaxed);
        batch.share = Some((read, self.size.max(read)));
        Ok(batch)
    }
}
