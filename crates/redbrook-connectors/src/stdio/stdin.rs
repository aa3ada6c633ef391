use std::io::{self, BufReader};

use redbrook_core::source::{Batch, Reader, Source, Split};
use redbrook_core::{Guarantee, Result};

use crate::format::{Encoding, Format};
use crate::scan::{Position, Pump, Scanner, Settings, Tail, TextReader};

const NAME: &str = "stdin";

/// Reads standard input until it is closed, and passes each record on as soon as its line is complete.
///
/// It is at most once: what was read and not yet committed cannot be read again.
pub struct StdinSource<T>(Settings<T>);

impl<T> StdinSource<T> {
    /// Reads records of the given format.
    pub fn new(format: impl Into<Format<T>>) -> Self {
        Self(Settings::new(format.into()))
    }

    /// The encoding of input that has no byte-order mark. The default is UTF-8.
    #[must_use]
    pub fn encoding(self, encoding: Encoding) -> Self {
        Self(Settings { encoding, ..self.0 })
    }

    /// The size, in bytes and with its line end, past which a record is rejected. The default is 4 MiB.
    #[must_use]
    pub fn max_record_size(self, bytes: usize) -> Self {
        Self(Settings { max_record_size: bytes, ..self.0 })
    }
}

impl<T: Send + 'static> Source for StdinSource<T> {
    type Item = T;
    type Position = Position;
    type Reader = StdinReader<T>;

    fn name(&self) -> String {
        NAME.into()
    }

    /// Each run has an input of its own, so the last run's position does not count.
    async fn open(&self, _: Split<Position>) -> Result<StdinReader<T>> {
        self.0.check()?;
        let declared = self.0.encoding;
        let pump = Pump::start(move || {
            let mut input = BufReader::new(io::stdin());
            let encoding = declared.or_marked(&mut input)?;
            encoding.skip_hole(&mut input)?;
            Ok((encoding.decode(input), encoding))
        })?;
        Ok(StdinReader(TextReader::new(Scanner::new(NAME, self.0.clone(), Tail::Whole), pump, true)))
    }

    fn record_size_limit(&self) -> usize {
        self.0.max_record_size
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::AtMostOnce
    }

    fn is_local(&self) -> bool {
        true
    }
}

/// The [`Reader`] of a [`StdinSource`].
pub struct StdinReader<T>(TextReader<T>);

impl<T: Send + 'static> Reader<T, Position> for StdinReader<T> {
    async fn read(&mut self, limit: usize) -> Result<Batch<T, Position>> {
        self.0.read(limit).await
    }
}
