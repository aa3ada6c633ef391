//! The job that the runtime's tests run, and a brute-force model of it. The simulation uses this too.

use std::collections::BTreeMap;
use std::time::Duration;

use redbrook_core::{Reason, Source, Timestamp};
use redbrook_flow::aggregate::{count, sum};
use redbrook_flow::{Job, Stream, Tumbling};
use serde::{Deserialize, Serialize};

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
