//! `store.head`: where the journal begins, and how far it is known to be durable.
//!
//! It tells a tail that a crash has torn from damage to what was acknowledged. It is rewritten in place, within one
//! sector, after each sync of the journal. It needs no sync of its own for that: a power cut can only leave it behind.

use std::fs::File;
use std::io::{self, Read, Seek, Write};

use redbrook_core::{Error, Result};

use super::files::{HEAD, damaged, explain};

const MAGIC: &[u8] = b"redbrook store ";
const FORMAT: u32 = 2;

/// A place between two frames of the journal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    pub segment: u64,
    pub offset: u64,
    /// That of the frame before, which the next one's continues.
    pub checksum: u32,
}

#[derive(Clone, Copy)]
pub(super) struct Head {
    /// The last checkpoint that is whole. Older segments hold nothing but payloads.
    pub start: Position,
    pub synced: Position,
}

impl Head {
    pub(super) fn read(file: &File) -> Result<Self> {
        let mut line = Vec::new();
        file.take(512).read_to_end(&mut line).map_err(explain)?;
        let fields = line.strip_prefix(MAGIC).and_then(|rest| str::from_utf8(rest).ok()).unwrap_or_default();
        let mut fields = fields.split_ascii_whitespace();
        if let Some(format) =
            fields.next().and_then(|format| format.parse::<u32>().ok()).filter(|&it| it > FORMAT)
        {
            return Err(Error::invalid(format!(
                "{HEAD} has format {format}, and this version of Redbrook reads only format {FORMAT}; \
                 upgrade Redbrook, or choose another folder"
            )));
        }
        let mut number = || u64::from_str_radix(fields.next()?, 16).ok();
        let mut position =
            || Some(Position { segment: number()?, offset: number()?, checksum: number()? as u32 });
        let head = position().zip(position()).map(|(start, synced)| Self { start, synced });
        head.filter(|head| head.line() == line).ok_or_else(|| damaged(HEAD, "its checksum does not match"))
    }

    pub(super) fn write(&self, mut file: &File) -> io::Result<()> {
        file.rewind()?;
        file.write_all(&self.line())
    }

    /// Always of one length.
    fn line(&self) -> Vec<u8> {
        let [start, synced] = [self.start, self.synced].map(|Position { segment, offset, checksum }| {
            format!("{segment:016x} {offset:016x} {checksum:08x}")
        });
        let fields = format!("{FORMAT} {start} {synced}");
        [MAGIC, format!("{fields} {:08x}\n", crc32fast::hash(fields.as_bytes())).as_bytes()].concat()
    }
}
