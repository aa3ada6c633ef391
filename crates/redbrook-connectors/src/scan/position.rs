use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

const SAMPLE_SIZE: usize = 1024;

/// A place between two records of a text, with enough about what came before to tell another text from it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// In bytes of the text as UTF-8, after any byte-order mark.
    pub(crate) offset: u64,
    /// How many lines lie before it.
    pub(crate) lines: u64,
    /// The start of the text.
    first: Sample,
    /// What lies just before the offset.
    pub(crate) last: Sample,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Sample {
    pub(crate) size: u16,
    hash: u64,
}

impl Sample {
    fn of(bytes: &[u8]) -> Self {
        Self { size: bytes.len() as u16, hash: xxh3_64(bytes) }
    }
}

impl Position {
    /// Whether it was reached in a text that starts with `head` and has `last` just before the offset.
    #[cfg(feature = "file")]
    pub(crate) fn follows(&self, head: &[u8], last: &[u8]) -> bool {
        head.get(..self.first.size.into()).map(Sample::of) == Some(self.first)
            && Sample::of(last) == self.last
    }

    /// Moves past `text`, which ends `lines` lines.
    pub(super) fn advance(&mut self, text: &[u8], lines: u64) {
        self.lines += lines;
        if text.is_empty() {
            return;
        }
        if self.offset == 0 {
            self.first = Sample::of(&text[..text.len().min(SAMPLE_SIZE)]);
        }
        self.last = Sample::of(&text[text.len().saturating_sub(SAMPLE_SIZE)..]);
        self.offset += text.len() as u64;
    }
}
