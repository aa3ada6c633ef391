use std::cmp::Reverse;
use std::collections::BinaryHeap;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::data::Key;

/// How many values outlast a pruning.
const KEPT: usize = 1_000;
/// Twice as many, so that a pruning is paid for by a thousand additions.
const MOST_HELD: usize = 2 * KEPT;

/// A value, and how often it came.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Counted<V> {
    /// The value.
    pub value: V,
    /// How often it came.
    pub count: u64,
}

/// The most frequent values, in a bounded space: a Misra-Gries summary.
///
/// Up to 2,000 different values it is exact. With more, it forgets rare ones. A count is then never too high, and
/// too low by at most 0.1% of all the values added; by how much can depend on the order of adding and merging.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent, bound = "V: Key")]
pub struct Frequent<V> {
    /// For each value: how often it came since it was last forgotten, and that count less what prunings have taken.
    /// The second decides who stays. The first is the closer answer.
    #[serde(with = "indexmap::map::serde_seq")]
    tallies: IndexMap<V, (u64, u64), foldhash::fast::RandomState>,
}

impl<V: Key> Frequent<V> {
    /// The most values that [`top`](Self::top) can always give.
    pub const MOST: usize = KEPT;

    /// Adds a value.
    pub fn add(&mut self, value: V) {
        self.tally(value, (1, 1));
        self.prune();
    }

    /// Adds the values of `other`.
    pub fn merge(&mut self, other: &Self) {
        other.tallies.iter().for_each(|(value, tally)| self.tally(value.clone(), *tally));
        self.prune();
    }

    /// The `k` most frequent values, by falling count and then by value.
    pub fn top(&self, k: usize) -> Vec<Counted<V>> {
        let mut all = self.tallies.iter().map(|(value, (count, _))| (Reverse(*count), value));
        let mut best = BinaryHeap::from_iter(all.by_ref().take(k));
        for rival in all {
            if let Some(mut worst) = best.peek_mut().filter(|worst| rival < **worst) {
                *worst = rival;
            }
        }
        let ranked = best.into_sorted_vec();
        ranked.into_iter().map(|(Reverse(count), value)| Counted { value: value.clone(), count }).collect()
    }

    fn tally(&mut self, value: V, more: (u64, u64)) {
        let (count, credit) = self.tallies.entry(value).or_default();
        *count += more.0;
        *credit += more.1;
    }

    /// Takes the same credit from more than `KEPT` values, so all prunings together take less than one part in
    /// `KEPT` of the total from any one.
    fn prune(&mut self) {
        if self.tallies.len() <= MOST_HELD {
            return;
        }
        self.tallies.sort_unstable_by(|a, (a_count, a_credit), b, (b_count, b_credit)| {
            (b_credit, b_count, a).cmp(&(a_credit, a_count, b))
        });
        let (_, taken) = self.tallies[KEPT];
        self.tallies.truncate(KEPT);
        self.tallies.values_mut().for_each(|(_, credit)| *credit -= taken);
    }
}

impl<V> Default for Frequent<V> {
    fn default() -> Self {
        Self { tallies: IndexMap::default() }
    }
}
