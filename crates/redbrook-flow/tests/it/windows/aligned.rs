//! Tumbling and hopping windows, a user's own, and allowed lateness.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use redbrook_flow::aggregate::{count, sum};
use redbrook_flow::{Assigner, Collect, Hopping, MemoryStore, Tumbling, Windows};
use redbrook_testkit::FaultyStore;

use super::*;

/// A size, a step and an offset. About a third of them tumble.
fn grid() -> impl Strategy<Value = (i64, i64, i64)> {
    (1..8_i64, prop_oneof![1 => Just(0), 2 => 0..25_i64], 0..10_i64)
        .prop_map(|(every, overlap, offset)| (every + overlap, every, offset))
}

fn hopping((size, every, offset): (i64, i64, i64)) -> Hopping {
    Hopping::of(seconds(size), seconds(every)).offset(seconds(offset))
}

fn model(input: &Input, lateness: i64, windows_of: impl Fn(&Click) -> Vec<(i64, i64)>) -> (Vec<Row>, usize) {
    let (windows, late) = assigned(input, lateness, windows_of);
    (sorted(windows.iter().flat_map(|(&id, clicks)| on_time_and_updates(id, clicks))), late)
}

/// Windows whose size depends on the key. Key 0 has none.
struct ByKey;

impl ByKey {
    fn bounds(click: &Click) -> Vec<(i64, i64)> {
        hops(click.second, i64::from(click.key) * 6, 4, 0)
    }
}

impl Assigner<Click> for ByKey {
    fn windows(&self, click: &Click, _: Timestamp) -> Vec<Range<Timestamp>> {
        let bounds = Self::bounds(click).into_iter();
        bounds.map(|(start, end)| Timestamp::from_secs(start)..Timestamp::from_secs(end)).collect()
    }
}

proptest! {
    #![proptest_config(harness::cases(48))]

    #[test]
    fn each_window_has_the_records_that_were_not_late_for_it(seed: u64, input in input(3), grid in grid()) {
        let expected = model(&input, 0, |click| hops(click.second, grid.0, grid.1, grid.2));
        prop_assert_eq!(input.run(seed, |keyed| keyed.window(hopping(grid))), expected);
    }
}

proptest! {
    #![proptest_config(harness::cases(24))]

    #[test]
    fn each_record_within_the_lateness_gives_an_update(
        seed: u64, input in input(3), grid in grid(), lateness in 1..15_i64,
    ) {
        let (expected, expected_late) = model(&input, lateness, |click| hops(click.second, grid.0, grid.1, grid.2));
        let (rows, late) = input.run(seed, |keyed| keyed.window(hopping(grid)).allowed_lateness(seconds(lateness)));
        prop_assert_eq!(late, expected_late);
        if input.splits.len() == 1 {
            prop_assert_eq!(&rows, &expected);
        }
        // Updates from different splits come in either order, so of all but the last only the size is fixed.
        let fixed = |rows: &[Row]| sorted(rows.iter().map(|(key, start, end, timing, ids)| {
            let is_replaced = rows.iter().any(|other| (other.0, other.2) == (*key, *end) && other.4.len() > ids.len());
            let ids = if is_replaced && *timing == Timing::Update { vec![0; ids.len()] } else { ids.clone() };
            (*key, *start, *end, *timing, ids)
        }));
        prop_assert_eq!(fixed(&rows), fixed(&expected));
    }

    #[test]
    fn an_assigner_gives_each_record_its_windows(seed: u64, input in input(1), lateness in 0..3_i64) {
        let ran = input.run(seed, |keyed| keyed.window(Windows::assigned_by(ByKey)).allowed_lateness(seconds(lateness)));
        prop_assert_eq!(ran, model(&input, lateness, ByKey::bounds));
    }

    #[test]
    fn no_result_is_late_for_the_next_window(
        seed: u64, input in input(3), grid in grid(), lateness in 0..6_i64, sessions: bool,
    ) {
        let first = |keyed: KeyedStream<u8, Click>| match sessions {
            true => keyed.window(Windows::sessions(seconds(grid.1))),
            false => keyed.window(hopping(grid)).allowed_lateness(seconds(lateness)),
        };
        let (rows, late) = input.run(seed, first);
        let mut expected = BTreeMap::new();
        rows.iter().for_each(|row| *expected.entry(row.2).or_insert(0) += row.4.len() as u64);
        let ran = harness::run(seed, |job: &Job| {
            first(input.keyed(job))
                .aggregate(count())
                .key_by(|_| ())
                .window(Tumbling::of(Duration::from_millis(1)))
                .aggregate(sum(|result: &Windowed<u8, u64>| result.value))
                .map(|total| (total.window_end.as_secs(), total.value))
        });
        prop_assert_eq!((ran.rows, ran.dead_letters.len()), (Vec::from_iter(expected), late));
    }
}

#[test]
fn more_windows_than_one_turn_gives_all_close_at_the_end() {
    let input = Input::at((0..1_500).map(|n| n * 2), 10_000);
    for (seed, lateness) in [(1, 0), (2, 5)] {
        let ran =
            input.run(seed, |keyed| keyed.window(hopping((3, 1, 0))).allowed_lateness(seconds(lateness)));
        assert_eq!(ran, model(&input, lateness, |click| hops(click.second, 3, 1, 0)));
    }
}

#[test]
fn records_made_from_one_keep_their_order_in_a_window() {
    let ran = harness::run(3, |job: &Job| {
        job.read(Items::new([2_u32, 1]))
            .event_time(|&second| Timestamp::from_secs(second.into()), seconds(5))
            .flat_map(|second| (0..30).map(move |part| second * 30 + part))
            .key_by(|_| ())
            .window(Windows::sessions(seconds(5)))
            .apply(|parts| parts)
            .map(|session| session.value)
    });
    assert_eq!(ran.rows, [Vec::from_iter(30..90)]);
}

#[test]
fn the_ends_of_time_do_not_overflow() {
    for windows in [hopping((5, 5, 3)), hopping((6, 2, 0))] {
        let ran = harness::run(4, |job: &Job| {
            job.read(Items::new([Timestamp::MIN, Timestamp::from_secs(0)]))
                .event_time(|&time| time, Duration::MAX)
                .key_by(|_| ())
                .window(windows)
                .aggregate(count())
        });
        assert!(ran.rows[0].window_start < Timestamp::from_secs(-1_000_000), "{:?}", ran.rows);
        assert_eq!((ran.state_fields, ran.dead_letters.len()), (0, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn the_merges_for_a_row_do_not_grow_with_the_panes() {
    const SLICES: usize = 2_000;
    let merges = Arc::new(AtomicUsize::new(0));
    let counted = merges.clone();
    let job = Job::new("merges");
    let keyed = Input::at(0..SLICES as i64, 0).keyed(&job);
    let keep_first = move |first, _| {
        counted.fetch_add(1, Ordering::Relaxed);
        first
    };
    keyed.window(hopping((200, 1, 0))).reduce(keep_first).discard();
    job.run(MemoryStore::new()).await.unwrap();
    let merges = merges.load(Ordering::Relaxed);
    assert!((SLICES..=3 * SLICES).contains(&merges), "{merges}");
}

#[tokio::test]
async fn a_whole_window_crosses_the_shuffle_in_commits_of_bounded_size() {
    const RECORDS: usize = 60_000;
    let (largest, rows) = (Arc::new(AtomicUsize::new(0)), Collect::new());
    let job = Job::new("whole").commit_interval(seconds(3_600));
    job.read(Items::new((0..RECORDS).map(|number| format!("{number:0100}"))))
        .event_time(|_| Timestamp::from_secs(0), seconds(0))
        .key_by(|_| ())
        .window(Tumbling::days(1))
        .apply(|all| (all.len(), all.is_sorted()))
        .map(|window| window.value)
        .write(rows.clone());
    let store = FaultyStore::observing(MemoryStore::new(), {
        let largest = largest.clone();
        move |commit| {
            let state = commit.added.iter().map(|blob| &blob.bytes);
            largest.fetch_max(state.chain(&commit.output).map(|it| it.len()).sum(), Ordering::Relaxed);
        }
    });
    job.run(store).await.unwrap();
    assert_eq!(rows.wait_for(1).await, [(RECORDS, true)]);
    let largest = largest.load(Ordering::Relaxed);
    assert!(largest < 3_000_000, "a commit of {largest} bytes");
}
