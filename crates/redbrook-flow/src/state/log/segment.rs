//! Segments: blobs of records that are written once and dropped whole.
//!
//! Each has an entry, so the list of them costs a commit no more than what changed. Its name is the table and the
//! segment's number, and its value the checksum and how many records are trimmed. The numbers are big-endian.

use bytes::Bytes;
use redbrook_core::Result;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::blobs::wrong_checksum;
use super::entry::{Draft, Section};
use crate::data;

/// Names a segment in its task. Later ones have higher ids. An upgrade gives new ones, so no field may refer to one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SegmentId {
    number: u64,
    checksum: u64,
}

/// A stored segment of a step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Segment {
    pub table: u8,
    pub bytes: Bytes,
    /// How many of its first records are gone.
    pub trimmed: usize,
}

impl SegmentId {
    pub(in crate::state) fn new(number: u64, bytes: &[u8]) -> Self {
        Self { number, checksum: xxh3_64(bytes) }
    }

    pub(in crate::state) fn blob_name(self) -> String {
        format!("segment/{}", self.number)
    }
}

/// What a segment's entry says.
#[derive(Clone, Copy)]
pub(in crate::state) struct Listing {
    pub step: usize,
    pub table: u8,
    pub id: SegmentId,
    pub trimmed: usize,
}

impl Listing {
    pub(in crate::state) fn set(self, out: &mut Vec<u8>) {
        let (draft, name_end) = (self.begin(out), out.len());
        out.extend_from_slice(&self.id.checksum.to_be_bytes());
        out.extend_from_slice(&(self.trimmed as u64).to_be_bytes());
        draft.set(name_end, out);
    }

    pub(in crate::state) fn remove(self, out: &mut Vec<u8>) {
        self.begin(out).remove(out);
    }

    fn begin(self, out: &mut Vec<u8>) -> Draft {
        let draft = Draft::begin(Section::segments_of(self.step), out);
        out.push(self.table);
        out.extend_from_slice(&self.id.number.to_be_bytes());
        draft
    }

    /// `name` is what follows the section.
    pub(in crate::state) fn parse(step: usize, name: &[u8], value: &[u8]) -> Result<Self> {
        let parse = || {
            let number = |bytes: &[u8]| bytes.try_into().ok().map(u64::from_be_bytes);
            let ((&table, own), (checksum, trimmed)) = (name.split_first()?, value.split_at_checked(8)?);
            let id = SegmentId { number: number(own)?, checksum: number(checksum)? };
            Some(Self { step, table, id, trimmed: number(trimmed)?.try_into().ok()? })
        };
        parse().ok_or_else(|| data::unreadable("a segment's entry has the wrong length"))
    }

    /// The segment, if these are its bytes.
    pub(super) fn with(self, bytes: Bytes) -> Result<Segment> {
        match xxh3_64(&bytes) == self.id.checksum {
            true => Ok(Segment { table: self.table, bytes, trimmed: self.trimmed }),
            false => Err(wrong_checksum(&self.id.blob_name())),
        }
    }
}
