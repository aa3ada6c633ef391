//! Stream entries, read in place from a reply.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use redbrook_client::resp::{Cursor, Token};
use redbrook_client::{Command, Result as ClientResult};
use redbrook_core::broker::MessageId;
use redbrook_core::{Error, Result, Timestamp};
use serde::{Deserialize, Serialize};

use crate::error::explain;
use crate::script::millis;

/// The id of a stream entry. It prints as `1700000000000-0`, and parses from that or from the first number alone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct EntryId {
    /// Milliseconds since 1970, unless the producer chose the id.
    pub millis: u64,
    /// Counts the entries of one millisecond.
    pub sequence: u64,
}

impl EntryId {
    /// The id just above this one, or this one if it is the highest.
    #[must_use]
    pub fn next(self) -> Self {
        match self {
            Self { millis: u64::MAX, sequence: u64::MAX } => self,
            Self { millis, sequence: u64::MAX } => Self { millis: millis + 1, sequence: 0 },
            Self { millis, sequence } => Self { millis, sequence: sequence + 1 },
        }
    }

    /// The id just below this one, or this one if it is the lowest.
    #[must_use]
    pub fn previous(self) -> Self {
        match self {
            Self { millis: 0, sequence: 0 } => self,
            Self { millis, sequence: 0 } => Self { millis: millis - 1, sequence: u64::MAX },
            Self { millis, sequence } => Self { millis, sequence: sequence - 1 },
        }
    }

    /// When the entry was added, unless the producer chose the id.
    pub fn time(self) -> Timestamp {
        Timestamp::from_millis(self.millis.try_into().unwrap_or(i64::MAX))
    }

    /// As `to_string`, with no allocation and no formatter.
    #[inline]
    pub(crate) fn to_text(self) -> MessageId {
        MessageId::from_iter([
            itoa::Buffer::new().format(self.millis),
            "-",
            itoa::Buffer::new().format(self.sequence),
        ])
    }

    #[inline]
    pub(crate) fn parse(text: &[u8]) -> Result<Self> {
        let (millis, sequence) = match text.iter().rposition(|&byte| byte == b'-') {
            Some(dash) => (number(&text[..dash]), number(&text[dash + 1..])),
            None => (number(text), Some(0)),
        };
        millis.zip(sequence).map(|(millis, sequence)| Self { millis, sequence }).ok_or_else(|| {
            Error::invalid(format!("\"{}\" is not an entry id such as 1700000000000-0", text.escape_ascii()))
        })
    }
}

#[inline]
fn number(digits: &[u8]) -> Option<u64> {
    let push =
        |number: u64, &byte: &u8| number.checked_mul(10)?.checked_add(char::from(byte).to_digit(10)?.into());
    digits.iter().try_fold(0, push).filter(|_| !digits.is_empty())
}

impl FromStr for EntryId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text.as_bytes())
    }
}

impl fmt::Display for EntryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.millis, self.sequence)
    }
}

/// The names and values of one stream entry, in order, borrowed from the server's reply.
#[derive(Clone, Debug)]
pub struct Fields<'a> {
    cursor: Cursor<'a>,
    left: usize,
}

impl<'a> Fields<'a> {
    /// `count` names and values, in turn, as RESP strings.
    pub(crate) fn of_strings(strings: &'a [u8], count: usize) -> Self {
        Self { cursor: Cursor::new(strings), left: count }
    }

    /// The value of the first field of this name.
    #[inline]
    pub fn get(&self, name: &str) -> Option<&'a [u8]> {
        self.clone().find(|(other, _)| *other == name.as_bytes()).map(|(_, value)| value)
    }

    /// The bytes of its names and values.
    pub(crate) fn size(&self) -> usize {
        self.clone().map(|(name, value)| name.len() + value.len()).sum()
    }
}

/// Where an entry's fields are in a reply, to find them again without borrowing it.
#[derive(Clone, Copy)]
pub(crate) struct Bookmark {
    bytes_to_end: usize,
    fields: usize,
}

impl Bookmark {
    #[inline]
    pub(crate) fn of(fields: &Fields<'_>) -> Self {
        Self { bytes_to_end: fields.cursor.rest().len(), fields: fields.left }
    }

    #[inline]
    pub(crate) fn open(self, reply: &[u8]) -> Fields<'_> {
        Fields { cursor: Cursor::new(&reply[reply.len() - self.bytes_to_end..]), left: self.fields }
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = (&'a [u8], &'a [u8]);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.left = self.left.checked_sub(1)?;
        // `Entry::read` has seen that these are strings.
        self.cursor.bytes().ok().zip(self.cursor.bytes().ok())
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for Fields<'_> {}

pub(crate) struct Entry<'a> {
    pub(crate) id: EntryId,
    pub(crate) fields: Fields<'a>,
}

impl<'a> Entry<'a> {
    /// Reads the entry at the cursor.
    #[inline]
    pub(crate) fn read(cursor: &mut Cursor<'a>) -> Result<Self> {
        let mut read = || -> ClientResult<_> {
            cursor.array()?;
            let id = cursor.bytes()?;
            let left = cursor.map()?;
            let fields = Fields { cursor: *cursor, left };
            (0..left * 2).try_for_each(|_| cursor.bytes().map(drop))?;
            Ok((id, fields))
        };
        let (id, fields) = read().map_err(explain)?;
        Ok(Self { id: EntryId::parse(id)?, fields })
    }
}

/// Asks for entries of one stream, in replies of about [`Self::REPLY_BYTES`].
///
/// `XREAD` can be limited only by count, so the count follows the size of the entries seen last.
pub(crate) struct Pager {
    count: usize,
    most: usize,
    /// The most for now, which after a [back-off](Self::back_off) grows with each reply.
    ceiling: usize,
    reply_bytes: usize,
    /// On average in the last reply that had any.
    entry_bytes: Option<usize>,
}

impl Pager {
    pub(crate) const REPLY_BYTES: usize = 2 << 20;
    const FIRST_COUNT: usize = 16;
    /// How long a read blocks. After it, a silent connection is known to be alive.
    pub(crate) const BLOCK: Duration = Duration::from_secs(1);

    pub(crate) fn new(most: usize) -> Self {
        Self {
            count: Self::FIRST_COUNT.min(most),
            most,
            ceiling: most,
            reply_bytes: Self::REPLY_BYTES,
            entry_bytes: None,
        }
    }

    /// For replies of about this size instead.
    pub(crate) fn aiming_at(self, reply_bytes: usize) -> Self {
        Self { reply_bytes, ..self }
    }

    /// The same, from the next reply on.
    pub(crate) fn aim_at(&mut self, reply_bytes: usize) {
        self.reply_bytes = reply_bytes;
        self.count =
            self.entry_bytes.map_or(1, |entry_bytes| (reply_bytes / entry_bytes).clamp(1, self.ceiling));
    }

    /// After a reply that was far too long, it asks for one entry, and feels its way up again.
    pub(crate) fn back_off(&mut self) {
        (self.count, self.ceiling) = (1, 1);
    }

    /// The most entries that the next reply can hold.
    pub(crate) fn count(&self) -> usize {
        self.count
    }

    pub(crate) fn command(&self, key: &str, after: EntryId, block: bool) -> Command {
        let block = block.then(|| ("BLOCK", millis(Self::BLOCK)));
        Command::new("XREAD")
            .arg(("COUNT", self.count))
            .arg(block)
            .arg("STREAMS")
            .key(key)
            .arg(after.to_string())
    }

    /// Returns the number of entries in a reply, and a cursor at the first.
    pub(crate) fn open<'a>(&mut self, reply: &'a [u8]) -> Result<(usize, Cursor<'a>)> {
        let mut cursor = Cursor::new(reply);
        let count = enter(&mut cursor).map_err(explain)?;
        self.adapt(count, reply);
        Ok((count, cursor))
    }

    /// Learns from a reply that held `count` entries.
    pub(crate) fn adapt(&mut self, count: usize, reply: &[u8]) {
        if count > 0 {
            self.ceiling = self.most.min(2 * self.ceiling);
            self.entry_bytes = Some(reply.len().div_ceil(count));
            self.aim_at(self.reply_bytes);
        }
    }
}

fn enter(cursor: &mut Cursor<'_>) -> ClientResult<usize> {
    match cursor.token()? {
        Token::Null => return Ok(0),
        Token::Map(_) => {}
        // RESP2 has a list of pairs.
        _ => drop(cursor.array()?),
    }
    cursor.skip()?;
    cursor.array()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_carry_and_stop_at_the_ends() {
        let (last_of_five, first_of_six) =
            (EntryId { millis: 5, sequence: u64::MAX }, EntryId { millis: 6, sequence: 0 });
        assert_eq!((last_of_five.next(), first_of_six.previous()), (first_of_six, last_of_five));
        assert_eq!(first_of_six.next().to_string(), "6-1");
        let (lowest, highest) = (EntryId::default(), EntryId { millis: u64::MAX, sequence: u64::MAX });
        assert_eq!((lowest.previous(), highest.next()), (lowest, highest));
    }

    #[test]
    fn ids_parse_whole_or_not_at_all() {
        assert_eq!("12-3".parse(), Ok(EntryId { millis: 12, sequence: 3 }));
        assert_eq!("18446744073709551615".parse(), Ok(EntryId { millis: u64::MAX, sequence: 0 }));
        for text in ["", "-", "1-", "-1", "1-2-3", "+1", "1-x", "18446744073709551616"] {
            assert!(text.parse::<EntryId>().is_err(), "{text}");
        }
    }
}
