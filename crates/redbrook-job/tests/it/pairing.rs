//! `join` and `lookup`.

use redbrook_job::JobFile;

use crate::running::{Outcome, run};

const TIME: &str = "time: {field: at, unit: s, max_delay: 10s}";

async fn join(kind: &str) -> Outcome {
    let text = format!(
        "
source: {{values: [{{at: 20, k: 1, l: a}}, {{at: 20, k: 2, l: b}}, {{at: 20, l: c}}, {{at: 1, k: 1}}], {TIME}}}
steps:
  - join:
      kind: {kind}
      as: other
      match: {{k: key.id}}
      before: 1s
      after: 5s
      with:
        source:
          values: [{{at: 19, key: {{id: 1.0}}, r: w}}, {{at: 20, r: x}}, {{at: 26, key: {{id: 2}}, r: y}}, {{at: 26, key: 5}}]
          {TIME}
        steps: [set: {{r: upper(r)}}]
  - select: [both: \"concat(l, '-', other.r)\"]"
    );
    run(&text, &[]).await
}

#[tokio::test]
async fn each_kind_of_join_keeps_its_unmatched_records_and_null_matches_nothing() {
    for (kind, expected) in
        [("inner", "a-W"), ("left", "a-W b- c-"), ("right", "-X -Y a-W"), ("full", "-X -Y a-W b- c-")]
    {
        let outcome = join(kind).await;
        let expected: Vec<_> = expected.split(' ').map(|both| format!(r#"{{"both":"{both}"}}"#)).collect();
        assert_eq!(outcome.sorted(), expected, "{kind}");
        outcome.assert_dead_letters(&[("values:4", "late"), ("values:4", "in `key.id`: expected an object")]);
    }
}

async fn look_up(values: &str, options: &str, then: &str) -> Outcome {
    let table = "table: {source: {file: {path: shops.csv}}}";
    let text =
        format!("source: {{values: {values}}}\nsteps: [lookup: {{as: shop, {options}, {table}}}, {then}]");
    run(&text, &[("shops.csv", "ID;Land;Name\n1;no;Old\n1;no;North\n1;it;South\n;no;Nameless\n")]).await
}

#[tokio::test]
async fn a_lookup_gives_the_last_row_of_a_key_whole_or_the_columns_that_are_read() {
    let (values, on) =
        ("[{n: '1', land: 'no'}, {n: '2', land: 'no'}, {land: 'no'}]", "match: {n: id, land: land}");
    let found = r#"{"id":"1","land":"no","Name":"North"}"#;
    let expected = [
        r#"{"land":"no","shop":null}"#.to_owned(),
        format!(r#"{{"n":"1","land":"no","shop":{found}}}"#),
        r#"{"n":"2","land":"no","shop":null}"#.to_owned(),
    ];
    assert_eq!(look_up(values, on, "").await.sorted(), expected);

    let inner = format!("{on}, kind: inner");
    assert_eq!(look_up(values, &inner, "select: [shop]").await.rows, [format!(r#"{{"shop":{found}}}"#)]);
    assert_eq!(look_up(values, &inner, "select: [shop.name]").await.rows, [r#"{"name":"North"}"#]);
}

#[tokio::test]
async fn a_number_that_is_looked_up_in_text_is_rejected_and_not_just_unmatched() {
    let outcome = look_up("[{n: 1}]", "match: {n: id}", "").await;
    outcome.assert_dead_letters(&[("values:1", "the number 1 can never match `id`, which is text")]);
}

#[tokio::test]
async fn a_number_that_meets_its_text_is_rejected_where_no_type_is_declared() {
    let lines =
        |keys: &str| String::from_iter(keys.split(' ').map(|key| format!("{{\"k\":{key},\"at\":0}}\n")));
    let (left, right) = (lines(r#"7 "8" 9 "10" "007" 0.5"#), lines(r#""7" 8 9 "10" "0.5""#));
    let other = format!("{{source: {{file: {{path: b.jsonl}}, {TIME}}}}}");
    for step in [
        format!("join: {{kind: left, as: b, match: {{k: k}}, with: {other}}}"),
        format!("lookup: {{as: b, match: {{k: k}}, table: {other}}}"),
        "lookup: {as: b, match: {k: k}, table: {source: {file: {path: b.jsonl}}}}".to_owned(),
    ] {
        let text =
            format!("source: {{file: {{path: a.jsonl}}, {TIME}}}\nsteps: [{step}, select: [k, found: b.k]]");
        let outcome = run(&text, &[("a.jsonl", &left), ("b.jsonl", &right)]).await;
        let matched = [r#"{"k":"007","found":null}"#, r#"{"k":"10","found":"10"}"#, r#"{"k":9,"found":9}"#];
        assert_eq!(outcome.sorted(), matched, "{step}");
        outcome.assert_dead_letters(&[
            ("", "number 7 meets"),
            ("", "meets the number 8"),
            ("", "`cast(k as text)`"),
        ]);
    }
}

const EVENTS: &str = r#"{"op":"r","after":{"id":1,"v":"one"},"at":0}
{"op":"c","after":{"id":2,"v":"two"},"at":0}
{"op":"c","after":{"id":3,"v":"three"},"at":0}
{"op":"u","before":null,"after":{"id":1,"v":"uno"},"at":10}
{"op":"d","before":{"id":2},"after":null,"at":10}
{"op":"u","before":{"id":3},"after":{"id":4,"v":"moved"},"at":10}
{"op":"t","at":10}
{"op":"d","before":{"other":1},"at":10}
{"op":"x","at":10}
{"op":"c","at":10}
"#;

async fn follow_changes(time: &str) -> Vec<String> {
    let text = format!(
        "
source: {{generate: {{count: 8, fields: {{id: n % 4 + 1, at: 9 + n // 4}}}}, {TIME}}}
steps:
  - lookup: {{as: row, kind: inner, match: {{id: id}}, table: {{changes: true, source: {{file: {{path: e.jsonl}}, {time}}}}}}}
  - select: [found: \"concat(extract(second from at), ' ', id, ' ', row.v)\"]"
    );
    let outcome = run(&text, &[("e.jsonl", EVENTS)]).await;
    outcome.assert_dead_letters(&[
        ("e.jsonl:7", "cannot follow a truncate"),
        ("e.jsonl:8", "does not say which row"),
        ("e.jsonl:9", "expected r, c, u, d or t"),
        ("e.jsonl:10", "field `after`"),
    ]);
    outcome.sorted().iter().map(|row| row.split('"').nth(3).unwrap().to_owned()).collect()
}

#[tokio::test]
async fn change_events_insert_update_move_and_delete_rows() {
    assert_eq!(follow_changes("").await, ["10 1 uno", "10 4 moved", "9 1 uno", "9 4 moved"]);
    assert_eq!(follow_changes(TIME).await, ["10 1 uno", "10 4 moved", "9 1 one", "9 2 two", "9 3 three"]);
}

const JOB: &str = "\
name: test
source: {file: {path: a.csv}, fields: {n: int}, time: {field: at}}
steps:
  - join:
      as: b
      match: {k: k}
      after: 1m
      with: {source: {file: {path: b.csv}, time: {field: seen}}, steps: [select: [k, v]]}
  - lookup:
      as: c
      match: {b.v: id}
      table: {source: {file: {path: c.csv}}}
sinks: [stdout: {}]
";

#[test]
fn each_mistake_has_its_line_and_its_fix() {
    JobFile::parse(JOB, "job.yaml", |_| None).unwrap();
    for (from, to, line, words) in [
        (", time: {field: at}", "", 4, "a join needs event times"),
        (", time: {field: seen}", "", 8, "`with` needs event times"),
        ("as: b", "as: ''", 5, "`as` is empty"),
        ("{k: k}", "{}", 6, "`match` has no fields"),
        ("{k: k}", "{k: key}", 6, "unknown field `key`"),
        ("{k: k}", "{n: k}", 6, "`fields: {k: int}`"),
        ("{k: k}", "{at: v}", 6, "`fields: {v: timestamp}`"),
        ("after: 1m", "after: -1m", 7, "negative"),
        ("after: 1m", "kind: outer", 7, "`inner`, `left`, `right` or `full`"),
        ("b.v", "b.w", 11, "unknown field `w`"),
        ("as: c", "as: c\n      kind: full", 11, "`left` or `inner`"),
        ("table: {", "table: {changes: true, ", 12, "`fields: {before: object}`"),
        ("table: {", "table: {changes: true, steps: [select: [id]], ", 12, "have no `op`"),
        ("stdout: {}", "file: {path: c.csv}", 13, "which it also reads"),
    ] {
        let error = JobFile::parse(&JOB.replacen(from, to, 1), "job.yaml", |_| None).unwrap_err();
        assert!(format!("{} {:?}", error.cause(), error.help()).contains(words), "{error}");
        assert_eq!(error.line(), Some(line), "{error}");
    }
}
