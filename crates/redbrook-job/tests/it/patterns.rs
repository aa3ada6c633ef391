//! The `match` step.

use redbrook_job::JobFile;

use crate::running::{Outcome, run};

/// Runs steps over one price a second.
async fn over_prices(prices: &str, steps: &str) -> Outcome {
    let rows = prices.split(' ').enumerate().map(|(second, price)| format!("{second},A,{price},n{second}\n"));
    let csv = format!("at,share,price,note\n{}", String::from_iter(rows));
    let source = "source: {file: {path: in.csv}, fields: {price: int}, time: {field: at, unit: s}}";
    run(&format!("{source}\nsteps:{steps}"), &[("in.csv", &csv)]).await
}

#[tokio::test]
async fn a_match_has_its_key_its_times_and_each_stage() {
    let job = r#"
source:
  values: [{at: 1, k: a, v: 1}, {at: 2, k: b, v: 2}, {at: 3, k: a, v: 2}]
  time: {field: at, unit: s}
steps:
  - match:
      by: k
      within: 2s
      pattern:
        - {name: one, where: v = 1}
        - {name: maybe, where: v = 7, times: "?"}
        - {name: none, where: v = 8, times: "*"}
        - {name: never, where: v = 9, absent: true}
        - {name: twos, where: v = 2, times: "+"}"#;
    let expected = r#"{"k":"a","match_start":"1970-01-01T00:00:01Z","match_end":"1970-01-01T00:00:03Z",
"one":{"at":"1970-01-01T00:00:01Z","k":"a","v":1},"maybe":null,"none":[],
"twos":[{"at":"1970-01-01T00:00:03Z","k":"a","v":2}]}"#;
    assert_eq!(run(job, &[]).await.rows, [expected.replace('\n', "")]);
}

#[tokio::test]
async fn conditions_read_earlier_stages_and_the_previous_record() {
    let steps = "
  - match:
      by: share
      within: 1m
      overlap: skip
      pattern:
        - {name: top}
        - {name: fall, where: price < match_previous.price, times: 2.., follows: next}
        - {name: rebound, where: 'price > top.price and price > 2 * fall[-1].price', follows: next}
  - select: {top: top.note, low: 'fall[-1].price', rebound: rebound.note}";
    let outcome = over_prices("9 8 6 10 9 8 11 7 5 4 9", steps).await;
    assert_eq!(outcome.rows, [r#"{"top":"n7","low":4,"rebound":"n10"}"#]);
}

#[tokio::test]
async fn an_absence_ends_when_within_runs_out() {
    let steps = "
  - match:
      within: 2s
      pattern: [{name: high, where: price > 5}, {name: low, where: price = 0, absent: true}]
  - select: [high.note, match_end]";
    let outcome = over_prices("6 1 0 7 1 1 0", steps).await;
    assert_eq!(outcome.rows, [r#"{"note":"n3","match_end":"1970-01-01T00:00:05Z"}"#]);
}

#[tokio::test]
async fn a_record_that_a_condition_fails_on_is_rejected_and_not_seen() {
    let steps = "
  - match:
      pattern: [{name: a, where: price = 8}, {name: b, where: a.price // price = 2, follows: next}]
  - select: [b.note]";
    let outcome = over_prices("8 0 4", steps).await;
    assert_eq!(outcome.rows, [r#"{"note":"n2"}"#]);
    outcome.assert_dead_letters(&[("in.csv", "division by zero")]);
}

#[tokio::test]
async fn the_cap_on_partial_matches_can_be_set_and_is_reported() {
    let steps = "
  - match:
      max_partial_matches: 2
      pattern: [{name: a, where: price = 1}, {name: b, where: price = 2}]
  - select: [a.note]";
    let outcome = over_prices("1 1 1 2", steps).await;
    assert_eq!(outcome.sorted(), [r#"{"note":"n0"}"#, r#"{"note":"n1"}"#]);
    outcome.assert_dead_letters(&[("in.csv", "raise `max_partial_matches`")]);
}

#[test]
fn each_mistake_has_its_line_and_its_fix() {
    let job = "\
name: mistakes
source: {file: {path: in.jsonl}, time: {field: at}}
steps:
  - match:
      by: [user]
      overlap: all
      pattern:
        - {name: failed, where: failed}
        - {name: ok, where: code = 200}
sinks: [stdout: {}]
";
    let parse = |text: &str| JobFile::parse(text, "job.yaml", |_| None);
    parse(job).unwrap();
    for (from, to, line, words) in [
        (", time: {field: at}", "", 4, "needs event times"),
        ("overlap: all", "overlap: skp", 6, "did you mean `skip`?"),
        ("overlap: all", "within: 0s", 6, "`within` is zero"),
        ("overlap: all", "max_partial_matches: 0", 6, "at least 1"),
        ("200}", "200, times: '+'}", 9, "needs `within`"),
        ("200}", "200, follows: any}", 9, "needs `within`"),
        ("200}", "200, absent: true}", 9, "needs `within`"),
        ("200}", "200, times: 4..2}", 9, "from low to high"),
        ("200}", "200, times: 0}", 9, "can take no record"),
        ("200}", "200, times: -1}", 9, "a count such as 3"),
        ("200}", "200, follows: nxt}", 9, "did you mean `next`?"),
        ("200}", "200, absent: true, times: 2}", 9, "cannot repeat"),
        ("failed}", "failed, absent: true}", 8, "before it"),
        ("name: ok", "name: failed", 9, "comes twice"),
        ("name: ok", "name: user", 9, "two fields named `user`"),
        ("code = 200", "ok.code = 200", 9, "not an earlier stage"),
        ("where: failed", "where: code < ok.code", 8, "not an earlier stage"),
        ("code = 200", "not failed", 9, "is the earlier stage"),
        ("code = 200", "len(code)", 9, "a bool"),
    ] {
        let report = parse(&job.replacen(from, to, 1)).err().unwrap_or_else(|| panic!("{to}")).to_string();
        assert!(report.contains(&format!("job.yaml:{line}:")) && report.contains(words), "{to}: {report}");
    }
}
