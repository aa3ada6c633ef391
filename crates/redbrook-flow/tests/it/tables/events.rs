//! Tables that change events leave, and lookups in them.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use redbrook_core::Timestamp;
use redbrook_core::source::Extent;
use redbrook_flow::{Collect, Items, Job, MemoryStore, Stream, TableWriter, Weighted};
use redbrook_testkit::FaultyStore;
use serde::Serialize;

use super::input::{settle, sorted, start};
use crate::harness;

/// An id, and a value.
type Row = (u32, u32);

#[derive(Clone, Copy, Serialize)]
enum Change {
    Set(Row),
    Delete(u32),
    Truncate,
}

/// Each event has its second.
fn rows(events: Stream<(i64, Change)>) -> Stream<Weighted<Row>> {
    let read = |&(_, change): &(i64, Change), table: &mut TableWriter<u32, Row>| {
        match change {
            Change::Set(row) => table.set(row.0, row),
            Change::Delete(id) => table.delete(id),
            Change::Truncate => table.truncate(),
        }
        Ok::<_, Infallible>(())
    };
    events.into_rows(read, |_, new| new, u32::from).netted()
}

fn by_value(rows: Stream<Weighted<Row>>) -> Stream<(u32, Weighted<Row>)> {
    rows.map(|change| (change.row.1, change))
}

fn timed<T: Serialize + Send + 'static>(records: Stream<(i64, T)>) -> Stream<(i64, T)> {
    records.event_time(|(second, _)| Timestamp::from_secs(*second), Duration::ZERO)
}

fn history(seed: u64, length: i64) -> Vec<(i64, Change)> {
    let mut dice = fastrand::Rng::with_seed(seed);
    let mut change = || match dice.u8(..20) {
        0 => Change::Truncate,
        1..6 => Change::Delete(dice.u32(..8)),
        _ => Change::Set((dice.u32(..8), dice.u32(..4))),
    };
    (0..length).map(|second| (second, change())).collect()
}

/// The rows that the events leave, from the oldest to the newest.
fn model(events: &[(i64, Change)]) -> Vec<Row> {
    let mut rows = Vec::new();
    for &(_, change) in events {
        match change {
            Change::Set(row) if rows.contains(&row) => {}
            Change::Set(row) => {
                rows.retain(|(id, _)| *id != row.0);
                rows.push(row);
            }
            Change::Delete(id) => rows.retain(|row| row.0 != id),
            Change::Truncate => rows.clear(),
        }
    }
    rows
}

/// No row is taken back before it has come, and no key ever has two.
fn applied(changes: Vec<Weighted<Row>>) -> Vec<Row> {
    let mut rows = BTreeMap::new();
    for Weighted { row: (id, value), weight } in changes {
        match weight {
            1 => assert_eq!(rows.insert(id, value), None),
            _ => assert_eq!((weight, rows.remove(&id)), (-1, Some(value))),
        }
    }
    Vec::from_iter(rows)
}

#[test]
fn the_rows_are_those_that_the_events_leave() {
    for seed in 0..24 {
        let events = history(seed, 60);
        let ran = harness::run(seed, |job| rows(job.read(Items::new(events.clone()))));
        assert_eq!((applied(ran.rows), ran.state_fields), (sorted(model(&events)), 0), "seed {seed}");
    }
}

#[test]
fn a_long_truncate_survives_a_crash_and_a_change_of_partitions() {
    let sets = |ids: std::ops::Range<u32>, value| ids.map(move |id| (0, Change::Set((id, value))));
    let mut stopped_within = 0;
    for point in (0..60).step_by(4) {
        let (events, changes, store) = (Items::open(1), Collect::new(), MemoryStore::new());
        let job = |partitions| {
            let job = Job::new("test").partitions(partitions).lease(Duration::from_secs(1));
            rows(job.read(events.clone())).write(changes.clone());
            job.commit_interval(Duration::ZERO).extent(Extent::CatchUp)
        };
        harness::simulate(point as u64, async {
            events.extend(0, sets(0..5_000, 1));
            job(2).run(store.clone()).await.unwrap();
            events.extend(0, [(0, Change::Truncate)].into_iter().chain(sets(4_950..5_050, 2)));
            let crash = harness::Crash::after(point);
            let old = job(2).start(crash.on(store.clone())).await.unwrap();
            _ = tokio::time::timeout(Duration::from_secs(5), crash.happened()).await;
            drop(old);
            stopped_within += usize::from((5_001..10_000).contains(&changes.records().len()));
            job(3).upgrade(true).run(store).await.unwrap();
        });
        assert!(applied(changes.records()).into_iter().eq((4_950..5_050).map(|id| (id, 2))), "point {point}");
    }
    assert!(stopped_within > 0, "a truncate takes several commits");
}

#[tokio::test(start_paused = true)]
async fn a_repeat_sends_nothing_and_a_row_that_goes_leaves_no_state() {
    let (events, changes) = (Items::open(1), Collect::new());
    let job = start(|job| rows(job.read(events.clone())).write(changes.clone())).await;
    let (one, two) = (Change::Set((1, 1)), Change::Set((2, 2)));
    for (turn, fields, sent) in [
        (vec![one, two], 2, 2),
        (vec![one, Change::Delete(9)], 2, 2),
        (vec![Change::Delete(1), one], 2, 2),
        (vec![Change::Delete(1)], 1, 3),
        (vec![Change::Truncate], 0, 4),
    ] {
        events.extend(0, turn.into_iter().map(|change| (0, change)));
        assert_eq!((settle(&job).await, changes.records().len()), (fields, sent));
    }
}

#[test]
fn a_lookup_by_another_field_finds_the_newest_row_in_force() {
    for seed in 0..24 {
        let events = history(seed, 40);
        let records = Vec::from_iter((0..45).flat_map(|second| (0..4).map(move |value| (second, value))));
        let ran = harness::run(seed, |job| {
            let table = by_value(rows(timed(job.read(Items::new(events.clone())))));
            timed(job.read(Items::new(records.clone()))).lookup_in_changes(table, |it| Some(it.1)).left()
        });
        let expected = records.iter().map(|&(second, value)| {
            let known = &events[..events.len().min(second as usize + 1)];
            ((second, value), model(known).into_iter().rfind(|row| row.1 == value))
        });
        assert_eq!((sorted(ran.rows), ran.state_fields), (Vec::from_iter(expected), 0), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_retraction_takes_only_its_own_row_from_a_lookup() {
    let (events, records, found) = (Items::open(1), Items::open(1), Collect::new());
    let job = start(|job| {
        let table = by_value(rows(job.read(events.clone())));
        job.read(records.clone()).lookup_in_changes(table, |value| Some(*value)).left().write(found.clone());
    })
    .await;
    let [first, second, third] = [1, 2, 3].map(|id| Change::Set((id, 7)));
    for change in [first, second, third, Change::Delete(1), Change::Delete(3), Change::Set((2, 8))] {
        events.extend(0, [(0, change)]);
        settle(&job).await;
        records.extend(0, [7]);
        settle(&job).await;
    }
    let ids = found.records().into_iter().map(|(_, row)| row.map(|row| row.0));
    assert_eq!(Vec::from_iter(ids), [Some(1), Some(2), Some(3), Some(3), Some(2), None]);
    events.extend(0, [(0, Change::Truncate)]);
    assert_eq!(settle(&job).await, 0);
}

#[test]
fn a_late_change_counts_from_the_watermark_on() {
    let events =
        [(0, (1, 1)), (10, (2, 2)), (20, (3, 3)), (5, (1, 4))].map(|(at, row)| (at, Change::Set(row)));
    let ran = harness::run(1, |job| {
        let table = rows(timed(job.read(Items::new(events)))).map(|change| (change.row.0, change));
        timed(job.read(Items::new([(19, 1), (20, 1)]))).lookup_in_changes(table, |it| Some(it.1)).inner()
    });
    assert_eq!(sorted(ran.rows), [((19, 1), (1, 1)), ((20, 1), (1, 4))]);
    assert_eq!((ran.summary.total.late, ran.dead_letters.len()), (1, 1));
}

/// The table comes by a keyed step, which the stream's records would overtake.
#[test]
fn the_stream_waits_for_the_events_of_every_run() {
    let (events, records, found, store) =
        (Items::open(1), Items::open(1), Collect::new(), MemoryStore::new());
    for run in 0..12 {
        events.extend(0, [(0, Change::Set((1, run)))]);
        records.extend(0, [run]);
        let job = Job::new("test").partitions(2);
        let table = rows(job.read(events.clone())).map(|change| (change.row.0, change));
        job.read(records.clone()).lookup_in_changes(table, |_| Some(1)).inner().write(found.clone());
        let uneven = FaultyStore::new(store.clone(), |point| async move {
            let is_slow = matches!(point.call, "commit" | "post") && fastrand::u8(..4) == 0;
            tokio::time::sleep(Duration::from_millis(if is_slow { 500 } else { 0 })).await;
            Ok(())
        });
        harness::simulate(run.into(), job.extent(Extent::CatchUp).run(uneven)).unwrap();
        assert_eq!(found.records().last(), Some(&(run, (1, run))));
    }
}
