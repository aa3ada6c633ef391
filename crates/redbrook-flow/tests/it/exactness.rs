//! However a job is cut into batches, commits and crashes, it agrees with the brute-force model.

use std::collections::BTreeMap;

use proptest::prelude::*;
use redbrook_flow::aggregate::sum;
use redbrook_flow::{Items, Tumbling};

use crate::harness;
use crate::orders::{Row, expected, late_orders, random, revenue, timed};

proptest! {
    #![proptest_config(harness::cases(200))]

    #[test]
    fn batch_sizes_commit_points_and_crashes_never_change_the_rows(seed: u64, splits in 1..4_usize, each in 0..60_i64) {
        let orders = random(seed, splits, each);
        let mut ran = harness::run(seed, |job| revenue(timed(job, Items::in_splits(orders.clone()))));
        let (rows, late) = expected(&orders);
        ran.rows.sort();
        let total = ran.summary.total;
        prop_assert_eq!(
            (total.read, total.written, total.late),
            (splits as u64 * each as u64, rows.len() as u64, late.len() as u64)
        );
        prop_assert_eq!(ran.rows, rows);
        prop_assert_eq!(late_orders(&ran.dead_letters), late);
        prop_assert_eq!(ran.state_fields, 0);
    }

    #[test]
    fn a_window_of_windows_finds_none_of_them_late(seed: u64) {
        let orders = random(seed, 2, 60);
        let mut ran = harness::run(seed, |job| {
            revenue(timed(job, Items::in_splits(orders.clone())))
                .key_by(|_| ())
                .window(Tumbling::seconds(30))
                .aggregate(sum(|row: &Row| row.3))
                .map(|window| (window.window_start.as_secs(), window.value))
        });
        let (rows, late) = expected(&orders);
        let mut totals = BTreeMap::<i64, i64>::new();
        rows.iter().for_each(|row| *totals.entry(row.1.div_euclid(30) * 30).or_default() += row.3);
        ran.rows.sort();
        prop_assert_eq!(ran.rows, Vec::from_iter(totals));
        prop_assert_eq!(late_orders(&ran.dead_letters), late);
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_is_run_in_slices_gets_its_watermark_after_the_last() {
    use redbrook_core::Timestamp;
    use redbrook_flow::{Collect, Items, Job, MemoryStore};

    let (job, kept) = (Job::new("slices").partitions(1), Collect::new());
    job.read(Items::new(0..30_000_i64))
        .event_time(|&second| Timestamp::from_secs(second), std::time::Duration::ZERO)
        .key_by(|second| second / 3)
        .dedupe(std::time::Duration::from_secs(10))
        .write(kept.clone());
    assert_eq!(job.run(MemoryStore::new()).await.unwrap().total.late, 0);
    assert_eq!(kept.records(), Vec::from_iter((0..30_000).step_by(3)));
}
