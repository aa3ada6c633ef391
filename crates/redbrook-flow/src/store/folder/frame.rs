//! The unit in which the journal is written, and which a crash leaves whole or not at all.
//!
//! A frame is a header, new payload bytes, and a record. The header has the lengths of those two (8 bytes each) and a
//! CRC-32 of the lengths and the record (4 bytes), all little-endian. That checksum continues the last frame's, so a
//! frame is valid in one place only. The record is MessagePack: the length and CRC-32 of each part of the payload bytes,
//! and a list of changes to the catalog.

use std::fs::File;
use std::io::{self, IoSlice, Read, Write};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::head::Position;

const HEADER_BYTES: u64 = 20;

/// Some bytes of a segment.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Extent {
    pub segment: u64,
    pub offset: u64,
    pub len: u64,
    pub checksum: u32,
}

/// The payload bytes of the next frame.
#[derive(Default)]
pub(super) struct Frame {
    parts: Vec<Bytes>,
    /// The length and checksum of each.
    sums: Vec<(u64, u32)>,
    len: u64,
}

impl Frame {
    /// Says where the part will be, if the frame is written `at` this position.
    pub(super) fn push(&mut self, at: Position, part: Bytes) -> Extent {
        let (len, checksum) = (part.len() as u64, crc32fast::hash(&part));
        let extent =
            Extent { segment: at.segment, offset: at.offset + HEADER_BYTES + self.len, len, checksum };
        self.parts.push(part);
        self.sums.push((len, checksum));
        self.len += len;
        extent
    }

    /// Gives the position after it.
    pub(super) fn write(
        self,
        mut file: &File,
        at: Position,
        changes: &[impl Serialize],
    ) -> io::Result<Position> {
        let record = rmp_serde::to_vec(&(&self.sums, changes)).map_err(io::Error::other)?;
        let lengths = [self.len, record.len() as u64].map(u64::to_le_bytes);
        let checksum = checksum(at, lengths.as_flattened(), &record);
        let header = [lengths.as_flattened(), &checksum.to_le_bytes()].concat();

        let pieces =
            [&header[..]].into_iter().chain(self.parts.iter().map(|part| &part[..])).chain([&record[..]]);
        let mut pieces = Vec::from_iter(pieces.map(IoSlice::new));
        let mut rest = &mut pieces[..];
        while !rest.is_empty() {
            match file.write_vectored(rest) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => IoSlice::advance_slices(&mut rest, written),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Position { offset: at.offset + HEADER_BYTES + self.len + record.len() as u64, checksum, ..at })
    }
}

/// The changes of the frame `at` a position in a segment of `size` bytes, and the position after it. It gives nothing
/// unless a whole frame is there.
pub(super) fn read<C: for<'a> Deserialize<'a>>(
    file: &mut impl Read,
    at: Position,
    size: u64,
) -> io::Result<Option<(Vec<C>, Position)>> {
    let Some(left) = size.checked_sub(at.offset + HEADER_BYTES) else { return Ok(None) };
    let (mut lengths, mut stated) = ([[0; 8]; 2], [0; 4]);
    file.read_exact(lengths.as_flattened_mut())?;
    file.read_exact(&mut stated)?;
    let [payload_len, record_len] = lengths.map(u64::from_le_bytes);
    let Some(len) = payload_len.checked_add(record_len).filter(|&len| len <= left) else { return Ok(None) };

    let mut body = vec![0; len as usize];
    file.read_exact(&mut body)?;
    let (mut payload, record) = body.split_at(payload_len as usize);
    let checksum = checksum(at, lengths.as_flattened(), record);
    if checksum != u32::from_le_bytes(stated) {
        return Ok(None);
    }
    let (sums, changes): (Vec<(u64, u32)>, _) =
        rmp_serde::from_slice(record).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
    let is_whole =
        sums.iter().all(|&(len, sum)| payload.split_off(..len as usize).map(crc32fast::hash) == Some(sum));
    Ok(is_whole.then_some((changes, Position { offset: at.offset + HEADER_BYTES + len, checksum, ..at })))
}

fn checksum(at: Position, lengths: &[u8], record: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(at.checksum);
    hasher.update(lengths);
    hasher.update(record);
    hasher.finalize()
}
