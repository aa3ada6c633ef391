//! One job with state of many kinds, whose input is a file or a stream, and one whose keys are text that spells numbers.

use std::fs::{self, File};
use std::io::Read;
use std::ops::Range;

use flate2::read::GzDecoder;
use redbrook_testkit::Server;
use serde_json::{Value, json};

use super::{fixture_path, load};
use crate::orders::entries;
use crate::rows::{assert_same, parse};
use crate::support::{Desk, Running};

const SECOND_HALF: Range<u32> = 60..120;

fn unzip(name: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    GzDecoder::new(File::open(fixture_path(&format!("mixed/{name}.gz"))).unwrap())
        .read_to_end(&mut bytes)
        .unwrap();
    bytes
}

fn desk(source: &str, sink: &str, input: &str) -> Desk {
    let job = fs::read_to_string(fixture_path("mixed/job.yaml")).unwrap();
    Desk::with(&job.replace("SOURCE", source).replace("SINK", sink), input)
}

fn on_files() -> Desk {
    let input = String::from_iter((0..SECOND_HALF.end).map(|id| order(id) + "\n"));
    desk("file: {path: in.jsonl}", "stdout: {}", &input)
}

fn on_streams(sink: &Server) -> Desk {
    let sink = format!("stream: {{key: out, format: json, url: '{}'}}", sink.url());
    desk("stream: {key: in, format: json}", &sink, "")
}

fn undisturbed_rows() -> Vec<Value> {
    on_files().run("run job.yaml").exited(0).rows()
}

fn order(id: u32) -> String {
    json!({"id": id, "shop": format!("s{}", id * id % 7 % 3), "ts": id * 7, "amount": id * 5 % 11})
        .to_string()
}

fn add_orders(server: &Server, ids: Range<u32>) {
    ids.for_each(|id| drop(server.query::<String>(&["XADD", "in", "*", "data", &order(id)])));
}

fn consume(desk: &Desk, server: &Server, flags: &str, program: &str) -> Running {
    let mut command =
        desk.command(&format!("queue consume mail --group g --broker {} {flags}", server.url()));
    Running::start(command.args(["--exec", program]), None)
}

#[test]
fn a_folder_and_a_savepoint_resume() {
    for flags in ["--store state", "--restore-file job.savepoint"] {
        let desk = on_files();
        fs::create_dir(desk.path("state")).unwrap();
        fs::write(desk.path("state/store.redb"), unzip("store.redb")).unwrap();
        fs::write(desk.path("job.savepoint"), unzip("job.savepoint")).unwrap();
        let earlier = parse(str::from_utf8(&unzip("rows.jsonl")).unwrap());
        let later = desk.run(&format!("run job.yaml {flags}")).exited(0).rows();
        assert_same([earlier, later].concat(), undisturbed_rows());
    }
}

/// Format 1 has the key `"7"` in another key group than `7`.
#[test]
fn joins_and_lookups_by_text_keep_their_partners() {
    let desk = Desk::new();
    fs::copy(fixture_path("mixed/text-keys.yaml"), desk.path("job.yaml")).unwrap();
    fs::create_dir(desk.path("state")).unwrap();
    fs::write(desk.path("state/store.redb"), unzip("text-keys.redb")).unwrap();
    fs::write(desk.path("out.jsonl"), unzip("text-keys.jsonl")).unwrap();
    desk.run("savepoint export text_keys job.savepoint --store state").exited(0);

    let expected =
        Vec::from_iter((0..1000).map(|n| json!({"n": n, "square": (n % 50) * (n % 50), "at": n + 3})));
    let seconds = |time: &Value| time.as_str().unwrap().parse::<redbrook::Timestamp>().unwrap().as_secs();
    for flags in ["--store state", "--store other --restore-file job.savepoint"] {
        desk.run(&format!("run job.yaml {flags}")).exited(0);
        let row =
            |row: Value| json!({"n": seconds(&row["n"]), "square": row["square"], "at": seconds(&row["at"])});
        assert_same(parse(&desk.read("out.jsonl")).into_iter().map(row).collect(), expected.clone());
    }
}

#[test]
fn a_job_a_topic_and_config_history_on_redis_resume() {
    let (server, sink) = (Server::start(), Server::start());
    load(&server, &unzip("redis.aof"));
    let (desk, url) = (on_streams(&sink), server.url());

    add_orders(&server, SECOND_HALF);
    desk.run(&format!("run job.yaml --store {url} --drain")).exited(0);
    assert_same(entries(&sink, "out"), undisturbed_rows());

    let dead = desk.run(&format!("queue dlq list mail --group g --broker {url} --json")).exited(0).rows();
    assert_eq!(Vec::from_iter(dead.iter().map(|letter| &letter["payload"])), ["rejected"]);
    let program = r#"echo "$(cat) $REDBROOK_ATTEMPT" >> handled"#;
    consume(&desk, &server, "--until-empty", program).finish().exited(0);
    assert_eq!(desk.read("handled"), "retried 2\n");

    let get = |flags| desk.run(&format!("config get colour --store {url} {flags}")).exited(0).stdout;
    assert_eq!([get("--version 1"), get("")], ["red\n", "blue\n"]);
}
