//! A job that is killed again and again gives the rows and the dead letters of one that is left alone.

use std::fs;

use fastrand::Rng;
use redbrook_testkit::{Server, eventually_blocking, soak};

use crate::orders::{Orders, STREAMS, entries, job};
use crate::rows::{assert_same, parse};
use crate::support::Desk;

fn kills() -> usize {
    if soak() { 100 } else { 12 }
}

#[test]
fn from_four_streams_to_a_stream_on_valkey() {
    let (server, desk, mut orders, mut rng) =
        (Server::start(), Desk::new(), Orders::new(), Rng::with_seed(1));
    let store = server.url();
    for name in ["killed", "calm"] {
        desk.write(name, &job(name, STREAMS, &format!("stream: {{key: {name}, format: json, field: data}}")));
    }
    let written = || server.query::<usize>(&["XLEN", "killed"]);

    for _ in 0..kills() {
        let goal = written() + rng.usize(1..200);
        let mut worker = desk.start(&format!("run killed --store {store} --lease 300ms"));
        // Orders keep coming, so the kill finds some at every step of their way.
        worker.wait_for("more rows were written", |_| {
            orders.add(&server, 40);
            written() >= goal
        });
        assert_eq!(worker.kill().status.code(), None);
    }
    orders.add(&server, 1000);

    for name in ["killed", "calm"] {
        desk.run(&format!("run {name} --store {store} --drain")).exited(3);
    }
    let (rows, dead_letters) = (entries(&server, "killed"), desk.dead_letters("killed", &store));
    orders.assert_accounted_for(&rows, &dead_letters);
    assert_same(rows, entries(&server, "calm"));
    assert_same(dead_letters, desk.dead_letters("calm", &store));
}

#[test]
fn from_a_file_to_a_file_on_a_folder() {
    let (desk, mut orders) = (Desk::new(), Orders::new());
    desk.write("in.jsonl", "");
    for name in ["killed", "calm"] {
        desk.write(name, &job(name, "file: {path: in.jsonl}", &format!("file: {{path: {name}.jsonl}}")));
    }
    let written = || fs::metadata(desk.path("killed.jsonl")).map_or(0, |file| file.len());

    let (mut killed, mut instalment) = (0, 4000);
    while killed < kills() {
        desk.append("in.jsonl", &orders.lines(instalment));
        let before = written();
        let mut worker = desk.start("run killed --store state --catch-up");
        eventually_blocking("more rows to be written", || written() > before || worker.has_ended());
        let ended = worker.kill();
        match ended.status.code() {
            None => killed += 1,
            // It was done before the kill came, which does not count.
            Some(0 | 3) => instalment *= 2,
            Some(_) => panic!("{}", ended.stderr),
        }
    }
    desk.append("in.jsonl", &orders.lines(2000));

    for name in ["killed", "calm"] {
        desk.run(&format!("run {name} --store state")).exited(3);
    }
    let (rows, dead_letters) = (parse(&desk.read("killed.jsonl")), desk.dead_letters("killed", "state"));
    orders.assert_accounted_for(&rows, &dead_letters);
    assert_same(rows, parse(&desk.read("calm.jsonl")));
    assert_same(dead_letters, desk.dead_letters("calm", "state"));
}
