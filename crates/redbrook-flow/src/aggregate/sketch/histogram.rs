use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A float has 52 bits of fraction. Rounding to 6 moves it by at most one part in 128.
const DROPPED_BITS: u32 = 52 - 6;

/// Counts numbers in buckets whose width grows with their size, as DDSketch does, to give any quantile within 0.8%.
///
/// A number's bucket is the number rounded to seven binary digits. So zero and the integers up to 128 are exact, and
/// no result depends on a machine's logarithm or on the order of adding. There are at most 64 buckets for each
/// doubling that the numbers span, and only those in use take space.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Histogram {
    buckets: BTreeMap<i32, u64>,
    /// The least and the greatest.
    range: Option<(f64, f64)>,
}

impl Histogram {
    /// Adds a number, unless it is NaN.
    pub fn add(&mut self, number: f64) {
        if !number.is_nan() {
            *self.buckets.entry(bucket_of(number)).or_default() += 1;
            // Adding zero makes -0 into 0, between which `min` and `max` would choose by order.
            self.widen((number + 0.0, number + 0.0));
        }
    }

    /// Adds the numbers of `other`.
    pub fn merge(&mut self, other: &Self) {
        other.buckets.iter().for_each(|(bucket, count)| *self.buckets.entry(*bucket).or_default() += count);
        other.range.into_iter().for_each(|range| self.widen(range));
    }

    /// The least number that a `fraction` of them, from 0 to 1, do not exceed, as SQL's `percentile_disc`. The least
    /// and the greatest are exact. It is `None` if there are no numbers.
    pub fn quantile(&self, fraction: f64) -> Option<f64> {
        let (least, greatest) = self.range?;
        let total: u64 = self.buckets.values().sum();
        let rank = (fraction * total as f64).ceil() as u64;
        if rank <= 1 {
            return Some(least);
        }
        if rank >= total {
            return Some(greatest);
        }
        let mut passed = 0;
        let (&bucket, _) = self.buckets.iter().find(|(_, count)| {
            passed += **count;
            passed >= rank
        })?;
        Some(number_of(bucket).max(least).min(greatest))
    }

    fn widen(&mut self, (low, high): (f64, f64)) {
        let (least, greatest) = self.range.unwrap_or((low, high));
        self.range = Some((least.min(low), greatest.max(high)));
    }
}

fn bucket_of(number: f64) -> i32 {
    let magnitude = ((number.abs().to_bits() + (1 << (DROPPED_BITS - 1))) >> DROPPED_BITS) as i32;
    if number < 0.0 { -magnitude } else { magnitude }
}

fn number_of(bucket: i32) -> f64 {
    f64::from_bits(u64::from(bucket.unsigned_abs()) << DROPPED_BITS).copysign(bucket.into())
}
