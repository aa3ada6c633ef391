//! The shuffle: packs records into a buffer for each task of the next stage, and unpacks them there.

use std::collections::BTreeMap;

use redbrook_core::{Result, Timestamp};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::contract::Turn;
use crate::data::{self, Data, Key};
use crate::event::{Chunk, Event, Stamp};

/// Packs a turn's records, each for the task that owns its key group.
pub(crate) fn send<T: Data>(
    turn: &mut Turn<'_>,
    key_group: impl Fn(&Event<T>, &mut Vec<u8>) -> Result<u8>,
) -> Result<()> {
    let mut scratch = Vec::new();
    let mut unsendable = Vec::new();
    let events = turn.take::<T>(0);
    let channel = turn.task.outgoing.channel(turn.node);
    channel.frontier = turn.requests.frontier;
    for event in &events {
        let sent = key_group(event, &mut scratch)
            .and_then(|group| channel.push(group, |out| data::append(&pack(group, event), out)));
        unsendable.extend(sent.err().map(|cause| (event, cause)));
    }
    unsendable.into_iter().try_for_each(|(event, cause)| turn.reject(event.stamp, &event.value, cause))
}

/// Gives so many packed records as they would be packed now.
pub(crate) fn repack<T: Data>(
    bytes: &[u8],
    count: usize,
    key_group: impl Fn(&Event<T>, &mut Vec<u8>) -> Result<u8>,
) -> Result<Vec<u8>> {
    let (mut packed, mut scratch) = (Vec::new(), Vec::new());
    for event in unpack::<T>(bytes, count)?.into_events() {
        data::append(&pack(key_group(&event, &mut scratch)?, &event), &mut packed)?;
    }
    Ok(packed)
}

#[inline]
pub(crate) fn group_of(key: &impl Key, scratch: &mut Vec<u8>) -> Result<u8> {
    scratch.clear();
    data::append(key, scratch)?;
    Ok(data::key_group(scratch))
}

#[inline]
pub(super) fn pack<T>(group: u8, event: &Event<T>) -> (u8, Stamp, i64, &T) {
    (group, event.stamp, event.watermark.as_micros(), &event.value)
}

pub(crate) fn unpack<T: Data>(bytes: &[u8], count: usize) -> Result<Chunk> {
    let mut packed = rmp_serde::Deserializer::from_read_ref(bytes);
    let mut events = Vec::with_capacity(count.min(bytes.len()));
    for _ in 0..count {
        let (_group, stamp, watermark, value) =
            <(u8, Stamp, i64, T)>::deserialize(&mut packed).map_err(data::unreadable)?;
        events.push(Event { stamp, watermark: Timestamp::from_micros(watermark), value });
    }
    Ok(Chunk::new(events))
}

/// Divides packed records among another number of tasks, whatever their type: for each task, how many it gets, and
/// their bytes.
pub(crate) fn regroup(mut packed: &[u8], partitions: usize) -> Result<BTreeMap<usize, (usize, Vec<u8>)>> {
    let mut shares = BTreeMap::<usize, (usize, Vec<u8>)>::new();
    while !packed.is_empty() {
        let mut rest = packed;
        let (group, ..): (u8, IgnoredAny, IgnoredAny, IgnoredAny) =
            rmp_serde::from_read(&mut rest).map_err(data::unreadable)?;
        let (count, bytes) = shares.entry(data::partition_of(group, partitions)).or_default();
        *count += 1;
        bytes.extend_from_slice(&packed[..packed.len() - rest.len()]);
        packed = rest;
    }
    Ok(shares)
}
