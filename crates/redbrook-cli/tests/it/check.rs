use serde_json::json;

use crate::orders::{STREAMS, job};
use crate::support::{COPY, Desk};

#[test]
fn each_path_gets_its_weakest_guarantee_and_nothing_is_touched() {
    let desk = Desk::with(&job("orders", STREAMS, "stdout: {}\n  - file: {path: out/rows.jsonl}"), "");
    let text = desk.run("check job.yaml").exited(0).stdout;
    for words in ["window", "4 tasks", "-> stdout: at least once", "-> file out/rows.jsonl: exactly once"] {
        assert!(text.contains(words), "{words:?} is not in:\n{text}");
    }
    assert!(!desk.path("out").exists());
}

#[test]
fn the_plan_can_be_json() {
    let desk = Desk::with(&COPY.replace("file: {path: in.jsonl}", "stdin: {}"), "");
    let [plan] = &desk.run("check job.yaml --json").exited(0).rows()[..] else {
        panic!("it is not one line")
    };
    assert_eq!(plan["job"], "copy");
    assert_eq!(plan["paths"], json!([{"source": "stdin", "sink": "stdout", "guarantee": "at_most_once"}]));
}

#[test]
fn the_logical_plan_says_which_fields_travel() {
    let job = "name: j\nsource: {stdin: {}}\nsteps: [running: {by: k, aggregate: {n: sum(x)}}]\nsinks: [stdout: {}]";
    let desk = Desk::with(job, "");
    let text = desk.run("check job.yaml").exited(0).stdout;
    assert!(text.contains("1: scan stdin, decoding [k, x]"), "{text}");
    let running = &desk.run("check job.yaml --json").exited(0).rows()[0]["plan"][1];
    assert_eq!(running["inputs"], json!([{"from": 1, "carried": ["k", "x"]}]));
    assert_eq!([&running["key"], &running["changelog"]], [&json!(["k"]), &json!("upsert")]);
}

#[test]
fn a_mistake_shows_its_line_and_the_nearest_name() {
    let ended = Desk::with(&COPY.replace("sinks", "snks"), "").run("check job.yaml").exited(2);
    assert_eq!(ended.said(&["job.yaml:4", "snks", "sinks"]).stdout, "");
}
