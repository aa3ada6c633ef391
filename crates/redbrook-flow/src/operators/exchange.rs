//! The shuffle: encodes records into a batch for each task of the next stage, and decodes them there.

use bytes::Bytes;
use redbrook_core::Result;
use serde::Serialize;

use super::contract::Turn;
use crate::batch;
use crate::codec::{CodecError, Encoder};
use crate::data::{self, Data, Key};
use crate::event::{Chunk, Event};

/// How an encoded pair starts, and a pair whose first member is a tuple of one.
const PAIR: &[u8] = &[0x92];
const PAIR_WITH_TUPLE: &[u8] = &[0x92, 0x91];

/// How records of type `T` find their tasks.
pub(crate) trait Route<T>: 'static {
    const TO_ONE_TASK: bool = false;

    fn add(event: &Event<T>, lanes: &mut Lanes<'_>) -> Result<(), CodecError>;
}

pub(crate) struct ByKey;

impl<K: Key, T: Data> Route<(K, T)> for ByKey {
    #[inline]
    fn add(event: &Event<(K, T)>, lanes: &mut Lanes<'_>) -> Result<(), CodecError> {
        lanes.add_by_key(event, &event.value.0, &event.value.1)
    }
}

pub(crate) struct ByOptionalKey;

impl<K: Key, T: Data> Route<(Option<(K,)>, T)> for ByOptionalKey {
    fn add(event: &Event<(Option<(K,)>, T)>, lanes: &mut Lanes<'_>) -> Result<(), CodecError> {
        lanes.add_by_optional_key(event, event.value.0.as_ref().map(|(key,)| key), &event.value.1)
    }
}

pub(crate) struct ToOneTask;

impl<T: Data> Route<T> for ToOneTask {
    const TO_ONE_TASK: bool = true;

    fn add(event: &Event<T>, lanes: &mut Lanes<'_>) -> Result<(), CodecError> {
        lanes.batches[0].push(event.stamp, event.watermark, &event.value)
    }
}

/// A batch for each task.
pub(crate) struct Lanes<'a> {
    batches: &'a mut [batch::Writer],
    /// The record at hand, up to the end of its key.
    start: Vec<u8>,
}

impl Lanes<'_> {
    /// Adds `(key, record)`, with the stamp of `at`. The bytes that gave the key its group are those that are sent,
    /// unless a layout makes them shorter.
    #[inline]
    pub(crate) fn add_by_key<E>(
        &mut self,
        at: &Event<E>,
        key: &impl Key,
        record: &impl Data,
    ) -> Result<(), CodecError> {
        match self.lane_of(PAIR, key)? {
            (lane, false) => self.batches[lane].push_after(at.stamp, at.watermark, &self.start, record),
            (lane, true) => self.batches[lane].push(at.stamp, at.watermark, &(key, record)),
        }
    }

    /// Adds `(Option<(key,)>, record)`. Those with no key are spread over all tasks.
    #[inline]
    pub(crate) fn add_by_optional_key<E>(
        &mut self,
        at: &Event<E>,
        key: Option<&impl Key>,
        record: &impl Data,
    ) -> Result<(), CodecError> {
        let lane = match key {
            Some(key) => self.lane_of(PAIR_WITH_TUPLE, key)?,
            None => (self.lane_of(&[], &at.stamp)?.0, true),
        };
        match lane {
            (lane, false) => self.batches[lane].push_after(at.stamp, at.watermark, &self.start, record),
            (lane, true) => self.batches[lane].push(at.stamp, at.watermark, &(key.map(|key| (key,)), record)),
        }
    }

    /// Also says whether the key has field names.
    #[inline]
    fn lane_of(&mut self, prefix: &[u8], key: &impl Serialize) -> Result<(usize, bool), CodecError> {
        self.start.clear();
        self.start.extend_from_slice(prefix);
        let mut encoder = Encoder::plain(&mut self.start);
        let has_names = encoder.encode(key).map(|()| encoder.has_names())?;
        Ok((data::partition_of(data::key_group(&self.start[prefix.len()..]), self.batches.len()), has_names))
    }
}

pub(crate) fn send<T: Data>(
    turn: &mut Turn<'_>,
    add: impl Fn(&Event<T>, &mut Lanes<'_>) -> Result<(), CodecError>,
) -> Result<()> {
    let events = turn.take::<T>(0);
    let channel = turn.task.outgoing.channel(turn.node);
    channel.frontier = turn.requests.frontier;
    let mut lanes = Lanes { batches: &mut channel.batches, start: Vec::new() };
    let mut unsendable = Vec::new();
    for event in &events {
        if let Err(cause) = add(event, &mut lanes) {
            unsendable.push((event, data::unstorable(cause)));
        }
    }
    unsendable.into_iter().try_for_each(|(event, cause)| turn.reject(event.stamp, &event.value, cause))
}

pub(crate) fn receive<T: Data>(batch: &Bytes) -> Result<Chunk> {
    batch::Reader::new(batch).and_then(|batch| batch.chunk::<T>()).map_err(data::unreadable)
}

/// Divides a batch among so many tasks.
pub(crate) fn regroup<T: Data, R: Route<T>>(batch: &Bytes, tasks: usize) -> Result<Vec<batch::Writer>> {
    let mut batches = Vec::from_iter((0..tasks).map(|_| batch::Writer::default()));
    let mut lanes = Lanes { batches: &mut batches, start: Vec::new() };
    let events = receive::<T>(batch)?.into_events();
    events.iter().try_for_each(|event| R::add(event, &mut lanes)).map_err(data::unstorable)?;
    Ok(batches)
}
