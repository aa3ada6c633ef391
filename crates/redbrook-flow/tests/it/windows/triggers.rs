//! Early results, and count and global windows.

use redbrook_flow::trigger::{Action, Every};
use redbrook_flow::{Hopping, Windows};

use super::*;

fn all_time(key: u8) -> Id {
    (key, Timestamp::MIN.as_secs(), Timestamp::MAX.as_secs())
}

/// The clicks of the only split that have `key`.
fn clicks_of(input: &Input, key: u8) -> Vec<Click> {
    input.splits[0].iter().copied().filter(|click| click.key == key).collect()
}

/// Closes a window at a click whose id is a multiple of five.
struct Checkout;

impl Trigger<Click> for Checkout {
    type Signal = u32;
    type State = ();

    fn signal(&self, click: &Click) -> u32 {
        click.id
    }

    fn on_record(&self, (): &mut (), id: &u32, _: Timestamp) -> Action {
        if id.is_multiple_of(5) { Action::Close } else { Action::Wait }
    }

    fn merge(&self, (): &mut (), (): ()) {}
}

proptest! {
    #![proptest_config(harness::cases(24))]

    #[test]
    fn count_windows_go_by_source_order(seed: u64, input in input(1), full in 1..7_usize, early in 1..8_usize) {
        let mut expected = Vec::new();
        for key in 0..3 {
            for clicks in clicks_of(&input, key).chunks(full) {
                let sizes = (early..=clicks.len().min(full - 1)).step_by(early);
                expected.extend(sizes.map(|size| row(all_time(key), Timing::Early, &clicks[..size])));
                expected.push(row(all_time(key), Timing::OnTime, clicks));
            }
        }
        let ran = input.run(seed, |keyed| keyed.window(Windows::count(full as u64)).trigger(Every::records(early as u64)));
        prop_assert_eq!(ran, (sorted(expected), 0));
    }

    #[test]
    fn a_trigger_closes_a_global_window(seed: u64, input in input(1)) {
        let mut expected = Vec::new();
        for key in 0..3 {
            let clicks = clicks_of(&input, key);
            let baskets = clicks.split_inclusive(|click| click.id.is_multiple_of(5));
            expected.extend(baskets.map(|clicks| row(all_time(key), Timing::OnTime, clicks)));
        }
        let ran = input.run(seed, |keyed| keyed.window(Windows::global()).trigger(Checkout));
        prop_assert_eq!(ran, (sorted(expected), 0));
    }

    #[test]
    fn early_results_by_count_come_before_the_on_time_one(
        seed: u64, input in input(1), size in 4..20_i64, early in 1..4_usize, lateness in 0..6_i64,
    ) {
        let (windows, late) = assigned(&input, lateness, |click| hops(click.second, size, 4, 0));
        let mut expected = Vec::new();
        for (&id, clicks) in &windows {
            let on_time: Vec<_> = clicks.iter().filter(|(_, watermark)| *watermark < id.2).map(|&(click, _)| click).collect();
            expected.extend((early..=on_time.len()).step_by(early).map(|size| row(id, Timing::Early, &on_time[..size])));
            expected.extend(on_time_and_updates(id, clicks));
        }
        let ran = input.run(seed, |keyed| {
            let windows = keyed.window(Hopping::of(seconds(size), seconds(4))).allowed_lateness(seconds(lateness));
            windows.trigger(Every::records(early as u64))
        });
        prop_assert_eq!(ran, (sorted(expected), late));
    }

    #[test]
    fn early_results_by_event_time_hold_the_records_before_it(
        seed: u64, input in input(3), size in 10..30_i64, period in 1..9_i64,
    ) {
        let (windows, late) = assigned(&input, 0, |click| hops(click.second, size, 10, 0));
        let mut expected = Vec::new();
        for (&id, clicks) in &windows {
            let before = |time| {
                let clicks = clicks.iter().filter(|(click, watermark)| click.second.max(*watermark) < time);
                clicks.map(|&(click, _)| click).collect::<Vec<_>>()
            };
            let times = (id.1..id.2).filter(|&time| time % period == 0 && before(time) != before(time - period));
            expected.extend(times.map(|time| row(id, Timing::Early, &before(time))));
            expected.extend(on_time_and_updates(id, clicks));
        }
        let windows = Hopping::of(seconds(size), seconds(10));
        let ran = input.run(seed, |keyed| keyed.window(windows).trigger(Every::event_time(seconds(period))));
        prop_assert_eq!(ran, (sorted(expected), late));
    }

    #[test]
    fn an_early_result_of_a_session_has_its_bounds_so_far(
        seed: u64, input in input(3), gap in 1..7_i64, period in 1..9_i64,
    ) {
        let (sessions, late) = sessions::model(&input, |_| gap);
        let mut expected = Vec::new();
        for (id @ (key, start, end), clicks) in sessions {
            for time in (start..=end).filter(|time| time % period == 0) {
                let before = &clicks[..clicks.partition_point(|click| click.second < time)];
                let latest = before.last().filter(|latest| latest.second >= time - period);
                expected.extend(latest.map(|latest| row((key, start, latest.second + gap), Timing::Early, before)));
            }
            expected.push(row(id, Timing::OnTime, &clicks));
        }
        let early = Every::event_time(seconds(period));
        let ran = input.run(seed, |keyed| keyed.window(Windows::sessions(seconds(gap))).trigger(early));
        prop_assert_eq!(ran, (sorted(expected), late));
    }
}

#[test]
fn joined_sessions_add_up_their_counts() {
    let sessions = |keyed: KeyedStream<_, _>| keyed.window(Windows::sessions(seconds(10)));
    let (rows, _) = Input::at([0, 16, 8], 16).run(1, |keyed| sessions(keyed).trigger(Every::records(3)));
    assert_eq!(rows, [Timing::Early, Timing::OnTime].map(|timing| (0, 0, 26, timing, vec![0, 2, 1])));
}

#[test]
fn a_closing_trigger_gives_each_record_once() {
    let every = Every::event_time(seconds(10)).or_records(3).closing();
    let input = Input::at([2, 1, 3, 4, 12, 11, 25], 5);
    let (rows, _) = input.run(1, |keyed| keyed.window(Windows::global()).trigger(every));
    assert_eq!(
        Vec::from_iter(rows.into_iter().map(|row| row.4)),
        [vec![1, 0, 2], vec![3], vec![5, 4], vec![6]]
    );
}
