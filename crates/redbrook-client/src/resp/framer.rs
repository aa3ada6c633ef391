use super::token::{Stop, element};
use crate::{Error, ErrorKind, Result};

/// The shortest element, `_\r\n`.
const MIN_ELEMENT_BYTES: usize = 3;

/// Finds where each reply ends as its bytes arrive. It resumes where it stopped, so the work is linear.
pub(crate) struct Framer {
    max_reply_bytes: usize,
    /// The limit on the reply at hand, which may be lower.
    limit: usize,
    /// Where the first unfinished element starts.
    offset: usize,
    /// How many values the reply still lacks.
    missing: usize,
    /// How far the unfinished element is known to have no line end.
    searched: Option<usize>,
    /// How long the reply is known to be, at least.
    known_length: usize,
}

impl Framer {
    pub(crate) fn new(max_reply_bytes: usize) -> Self {
        Self {
            max_reply_bytes,
            limit: max_reply_bytes,
            offset: 0,
            missing: 1,
            searched: None,
            known_length: 0,
        }
    }

    pub(crate) fn known_length(&self) -> usize {
        self.known_length
    }

    pub(crate) fn limit_next_reply(&mut self, bytes: usize) {
        self.limit = bytes.min(self.max_reply_bytes);
    }

    /// The length of the reply at the start of `buffer`, once it is whole. The caller then removes it;
    /// until then, it only appends.
    pub(crate) fn advance(&mut self, buffer: &[u8]) -> Result<Option<usize>> {
        if self.searched.take().is_some_and(|from| memchr::memchr(b'\n', &buffer[from..]).is_none()) {
            return self.await_line_end(buffer);
        }
        let mut rest = &buffer[self.offset..];
        while self.missing > 0 {
            match element(rest) {
                Ok((element, after)) => {
                    self.missing = (self.missing - 1).saturating_add(element.children());
                    rest = after;
                }
                Err(stop) => {
                    self.offset = buffer.len() - rest.len();
                    return self.stopped(stop, buffer);
                }
            }
        }
        let length = buffer.len() - rest.len();
        self.check_size(length)?;
        *self = Self::new(self.max_reply_bytes);
        Ok(Some(length))
    }

    fn stopped(&mut self, stop: Stop, buffer: &[u8]) -> Result<Option<usize>> {
        self.check_size(self.offset.saturating_add(self.missing.saturating_mul(MIN_ELEMENT_BYTES)))?;
        match stop {
            Stop::OpenLine if self.offset == buffer.len() => Ok(None),
            Stop::OpenLine => self.await_line_end(buffer),
            Stop::Needs(bytes) => {
                self.check_size(self.offset.saturating_add(bytes))?;
                self.known_length = self.offset.saturating_add(bytes);
                Ok(None)
            }
            Stop::Malformed(problem) => Err(Error::new(
                ErrorKind::Protocol,
                format!(
                    "malformed reply at byte {}: {problem}; is this a Redis or Valkey port?",
                    self.offset
                ),
            )),
        }
    }

    fn await_line_end(&mut self, buffer: &[u8]) -> Result<Option<usize>> {
        self.searched = Some(buffer.len());
        self.check_size(buffer.len()).map(|()| None)
    }

    fn check_size(&self, at_least: usize) -> Result<()> {
        let limit = self.limit;
        if at_least <= limit {
            return Ok(());
        }
        let message = format!(
            "a reply of at least {at_least} bytes is over the limit of {limit}; \
             ask for less at a time, or raise limits.max_reply_bytes"
        );
        Err(Error::new(ErrorKind::Protocol, message))
    }
}
