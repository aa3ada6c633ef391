use bytes::Bytes;
use redbrook_client::resp::Cursor;
use redbrook_client::{Command, Error as ClientError};
use redbrook_core::{Error, Result};

use crate::entries::EntryId;
use crate::error::explain;

/// What `XINFO STREAM` says at one instant. A stream that does not exist has the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Summary {
    /// How many entries it holds.
    pub(super) length: u64,
    /// How many were ever added.
    pub(super) added: u64,
    /// The lowest id that it holds, unless it is empty.
    pub(super) first: EntryId,
    /// The highest id that was ever added.
    pub(super) last: EntryId,
    /// The highest id that `XDEL` has removed. Trimming leaves no such trace.
    pub(super) deleted: EntryId,
}

impl Summary {
    pub(super) fn command(key: &str) -> Command {
        Command::new("XINFO").arg("STREAM").key(key).safe_to_repeat()
    }

    pub(super) fn read(key: &str, reply: Result<Bytes, ClientError>) -> Result<Self> {
        let reply = match reply {
            Ok(reply) => reply,
            Err(error) if error.message() == "ERR no such key" => return Ok(Self::default()),
            Err(error) if error.code() == Some("WRONGTYPE") => {
                return Err(Error::failed(format!(
                    "the key {key} holds something other than a stream; check its name"
                )));
            }
            Err(error) => return Err(explain(error)),
        };
        let count = |cursor: &mut Cursor<'_>| cursor.integer().map(i64::unsigned_abs).map_err(explain);
        let id = |cursor: &mut Cursor<'_>| EntryId::parse(cursor.bytes().map_err(explain)?);
        let (mut summary, cursor) = (Self::default(), &mut Cursor::new(&reply));
        for _ in 0..cursor.map().map_err(explain)? {
            match cursor.bytes().map_err(explain)? {
                b"length" => summary.length = count(cursor)?,
                b"entries-added" => summary.added = count(cursor)?,
                b"recorded-first-entry-id" => summary.first = id(cursor)?,
                b"last-generated-id" => summary.last = id(cursor)?,
                b"max-deleted-entry-id" => summary.deleted = id(cursor)?,
                _ => cursor.skip().map_err(explain)?,
            }
        }
        Ok(summary)
    }

    /// How many of the entries ever added are not waiting beyond `id`. That is known only at the stream's ends.
    pub(super) fn passed_at(&self, id: EntryId) -> Option<u64> {
        if id >= self.last {
            Some(self.added)
        } else if self.length == 0 || id < self.first {
            Some(self.added.saturating_sub(self.length))
        } else {
            None
        }
    }
}
