//! Sources with `changes` and `key`.

use redbrook_job::JobFile;
use serde_json::Value;

use crate::running::{Outcome, run};

/// The rows that a sink's change events leave.
fn rows(outcome: &Outcome) -> Vec<String> {
    let mut rows = Vec::new();
    for event in outcome.rows.iter().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        if !event["before"].is_null() {
            let place = rows.iter().position(|row| *row == event["before"]).expect("it has come");
            rows.remove(place);
        }
        rows.extend(Some(event["after"].clone()).filter(|row| !row.is_null()));
    }
    let values = |row: &Value| ["id", "v"].map(|name| row[name].to_string().replace('"', "")).join(" ");
    let mut rows = Vec::from_iter(rows.iter().map(values));
    rows.sort();
    rows
}

async fn table(options: &str, events: &str) -> Outcome {
    let text = format!("source: {{file: {{path: e.jsonl}}, changes: true, key: id, {options}}}");
    run(&text, &[("e.jsonl", events)]).await
}

#[tokio::test]
async fn events_of_every_shape_leave_their_rows() {
    let events = r#"{"op":"c","after":{"id":0,"v":"gone"}}
{"op":"t"}
{"op":"r","after":{"id":1,"v":"a"}}
{"before":null,"after":{"id":2,"v":"b"},"source":{"ts_ms":1},"op":"c"}
{"schema":{"type":"struct"},"payload":{"op":"c","after":{"v":"c","ID":3}}}
{"op":"u","after":"{\"id\":4,\"v\":\"d\"}"}
{"op":"u","before":{"id":1.0},"after":{"id":5,"v":"moved"}}
{"op":"d","before":{"Id":2},"after":null}
null
{"schema":null,"payload":null}
{"op":"d","before":{"id":2}}
{"op":"u","before":null,"after":{"id":4,"v":"__debezium_unavailable_value"}}
"#;
    for steps in ["", "steps: [select: [id, v]]"] {
        let outcome = table(steps, events).await;
        assert_eq!(rows(&outcome), ["3 c", "4 d", "5 moved"]);
        outcome.assert_dead_letters(&[]);
    }
}

#[tokio::test]
async fn a_rejected_row_takes_the_old_one_with_it_and_cannot_be_replayed() {
    let events = r#"{"op":"c","after":{"id":1,"v":1}}
{"op":"c","after":{"id":2,"v":2}}
{"op":"c","after":{"id":3,"v":3}}
{"op":"c","after":{"id":4,"v":"4"}}
{"op":"u","after":{"id":1,"v":"one"}}
{"op":"u","before":{"id":2},"after":{"id":"two","v":2}}
{"op":"u","before":{"id":3},"after":{"id":null,"v":3}}
{"op":"d","before":{"v":4}}
{"op":"x"}
{"op":"u","after":{"id":5,"v":"__debezium_unavailable_value"}}
"#;
    let outcome = table("fields: {id: int, v: int}", events).await;
    assert_eq!(rows(&outcome), ["4 4"]);
    outcome.assert_dead_letters(&[
        ("e.jsonl:5", "in `after`: field `v`"),
        ("e.jsonl:6", "in `after`: field `id`"),
        ("e.jsonl:7", "`after` has no `id`"),
        ("e.jsonl:8", "`before` has no `id`"),
        ("e.jsonl:9", "expected r, c, u, d or t"),
        ("", "did not log `v`"),
    ]);
    assert!(outcome.dead_letters.iter().all(|letter| !letter.replayable));
    table("", r#"{"id":1}"#).await.assert_dead_letters(&[("e.jsonl:1", "it is no change event")]);
}

#[tokio::test]
async fn no_event_is_too_late_or_too_early_for_the_table() {
    let event = |id, at| format!("{{\"op\":\"u\",\"after\":{{\"id\":{id},\"v\":{at},\"at\":{at}}}}}\n");
    let events =
        [event(1, 50), event(2, 60), event(3, 70), event(1, 5), event(3, 9_000_000_000_i64)].concat();
    let outcome = table("time: {field: at, unit: s}", &(events + r#"{"op":"d","before":{"id":2}}"#)).await;
    assert_eq!(rows(&outcome), ["1 5", "3 9000000000"]);
    outcome.assert_dead_letters(&[]);
}

#[tokio::test]
async fn the_cells_of_a_text_format_hold_rows_as_json() {
    let text = "source: {file: {path: e.tsv}, changes: true, key: [id, v]}";
    let events = "op\tafter\nc\t{\"id\":1,\"v\":1}\nc\t{\"id\":1,\"v\":2}\nu\t{\"id\":1,\"v\":2}\n";
    assert_eq!(rows(&run(text, &[("e.tsv", events)]).await), ["1 1", "1 2"]);
}

#[tokio::test]
async fn the_files_of_a_pattern_are_one_log() {
    let event = |id, v| format!("{{\"op\":\"u\",\"after\":{{\"id\":{id},\"v\":{v},\"at\":{}}}}}\n", 9 - v);
    let file = |v, length| (format!("e{v}.jsonl"), String::from_iter((0..length).map(|n| event(n % 2, v))));
    let files = [file(0, 6_000), file(1, 2), file(2, 3_000), file(3, 1)];
    let files = files.each_ref().map(|(name, text)| (name.as_str(), text.as_str()));
    for time in ["", "time: {field: at, unit: s}"] {
        let text = format!("source: {{file: {{path: 'e*.jsonl'}}, changes: true, key: id, {time}}}");
        assert_eq!(rows(&run(&text, &files).await), ["0 3", "1 2"]);
    }
}

const RATES: &str = r#"{"op":"r","after":{"id":2,"code":"b","rate":20,"at":15}}
{"op":"r","after":{"id":3,"code":"c","rate":30,"at":18}}
{"op":"r","after":{"id":1,"code":"a","rate":10,"at":0}}
{"op":"u","after":{"id":1,"code":"a","rate":11,"at":20}}
{"op":"d","before":{"id":2}}
{"op":"c","after":{"id":4,"code":"a","rate":12,"at":30}}
{"op":"d","before":{"id":1}}
{"op":"d","before":{"id":3},"source":{"ts_ms":45000}}
"#;

#[tokio::test]
async fn a_lookup_finds_the_row_in_force_or_else_the_latest() {
    const TIME: &str = "time: {field: at, unit: s}";
    let found = async |time: &str| {
        let text = format!(
            "
source: {{generate: {{count: 15, fields: {{code: \"substr('abc', n % 3 + 1, 1)\", at: n // 3 * 10 + 9}}}}, {TIME}}}
steps:
  - lookup:
      {{as: r, kind: inner, match: {{code: code}}, table: {{source: {{file: {{path: r.jsonl}}, changes: true, key: id, {time}}}}}}}
  - select: [found: \"concat(extract(second from at), ':', r.rate)\"]"
        );
        let outcome = run(&text, &[("r.jsonl", RATES)]).await;
        outcome.assert_dead_letters(&[]);
        Vec::from_iter(outcome.sorted().iter().map(|row| row.split('"').nth(3).unwrap())).join(" ")
    };
    assert_eq!(found(TIME).await, "19:10 19:20 19:30 29:11 29:30 39:12 39:30 49:12 9:10");
    assert_eq!(found("").await, "19:12 29:12 39:12 49:12 9:12");
}

#[test]
fn each_mistake_has_its_line_and_its_fix() {
    const JOB: &str = "\
name: test
source:
  file: {path: a.jsonl}
  changes: true
  key: [id]
  time: {field: at}
sinks: [stdout: {}]
";
    JobFile::parse(JOB, "job.yaml", |_| None).unwrap();
    for (from, to, line, words) in [
        ("  key: [id]\n", "", 4, "as in `key: [id]`"),
        ("changes: true", "changes: false", 5, "add `changes: true`"),
        ("[id]", "[]", 5, "`key` has no fields"),
        ("[id]", "[id, id]", 5, "`id` twice"),
        ("[id]", "[after.id]", 5, "write `id`"),
        ("field: at", "field: after.at", 6, "write `at`"),
        ("a.jsonl", "a.log, format: lines", 4, "have no `op`"),
    ] {
        let error = JobFile::parse(&JOB.replacen(from, to, 1), "job.yaml", |_| None).unwrap_err();
        assert!(format!("{} {:?}", error.cause(), error.help()).contains(words), "{error}");
        assert_eq!(error.line(), Some(line), "{error}");
    }
}
