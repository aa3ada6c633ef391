//! What the plan's rewrites must leave as it is.

use redbrook_job::JobFile;

use crate::running::{Outcome, run};

const TIME: &str = "time: {field: at, unit: s, max_delay: 10s}";

async fn apply(values: &str, steps: &str) -> Outcome {
    run(&format!("source: {{values: {values}, {TIME}}}\nsteps: {steps}"), &[]).await
}

fn join(kind: &str) -> String {
    let with =
        format!("{{source: {{values: [{{at: 1, k: 1, R: x, s: y}}, {{at: 1, k: 3, R: z}}], {TIME}}}}}");
    format!("join: {{kind: {kind}, as: other, match: {{k: k}}, with: {with}}}")
}

#[tokio::test]
async fn a_select_gives_the_same_rows_whether_or_not_it_is_fused() {
    let values = "[{at: 1, k: 1, l: a}, {at: 1, k: 2, l: b}]";
    let lookup = "lookup: {as: other, match: {k: k}, table: {source: {values: [{k: 1, R: x}]}}}";
    let pattern = "match: {pattern: [{name: l, where: k = 2}, {name: other, times: '?'}], within: 1s}";
    let [paired, left, right] = [r#"{"l":"a","r":"x"}"#, r#"{"l":"b","r":null}"#, r#"{"l":null,"r":"z"}"#];
    for (step, select, expected) in [
        (join("inner"), "[l, other.r]", vec![paired]),
        (join("full"), "[l, other.r]", vec![paired, left, right]),
        (lookup.into(), "[l, other.r]", vec![paired, left]),
        (pattern.into(), "[l.l, other.r]", vec![left]),
    ] {
        for between in ["", "filter: 'true',"] {
            let outcome = apply(values, &format!("[{step}, {between} select: {select}]")).await;
            assert_eq!(outcome.sorted(), expected, "{step} {between}");
        }
    }
}

#[tokio::test]
async fn a_nested_record_keeps_what_is_read_of_it_by_any_route() {
    for (steps, expected) in [
        ("select: [o: other], dedupe: {by: o.k, within: 1s}, select: [v: o.s]", r#"{"v":"y"}"#),
        ("set: {name: \"'s'\"}, select: [v: 'other[name]']", r#"{"v":"y"}"#),
        ("select: [v: \"other['s']\"]", r#"{"v":"y"}"#),
        ("window: {count: 1, aggregate: {o: first(other)}}, select: [v: o.s]", r#"{"v":"y"}"#),
        ("match: {pattern: [{name: m, times: 1..2}]}, select: [v: 'm[1].other.s']", r#"{"v":"y"}"#),
        ("match: {pattern: [{name: m, times: 1..2}]}, select: [v: 'm[1:1][1].other.s']", r#"{"v":"y"}"#),
        ("select: [v: other]", r#"{"v":{"at":"1970-01-01T00:00:01Z","k":1,"R":"x","s":"y"}}"#),
    ] {
        let outcome = apply("[{at: 1, k: 1}]", &format!("[{}, {steps}]", join("inner"))).await;
        assert_eq!(outcome.rows, [expected], "{steps}");
    }
}

#[tokio::test]
async fn a_field_that_nothing_reads_still_rejects_its_record_in_the_same_step() {
    let steps = "[select: [k, x], select: [k, unread: 1 // x], select: [k], dedupe: {by: k, within: 1s}]";
    let outcome = apply("[{at: 1, k: a, x: 1}, {at: 1, k: b, x: 0, note: n}]", steps).await;
    assert_eq!(outcome.rows, [r#"{"k":"a"}"#]);
    let [letter] = &outcome.dead_letters[..] else { panic!("{:?}", outcome.dead_letters) };
    assert_eq!([&letter.step, &letter.record], ["map-2", r#"{"at":1,"k":"b","x":0,"note":"n"}"#]);
}

#[tokio::test]
async fn a_dead_letter_after_a_shuffle_has_the_key_and_the_fields_that_were_still_to_be_read() {
    let steps = "[select: [id, x, note], dedupe: {by: id, within: 1s}, select: [y: 1 // x]]";
    let outcome = apply("[{at: 1, id: 7, x: 0, note: n}]", steps).await;
    let [letter] = &outcome.dead_letters[..] else { panic!("{:?}", outcome.dead_letters) };
    assert_eq!([&letter.step, &letter.record], ["map-4", r#"{"id":7,"x":0}"#]);
}

#[test]
fn too_long_a_chain_of_steps_is_refused() {
    let parse = |steps: usize| {
        let text = format!(
            "name: j\nsource: {{stdin: {{}}}}\nsteps: [{}]\nsinks: [stdout: {{}}]",
            "filter: a,".repeat(steps)
        );
        JobFile::parse(&text, "job.yaml", |_| None)
    };
    assert!(parse(1000).is_ok());
    assert_eq!(parse(1001).unwrap_err().cause(), "more than 1000 steps follow one another");
}
