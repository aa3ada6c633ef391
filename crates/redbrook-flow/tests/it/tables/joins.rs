//! Interval joins.

use std::time::Duration;

use proptest::prelude::*;
use redbrook_core::Timestamp;
use redbrook_flow::aggregate::count;
use redbrook_flow::{Collect, IntervalJoin, Items, Job, Stream, Tumbling};

use super::input::*;
use crate::harness;

type Row = (Option<Record>, Option<Record>);

#[derive(Clone, Copy, Debug)]
struct Spec {
    keeps: (bool, bool),
    before: u64,
    after: u64,
    /// Whether values must differ too.
    is_choosy: bool,
}

fn specs() -> impl Strategy<Value = Spec> {
    (any::<(bool, bool)>(), 0..5_u64, 0..5_u64, any::<bool>())
        .prop_map(|(keeps, before, after, is_choosy)| Spec { keeps, before, after, is_choosy })
}

fn within(
    left: Stream<Record>,
    right: Stream<Record>,
    before: u64,
    after: u64,
) -> IntervalJoin<u8, Record, Record> {
    left.interval_join(right, |left| left.key, |right| right.key)
        .before(Duration::from_secs(before))
        .after(Duration::from_secs(after))
}

impl Spec {
    fn join(self, job: &Job, left: &Splits, right: &Splits) -> Stream<Row> {
        let join = within(read(job, left), read(job, right), self.before, self.after)
            .matching(move |left, right| !self.is_choosy || left.value != right.value);
        match self.keeps {
            (false, false) => join.inner().map(|(left, right)| (Some(left), Some(right))),
            (true, false) => join.left().map(|(left, right)| (Some(left), right)),
            (false, true) => join.right().map(|(left, right)| (left, Some(right))),
            (true, true) => join.full(),
        }
    }

    fn model(self, left: &[Record], right: &[Record]) -> Vec<Row> {
        let matches = |left: &Record, right: &Record| {
            left.key.is_some()
                && left.key == right.key
                && (-(self.before as i64)..=self.after as i64).contains(&(right.second - left.second))
                && (!self.is_choosy || left.value != right.value)
        };
        let mut rows = Vec::new();
        for l in left {
            rows.extend(right.iter().filter(|r| matches(l, r)).map(|r| (Some(*l), Some(*r))));
            rows.extend((self.keeps.0 && !right.iter().any(|r| matches(l, r))).then_some((Some(*l), None)));
        }
        let single = right.iter().filter(|r| self.keeps.1 && !left.iter().any(|l| matches(l, r)));
        rows.extend(single.map(|r| (None, Some(*r))));
        sorted(rows)
    }
}

proptest! {
    #![proptest_config(harness::cases(64))]

    #[test]
    fn a_join_gives_the_rows_of_a_nested_loop(left in splits(), right in splits(), spec in specs(), seed: u64) {
        let ran = harness::run(seed, |job| spec.join(job, &left, &right));
        let ((left, late_left), (right, late_right)) = (on_time(&left), on_time(&right));
        prop_assert_eq!(sorted(ran.rows), spec.model(&left, &right));
        prop_assert_eq!((ran.summary.total.late, ran.state_fields), (late_left + late_right, 0));
    }

    #[test]
    fn a_row_has_its_later_time_and_is_never_late(left in splits(), right in splits(), spec in specs(), seed: u64) {
        let ran = harness::run(seed, |job| {
            let rows = spec.join(job, &left, &right).key_by(|row| *row);
            rows.window(Tumbling::seconds(1)).aggregate(count()).map(|of| (of.key, of.window_start))
        });
        let time = |(left, right): Row| Timestamp::from_secs(left.max(right).unwrap().second);
        let mut expected: Vec<_> =
            spec.model(&on_time(&left).0, &on_time(&right).0).into_iter().map(|row| (row, time(row))).collect();
        expected.dedup();
        prop_assert_eq!(sorted(ran.rows), expected);
    }
}

#[test]
fn more_pairs_than_a_turn_holds_come_once_each_even_from_records_of_one_stamp() {
    for seed in 0..4 {
        let ran = harness::run(seed, |job| {
            let copies = |count| read(job, &vec![vec![record(0, 1, 0)]]).flat_map(move |_| 0..count);
            copies(3_u16).interval_join(copies(2_500_u16), |_| Some(()), |_| Some(())).full()
        });
        let expected = (0..3).flat_map(|left| (0..2_500).map(move |right| (Some(left), Some(right))));
        assert!(sorted(ran.rows).into_iter().eq(expected), "seed {seed}");
        assert_eq!(ran.state_fields, 0);
    }
}

#[test]
fn a_stream_joins_itself() {
    let records = [record(0, 1, 0), record(3, 1, 0)];
    let ran = harness::run(1, |job| {
        let stream = read(job, &vec![records.into()]);
        within(stream.clone(), stream, 0, 5).inner().map(|(left, right)| (left.second, right.second))
    });
    assert_eq!(sorted(ran.rows), [(0, 0), (0, 3), (3, 3)]);
}

#[tokio::test(start_paused = true)]
async fn a_partner_at_the_far_bound_is_waited_for_and_then_no_state_is_left() {
    for mirrored in [false, true] {
        let (early, later, rows) = (Items::open(1), Items::open(1), Collect::new());
        let job = start(|job| {
            let (early, later) = (timed(job, &early), timed(job, &later));
            match mirrored {
                false => within(early, later, 10, 60).full(),
                true => within(later, early, 60, 10).full().map(|(later, early)| (early, later)),
            }
            .filter(|row| row.0.or(row.1).is_some_and(|record| record.key.is_some()))
            .write(rows.clone());
        })
        .await;
        let advance = async |watermark| {
            let tick = Record { key: None, ..record(watermark + MAX_DELAY, 0, 0) };
            early.extend(0, [tick]);
            later.extend(0, [tick]);
            settle(&job).await
        };
        let (first, lonely, partner) = (record(0, 1, 0), record(0, 2, 0), record(50, 1, 0));
        early.extend(0, [first, lonely]);
        assert_eq!((advance(49).await, rows.records()), (2, vec![]));

        later.extend(0, [partner]);
        // Three records, and the note that the first has got a partner since it was stored.
        assert_eq!((advance(60).await, rows.records()), (4, vec![(Some(first), Some(partner))]));
        assert_eq!(advance(61).await, 0);
        assert_eq!(rows.records(), [(Some(first), Some(partner)), (Some(lonely), None)]);
    }
}

#[tokio::test(start_paused = true)]
async fn records_with_no_key_are_spread_over_the_tasks_and_never_stored() {
    let (left, right, rows) = (Items::open(1), Items::open(1), Collect::new());
    let job =
        start(|job| within(timed(job, &left), timed(job, &right), 9, 9).full().write(rows.clone())).await;
    left.extend(0, [Record { key: None, ..record(0, 0, 0) }; 200]);
    right.extend(0, [Record { key: None, ..record(0, 0, 0) }; 200]);

    assert_eq!((settle(&job).await, rows.records().len()), (0, 400));
    let keyed = job.status().tasks.into_iter().filter(|task| task.split.is_none());
    assert!(keyed.map(|task| task.counts.written).all(|written| (50..150).contains(&written)));
}

#[test]
fn late_records_of_each_side_can_be_routed() {
    let (late_left, late_right) = (Collect::new(), Collect::new());
    let ran = harness::run(2, |job| {
        let side = |late| read(job, &vec![vec![record(20, 1, 0), record(late, 1, 0)]]);
        let (left, right) = (late_left.clone(), late_right.clone());
        within(side(1), side(2), 99, 99)
            .late_left(move |late| late.write(left))
            .late_right(move |late| late.write(right))
            .inner()
    });
    assert_eq!((ran.rows.len(), ran.dead_letters.len()), (1, 0));
    assert_eq!([late_left.records(), late_right.records()], [[record(1, 1, 0)], [record(2, 1, 0)]]);
}
