//! The aggregates: their results, their error bounds and their stored bytes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use redbrook_core::Timestamp;
use redbrook_flow::aggregate::*;
use redbrook_flow::{Aggregate, Items, Job, Stamp, Tumbling};
use serde::Serialize;

use crate::harness;

fn stored(accumulator: &impl Serialize) -> Vec<u8> {
    rmp_serde::to_vec_named(accumulator).unwrap()
}

fn fold<'a, T: 'a, A: Aggregate<T>>(
    aggregate: &A,
    records: impl IntoIterator<Item = (usize, &'a T)>,
) -> A::Accumulator {
    let mut accumulator = aggregate.start();
    for (position, record) in records {
        aggregate.add(&mut accumulator, record, Stamp::new(Timestamp::from_secs(0), 0, position as u64));
    }
    accumulator
}

fn straight<T, A: Aggregate<T>>(aggregate: &A, records: &[T]) -> A::Output {
    aggregate.finish(&fold(aggregate, records.iter().enumerate())).unwrap()
}

/// The result of adding the records in any order, to several accumulators that are stored and merged in any order.
fn scattered<T, A: Aggregate<T>>(aggregate: &A, records: &[T], rng: &mut Rng) -> A::Output {
    let reload = |accumulator| rmp_serde::from_slice(&stored(&accumulator)).unwrap();
    let mut records: Vec<_> = records.iter().enumerate().collect();
    rng.shuffle(&mut records);
    let size = rng.usize(records.len() / 12 + 1..=records.len() + 1);
    let mut parts: Vec<A::Accumulator> = vec![aggregate.start()];
    parts.extend(records.chunks(size).map(|part| reload(fold(aggregate, part.iter().copied()))));
    while parts.len() > 1 {
        let [mut into, from] = [(); 2].map(|()| parts.swap_remove(rng.usize(..parts.len())));
        aggregate.merge(&mut into, &from);
        parts.push(reload(into));
    }
    aggregate.finish(&parts[0]).unwrap()
}

fn itself<T: Clone>(value: &T) -> Option<T> {
    Some(value.clone())
}

fn ranked(values: impl IntoIterator<Item = u32>) -> Vec<(u32, u64)> {
    let mut counts = BTreeMap::new();
    values.into_iter().for_each(|value| *counts.entry(value).or_insert(0) += 1);
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    counts
}

fn pairs(top: Vec<Counted<u32>>) -> Vec<(u32, u64)> {
    top.into_iter().map(|counted| (counted.value, counted.count)).collect()
}

#[test]
fn exact_aggregates_agree_with_brute_force_however_they_are_merged() {
    let value = Option::<u32>::clone;
    let aggregate = (first(value), last(value), count_distinct(value), top_k(3, value), visits(value));
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        let records: Vec<_> = (0..rng.usize(..40)).map(|_| rng.u32(..12).checked_sub(2)).collect();
        let values = || records.iter().flatten().copied();
        let different = BTreeSet::from_iter(values()).len() as u64;
        let (first, last, distinct, top, visits) = scattered(&aggregate, &records, rng);
        assert_eq!(
            (first, last, distinct),
            (values().next(), values().next_back(), different),
            "seed {seed}"
        );
        assert_eq!(pairs(top), Vec::from_iter(ranked(values()).into_iter().take(3)), "seed {seed}");
        assert_eq!((visits.views, visits.visitors), (records.len() as u64, different), "seed {seed}");
    }
}

#[test]
fn first_and_last_go_by_time_then_source_order_then_the_order_of_adding() {
    let ends = (first(itself), last(itself));
    let mut accumulator = ends.start();
    for (name, second, split, position) in
        [(1, 5, 0, 9), (2, -1, 1, 0), (3, -1, 0, 7), (4, -1, 0, 7), (5, 5, 1, 2), (6, 5, 1, 2), (7, 4, 2, 3)]
    {
        ends.add(&mut accumulator, &name, Stamp::new(Timestamp::from_secs(second), split, position));
    }
    assert_eq!(ends.finish(&accumulator).unwrap(), (Some(3), Some(6)));
}

#[test]
fn a_commit_of_an_exact_count_holds_only_the_new_members() {
    let aggregate = visits(itself);
    let mut accumulator = fold(&aggregate, Vec::from_iter(0..10_000).iter().enumerate());
    let old = aggregate.parts(&mut accumulator).unwrap().growth.unwrap();
    assert!(aggregate.parts(&mut accumulator).unwrap().growth.is_none());

    aggregate.merge(&mut accumulator, &fold(&aggregate, [7, 10_000, 9_999].iter().enumerate()));
    let Parts { mut head, growth } = aggregate.parts(&mut accumulator).unwrap();
    assert!(stored(&head).len() + stored(&growth).len() < 64);
    [growth.unwrap(), old].iter().for_each(|piece| aggregate.merge(&mut head, piece));
    let visits = aggregate.finish(&head).unwrap();
    assert_eq!((visits.views, visits.visitors), (10_003, 10_001));
}

#[test]
fn an_estimated_count_depends_only_on_the_members() {
    let aggregate = approx_count_distinct(itself);
    let rng = &mut Rng::with_seed(1);
    // On both sides of each change in the sketch's layout.
    for members in [0, 1, 7, 8, 9, 100, 1_535, 1_536, 1_537, 1_538, 5_000, 30_000] {
        let records: Vec<u32> = (0..members).chain(0..members / 2).collect();
        let estimate = straight(&aggregate, &records);
        assert!(estimate.abs_diff(members.into()) <= u64::from(members) / 40, "{estimate} for {members}");
        for _ in 0..3 {
            assert_eq!(scattered(&aggregate, &records, rng), estimate, "{members} members");
        }
    }
}

#[test]
fn an_estimated_count_has_a_standard_error_under_one_percent() {
    const TRIALS: u32 = 24;
    const MEMBERS: u32 = 50_000;
    let aggregate = approx_count_distinct(itself);
    let error = |trial| {
        let members = Vec::from_iter(trial * MEMBERS..(trial + 1) * MEMBERS);
        straight(&aggregate, &members) as f64 / f64::from(MEMBERS) - 1.0
    };
    let mean_square = (0..TRIALS).map(|trial| error(trial).powi(2)).sum::<f64>() / f64::from(TRIALS);
    assert!(mean_square.sqrt() < 0.01, "{}", mean_square.sqrt());
}

#[test]
fn an_estimated_count_is_small_for_few_members_and_bounded_for_many() {
    let aggregate = approx_count_distinct(itself);
    let size = |members| stored(&fold(&aggregate, Vec::from_iter(0..members).iter().enumerate())).len();
    assert!(size(3) < 30 && size(100) < 450 && size(20_000) < 16_500);
}

#[test]
fn a_value_that_does_not_serialise_fails_the_estimate() {
    #[derive(Serialize)]
    enum Visitor {
        Known,
        #[serde(skip)]
        Secret,
    }
    let aggregate =
        approx_count_distinct(|&known: &bool| Some(if known { Visitor::Known } else { Visitor::Secret }));
    let mut accumulator = fold(&aggregate, [true].iter().enumerate());
    let spoilt = stored(&fold(&aggregate, [false, true].iter().enumerate()));
    aggregate.merge(&mut accumulator, &rmp_serde::from_slice(&spoilt).unwrap());
    assert!(aggregate.finish(&accumulator).unwrap_err().to_string().contains("cannot be serialised"));
}

#[test]
fn top_k_is_exact_up_to_two_thousand_values() {
    let rng = &mut Rng::with_seed(2);
    let records: Vec<u32> = (0..2_000).chain((0..4_000).map(|_| rng.u32(..2_000))).collect();
    let top = pairs(scattered(&top_k(1_000, itself), &records, rng));
    assert_eq!(top, ranked(records)[..1_000]);
}

#[test]
fn top_k_of_many_values_is_bounded_in_size_and_in_error() {
    let aggregate = top_k(1_000, itself);
    for seed in 0..3 {
        let rng = &mut Rng::with_seed(seed);
        let mut records: Vec<u32> = (0..20_000).map(|_| 1e7_f64.powf(rng.f64()) as u32).collect();
        // The frequent values come last, when the summary is already full.
        records.sort_by_key(|&value| value < 50);
        let (exact, slack) = (ranked(records.iter().copied()), records.len() as u64 / 1_000);
        assert!(
            exact.len() > 8_000 && stored(&fold(&aggregate, records.iter().enumerate())).len() < 2_000 * 12
        );
        for top in [straight(&aggregate, &records), scattered(&aggregate, &records, rng)] {
            let top = BTreeMap::from_iter(pairs(top));
            assert_eq!(top.len(), 1_000);
            for (value, count) in &exact {
                let given = top.get(value).copied().unwrap_or(0);
                assert!(given <= *count && count - given <= slack, "{value}: {given} of {count}");
            }
        }
    }
}

#[test]
fn quantiles_are_within_one_percent_however_they_are_merged() {
    const FRACTIONS: [f64; 7] = [0.0, 0.01, 0.25, 0.5, 0.9, 0.999, 1.0];
    let aggregate = approx_quantiles(FRACTIONS, itself);
    for seed in 0..100 {
        let rng = &mut Rng::with_seed(seed);
        let spread = [1.0, 8.0, 300.0][seed as usize % 3];
        let number = |_| f64::from(rng.i8(-1..=1)) * 10_f64.powf((rng.f64() * 2.0 - 1.0) * spread);
        let mut numbers: Vec<f64> = (0..=seed * 3).map(number).collect();
        let quantiles = straight(&aggregate, &numbers);
        assert_eq!(scattered(&aggregate, &numbers, rng), quantiles, "seed {seed}");
        numbers.sort_by(f64::total_cmp);
        for (fraction, quantile) in FRACTIONS.into_iter().zip(quantiles) {
            let exact = numbers[((fraction * numbers.len() as f64).ceil() as usize).max(1) - 1];
            assert!(
                (quantile.unwrap() - exact).abs() <= exact.abs() / 128.0,
                "seed {seed}: {quantile:?}, {exact}"
            );
        }
    }
}

#[test]
fn quantiles_of_awkward_numbers() {
    let median = |numbers: &[f64]| straight(&approx_quantile(0.5, itself), numbers);
    assert_eq!(median(&[]), None);
    assert_eq!(median(&[f64::NAN]), None);
    assert_eq!(median(&[-500.0, 127.0, f64::NAN, 500.0]), Some(127.0));
    assert_eq!(median(&[1_234.5; 3]), Some(1_234.5));
    assert_eq!(median(&[1.0, f64::MAX, f64::MAX]), Some(f64::MAX));
    assert_eq!(median(&[f64::NEG_INFINITY, f64::NEG_INFINITY, 1.0]), Some(f64::NEG_INFINITY));
    assert_eq!(median(&[-1.0, -0.0, 1.0]).map(f64::to_bits), Some(0));
}

#[test]
fn the_stored_forms_do_not_change() {
    fn check<T, A: Aggregate<T, Output: PartialEq + std::fmt::Debug>>(
        aggregate: A,
        records: &[T],
        golden: &[u8],
    ) {
        let bytes = stored(&fold(&aggregate, records.iter().enumerate()));
        assert_eq!(bytes.escape_ascii().to_string(), golden.escape_ascii().to_string());
        let restored = rmp_serde::from_slice(golden).unwrap();
        assert_eq!(aggregate.finish(&restored).unwrap(), straight(&aggregate, records));
    }
    let words = ["b", "a", "b"].map(String::from);
    check(first(itself), &words, b"\x92\x93\0\0\0\xa1b");
    check(last(itself), &words, b"\x92\x93\0\0\x02\xa1b");
    check(count_distinct(itself), &words, b"\x92\xa1b\xa1a");
    check(top_k(2, itself), &words, b"\x92\x92\xa1b\x92\x02\x02\x92\xa1a\x92\x01\x01");
    check(
        approx_quantile(0.5, itself),
        &[-1.0, 0.0, 2.0, 2.0],
        b"\x82\xa7buckets\x83\xd2\xff\xff\0\x40\x01\0\x01\xce\0\x01\0\0\x02\
          \xa5range\x92\xcb\xbf\xf0\0\0\0\0\0\0\xcb\x40\0\0\0\0\0\0\0",
    );
    check(
        approx_count_distinct(itself),
        &words,
        b"\xc4\x10\x02\x01\x07\x0e\x03\x08\x02\x08\x82\xebj\x0fRXG\x04",
    );

    // The two larger layouts of that sketch, by their length and hash.
    let digest = |members| {
        let bytes =
            stored(&fold(&approx_count_distinct(itself), Vec::from_iter(0..members).iter().enumerate()));
        (bytes.len(), xxhash_rust::xxh3::xxh3_64(&bytes))
    };
    assert_eq!([digest(100), digest(5_000)], [(415, 10517654718042925660), (16427, 7192888812757904916)]);
}

#[test]
fn a_window_gives_the_same_results_whatever_the_batches_and_crashes() {
    let number = |value: &u32| Some(f64::from(*value));
    let all = || {
        let estimates = (approx_visits(itself), approx_quantile(0.9, number));
        (first(itself), last(itself), count_distinct(itself), top_k(2, itself), estimates)
    };
    for seed in 0..20 {
        let rng = &mut Rng::with_seed(seed);
        let values: Vec<u32> = (0..120).map(|_| rng.u32(..60)).collect();
        let ran = harness::run(seed, |job| {
            let splits = job.read(Items::in_splits(values.chunks(50).map(<[u32]>::to_vec)));
            let timed = splits.event_time(|_| Timestamp::from_secs(-5), Duration::ZERO);
            timed.key_by(|_| ()).window(Tumbling::minutes(1)).aggregate(all()).map(|window| window.value)
        });
        assert_eq!((ran.rows, ran.state_fields), (vec![straight(&all(), &values)], 0), "seed {seed}");
    }
}

#[test]
fn a_wrong_setting_is_an_error_before_anything_runs() {
    fn mistake(aggregate: impl Aggregate<u32>) -> String {
        let job = Job::new("test");
        job.read(Items::new([1])).key_by(|_| ()).running(aggregate).discard();
        job.check().unwrap_err().to_string()
    }
    assert!(mistake((count(), top_k(0, itself))).contains("use 1 to 1000"));
    assert!(mistake(filtered(top_k(1_001, itself), |_| true)).contains("use 1 to 1000"));
    assert!(mistake(approx_quantile(90.0, |_| None)).contains("from 0 to 1"));
    assert!(mistake(approx_quantiles([0.5, f64::NAN], |_| None)).contains("from 0 to 1"));
}
