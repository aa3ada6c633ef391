//! The `window` step's kinds and options.

use redbrook_job::JobFile;

use crate::running::Outcome;
use crate::steps::apply;

/// Counts records at these seconds in a window with `options`, and keeps `fields`. `max_delay` is 10 s.
async fn count(seconds: &[i64], options: &str, fields: &str) -> Outcome {
    let values: Vec<_> = seconds.iter().map(|second| format!("{{at: {second}}}")).collect();
    let steps = format!("[window: {{{options}, aggregate: {{n: count(*)}}}}, select: [{fields}]]");
    apply(&format!("[{}]", values.join(", ")), &steps).await
}

#[tokio::test]
async fn a_hop_counts_a_record_in_the_windows_that_are_still_open() {
    let outcome = count(&[31, 15, 5], "hop: {size: 20s, every: 10s}", "s: second(window_end), n").await;
    assert_eq!(outcome.rows, [r#"{"s":30,"n":1}"#, r#"{"s":40,"n":1}"#, r#"{"s":50,"n":1}"#]);
    outcome.assert_dead_letters(&[("values:3", "watermark")]);
}

#[tokio::test]
async fn a_zone_and_an_offset_move_the_bounds() {
    let outcome = count(&[0], "tumble: 1d, zone: '+05:30', offset: 6h", "window_start").await;
    assert_eq!(outcome.rows, [r#"{"window_start":"1969-12-31T00:30:00Z"}"#]);
}

#[tokio::test]
async fn early_rows_and_updates_say_what_they_are() {
    let options = "tumble: 1m, allowed_lateness: 1m, emit: {count: 2}, timing: kind";
    let outcome = count(&[1, 2, 3, 75, 4, 135, 5], options, "m: minute(window_start), kind, n").await;
    let first: Vec<_> = outcome.rows.iter().filter_map(|row| row.strip_prefix(r#"{"m":0,"#)).collect();
    assert_eq!(
        first,
        [r#""kind":"early","n":2}"#, r#""kind":"on_time","n":3}"#, r#""kind":"update","n":4}"#]
    );
    outcome.assert_dead_letters(&[("values:7", "watermark")]);
}

#[tokio::test]
async fn emit_goes_by_the_windows_own_clock() {
    let outcome = count(&[25, 19, 21, 55], "tumble: 1m, emit: {every: 20s}", "n").await;
    assert_eq!(outcome.rows, [r#"{"n":1}"#, r#"{"n":3}"#, r#"{"n":4}"#]);
}

#[tokio::test]
async fn count_and_processing_time_windows_need_no_event_time() {
    let values = "[{x: 1}, {x: 2}, {x: 4}]";
    let outcome = apply(values, "[window: {count: 2, aggregate: {x: sum(x)}}]").await;
    assert_eq!(outcome.rows, [r#"{"x":3}"#, r#"{"x":4}"#]);
    let steps = "[window: {session: 1h, clock: processing, aggregate: {x: sum(x)}}, select: x]";
    assert_eq!(apply(values, steps).await.rows, [r#"{"x":7}"#]);
}

#[test]
fn each_mistake_has_its_line_and_its_fix() {
    for (options, line, words) in [
        ("by: [x]", 4, "exactly one of"),
        ("tumble: 1m; count: 5", 4, "exactly one of"),
        ("count: 0", 5, "at least 1"),
        ("count: -5", 5, "whole number"),
        ("session: 0s", 5, "at least 1ms"),
        ("tumble: -1m", 5, "negative"),
        ("hop: {size: 1m}", 5, "`every` is missing"),
        ("hop: {size: 1m, every: 0s}", 5, "at least 1ms"),
        ("hop: {size: 1m, every: 1h}", 5, "swap them"),
        ("hop: {size: 1d, every: 1s}", 5, "more than 10000 windows"),
        ("tumble: 1d; zone: Europe/Pariss", 6, "did you mean `Europe/Paris`?"),
        ("session: 1m; zone: UTC", 6, "only `tumble` and `hop`"),
        ("count: 5; offset: 1s", 6, "only `tumble` and `hop`"),
        ("count: 5; clock: processing", 6, "no `clock`"),
        ("tumble: 1m; clock: procesing", 6, "did you mean `processing`?"),
        ("session: 1m; allowed_lateness: 1m", 6, "longer `max_delay`"),
        ("count: 5; allowed_lateness: 1m", 6, "no record is late"),
        ("tumble: 1m; clock: processing; allowed_lateness: 1m", 7, "no record is late"),
        ("tumble: 1m; emit: {}", 6, "does not say when"),
        ("tumble: 1m; emit: {count: 0}", 6, "at least 1"),
        ("tumble: 1m; emit: {count: 1, clock: event}", 6, "add `every`"),
        ("count: 5; emit: {every: 1s, clock: event}", 6, "cannot emit by event time"),
        ("tumble: 1m; timing: window_end", 4, "two fields named `window_end`"),
        ("count: 5\n  - select: [window_end]", 6, "unknown field `window_end`"),
        ("count: 5\n  - window: {tumble: 1m}", 6, "`clock: processing`"),
    ] {
        let text = format!(
            "name: a\nsource: {{file: {{path: in.jsonl}}, time: {{field: at}}}}\nsteps:\n  - window:\n      {}\n\
             sinks: [stdout: {{}}]",
            options.replace("; ", "\n      ")
        );
        let error = JobFile::parse(&text, "job.yaml", |_| None).expect_err(options);
        let said = format!("{} {:?}", error.cause(), error.help());
        assert!(error.line() == Some(line) && said.contains(words), "{options}: {error}");
    }
}
