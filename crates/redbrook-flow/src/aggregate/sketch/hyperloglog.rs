use std::cell::Cell;
use std::fmt;

use bytes::Bytes;
use datasketches::hll::{HllSketch, HllType, HllUnion};
use redbrook_core::Cause;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::data;

/// 2¹⁴ registers give a standard error of 1.04 / 128.
const LOG_REGISTERS: u8 = 14;

thread_local! {
    static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// Estimates the number of different values, with a standard error of 0.8%.
///
/// It is stored in 4 bytes a value at first, and never in more than about 16 KB. The estimate depends only on which
/// values were added. Two values are the same if they serialise alike.
#[derive(Clone)]
pub struct HyperLogLog {
    /// `None` once it was given a value that does not serialise.
    registers: Option<HllUnion>,
}

impl HyperLogLog {
    /// Adds a value.
    pub fn add(&mut self, value: &(impl Serialize + ?Sized)) {
        let mut bytes = SCRATCH.take();
        bytes.clear();
        match (data::append(value, &mut bytes), &mut self.registers) {
            // The sketch reads the hash's bytes as they lie in memory.
            (Ok(()), Some(registers)) => registers.update_value(xxhash_rust::xxh3::xxh3_64(&bytes).to_le()),
            _ => self.registers = None,
        }
        SCRATCH.set(bytes);
    }

    /// Adds the values of `other`.
    pub fn merge(&mut self, other: &Self) {
        match (&mut self.registers, &other.registers) {
            (Some(registers), Some(more)) => registers.update(&more.to_sketch(HllType::Hll8)),
            _ => self.registers = None,
        }
    }

    /// About how many different values were added. It fails if one of them could not be serialised.
    pub fn estimate(&self) -> Result<u64, Cause> {
        let registers =
            self.registers.as_ref().ok_or("a value cannot be serialised, so it cannot be counted")?;
        // The sketch's other estimate is a little closer, but depends on the order of adding.
        Ok(registers.composite_estimate().round() as u64)
    }
}

fn no_registers() -> HllUnion {
    HllUnion::new(LOG_REGISTERS).expect("the sketch allows from 4 to 21")
}

impl Default for HyperLogLog {
    fn default() -> Self {
        Self { registers: Some(no_registers()) }
    }
}

impl fmt::Debug for HyperLogLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("HyperLogLog").field(&self.estimate()).finish()
    }
}

/// The bytes are in the format of Apache DataSketches.
impl Serialize for HyperLogLog {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let bytes = self.registers.as_ref().map(|registers| Bytes::from(registers.serialize(HllType::Hll8)));
        bytes.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for HyperLogLog {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Some(bytes) = Option::<Bytes>::deserialize(deserializer)? else {
            return Ok(Self { registers: None });
        };
        let mut registers = no_registers();
        registers.update(&HllSketch::deserialize(&bytes).map_err(de::Error::custom)?);
        Ok(Self { registers: Some(registers) })
    }
}
