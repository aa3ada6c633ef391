use redbrook_flow::Windows;

use super::*;

/// Sorts each key's clicks, and starts a session wherever none of those before reaches the next.
pub(super) fn model(input: &Input, gap: impl Fn(&Click) -> i64) -> (Vec<(Id, Vec<Click>)>, usize) {
    let (mut clicks, late): (Vec<_>, Vec<_>) =
        input.with_watermarks().into_iter().partition(|(click, watermark)| click.second >= *watermark);
    clicks.sort_by_key(|&(click, _)| (click.key, click));
    let mut sessions = Vec::<(Id, Vec<Click>)>::new();
    for (click, _) in clicks {
        let reach = click.second + gap(&click);
        match sessions.last_mut() {
            Some(((key, _, end), clicks)) if *key == click.key && click.second <= *end => {
                *end = reach.max(*end);
                clicks.push(click);
            }
            _ => sessions.push(((click.key, click.second, reach), vec![click])),
        }
    }
    (sessions, late.len())
}

fn expected(input: &Input, gap: impl Fn(&Click) -> i64) -> (Vec<Row>, usize) {
    let (sessions, late) = model(input, gap);
    (sorted(sessions.iter().map(|(id, clicks)| row(*id, Timing::OnTime, clicks))), late)
}

proptest! {
    #![proptest_config(harness::cases(32))]

    #[test]
    fn records_at_most_a_gap_apart_share_a_session(seed: u64, input in input(3), gap in 1..7_i64) {
        let ran = input.run(seed, |keyed| keyed.window(Windows::sessions(seconds(gap))));
        prop_assert_eq!(ran, expected(&input, |_| gap));
    }

    #[test]
    fn each_record_may_have_a_gap_of_its_own(seed: u64, input in input(3)) {
        let gap = |click: &Click| 1 + i64::from(click.id * 7 % 11);
        let ran = input.run(seed, |keyed| keyed.window(Windows::sessions_by(move |click| seconds(gap(click)))));
        prop_assert_eq!(ran, expected(&input, gap));
    }
}

#[test]
fn a_record_between_two_sessions_joins_them_in_every_order() {
    for (seed, order) in (0..).zip([[0, 16, 8], [0, 8, 16], [8, 0, 16], [8, 16, 0], [16, 0, 8], [16, 8, 0]]) {
        let (rows, _) = Input::at(order, 16).run(seed, |keyed| keyed.window(Windows::sessions(seconds(10))));
        assert!(
            matches!(&rows[..], [(0, 0, 26, Timing::OnTime, ids)] if ids.len() == 3),
            "{order:?}: {rows:?}"
        );
    }
}

#[test]
fn a_record_with_no_gap_is_rejected() {
    let ran = harness::run(1, |job: &Job| {
        let gap = |click: &Click| seconds(click.second);
        rows(Input::at([0, 5], 0).keyed(job).window(Windows::sessions_by(gap)))
    });
    assert_eq!(ran.rows, [(0, 5, 10, Timing::OnTime, vec![1])]);
    assert!(matches!(&ran.dead_letters[..], [letter] if letter.cause.contains("must hold its time")));
}
