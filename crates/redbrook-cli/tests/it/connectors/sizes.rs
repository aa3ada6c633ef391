//! `max_record_size` on the sources of a job file, and records that grow.

use redbrook_testkit::{Engine, Mosquitto, Server};
use serde_json::json;

use super::site::Site;
use super::{job, start, written};
use crate::support::Desk;
use crate::web::Web;

const SINK: &str = "sinks:\n  - file: {path: out.jsonl}";

/// The second is too large.
fn records() -> Vec<String> {
    [10, 5_000, 20].map(|size| json!({"text": "x".repeat(size)}).to_string()).into()
}

fn limited(kind: &str, options: &str) -> Desk {
    job(&format!("source:\n  {kind}: {{{options}, max_record_size: 2000}}\n{SINK}"))
}

fn assert_one_is_rejected(desk: &Desk, job: &str, flags: &str) {
    start(desk, flags).finish().exited(3).said(&["longer than 2000 bytes", "max_record_size"]);
    assert_eq!(written(desk, "out.jsonl").len(), 2);
    let [letter] = &desk.dead_letters(job, "state")[..] else { panic!("not one dead letter") };
    assert_eq!(letter["record"].as_str().map(str::len), Some(1024));
    assert_eq!((&letter["truncated"], letter.get("replayable")), (&json!(true), None));
}

#[test]
fn streams_and_lists_reject_a_record_over_the_limit() {
    let server = Server::start();
    for record in records() {
        server.query::<()>(&["XADD", "stream", "*", "data", &record]);
        server.query::<()>(&["RPUSH", "list", &record]);
    }
    for kind in ["stream", "list"] {
        let desk = limited(kind, &format!("key: {kind}, url: '{}', format: json", server.url()));
        assert_one_is_rejected(&desk, "j", "--drain --memory 1MB");
    }
}

#[test]
fn an_api_rejects_a_record_over_the_limit() {
    let web = Web::start(|_| format!("200 OK\n\n[{}]", records().join(",")));
    assert_one_is_rejected(&limited("http", &format!("url: '{}'", web.url)), "j", "");
}

#[test]
fn mqtt_rejects_a_message_over_the_limit() {
    let broker = Mosquitto::start();
    let desk = limited("mqtt", &format!("url: 'mqtt://{}', topics: [in]", broker.address()));
    start(&desk, "--catch-up").finish().exited(0);
    broker.publish("in", &records());
    assert_one_is_rejected(&desk, "j", "--catch-up");
}

#[test]
fn a_database_rejects_a_row_over_the_limit() {
    for (kind, options) in [("postgres_cdc", ""), ("sql_poll", "column: id, settle: 0, ")] {
        let mut site = Site::new(Engine::Postgres);
        site.sql.run("CREATE TABLE t (id int PRIMARY KEY, note text)");
        site.sql.run("INSERT INTO t VALUES (1, 'a'), (2, repeat('b', 5000)), (3, 'c')");
        site.job(&format!(
            "source:\n  {kind}: {{url: URL, tables: [t], {options}max_record_size: 2000}}\n{SINK}"
        ));
        assert_one_is_rejected(&site.desk, &site.name, "--catch-up");
    }
}

#[test]
fn one_record_explodes_past_what_a_server_takes_at_once_and_through_a_kill() {
    const ITEMS: usize = 10_000;
    let server = Server::start();
    server.query::<()>(&["CONFIG", "SET", "proto-max-bulk-len", "8mb"]);
    let record = json!({"note": "x".repeat(3_000), "n": Vec::from_iter(0..ITEMS)});
    server.query::<()>(&["XADD", "in", "*", "data", &record.to_string()]);
    let desk = job(&format!("source:\n  stream: {{key: in, format: json}}\nsteps:\n  - explode: n\n{SINK}"));
    let command = format!("run job.yaml --store {} --drain --lease 1s", server.url());
    let mut first = desk.start(&command);
    first.wait_for("some rows", |_| desk.path("out.jsonl").metadata().is_ok_and(|file| file.len() > 0));
    first.kill();
    desk.run(&command).exited(0);
    assert!(written(&desk, "out.jsonl").iter().map(|row| row["n"].as_u64()).eq((0..ITEMS as u64).map(Some)));
}
