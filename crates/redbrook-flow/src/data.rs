//! What may be shuffled and stored, and how stored values are framed.

use std::cell::Cell;
use std::hash::Hash;
use std::ops::Range;

use bytes::Bytes;
use redbrook_core::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::codec::{self, Decoder, Encoder, Layouts};

/// A value that can cross a shuffle or be kept as state. Every type with the bounds has it.
///
/// Structs are read by their field names, so one can gain a `#[serde(default)]` field across a restart.
pub trait Data: Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> Data for T {}

/// What records are grouped by. Every type with the bounds has it.
///
/// A key's serialised bytes decide which task gets it, so keys that are equal must serialise alike.
pub trait Key: Data + Clone + Ord + Hash {}

impl<T: Data + Clone + Ord + Hash> Key for T {}

/// Keys map to this many groups, and groups to tasks, so state moves between tasks by the group.
pub(crate) const KEY_GROUPS: usize = 256;

/// The first byte of everything that the engine stores.
const FORMAT: u8 = 1;

/// The group of the key with these encoded bytes. Stored state depends on it: it must never change.
#[inline]
pub(crate) fn key_group(encoded_key: &[u8]) -> u8 {
    xxhash_rust::xxh3::xxh3_64(encoded_key).to_le_bytes()[0]
}

/// The task, of `partitions`, that owns a key group.
#[inline]
pub(crate) fn partition_of(group: u8, partitions: usize) -> usize {
    usize::from(group) * partitions / KEY_GROUPS
}

/// The key groups that a task owns.
pub(crate) fn groups_of(partition: usize, partitions: usize) -> Range<usize> {
    let first_of = |partition: usize| (partition * KEY_GROUPS).div_ceil(partitions);
    first_of(partition)..first_of(partition + 1)
}

/// Appends a value with no format byte, as a part of something that has one.
#[inline]
pub(crate) fn append<T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) -> Result<()> {
    Encoder::plain(out).encode(value).map_err(unstorable)
}

/// How many bytes [`append`] would add. A value that cannot be stored counts as far as it goes.
pub(crate) fn size_of<T: Serialize + ?Sized>(value: &T) -> usize {
    thread_local!(static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
    let mut scratch = SCRATCH.take();
    append(value, &mut scratch).ok();
    let size = scratch.len();
    scratch.clear();
    scratch.shrink_to(64 << 10);
    SCRATCH.set(scratch);
    size
}

/// Appends a value as it is stored: a format byte, then MessagePack.
pub(crate) fn append_versioned<T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) -> Result<()> {
    out.push(FORMAT);
    append(value, out)
}

/// Like [`append_versioned`], for a value that refers to `layouts` for its field names.
#[inline]
pub(crate) fn append_with<T: Serialize + ?Sized>(
    value: &T,
    layouts: &mut Layouts,
    out: &mut Vec<u8>,
) -> Result<()> {
    out.push(FORMAT);
    Encoder::new(out, layouts).encode(value).map_err(unstorable)
}

/// Like [`append_versioned`], for a value that is encoded already and refers to `layouts`.
pub(crate) fn append_expanded(encoded: &[u8], layouts: &Layouts, out: &mut Vec<u8>) -> Result<()> {
    out.push(FORMAT);
    codec::expand(encoded, layouts, out).map_err(unreadable)
}

pub(crate) fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Bytes> {
    let mut out = Vec::new();
    append_versioned(value, &mut out)?;
    Ok(out.into())
}

pub(crate) fn decode<T: DeserializeOwned>(stored: &[u8]) -> Result<T> {
    decode_with(stored, Layouts::NONE)
}

#[inline]
pub(crate) fn decode_with<T: DeserializeOwned>(stored: &[u8], layouts: &Layouts) -> Result<T> {
    Decoder::new(without_format(stored)?, layouts).decode().map_err(unreadable)
}

/// What follows the format byte.
#[inline]
pub(crate) fn without_format(stored: &[u8]) -> Result<&[u8]> {
    match stored {
        [FORMAT, value @ ..] => Ok(value),
        [format, ..] => Err(Error::damaged(format!(
            "it is stored in format {format}, and this build reads format {FORMAT}; use a newer Redbrook"
        ))),
        [] => Err(unreadable("it is empty")),
    }
}

/// Appends what describes the bytes before it. It comes last, so that those need not be copied behind it.
pub(crate) fn append_trailer(value: &impl Serialize, out: &mut Vec<u8>) -> Result<()> {
    let start = out.len();
    append_versioned(value, out)?;
    out.extend(u32::try_from(out.len() - start).map_err(unstorable)?.to_be_bytes());
    Ok(())
}

/// Takes the trailer off `stored`.
pub(crate) fn take_trailer<T: DeserializeOwned>(stored: &mut Bytes) -> Result<T> {
    let start =
        |(rest, length): (&[u8], &[u8; 4])| rest.len().checked_sub(u32::from_be_bytes(*length) as usize);
    let start = stored.split_last_chunk().and_then(start).ok_or_else(|| unreadable("it is cut short"))?;
    decode(&stored.split_off(start))
}

/// Takes so many bytes off the front of `stored`.
pub(crate) fn take_bytes(stored: &mut Bytes, length: usize) -> Result<Bytes> {
    (length <= stored.len()).then(|| stored.split_to(length)).ok_or_else(|| unreadable("it is cut short"))
}

#[cold]
/// Reads a key as a `K`, and writes it again.
pub(crate) fn reencode<K: Key>(key: &[u8]) -> Result<Vec<u8>> {
    let (key, mut encoded) = (Decoder::plain(key).decode::<K>().map_err(unreadable)?, Vec::new());
    append(&key, &mut encoded).map(|()| encoded)
}

pub(crate) fn unstorable(cause: impl std::fmt::Display) -> Error {
    Error::failed(format!("cannot be stored: {cause}"))
}

#[cold]
pub(crate) fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::damaged(format!(
        "what is stored cannot be read ({cause}); if its type has changed, change it back or reset the job"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_partition_owns_some_groups() {
        for partitions in 1..=KEY_GROUPS {
            let mut owners: Vec<usize> = (0..=255).map(|group| partition_of(group, partitions)).collect();
            for (group, &owner) in owners.iter().enumerate() {
                assert!(groups_of(owner, partitions).contains(&group));
            }
            owners.dedup();
            assert_eq!(owners, Vec::from_iter(0..partitions));
        }
    }

    #[test]
    fn the_hash_is_xxh3() {
        // XXH3-64 of no bytes is 0x2d06800538d394c2.
        assert_eq!(key_group(b""), 0xc2);
    }

    #[test]
    fn a_newer_format_is_refused_by_name() {
        assert!(decode::<u8>(&[2, 0]).unwrap_err().to_string().contains("format 2"));
    }
}
