use std::collections::HashMap;

use proptest::prelude::*;
use redbrook_flow::{Bloom, Dedupe, Items};

use super::{Live, Record, mistake, secs, sorted, splits, timed, with_times, with_watermarks};
use crate::harness::{cases, run};

/// The records that are kept, and the number that are late. `blocks` says whether a kept time drops a later one.
fn model(splits: &[Vec<Record>], blocks: impl Fn(i64, i64) -> bool) -> (Vec<Record>, u64) {
    let (mut kept, mut late) = (Vec::<Record>::new(), 0);
    for (record, watermark) in splits.iter().flat_map(|split| with_watermarks(split)) {
        if record.1 < watermark {
            late += 1;
        } else if !kept.iter().any(|old| old.0 == record.0 && blocks(old.1, record.1)) {
            kept.push(record);
        }
    }
    (sorted(kept), late)
}

proptest! {
    #![proptest_config(cases(32))]

    #[test]
    fn exact_agrees_with_its_model(seed: u64, splits in splits(false), within in 1..12_i64) {
        let ran = run(seed, |job| timed(job, Items::in_splits(splits.clone())).key_by(|r| r.0).dedupe(secs(within)));
        let expected = model(&splits, |kept, time| time < kept + within);
        prop_assert_eq!((sorted(ran.rows), ran.summary.total.late), expected);
        prop_assert_eq!(ran.state_fields, 0);
    }

    #[test]
    fn a_roomy_bloom_filter_agrees_with_its_model(seed: u64, splits in splits(false), within in 1..12_i64) {
        let ran = run(seed, |job| {
            let options = Dedupe::within(secs(within)).bloom(Bloom::for_keys(1_000));
            timed(job, Items::in_splits(splits.clone())).key_by(|r| r.0).dedupe_with(options)
        });
        let expected = model(&splits, |kept, time| time.div_euclid(within) <= kept.div_euclid(within) + 1);
        prop_assert_eq!((sorted(ran.rows), ran.summary.total.late), expected);
        prop_assert_eq!(ran.state_fields, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn keys_are_forgotten_as_the_watermark_passes() {
    let live = Live::new(1);
    let job = live.start(|records| records.key_by(|r| r.0).dedupe(secs(10))).await;
    assert_eq!(live.feed(&job, (0..100).map(|key| (key, 0, 0))).await, 100);
    assert_eq!(live.feed(&job, [(200, 14, 0)]).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_bloom_filter_keeps_its_promise_in_little_state_and_degrades_gently() {
    let mut dropped = HashMap::new();
    for capacity in [5_000, 1_000] {
        let live = Live::new(1);
        let options = Dedupe::within(secs(1_000)).bloom(Bloom::for_keys(capacity).false_positives(0.01));
        let job = live.start(|records| records.key_by(|&r| r).dedupe_with(options)).await;
        // 5,000 keys in each of two stretches.
        let keys = [0, 1_000]
            .into_iter()
            .flat_map(|time| (0..5_000).map(move |n| ((n / 250) as u8, time, (n % 250) as u8)));
        assert!(live.feed(&job, keys).await < 200);
        dropped.insert(capacity, 10_000 - live.rows.records().len());
        assert_eq!(live.feed(&job, [(0, 9_000, 0)]).await, 2);
    }
    assert!(dropped[&5_000] <= 100 && dropped[&1_000] <= 1_000, "{dropped:?}");
}

#[test]
fn mistakes_are_refused() {
    assert!(mistake(|r| r.key_by(|r| r.0).dedupe(secs(1))).contains("needs event times"));
    assert!(mistake(|r| with_times(r).key_by(|r| r.0).dedupe(secs(0))).contains("within 0ns"));
    for bloom in [Bloom::for_keys(0), Bloom::for_keys(9).false_positives(f64::NAN)] {
        let options = Dedupe::within(secs(1)).bloom(bloom);
        assert!(mistake(|r| with_times(r).key_by(|r| r.0).dedupe_with(options)).contains("Bloom filter"));
    }
}
