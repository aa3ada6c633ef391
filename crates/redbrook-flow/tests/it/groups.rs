//! Groups that are kept up to date.

use std::collections::BTreeMap;

use redbrook_core::Cause;
use redbrook_flow::aggregate::{Parts, Retract};
use redbrook_flow::{Aggregate, GroupBy, Items, Stamp, Weighted};

use crate::harness;

/// A key, and an amount or a total.
pub(crate) type Pair = (u32, i64);

/// Sums by key. It fails on a negative total, and takes a total for the size of its row.
pub(crate) struct Totals {
    pub is_one_group: bool,
}

/// An accumulator is what was stored in pieces, what was not yet, and how many pieces there are.
impl Aggregate<Pair> for Totals {
    type Accumulator = (i64, i64, u32);
    type Output = i64;

    fn start(&self) -> Self::Accumulator {
        (0, 0, 0)
    }

    fn add(&self, total: &mut Self::Accumulator, pair: &Pair, stamp: Stamp) {
        self.add_weighted(total, pair, 1, stamp);
    }

    fn merge(&self, total: &mut Self::Accumulator, other: &Self::Accumulator) {
        total.1 += other.0 + other.1;
    }

    fn finish(&self, &(saved, unsaved, _): &Self::Accumulator) -> Result<i64, Cause> {
        if saved + unsaved < 0 { Err("it is negative".into()) } else { Ok(saved + unsaved) }
    }

    fn parts(&self, total: &mut Self::Accumulator) -> Option<Parts<Self::Accumulator>> {
        let growth = Some((0, total.1, 0));
        *total = (total.0 + total.1, 0, total.2 + 1);
        Some(Parts { head: self.start(), growth })
    }

    fn is_worth_rewriting(&self, total: &Self::Accumulator) -> bool {
        total.2 > 3
    }
}

impl Retract<Pair> for Totals {
    fn add_weighted(&self, total: &mut Self::Accumulator, pair: &Pair, weight: i64, _: Stamp) {
        total.1 += pair.1 * weight;
    }
}

impl GroupBy<Pair> for Totals {
    type Key = u32;
    type Row = Pair;

    fn key(&self, pair: &Pair) -> u32 {
        self.only_key().unwrap_or(pair.0)
    }

    fn only_key(&self) -> Option<u32> {
        self.is_one_group.then_some(0)
    }

    fn row(&self, key: &u32, total: &i64) -> Result<Pair, Cause> {
        Ok((*key, *total))
    }

    fn describe(&self, key: &u32) -> Pair {
        (*key, 0)
    }

    fn size_of(&self, total: &i64) -> usize {
        *total as usize
    }
}

/// The rows that are left, and the number of dead letters. No group may have two rows at once, nor state stay behind.
fn run(seed: u64, is_one_group: bool, changes: &[Weighted<Pair>]) -> (BTreeMap<u32, i64>, usize) {
    let ran = harness::run(seed, |job| job.read(Items::new(changes.to_vec())).group(Totals { is_one_group }));
    let mut rows = BTreeMap::new();
    for Weighted { row: (key, total), weight } in ran.rows {
        match weight {
            1 => assert_eq!(rows.insert(key, total), None, "seed {seed}"),
            _ => assert_eq!((rows.remove(&key), weight), (Some(total), -1), "seed {seed}"),
        }
    }
    assert_eq!(ran.state_fields, 0, "seed {seed}");
    (rows, ran.dead_letters.len())
}

#[test]
fn rows_follow_their_records_through_crashes() {
    for seed in 0..24 {
        let (mut dice, mut live) = (fastrand::Rng::with_seed(seed), Vec::new());
        let changes = Vec::from_iter((0..150).map(|_| {
            if !live.is_empty() && dice.u8(..9) < 4 {
                return Weighted::retracted(live.swap_remove(dice.usize(..live.len())));
            }
            // A few of these fill a turn, so that crashes find groups waiting.
            live.push((dice.u32(..12), dice.i64(0..400_000)));
            Weighted::added(live[live.len() - 1])
        }));
        let totals = Totals { is_one_group: seed % 4 == 0 };
        let mut expected = BTreeMap::from_iter(totals.only_key().map(|key| (key, 0)));
        live.iter().for_each(|pair| *expected.entry(totals.key(pair)).or_default() += pair.1);
        assert_eq!(run(seed, totals.is_one_group, &changes), (expected, 0), "seed {seed}");
    }
}

#[test]
fn an_only_group_has_a_row_of_no_records() {
    for seed in 0..4 {
        for changes in [&[][..], &[Weighted::added((1, 5)), Weighted::retracted((1, 5))]] {
            assert_eq!(run(seed, true, changes), ([(0, 0)].into(), 0));
            assert_eq!(run(seed, false, changes), ([].into(), 0));
        }
    }
}

#[test]
fn a_group_that_fails_is_one_dead_letter_and_has_no_row() {
    let changes = [(1, 5), (2, 5), (1, -9), (1, -1), (1, -1)].map(Weighted::added);
    for seed in 0..8 {
        assert_eq!(run(seed, false, &changes), ([(2, 5)].into(), 1));
        let mended = [&changes[..], &[Weighted::retracted((1, -9))]].concat();
        assert_eq!(run(seed, false, &mended).0, [(1, 3), (2, 5)].into());
    }
}

#[test]
fn each_distinct_key_comes_once() {
    for seed in 0..8 {
        let pairs = (0..100).map(|number| Weighted::added((number % 30, 0)));
        let mut ran = harness::run(seed, |job| {
            job.read(Items::new(pairs.clone())).distinct_keys(Totals { is_one_group: false })
        });
        ran.rows.sort_unstable();
        assert_eq!((ran.rows, ran.state_fields), (Vec::from_iter(0..30), 0));
    }
}
