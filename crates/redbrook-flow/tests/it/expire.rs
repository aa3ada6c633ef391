//! Rows that come and go with the clock.

use std::time::Duration;

use redbrook_core::Timestamp;
use redbrook_flow::{Collect, Items, Job, JobHandle, MemoryStore, Stream, Weighted};

use crate::harness::{self, NOW};
use crate::hash_joins::{settle, table};

/// The minutes after [`NOW`] at which it comes and goes.
type Row = (i64, Option<i64>);

fn minute(minutes: i64) -> Timestamp {
    Timestamp::from_secs(NOW.as_secs() + 60 * minutes)
}

fn expire(rows: Stream<Weighted<Row>>, changes: bool) -> Stream<Weighted<Row>> {
    let span = |(from, until): Row| minute(from)..until.map_or(Timestamp::MAX, minute);
    match changes {
        true => rows.map(move |change| (change.row.0, (change.clone(), span(change.row)))).expire_changes(),
        false => rows.map(move |change| (change.row, span(change.row))).expire(),
    }
}

struct Test {
    changes: bool,
    input: Items<Weighted<Row>>,
    store: MemoryStore,
    results: Collect<Weighted<Row>>,
}

impl Test {
    fn new(changes: bool) -> Self {
        Self { changes, input: Items::open(1), store: MemoryStore::new(), results: Collect::new() }
    }

    async fn start(&self, at_minute: i64, partitions: usize) -> JobHandle {
        let job = Job::new("test").partitions(partitions).upgrade(true).clock_from(minute(at_minute));
        expire(job.read(self.input.clone()), self.changes).write(self.results.clone());
        job.start(self.store.clone()).await.unwrap()
    }

    /// The rows that are there so many minutes later, and the size of the state.
    async fn after(&self, minutes: u64, job: &JobHandle) -> (Vec<Row>, u64) {
        tokio::time::sleep(Duration::from_secs(60 * minutes)).await;
        let state = settle(job).await;
        let copies = |(row, copies)| (0..copies).map(move |_| row);
        (table(self.results.records()).into_iter().flat_map(copies).collect(), state)
    }
}

#[tokio::test(start_paused = true)]
async fn rows_come_and_go_whatever_the_clock_shows_after_a_restart() {
    for changes in [false, true] {
        let (test, [gone, live, later, missed, lasting]) =
            (Test::new(changes), [(-2, Some(-1)), (-1, Some(2)), (1, Some(4)), (5, Some(6)), (1, None)]);
        test.input.extend(0, [gone, live, later, missed, lasting, (3, Some(3))].map(Weighted::added));
        let job = test.start(0, 2).await;
        assert_eq!(test.after(0, &job).await, (vec![live], 4));
        assert_eq!(test.after(1, &job).await, (vec![live, lasting, later], 3));
        job.stop().await.unwrap();

        let job = test.start(-10, 3).await;
        assert_eq!(test.after(0, &job).await, (vec![live, lasting, later], 3));
        assert_eq!(test.after(12, &job).await, (vec![lasting, later], 2));
        job.stop().await.unwrap();

        let job = test.start(10, 3).await;
        assert_eq!(test.after(0, &job).await, (vec![lasting], 0));
        assert_eq!(test.results.records().len(), 5);
    }
}

#[tokio::test(start_paused = true)]
async fn a_retraction_is_sent_only_for_a_row_that_is_there() {
    let test = Test::new(true);
    let rows @ [_, _, live, _, lasting, _] =
        [(-2, Some(-1)), (-1, Some(1)), (-1, Some(9)), (8, Some(9)), (1, None), (8, None)];
    test.input.extend(0, rows.map(|row| Weighted { row, weight: 2 }));
    let job = test.start(0, 2).await;
    assert_eq!(test.after(2, &job).await, (vec![live, live, lasting, lasting], 3));
    test.input.extend(0, rows.map(Weighted::retracted));
    assert_eq!(test.after(0, &job).await, (vec![live, lasting], 3));
    test.input.extend(0, rows.map(Weighted::retracted));
    assert_eq!(test.after(0, &job).await, (vec![], 0));
    assert_eq!(test.after(10, &job).await, (vec![], 0));
}

#[test]
fn the_rows_that_hold_at_the_end_of_input_stay() {
    let rows = || (0..1_500).flat_map(|number| [(-1, Some(100 + number)), (100 + number, None)]);
    for seed in 0..4 {
        let ran = harness::run(seed, |job| {
            expire(job.read(Items::new([()])).flat_map(move |()| rows().map(Weighted::added)), seed % 2 == 0)
        });
        assert!(table(ran.rows).into_iter().eq(rows().step_by(2).map(|row| (row, 1))), "seed {seed}");
        assert_eq!(ran.state_fields, 0);
    }
}
