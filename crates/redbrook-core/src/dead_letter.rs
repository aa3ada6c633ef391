use std::fmt;

use base64::Engine;
use serde::{Deserialize, Serialize};

use crate::Timestamp;

/// Where a record came from, and what it looked like there.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    /// Such as `in.jsonl:12`, or a stream's key and an entry's id.
    pub place: String,
    /// The record as it was read.
    pub raw: Vec<u8>,
}

impl Origin {
    /// With at most `bytes` of the record. Text is cut between two characters, so that it stays text.
    #[must_use]
    pub fn cut_to(mut self, bytes: usize) -> Self {
        if self.raw.len() > bytes {
            let half_a_character =
                str::from_utf8(&self.raw[..bytes]).err().filter(|it| it.error_len().is_none());
            self.raw = self.raw[..half_a_character.map_or(bytes, |it| it.valid_up_to())].to_vec();
        }
        self
    }
}

/// Why a record left the job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reason {
    /// It could not be read, evaluated or written.
    Rejected,
    /// It came after its window had closed.
    Late,
}

/// A record that a job could not use, with the cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DeadLetter {
    /// Rejected or late.
    pub reason: Reason,
    /// What was wrong with it.
    pub cause: String,
    /// Where it came from.
    pub place: String,
    /// The id of the step that gave it up.
    pub step: String,
    /// The record: as it was read or, after a shuffle, as JSON.
    pub record: String,
    /// The exact bytes, where they are not UTF-8 and `record` only comes close.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub record_base64: Option<String>,
    /// When it was given up, by the worker's clock.
    pub at: Timestamp,
    /// Whether the job can take it in again: it is kept as its source gave it, and nothing of it went further.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub replayable: bool,
    /// Whether `record` is only the start of a record that was too large to keep. It is then never replayable.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
}

impl DeadLetter {
    /// The dead letter of the record from `origin`.
    pub fn new(reason: Reason, cause: impl fmt::Display, origin: Origin, step: &str, at: Timestamp) -> Self {
        let (record, record_base64) = match String::from_utf8(origin.raw) {
            Ok(text) => (text, None),
            Err(error) => {
                let exact = base64::engine::general_purpose::STANDARD.encode(error.as_bytes());
                (String::from_utf8_lossy(error.as_bytes()).into_owned(), Some(exact))
            }
        };
        Self {
            reason,
            cause: cause.to_string(),
            place: origin.place,
            step: step.to_owned(),
            record,
            record_base64,
            at,
            replayable: false,
            truncated: false,
        }
    }

    /// Where the record came from, and its exact bytes.
    pub fn origin(&self) -> Origin {
        let decode = |text: &String| base64::engine::general_purpose::STANDARD.decode(text).ok();
        let exact = self.record_base64.as_ref().and_then(decode);
        Origin { place: self.place.clone(), raw: exact.unwrap_or_else(|| self.record.clone().into()) }
    }
}

impl fmt::Display for DeadLetter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reason = match self.reason {
            Reason::Rejected => "rejected",
            Reason::Late => "late",
        };
        write!(f, "{}: {reason}: {}", self.place, self.cause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_cut_between_characters_and_other_bytes_anywhere() {
        let cut = |raw: &[u8], bytes| Origin { place: String::new(), raw: raw.into() }.cut_to(bytes).raw;
        assert_eq!(cut("a€b".as_bytes(), 3), b"a");
        assert_eq!(cut("a€b".as_bytes(), 4), "a€".as_bytes());
        assert_eq!(cut(b"\xff\xfe\xfd", 2), b"\xff\xfe");
        assert_eq!(cut(b"ab", 2), b"ab");
    }
}
