//! Stream-table lookups.

use std::time::Duration;

use proptest::prelude::*;
use redbrook_core::source::Extent;
use redbrook_flow::aggregate::count;
use redbrook_flow::{Collect, Items, Job, MemoryStore, Stream, Table, Tumbling, Windows};
use redbrook_testkit::FaultyStore;

use super::input::*;
use crate::harness::{self, NOW};

fn look_up(records: Stream<Record>, rows: Table<u8, u8>) -> Stream<(Record, Option<u8>)> {
    records.lookup(rows, |record| record.key).left()
}

/// The value that the last of `updates` gives a record's key.
fn row<'a>(record: &Record, updates: impl Iterator<Item = &'a Record>) -> Option<u8> {
    updates.filter(|update| Some(row_key(update)) == record.key).last()?.value
}

proptest! {
    #![proptest_config(harness::cases(48))]

    #[test]
    fn a_table_without_times_is_read_whole_first(records in splits(), updates in splits(), seed: u64) {
        let updates = updates.concat();
        let ran = harness::run(seed, |job| {
            let rows = table(job.read(Items::new(updates.clone())));
            job.read(Items::in_splits(records.clone())).lookup(rows, |record| record.key).inner()
        });
        let expected = records.concat().into_iter().filter_map(|it| Some((it, row(&it, updates.iter())?)));
        prop_assert_eq!((sorted(ran.rows), ran.state_fields), (sorted(expected.collect()), 0));
    }

    #[test]
    fn a_table_with_times_gives_the_row_in_force(records in splits(), updates in splits(), seed: u64) {
        let ran = harness::run(seed, |job| {
            // The window would find any row that came behind the lookup's watermark.
            let rows = look_up(read(job, &records), table(read(job, &updates))).key_by(|row| *row);
            rows.window(Tumbling::seconds(1)).aggregate(count()).map(|of| of.key)
        });
        let ((records, late), (updates, late_updates)) = (on_time(&records), on_time(&updates));
        let as_of = |it: Record| (it, row(&it, updates.iter().filter(|update| update.second <= it.second)));
        prop_assert_eq!(sorted(ran.rows), Vec::from_iter(records.into_iter().map(as_of)));
        prop_assert_eq!((ran.summary.total.late, ran.state_fields), (late + late_updates, 0));
    }

    #[test]
    fn steps_after_a_lookup_still_go_by_source_order(records in splits(), updates in splits(), has_times: bool, seed: u64) {
        let mut records = records.concat();
        records.sort_by_key(|record| record.second);
        let ran = harness::run(seed, |job| {
            let updates = if has_times { read(job, &updates) } else { job.read(Items::new(updates.concat())) };
            let found = look_up(read(job, &vec![records.clone()]), table(updates)).map(|(record, _)| record);
            found.key_by(|_| ()).window(Windows::count(1)).reduce(|only, _| only).map(|of| of.value)
        });
        prop_assert_eq!(ran.rows, records);
    }

    #[test]
    fn an_upgrade_takes_records_in_flight_to_their_keys(records in splits(), updates in splits(), point in 0..60_usize, seed: u64) {
        let (updates, rows, store) = (updates.concat(), Collect::new(), MemoryStore::new());
        let job = |partitions| {
            let job = Job::new("test").partitions(partitions).batch_size(3).lease(Duration::from_secs(1));
            look_up(job.read(Items::in_splits(records.clone())), table(job.read(Items::new(updates.clone())))).write(rows.clone());
            job
        };
        harness::simulate(seed, async {
            let crash = harness::Crash::after(point);
            let old = job(2).start(crash.on(store.clone())).await.unwrap();
            _ = tokio::time::timeout(Duration::from_secs(1), crash.happened()).await;
            drop(old);
            job(5).upgrade(true).run(store).await.unwrap();
        });
        let expected = records.concat().into_iter().map(|it| (it, row(&it, updates.iter())));
        prop_assert_eq!(sorted(rows.records()), sorted(expected.collect()));
    }

    #[test]
    fn a_window_is_the_same_after_a_lookup_without_times(records in splits(), updates in splits(), seed: u64) {
        let counts = |records: Stream<Record>| {
            records.key_by(|record| record.value).window(Tumbling::seconds(3)).aggregate(count())
        };
        let plain = harness::run(seed, |job| counts(read(job, &records)));
        let looked_up = harness::run(seed, |job| {
            let rows = table(job.read(Items::new(updates.concat())));
            counts(look_up(read(job, &records), rows).map(|(record, _)| record))
        });
        prop_assert_eq!((sorted(looked_up.rows), looked_up.summary.total.late), (sorted(plain.rows), plain.summary.total.late));
    }
}

/// Each run finds a new backlog in the table, and the store lets the stream's records overtake it.
#[test]
fn the_stream_waits_for_a_tables_backlog_in_every_run() {
    let (records, updates, rows, store) =
        (Items::open(1), Items::open(1), Collect::new(), MemoryStore::new());
    for run in 0..24 {
        updates.extend(0, [record(0, 1, 255); 25].into_iter().chain([record(0, 1, run)]));
        records.extend(0, vec![record(0, 1, run); if run < 2 { 2_500 } else { 1 }]);
        let job = Job::new("test").partitions(2).batch_size(if run < 2 { 2_500 } else { 20 });
        look_up(job.read(records.clone()), table(job.read(updates.clone()))).write(rows.clone());
        let uneven = FaultyStore::new(store.clone(), |point| async move {
            let is_slow = matches!(point.call, "commit" | "post") && fastrand::u8(..4) == 0;
            tokio::time::sleep(Duration::from_millis(if is_slow { 500 } else { 0 })).await;
            Ok(())
        });
        harness::simulate(run.into(), job.extent(Extent::CatchUp).run(uneven)).unwrap();
        assert_eq!(rows.records().last(), Some(&(record(0, 1, run), Some(run))));
    }
    assert_eq!(rows.records().iter().filter(|(record, row)| record.value == *row).count(), 5_022);
}

#[tokio::test(start_paused = true)]
async fn rows_outlive_the_tables_end_until_the_streams() {
    let (records, rows) = (Items::open(1), Collect::new());
    let job = start(|job| {
        look_up(timed(job, &records), table(job.read(Items::new([record(0, 1, 10)])))).write(rows.clone());
    })
    .await;
    assert_eq!(settle(&job).await, 1);
    records.extend(0, [record(0, 1, 0)]);
    assert_eq!((settle(&job).await, rows.records()), (1, vec![(record(0, 1, 0), Some(10))]));
    records.close();
    assert_eq!(settle(&job).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_live_table_updates_and_deletes_rows() {
    let (records, updates, rows) = (Items::open(1), Items::open(1), Collect::new());
    let job = start(|job| {
        look_up(job.read(records.clone()), table(job.read(updates.clone())))
            .map(|(_, row)| row)
            .write(rows.clone());
    })
    .await;
    for value in [Some(10), Some(11), None] {
        updates.extend(0, [record(0, 1, value)]);
        settle(&job).await;
        records.extend(0, [record(0, 1, 0)]);
        assert_eq!(settle(&job).await, u64::from(value.is_some()));
    }
    assert_eq!(rows.records(), [Some(10), Some(11), None]);
}

#[tokio::test(start_paused = true)]
async fn a_record_waits_until_the_table_has_passed_it_and_spent_versions_are_dropped() {
    let (records, updates, rows) = (Items::open(1), Items::open(1), Collect::new());
    let job = start(|job| {
        let found = look_up(timed(job, &records), table(timed(job, &updates)));
        found.map(|(record, row)| (record.second, row)).write(rows.clone());
    })
    .await;
    records.extend(0, [record(20, 1, 0)]);
    updates.extend(0, [record(0, 1, 1), record(10, 1, 2), record(20 + MAX_DELAY, 2, 9)]);
    settle(&job).await;
    assert_eq!(rows.records(), []);

    updates.extend(0, [record(20, 1, 3), record(30, 1, 4), record(31, 2, None)]);
    settle(&job).await;
    assert_eq!(rows.records(), [(20, Some(3))]);

    // What is left is key 1's last version, and the version and the timer of the update that moves the time on.
    records.extend(0, [record(90, 1, 0)]);
    updates.extend(0, [record(100, 3, 0)]);
    assert_eq!((settle(&job).await, rows.records()), (3, vec![(20, Some(3)), (90, Some(4))]));
}

#[tokio::test(start_paused = true)]
async fn an_idle_table_and_its_stream_do_not_make_each_other_late() {
    let (records, updates, rows) = (Items::open(1), Items::open(1), Collect::new());
    let job = start(|job| {
        let found = look_up(timed(job, &records), table(timed(job, &updates)));
        found.map(|(record, row)| (record.second, row)).write(rows.clone());
    })
    .await;
    let fall_silent = || tokio::time::sleep(Duration::from_secs(120));
    updates.extend(0, [record(0, 1, 1)]);
    records.extend(0, [record(10, 1, 0), record(100, 1, 0)]);
    fall_silent().await;
    // One update is behind the stream, and one is far ahead of it.
    updates.extend(0, [record(50, 1, 2), record(5_000, 1, 3)]);
    fall_silent().await;
    records.extend(0, [record(101, 1, 0)]);
    settle(&job).await;
    assert_eq!(rows.records(), [(10, Some(1)), (100, Some(2)), (101, Some(2))]);
    assert_eq!(job.status().total.late, 0);
}

/// A split pauses when it is 100,000 records ahead of one with a backlog.
#[tokio::test(start_paused = true)]
async fn a_long_table_with_times_and_its_stream_do_not_wait_for_each_other() {
    let (job, rows) = (Job::new("test").partitions(1).clock_from(NOW), Collect::new());
    let updates = timed(&job, &Items::new((0..110_000).map(|second| record(second, 1, 7))));
    let records = timed(&job, &Items::new([record(109_999, 1, 0)]));
    look_up(records, table(updates.filter(|update| update.second % 1_000 == 0))).write(rows.clone());
    tokio::time::timeout(Duration::from_secs(600), job.run(MemoryStore::new())).await.unwrap().unwrap();
    assert_eq!(rows.records(), [(record(109_999, 1, 0), Some(7))]);
}
