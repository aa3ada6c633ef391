//! Runs without `--store`.

use std::net::TcpListener;

use redbrook_testkit::Server;
use serde_json::{Value, json};

use crate::rows::{assert_same, parse};
use crate::support::Desk;

/// The job file is in a folder of its own, so that "beside it" is not where the command runs.
fn from_a_list(server: &Server, steps: &str) -> Desk {
    let (desk, url) = (Desk::new(), server.url());
    std::fs::create_dir(desk.path("jobs")).unwrap();
    let source = format!("{{list: {{key: in, url: '{url}'}}, time: {{field: at, unit: s}}}}");
    desk.write(
        "jobs/job.yaml",
        &format!("name: nightly\nsource: {source}\nsteps: [{steps}]\nsinks: [file: {{path: out.jsonl}}]\n"),
    );
    desk
}

fn push(server: &Server, seconds: impl IntoIterator<Item = u32>) {
    for at in seconds {
        server.query::<u64>(&["RPUSH", "in", &json!({"at": at, "shop": "a"}).to_string()]);
    }
}

fn column(desk: &Desk, name: &str) -> Vec<Value> {
    parse(&desk.read("jobs/out.jsonl")).iter().map(|row| row[name].clone()).collect()
}

#[test]
fn what_was_taken_from_a_list_outlives_a_stop_and_a_kill() {
    let server = Server::start();
    let desk = from_a_list(&server, "window: {tumble: 1d, aggregate: {n: count(*)}}");
    for signal in ["TERM", "KILL"] {
        push(&server, [1, 1, 1]);
        let mut worker = desk.start("run jobs/job.yaml --lease 1s");
        worker.wait_for("the list was taken", |_| server.query::<u64>(&["LLEN", "in"]) == 0);
        worker.signal(signal);
        worker.wait().said(&["jobs/nightly.redbrook keeps the job's state and dead letters"]);
    }
    server.query::<u64>(&["RPUSH", "in", "no JSON"]);
    desk.run("run jobs/job.yaml --drain").exited(3).said(&["dlq list nightly --store jobs/nightly.redbrook"]);
    assert_eq!(column(&desk, "n"), [6]);

    desk.run("run jobs/job.yaml --drain").exited(0);
    assert_eq!(desk.dead_letters("nightly", "jobs/nightly.redbrook").len(), 1);
}

#[test]
fn each_drain_appends_what_a_first_run_would_write() {
    let table = "{as: row, match: {shop: shop}, table: {source: {file: {path: shops.csv}}}}";
    let other = "{source: {file: {path: shops.csv}, time: {field: night, unit: s}}}";
    for steps in [
        "window: {hop: {size: 2m, every: 1m}, aggregate: {n: count(*)}}",
        "window: {session: 5s, aggregate: {n: count(*)}}, running: {aggregate: {all: sum(n)}}",
        "dedupe: {by: [shop], within: 5s}",
        &format!("lookup: {table}"),
        &format!("join: {{as: row, match: {{shop: shop}}, before: 1h, with: {other}}}"),
    ] {
        let servers = [Server::start(), Server::start()];
        let [desk, fresh] = servers.each_ref().map(|server| from_a_list(server, steps));
        let mut expected = Vec::new();
        // The second night's times are behind the first's, and on the third there is nothing.
        for (night, seconds) in [&[100, 101, 200][..], &[7, 90], &[], &[300]].into_iter().enumerate() {
            for (desk, server, flags) in [(&desk, &servers[0], ""), (&fresh, &servers[1], "--store memory")] {
                desk.write("jobs/shops.csv", &format!("shop,night\na,{night}\n"));
                push(server, seconds.iter().copied());
                desk.run(&format!("run jobs/job.yaml --drain {flags}")).exited(0);
            }
            expected.extend(parse(&fresh.read("jobs/out.jsonl")));
        }
        assert!(expected.len() >= 5 && !fresh.path("jobs/nightly.redbrook").exists(), "{steps}");
        assert_same(parse(&desk.read("jobs/out.jsonl")), expected);
    }
}

#[test]
fn totals_do_not_read_on_after_a_drain() {
    let (server, desk) = (Server::start(), Desk::new());
    let sources = format!("{{t: {{list: {{key: in, url: '{}'}}}}}}", server.url());
    let sql = "select count(*) as n from t";
    desk.write(
        "job.yaml",
        &format!("name: j\nsources: {sources}\nsql: {sql}\nsinks: [file: {{path: out.jsonl}}]\n"),
    );
    push(&server, [1, 2]);
    desk.run("run job.yaml --drain").exited(0);
    push(&server, [3]);
    desk.run("run job.yaml --drain").exited(2).said(&["the job was drained", "--catch-up"]);
    assert_eq!(server.query::<u64>(&["LLEN", "in"]), 1);
    assert_eq!(parse(&desk.read("out.jsonl")).last().unwrap()["after"], json!({"n": 2}));
}

#[test]
fn a_file_that_is_taken_away_after_a_drain_is_started_anew_and_each_has_one_header() {
    let server = Server::start();
    for sink in ["out.csv", "out.csv, columns: [at, shop]"] {
        let desk = Desk::new();
        let source = format!("{{list: {{key: in, url: '{}'}}}}", server.url());
        desk.write("job.yaml", &format!("name: j\nsource: {source}\nsinks: [file: {{path: {sink}}}]\n"));
        let night = |at| {
            push(&server, [at]);
            desk.run("run job.yaml --drain").exited(0);
            desk.read("out.csv")
        };
        assert_eq!([night(1), night(2)], ["at,shop\n1,a\n", "at,shop\n1,a\n2,a\n"]);
        std::fs::rename(desk.path("out.csv"), desk.path("shipped.csv")).unwrap();
        assert_eq!([night(3), night(4)], ["at,shop\n3,a\n", "at,shop\n3,a\n4,a\n"]);
        assert_eq!(desk.read("shipped.csv"), "at,shop\n1,a\n2,a\n");
    }
}

#[test]
fn the_next_drain_reads_the_files_that_a_pattern_has_then() {
    let server = Server::start();
    let table = "{source: {file: {path: 'shops-*.csv'}}}";
    let desk = from_a_list(&server, &format!("lookup: {{as: row, match: {{shop: shop}}, table: {table}}}"));
    for night in [1, 2] {
        let file = format!("jobs/shops-{night}.csv");
        desk.write(&file, &format!("shop,night\na,{night}\n"));
        push(&server, [night]);
        let run = desk.run("run jobs/job.yaml --drain").exited(0);
        assert!(!run.stderr.contains("warning"), "{}", run.stderr);
        std::fs::remove_file(desk.path(&file)).unwrap();
    }
    assert_eq!(column(&desk, "row"), ["1", "2"].map(|night| json!({"shop": "a", "night": night})));
}

#[test]
fn a_drained_job_says_how_its_dead_letters_are_replayed() {
    let server = Server::start();
    let desk = from_a_list(&server, "select: [n: 1 / (epoch(at) - 1)]");
    push(&server, [1]);
    desk.run("run jobs/job.yaml --drain").exited(3);
    let replay = "job dlq replay nightly --store jobs/nightly.redbrook";
    desk.run(replay).exited(1).said(&["run it with --catch-up and then replay"]);

    desk.write("jobs/job.yaml", &desk.read("jobs/job.yaml").replace("1 / (epoch(at) - 1)", "7"));
    desk.run("run jobs/job.yaml --catch-up --upgrade").exited(0);
    desk.run(replay).exited(0);
    desk.run("run jobs/job.yaml --drain").exited(0);
    assert_eq!(column(&desk, "n"), [7]);
}

#[test]
fn a_job_may_change_between_two_drains() {
    let server = Server::start();
    let desk = from_a_list(&server, "window: {tumble: 1m, aggregate: {n: count(*)}}");
    push(&server, [1, 70]);
    desk.run("run jobs/job.yaml --drain").exited(0);
    desk.write(
        "jobs/job.yaml",
        &desk.read("jobs/job.yaml").replace("1m", "1h").replace("out.jsonl", "next.jsonl"),
    );
    push(&server, [2, 71, 72]);
    desk.run("run jobs/job.yaml --drain").exited(0);
    assert_eq!(column(&desk, "n"), [1, 1]);
    assert_eq!(parse(&desk.read("jobs/next.jsonl"))[0]["n"], 3);
}

#[test]
fn only_in_its_default_folder_does_a_drained_job_read_on() {
    let server = Server::start();
    for (store, expected) in [("./jobs/nightly.redbrook", 2), ("elsewhere", 1)] {
        let desk = from_a_list(&server, "");
        for at in [1, 2] {
            push(&server, [at]);
            desk.run(&format!("run jobs/job.yaml --drain --store {store}")).exited(0);
        }
        assert_eq!(column(&desk, "at").len(), expected);
    }
}

#[test]
fn a_folder_that_cannot_be_made_stops_the_job_before_it_takes_anything() {
    let server = Server::start();
    let desk = from_a_list(&server, "");
    desk.write("jobs/nightly.redbrook", "a file");
    push(&server, [1]);
    desk.run("run jobs/job.yaml --drain")
        .exited(1)
        .said(&["gives up its input", "give --store another folder"]);
    assert_eq!(server.query::<u64>(&["LLEN", "in"]), 1);
}

#[test]
fn a_stop_that_leaves_results_undelivered_fails_only_in_memory() {
    let runs = ["", "--store state"].map(|flags| {
        let (desk, silent) = (Desk::new(), TcpListener::bind("127.0.0.1:0").unwrap());
        let sink = format!("http: {{url: 'http://{}/'}}", silent.local_addr().unwrap());
        desk.write("job.yaml", &format!("name: j\nsource: {{generate: {{count: 100}}}}\nsinks: [{sink}]\n"));
        let worker = desk.start(&format!("run job.yaml {flags}"));
        let request = silent.accept().unwrap();
        worker.signal("TERM");
        (worker, (desk, silent, request))
    });
    let [in_memory, in_a_folder] = runs.map(|(worker, _kept)| worker.wait());
    let in_memory = in_memory.exited(1).said(&["100 read, 0 written", "the memory store cannot keep them"]);
    assert!(!in_memory.stderr.contains("the next run on this store"));
    in_a_folder.exited(0).said(&["100 read, 0 written", "the next run on this store delivers them"]);
}
