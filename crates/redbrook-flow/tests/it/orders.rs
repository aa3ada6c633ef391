//! The job that the runtime's tests run, a brute-force model of it, and the property that they agree.

use std::collections::BTreeMap;
use std::time::Duration;

use proptest::prelude::*;
use redbrook_core::{Reason, Source, Timestamp};
use redbrook_flow::aggregate::{count, sum};
use redbrook_flow::{Items, Job, Stream, Tumbling};
use serde::{Deserialize, Serialize};

use crate::harness;

pub(crate) const MAX_DELAY: i64 = 5;
const WINDOW: i64 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Order {
    pub shop: u8,
    pub second: i64,
    pub cents: i64,
}

/// A shop, the start of a window in seconds, and the number and the sum of its orders.
pub(crate) type Row = (u8, i64, u64, i64);

pub(crate) fn order(shop: u8, second: i64, cents: i64) -> Order {
    Order { shop, second, cents }
}

/// Orders that start before 1970 and are so far out of order that some are late.
pub(crate) fn random(seed: u64, splits: usize, each: i64) -> Vec<Vec<Order>> {
    let mut dice = fastrand::Rng::with_seed(seed);
    let mut split =
        || (0..each).map(|i| order(dice.u8(..5), i * 2 - dice.i64(0..20), dice.i64(1..1000))).collect();
    (0..splits).map(|_| split()).collect()
}

pub(crate) fn timed(job: &Job, source: impl Source<Item = Order>) -> Stream<Order> {
    job.read(source)
        .event_time(|order| Timestamp::from_secs(order.second), Duration::from_secs(MAX_DELAY as u64))
}

pub(crate) fn revenue(orders: Stream<Order>) -> Stream<Row> {
    orders
        .key_by(|order| order.shop)
        .window(Tumbling::seconds(WINDOW as u32))
        .aggregate((count(), sum(|order: &Order| order.cents)))
        .map(|window| (window.key, window.window_start.as_secs(), window.value.0, window.value.1))
}

/// The sorted rows of [`revenue`], and the sorted late orders.
pub(crate) fn expected(splits: &[Vec<Order>]) -> (Vec<Row>, Vec<Order>) {
    let (mut windows, mut late) = (BTreeMap::<(u8, i64), (u64, i64)>::new(), Vec::new());
    for split in splits {
        for (index, order) in split.iter().enumerate() {
            let watermark = split[..index].iter().map(|earlier| earlier.second - MAX_DELAY).max();
            let start = order.second.div_euclid(WINDOW) * WINDOW;
            if Some(start + WINDOW) <= watermark {
                late.push(*order);
            } else {
                let (orders, cents) = windows.entry((order.shop, start)).or_default();
                (*orders, *cents) = (*orders + 1, *cents + order.cents);
            }
        }
    }
    late.sort();
    (windows.into_iter().map(|((shop, start), (orders, cents))| (shop, start, orders, cents)).collect(), late)
}

pub(crate) fn late_orders(letters: &[redbrook_core::DeadLetter]) -> Vec<Order> {
    assert!(letters.iter().all(|letter| letter.reason == Reason::Late), "{letters:?}");
    let mut late: Vec<Order> =
        letters.iter().map(|letter| serde_json::from_str(&letter.record).unwrap()).collect();
    late.sort();
    late
}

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
