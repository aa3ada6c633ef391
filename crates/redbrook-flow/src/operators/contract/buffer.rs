//! Encoded records on their way into a commit. A buffer that grows by doubling copies as much as it ends up holding,
//! into pages that the system must first clear, so this allocates once where it can.

use redbrook_core::sink::Records;

/// The most that is set aside on a guess.
const LARGEST_GUESS: usize = 1 << 20;

/// Records being encoded end to end.
#[derive(Default)]
pub(crate) struct Buffer {
    bytes: Vec<u8>,
    lengths: Vec<usize>,
    /// About how many there will be. Each is taken to be as long as the first.
    expected: usize,
}

impl Buffer {
    pub(crate) fn expecting(records: usize) -> Self {
        Self { expected: records, ..Self::default() }
    }

    /// Adds what `encode` appends, or nothing if it fails.
    #[inline]
    pub(crate) fn push<E>(&mut self, encode: impl FnOnce(&mut Vec<u8>) -> Result<(), E>) -> Result<(), E> {
        let start = self.bytes.len();
        encode(&mut self.bytes).inspect_err(|_| self.bytes.truncate(start))?;
        if self.lengths.is_empty() {
            let records = self.expected + self.expected / 8;
            self.bytes.reserve(self.bytes.len().saturating_mul(records).min(LARGEST_GUESS));
            self.lengths.reserve(records);
        }
        self.lengths.push(self.bytes.len() - start);
        Ok(())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.lengths.is_empty()
    }

    /// It then expects as many again.
    pub(crate) fn take(&mut self) -> Records {
        let Self { bytes, lengths, .. } = std::mem::replace(self, Self::expecting(self.lengths.len()));
        Records::new(bytes.into(), lengths)
    }
}

/// Runs of records for one destination.
#[derive(Default)]
pub(crate) struct SinkBuffer {
    runs: Vec<Records>,
    size: (usize, usize),
    /// Whether it has as many records as the sink wants in one delivery.
    pub(super) is_full: bool,
}

impl SinkBuffer {
    pub(crate) fn add(&mut self, run: Records, max_records: usize) {
        self.size = (self.size.0 + run.bytes().len(), self.size.1 + run.len());
        self.is_full = self.size.1 >= max_records;
        self.runs.push(run);
    }

    /// Its bytes and its records.
    pub(super) fn size(&self) -> (usize, usize) {
        self.size
    }

    pub(crate) fn into_runs(self) -> Vec<Records> {
        self.runs
    }
}
