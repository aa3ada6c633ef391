//! Dedupe by Bloom filters.
//!
//! There is a filter for each stretch of event time of the length `within`. It is cut into blocks, and all bits of
//! a key lie in one. Records are shuffled by block, and each block is a field of its own. So a commit writes only
//! the blocks that changed, and which records are dropped by mistake does not depend on the number of partitions.

use std::f64::consts::LN_2;
use std::marker::PhantomData;
use std::time::Duration;

use redbrook_core::{Error, Result, Timestamp};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128};

use crate::data::{self, Data, Key};
use crate::event::Event;
use crate::operators::contract::{Operator, RESULTS_PER_TURN, Turn};
use crate::state::{Sorted, Table, Timers};

const BLOCK_BYTES: usize = 256;
const BLOCK_BITS: usize = BLOCK_BYTES * 8;
/// Makes up for the blocks that get more than their share of keys.
const SPARE_BITS: f64 = 1.15;
/// With so many bits set, a block takes no more keys, and another layer is started beside it. So beyond its
/// capacity a filter's mistakes grow with the excess, where a plain one would soon drop everything.
const FULL_BITS: u32 = BLOCK_BITS as u32 * 55 / 100;

/// The size of the filters of a [`Dedupe::bloom`](crate::Dedupe::bloom).
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Bloom {
    capacity: u32,
    false_positives: f64,
}

impl Bloom {
    /// For up to `capacity` different keys, in the whole job, in any stretch of the dedupe's `within`.
    pub fn for_keys(capacity: u32) -> Self {
        Self { capacity, false_positives: 0.001 }
    }

    /// The share of new keys that may be dropped by mistake, from 1e-9 to 0.1. The default is 0.001.
    pub fn false_positives(self, share: f64) -> Self {
        Self { false_positives: share, ..self }
    }

    /// Refuses settings that cannot be meant.
    pub fn check(&self) -> Result<()> {
        let Self { capacity, false_positives } = *self;
        if capacity == 0 || !(1e-9..=0.1).contains(&false_positives) {
            return Err(Error::invalid(format!(
                "a Bloom filter is for {capacity} keys with {false_positives} false positives; it needs at least \
                 1 key, and a share from 1e-9 to 0.1"
            )));
        }
        Ok(())
    }

    /// The number of blocks in each filter, and of bits that a key sets.
    pub(crate) fn blocks_and_hashes(self) -> (u64, u64) {
        let Self { capacity, false_positives } = self;
        // A key is looked up in two filters, so each may make half of the mistakes.
        let hashes = (2.0 / false_positives).log2().ceil();
        let blocks = (f64::from(capacity) * hashes / LN_2 * SPARE_BITS / BLOCK_BITS as f64).ceil() as u64;
        (blocks, hashes as u64)
    }
}

/// Gives each record its block and its hash.
pub(crate) fn hash<K: Key, T: Data>(turn: &mut Turn<'_>, key: &dyn Fn(&T) -> K, blocks: u64) -> Result<()> {
    let (mut hashed, mut scratch) = (Vec::new(), Vec::new());
    for event in turn.take::<T>(0) {
        scratch.clear();
        if let Err(cause) = data::append(&key(&event.value), &mut scratch) {
            turn.reject(event.stamp, &event.value, cause)?;
            continue;
        }
        let hash = xxh3_128(&scratch);
        hashed.push(event.map(|record| ((hash >> 64) as u64 % blocks, (hash as u64, record))));
    }
    turn.emit::<Hashed<T>>(0, hashed);
    Ok(())
}

/// A record's block, and the hash that picks its bits there.
pub(crate) type Hashed<T> = (u64, (u64, T));

/// The number of a stretch of time, and of a layer in it.
type Layer = (i64, u32);

pub(crate) struct Filters<T> {
    /// In microseconds.
    within: i64,
    hashes: u64,
    blocks: Sorted<u64, Layer, Block>,
    expiry: Timers<u64, Layer>,
    has_warned: bool,
    records: PhantomData<fn(T)>,
}

impl<T: Data> Operator for Filters<T> {
    fn run(&mut self, turn: &mut Turn<'_>) -> Result<()> {
        let mut kept = Vec::new();
        for Event { stamp, watermark, value: (block, (hash, value)) } in turn.take::<Hashed<T>>(0) {
            let stretch = stamp.time.as_micros().div_euclid(self.within);
            if stamp.time < turn.previous_watermark {
                turn.late(stamp, &value, turn.previous_watermark)?;
            } else if !self.has_seen(block, stretch, hash) {
                self.remember(block, stretch, hash, turn.step);
                kept.push(Event { stamp, watermark, value });
            }
        }
        turn.emit(0, kept);
        for _ in 0..RESULTS_PER_TURN {
            let Some((_, block, layer)) = self.expiry.pop_due(turn.watermark) else { return Ok(()) };
            self.blocks.remove(&block, &layer);
        }
        turn.unfinished(turn.watermark);
        Ok(())
    }

    fn tables(&mut self) -> Vec<&mut dyn Table> {
        vec![&mut self.blocks, &mut self.expiry]
    }
}

impl<T> Filters<T> {
    pub(crate) fn new(within: Duration, hashes: u64) -> Self {
        Self {
            within: i64::try_from(within.as_micros()).unwrap_or(i64::MAX),
            hashes,
            blocks: Sorted::default(),
            expiry: Timers::default(),
            has_warned: false,
            records: PhantomData,
        }
    }

    /// Later stretches count too, since records may be out of order.
    fn has_seen(&self, block: u64, stretch: i64, hash: u64) -> bool {
        let Some(layers) = self.blocks.of(&block) else { return false };
        let mut recent = layers.range((stretch.saturating_sub(1), 0)..);
        recent.any(|(_, Block(bytes))| bits(hash, self.hashes).all(|(byte, bit)| bytes[byte] & bit != 0))
    }

    fn remember(&mut self, block: u64, stretch: i64, hash: u64, step: &str) {
        let layers = self.blocks.of(&block);
        let last = layers.and_then(|layers| layers.range((stretch, 0)..=(stretch, u32::MAX)).next_back());
        let layer = (stretch, last.map_or(0, |(&(_, number), last)| number + u32::from(last.is_full())));
        if last.is_none_or(|(&last, _)| last != layer) {
            self.blocks.insert(block, layer, Block(Box::new([0; BLOCK_BYTES])));
            let unneeded_from = stretch.saturating_add(2).saturating_mul(self.within);
            self.expiry.set(Timestamp::from_micros(unneeded_from), block, layer);
        }
        if let Some(Block(bytes)) = self.blocks.get_mut(&block, &layer) {
            bits(hash, self.hashes).for_each(|(byte, bit)| bytes[byte] |= bit);
        }
        // A second layer can be chance.
        if layer.1 > 1 && !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!(
                "step {step} has far more keys than its Bloom filter is for, so it drops more new ones than its \
                 share of false positives; raise its capacity"
            );
        }
    }
}

/// A key's bits, each as a byte of the block and a mask. Stored filters depend on it: it must never change.
fn bits(hash: u64, hashes: u64) -> impl Iterator<Item = (usize, u8)> {
    let bit = move |seed| (xxh3_64_with_seed(&hash.to_le_bytes(), seed) % BLOCK_BITS as u64) as usize;
    (0..hashes).map(bit).map(|bit| (bit / 8, 1 << (bit % 8)))
}

struct Block(Box<[u8; BLOCK_BYTES]>);

impl Block {
    fn is_full(&self) -> bool {
        let words = self.0.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word));
        words.map(u64::count_ones).sum::<u32>() >= FULL_BITS
    }
}

impl Serialize for Block {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&*self.0)
    }
}

impl<'de> Deserialize<'de> for Block {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = Vec::from(bytes::Bytes::deserialize(deserializer)?);
        bytes.try_into().map(Self).map_err(|_| de::Error::custom("a filter's block has the wrong size"))
    }
}
