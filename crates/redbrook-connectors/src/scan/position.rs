use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

pub(crate) const SAMPLE_SIZE: usize = 1024;

/// A place between two records of a text, with enough about what came before to tell another text from it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// In bytes of the text as UTF-8, after any byte-order mark.
    pub(crate) offset: u64,
    /// How many lines lie before it.
    pub(crate) lines: u64,
    /// The start of the text.
    pub(crate) first: Sample,
    /// What lies just before the offset.
    last: Sample,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Sample {
    pub(crate) size: u16,
    pub(crate) hash: u64,
}

impl Sample {
    pub(crate) fn of(bytes: &[u8]) -> Self {
        Self { size: bytes.len() as u16, hash: xxh3_64(bytes) }
    }
}

#[cfg(feature = "file")]
impl Position {
    pub(crate) fn with_lines(self, lines: u64) -> Self {
        Self { lines, ..self }
    }

    /// Whether it was reached in a text that starts with `head`.
    pub(crate) fn is_in_text_with(&self, head: &[u8]) -> bool {
        self.offset == 0 || head.get(..self.first.size.into()).map(Sample::of) == Some(self.first)
    }
}

/// A position on the move, with the text that its samples are of. They are as long after one line as after a block.
#[derive(Default)]
pub(crate) struct Tracker {
    pub(crate) position: Position,
    first: Vec<u8>,
    last: Vec<u8>,
}

impl Tracker {
    /// At `offset` in a text that starts with `head`, and has `last` just before that.
    #[cfg(feature = "file")]
    pub(crate) fn new(offset: u64, lines: u64, head: &[u8], last: Vec<u8>) -> Self {
        let first = head[..head.len().min(last.len())].to_vec();
        Self {
            position: Position { offset, lines, first: Sample::of(&first), last: Sample::of(&last) },
            first,
            last,
        }
    }

    /// Whether the text just before it is what lay just before `position`.
    #[cfg(feature = "file")]
    pub(crate) fn follows_same_text_as(&self, position: &Position) -> bool {
        let start = self.last.len().checked_sub(position.last.size.into());
        position.offset == 0 || start.is_some_and(|start| Sample::of(&self.last[start..]) == position.last)
    }

    /// Moves past `text`, which ends `lines` lines.
    pub(crate) fn advance(&mut self, text: &[u8], lines: u64) {
        self.position.lines += lines;
        if text.is_empty() {
            return;
        }
        if self.first.len() < SAMPLE_SIZE {
            self.first.extend(text.iter().take(SAMPLE_SIZE - self.first.len()));
            self.position.first = Sample::of(&self.first);
        }
        let end = &text[text.len().saturating_sub(SAMPLE_SIZE)..];
        self.last.drain(..(self.last.len() + end.len()).saturating_sub(SAMPLE_SIZE));
        self.last.extend_from_slice(end);
        self.position.last = Sample::of(&self.last);
        self.position.offset += text.len() as u64;
    }
}
