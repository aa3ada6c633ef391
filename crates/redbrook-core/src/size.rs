//! The limit on a record's size.

use std::fmt;

use crate::{Cause, Origin};

/// The default of every source's `max_record_size`, in bytes.
pub const DEFAULT_MAX_RECORD_SIZE: usize = 4 << 20;

/// Why a source rejects a record that is over its `max_record_size`. The dead letter keeps only the record's start,
/// and cannot be replayed.
///
/// ```
/// use redbrook_core::{Decoder, Json, TooLarge};
///
/// let decode = |bytes: &[u8]| TooLarge::check(bytes.len(), 4).and_then(|()| Json.decode(bytes));
/// assert_eq!(decode(b"12").ok(), Some(12));
/// assert!(decode(b"12345").is_err_and(|cause| cause.is::<TooLarge>()));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooLarge {
    /// The source's `max_record_size`.
    pub limit: usize,
}

impl TooLarge {
    /// How many bytes of such a record its dead letter keeps.
    pub const EXCERPT_SIZE: usize = 1024;

    /// Fails if a record of `size` bytes is over `limit`.
    #[inline]
    pub fn check(size: usize, limit: usize) -> Result<(), Cause> {
        if size > limit { Err(Box::new(Self { limit })) } else { Ok(()) }
    }

    /// What a dead letter keeps of such a record.
    pub(crate) fn excerpt(self, origin: Origin) -> Origin {
        origin.cut_to(Self::EXCERPT_SIZE.min(self.limit))
    }
}

impl fmt::Display for TooLarge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the record is longer than {} bytes; split it, or raise `max_record_size`", self.limit)
    }
}

impl std::error::Error for TooLarge {}
