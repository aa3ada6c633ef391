//! Windows on a zone's wall clock.

use redbrook_flow::{Hopping, TimeZone, Tumbling};

use super::*;

/// Clock changes of every kind: the usual two, at midnight both ways, by half an hour, and by a whole day.
const CHANGES: [(&str, &str); 7] = [
    ("America/New_York", "2013-03-10T07:00:00Z"),
    ("America/New_York", "2013-11-03T06:00:00Z"),
    ("America/Sao_Paulo", "2017-10-15T03:00:00Z"),
    ("America/Sao_Paulo", "2018-02-18T02:00:00Z"),
    ("America/Havana", "2023-11-05T05:00:00Z"),
    ("Australia/Lord_Howe", "2023-09-30T15:30:00Z"),
    ("Pacific/Apia", "2011-12-30T10:00:00Z"),
];

/// A click every 20 minutes, for two days on either side of `time`.
fn around(time: &str) -> Input {
    let middle = time.parse::<Timestamp>().unwrap().as_secs();
    Input::at((-144..144).map(|step| middle + step * 1_200), 0)
}

#[test]
fn days_run_from_midnight_to_midnight() {
    for (seed, (name, change)) in (0..).zip(CHANGES) {
        let (zone, input) = (TimeZone::get(name).unwrap(), around(change));
        let midnight = |date: jiff::civil::Date| date.to_zoned(zone.clone()).unwrap().timestamp().as_second();
        for days in [1, 2] {
            let (windows, _) = assigned(&input, 0, |click| {
                let date = zone.to_datetime(jiff::Timestamp::from_second(click.second).unwrap()).date();
                let day = |later: i64| midnight(date + jiff::Span::new().days(later));
                (1 - days..=0).map(|first| (day(first), day(first + days))).collect()
            });
            let expected = sorted(windows.iter().flat_map(|(&id, clicks)| on_time_and_updates(id, clicks)));
            let windows = Hopping::of(seconds(days * 86_400), seconds(86_400));
            let ran = input.run(seed, |keyed| keyed.window(windows.in_zone(zone.clone())));
            assert_eq!(ran, (expected, 0), "{days} in {name}");
        }
    }
}

/// The lengths, in minutes, of the windows that have another than `usual`.
fn odd_lengths(windows: Tumbling, usual: i64, (name, change): (&str, &str)) -> Vec<i64> {
    let (rows, _) =
        around(change).run(1, |keyed| keyed.window(windows.in_zone(TimeZone::get(name).unwrap())));
    assert!(rows.windows(2).all(|pair| pair[0].2 == pair[1].1), "{rows:?}");
    rows.iter().map(|row| (row.2 - row.1) / 60).filter(|&minutes| minutes != usual).collect()
}

#[test]
fn only_windows_longer_than_an_hour_stretch_when_clocks_change_by_one() {
    for (change, longer) in [(CHANGES[0], -60), (CHANGES[1], 60)] {
        assert_eq!(odd_lengths(Tumbling::minutes(30), 30, change), [0; 0]);
        assert_eq!(odd_lengths(Tumbling::hours(1), 60, change), [0; 0]);
        assert_eq!(odd_lengths(Tumbling::hours(6), 360, change), [360 + longer]);
        assert_eq!(
            odd_lengths(Tumbling::days(1).offset(seconds(6 * 3_600)), 1_440, change),
            [1_440 + longer]
        );
    }
    assert_eq!(odd_lengths(Tumbling::hours(1), 60, CHANGES[5]), [30]);
}

#[test]
fn hours_follow_a_zone_that_is_half_an_hour_off() {
    let hours = || Tumbling::hours(1).in_zone(TimeZone::get("Asia/Kolkata").unwrap());
    let (rows, _) = Input::at([0], 0).run(1, |keyed| keyed.window(hours()));
    assert_eq!(rows, [(0, -1_800, 1_800, Timing::OnTime, vec![0])]);
}
