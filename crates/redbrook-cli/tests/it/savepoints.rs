//! `redbrook savepoint`, and `run` with `--restore` and `--upgrade`.

use redbrook_testkit::Server;
use serde_json::json;

use crate::rows::parse;
use crate::support::Desk;

const JOB: &str = "name: sales
source:
  file: {path: in.jsonl}
  time: {field: at, unit: s}
steps:
  - id: minutes
    window: {tumble: 1m, by: [shop], aggregate: {total: sum(cents)}}
  - select: [total]
sinks:
  - file: {path: out.jsonl}
";

fn order(at: u32, cents: u32) -> String {
    format!("{}\n", json!({"at": at, "shop": "a", "cents": cents}))
}

fn totals(desk: &Desk) -> Vec<i64> {
    parse(&desk.read("out.jsonl")).iter().map(|row| row["total"].as_i64().unwrap()).collect()
}

#[test]
fn a_restore_takes_a_file_sink_back_with_the_state() {
    let server = Server::start();
    for store in [server.url(), "state".to_owned()] {
        let desk = Desk::with(JOB, &[order(0, 1), order(60, 2)].concat());
        let run = |command: &str| desk.run(&format!("{command} --store {store}")).exited(0);
        run("run job.yaml --catch-up");
        run("savepoint take sales first");
        run("savepoint take sales second --keep 1").said(&["deleted savepoint first"]);
        run("savepoint export sales copy");
        let listed = run("savepoint list sales --json").rows();
        assert_eq!(listed.iter().map(|row| &row["name"]).collect::<Vec<_>>(), ["second"]);

        desk.append("in.jsonl", &[order(61, 4), order(120, 8)].concat());
        for restore in ["", "--restore second", "--restore-file copy"] {
            assert_eq!(run(&format!("run job.yaml --drain --json {restore}")).summary()["read"], 2);
            assert_eq!(totals(&desk), [1, 6, 8]);
        }
        run("savepoint delete sales second");
        desk.run(&format!("run job.yaml --restore second --store {store}")).exited(2).said(&["no savepoint"]);
    }
}

#[test]
fn an_upgrade_keeps_open_windows_and_refuses_another_key() {
    let server = Server::start();
    let desk = Desk::with(JOB, &[order(0, 1), order(60, 2)].concat());
    let run = |flags: &str| desk.run(&format!("run job.yaml --store {} {flags}", server.url()));
    run("--catch-up").exited(0);
    desk.append("in.jsonl", &[order(61, 4), order(62, 1000)].concat());

    desk.write("job.yaml", &JOB.replace("[shop]", "[cents]"));
    run("--upgrade").exited(2).said(&["minutes", "new id"]);

    desk.write("job.yaml", &JOB.replace("steps:\n", "partitions: 3\nsteps:\n  - filter: cents < 100\n"));
    run("--drain").exited(2).said(&["--upgrade", "--reset"]);
    run("--drain --upgrade").exited(0);
    assert_eq!(totals(&desk), [1, 6]);
}

#[test]
fn a_restore_is_refused_on_a_file_that_was_written_anew() {
    let desk = Desk::with(JOB, &[order(0, 1), order(60, 2)].concat());
    let run = |command: &str| desk.run(&format!("{command} --store state"));
    run("run job.yaml --catch-up").exited(0);
    run("savepoint take sales first").exited(0);
    desk.write("job.yaml", &JOB.replace("sum(cents)", "sum(cents) + 1"));
    run("run job.yaml --catch-up --reset").exited(0);
    run("run job.yaml --catch-up --restore first --upgrade").exited(1).said(&["out.jsonl", "written anew"]);

    desk.write("job.yaml", &desk.read("job.yaml").replace("path: ", "path: ./"));
    run("run job.yaml --drain --upgrade").exited(0);
    assert_eq!(totals(&desk), [2, 3]);
}

#[test]
fn a_trimmed_source_or_a_wrong_sink_leaves_the_job_as_it_was() {
    let server = Server::start();
    let job = "name: copy\nsource: {stream: {key: in}}\nsinks: [{stream: {key: out}}]";
    let desk = Desk::with(job, "");
    let run = |command: &str| desk.run(&format!("{command} --store {}", server.url()));
    let copy_one = || {
        server.query::<String>(&["XADD", "in", "MAXLEN", "1", "*", "a", "1"]);
        run("run job.yaml --catch-up").exited(0);
    };
    copy_one();
    run("savepoint take copy first").exited(0);
    (0..2).for_each(|_| copy_one());
    run("run job.yaml --catch-up --restore first").exited(1).said(&["allow_gaps"]);

    server.query::<()>(&["SET", "text", "1"]);
    desk.write("wrong.yaml", &job.replace("out", "text"));
    run("run wrong.yaml --catch-up --upgrade").exited(1).said(&["not a stream"]);
    copy_one();
    assert_eq!(server.query::<usize>(&["XLEN", "out"]), 4);
}
