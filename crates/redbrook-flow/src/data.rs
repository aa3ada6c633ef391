//! What may be shuffled and stored, and the one codec for both.

use std::hash::Hash;

use bytes::Bytes;
use redbrook_core::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A value that can cross a shuffle or be kept as state. Every type with the bounds has it.
///
/// Structs are stored with their field names, so one can gain a `#[serde(default)]` field across a restart.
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

/// Appends a value with no format byte, as a part of something that has one.
#[inline]
pub(crate) fn append<T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) -> Result<()> {
    rmp_serde::encode::write_named(out, value)
        .map_err(|cause| Error::failed(format!("cannot be stored: {cause}")))
}

/// Appends a value as it is stored: a format byte, then MessagePack.
pub(crate) fn append_versioned<T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) -> Result<()> {
    out.push(FORMAT);
    append(value, out)
}

pub(crate) fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Bytes> {
    encode_within(0, value)
}

/// For a large value, which is likely to fit in `size` bytes.
pub(crate) fn encode_within<T: Serialize + ?Sized>(size: usize, value: &T) -> Result<Bytes> {
    let mut out = Vec::with_capacity(size);
    append_versioned(value, &mut out)?;
    Ok(out.into())
}

pub(crate) fn decode<T: DeserializeOwned>(stored: &[u8]) -> Result<T> {
    match stored {
        [FORMAT, value @ ..] => rmp_serde::from_slice(value).map_err(unreadable),
        [format, ..] => Err(Error::damaged(format!(
            "it is stored in format {format}, and this build reads format {FORMAT}; use a newer Redbrook"
        ))),
        [] => Err(unreadable("it is empty")),
    }
}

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
