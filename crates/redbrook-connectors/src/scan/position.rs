use std::time::SystemTime;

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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) trail: Option<Trail>,
}

/// Which of a followed log's files a position lies in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Trail {
    pub(crate) inode: u64,
    pub(crate) modified: SystemTime,
    /// Whether the file is read to its end, and will not grow.
    pub(crate) is_finished: bool,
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

#[cfg(feature = "file")]
impl Position {
    /// Before the first of a log's files that was written after `modified`.
    pub(crate) fn after_files_until(modified: SystemTime) -> Self {
        Self { trail: Some(Trail { inode: 0, modified, is_finished: true }), ..Self::default() }
    }

    pub(crate) fn is_between_files(&self) -> bool {
        self.offset == 0 || self.trail.is_some_and(|trail| trail.is_finished)
    }

    /// Whether it was reached in a text that starts with `head`.
    pub(crate) fn is_in_text_with(&self, head: &[u8]) -> bool {
        head.get(..self.first.size.into()).map(Sample::of) == Some(self.first)
    }

    /// Whether `last` is what lay just before it.
    pub(crate) fn follows(&self, last: &[u8]) -> bool {
        Sample::of(last) == self.last
    }
}

impl Position {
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
