//! How the scripts name a pending entry, and what they store of its attempts.

use std::fmt;

use redbrook_core::broker::{Suspicion, Tally};
use redbrook_core::{Error, Result};

use crate::entries::EntryId;

/// The most characters of a cause that are kept beside a message that waits for a retry.
const LONGEST_CAUSE: usize = 500;

/// An entry of a partition, `1700000000000-0`, or of a group's replays, `+1700000000000-0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Ticket {
    pub(super) is_replay: bool,
    pub(super) id: EntryId,
}

impl Ticket {
    /// Reads a ticket, or a message's id. That of a replay is the original id followed by its ticket.
    #[inline]
    pub(super) fn parse(text: &str) -> Result<Self> {
        let (is_replay, id) = text.split_once('+').map_or((false, text), |(_, id)| (true, id));
        Ok(Self { is_replay, id: id.parse()? })
    }

    /// The id of the message, given the one that it had when it was given up.
    pub(super) fn after(self, earlier: &str) -> String {
        format!("{}{self}", earlier.split('+').next().unwrap_or_default())
    }
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.is_replay { "+" } else { "" }, self.id)
    }
}

pub(super) fn write_tally(Tally { attempt, suspicion }: Tally, cause: &str) -> String {
    format!("{} {attempt} {cause:.LONGEST_CAUSE$}", suspicion.code())
}

/// The tally, and the cause of the last failure, which may be empty.
pub(super) fn read_tally(stored: Option<&[u8]>) -> Result<(Tally, &str)> {
    let Some(stored) = stored else { return Ok((Tally::FIRST, "")) };
    let read = || {
        let mut parts = str::from_utf8(stored).ok()?.splitn(3, ' ');
        let suspicion = Suspicion::from_code(parts.next()?.parse().ok()?)?;
        Some((Tally { suspicion, attempt: parts.next()?.parse().ok()? }, parts.next()?))
    };
    read().ok_or_else(|| {
        Error::damaged(format!(
            "\"{}\" is no count of a message's attempts; delete it from the group's tallies",
            stored.escape_ascii()
        ))
    })
}
