use redbrook_testkit::Server;
use serde_json::json;

use crate::orders::{Orders, STREAMS, job};
use crate::support::{COPY, Desk};

const ROW: &str = "{\"n\":1}\n";

#[test]
fn the_version_goes_to_standard_output() {
    let ended = Desk::new().run("--version").exited(0);
    assert_eq!(ended.stdout, format!("redbrook {}\n", env!("CARGO_PKG_VERSION")));
}

#[test]
fn wrong_usage_is_status_2_and_names_the_flag() {
    let desk = Desk::with(COPY, ROW);
    let mistakes = [
        ("", "Usage"),
        ("run", "JOB"),
        ("run absent.yaml", "absent.yaml"),
        ("run job.yaml --drian", "--drain"),
        ("run job.yaml --store state --drain --catch-up", "--catch-up"),
        ("run job.yaml --store postgres://localhost/jobs", "redis://"),
        ("run job.yaml --store localhost:6379", "redis://"),
        ("run job.yaml --store redis://localhost:1 --lease 10", "--lease"),
        ("run job.yaml --store redis://localhost:1 --lease 0s", "lease"),
        ("run job.yaml --store redis://localhost:1 --durability tape", "replica"),
        ("check job.yaml --drain", "--drain"),
        ("job dlq list copy", "--store"),
        ("job dlq list copy --store memory", "memory"),
    ];
    for (arguments, word) in mistakes {
        assert_eq!(desk.run(arguments).exited(2).said(&[word]).stdout, "");
    }
}

#[test]
fn a_flag_that_would_do_nothing_is_refused() {
    let desk = Desk::with(COPY, ROW);
    for flag in ["--prefix p", "--allow-eviction", "--durability disk", "--replicas 1", "--host h"] {
        for store in ["memory", "state"] {
            let name = flag.split(' ').next().unwrap();
            desk.run(&format!("run job.yaml --store {store} {flag}")).exited(2).said(&[name, "Redis"]);
        }
    }
    assert!(!desk.path("state").exists());
}

#[test]
fn catching_up_in_memory_is_warned_of() {
    Desk::with(COPY, ROW).run("run job.yaml --catch-up").exited(0).said(&["warning: --catch-up", "--store"]);
}

#[test]
fn a_job_with_a_file_stays_on_its_host() {
    let (server, desk) = (Server::start(), Desk::with(COPY, ROW));
    let run = |host| desk.run(&format!("run job.yaml --store {} --catch-up --host {host}", server.url()));
    assert_eq!(run("north").exited(0).stdout, ROW);
    run("south").exited(1).said(&["north"]);
}

#[test]
fn the_flags_reach_a_stream_with_a_url_of_its_own() {
    let server = Server::start();
    let desk = Desk::with(
        &COPY.replace("stdout: {}", &format!("stream: {{key: out, url: '{}'}}", server.url())),
        ROW,
    );
    desk.run("run job.yaml --store state --prefix blue").exited(0);
    let keys: Vec<String> = server.query(&["KEYS", "*"]);
    assert!(keys.len() > 1 && keys.iter().all(|key| key == "out" || key.contains("blue")), "{keys:?}");
}

#[test]
fn a_missing_input_fails_and_leaves_the_last_results_alone() {
    let desk = Desk::with(&COPY.replace("stdout: {}", "file: {path: out/rows.jsonl}"), ROW);
    desk.run("run job.yaml").exited(0);
    std::fs::remove_file(desk.path("in.jsonl")).unwrap();
    assert_ne!(desk.run("run job.yaml").said(&["in.jsonl"]).status.code(), Some(0));
    assert_eq!(desk.read("out/rows.jsonl"), ROW);
}

#[test]
fn a_finished_job_adds_nothing_until_it_is_reset() {
    let desk = Desk::with(COPY, ROW);
    assert_eq!(desk.run("run job.yaml --store state").exited(0).stdout, ROW);
    assert_eq!(desk.run("run job.yaml --store state").exited(0).said(&["--reset"]).stdout, "");
    assert_eq!(desk.run("run job.yaml --store state --reset").exited(0).stdout, ROW);
}

#[test]
fn an_edited_job_is_refused_until_it_is_reset() {
    let desk = Desk::with(COPY, ROW);
    desk.run("run job.yaml --store state --catch-up").exited(0);
    desk.write("job.yaml", &COPY.replace("sinks:", "steps:\n  - set: {m: n + 1}\nsinks:"));
    desk.run("run job.yaml --store state").exited(2).said(&["--reset"]);
    assert_eq!(desk.run("run job.yaml --store state --reset").exited(0).rows(), [json!({"n": 1, "m": 2})]);
}

#[test]
fn catching_up_leaves_windows_open_and_half_a_line_unread() {
    let order = |ts: u32| format!("{}\n", json!({"ts": ts, "shop": "a", "amount": 1}));
    let desk = Desk::with(&job("orders", "file: {path: in.jsonl}", "stdout: {}"), &(order(0) + &order(2000)));
    let counts = |ended: crate::support::Ended| -> Vec<_> {
        ended.rows().iter().map(|row| row["orders"].clone()).collect()
    };
    let last = order(2001);
    desk.append("in.jsonl", &last[..9]);
    let first_run = desk.run("run job.yaml --store state --catch-up").exited(0);
    assert_eq!(counts(first_run.said(&["warning: in.jsonl:3", "unfinished"])), [1]);
    desk.append("in.jsonl", &last[9..]);
    assert_eq!(counts(desk.run("run job.yaml --store state --drain").exited(0)), [2]);
}

#[test]
fn a_job_is_the_same_from_any_folder() {
    let desk = Desk::with(COPY, ROW);
    desk.run("run job.yaml --store state --catch-up").exited(0);
    desk.append("in.jsonl", "{\"n\":2}\n");
    let output = desk.command("run ../job.yaml --store .").current_dir(desk.path("state")).output().unwrap();
    assert_eq!(str::from_utf8(&output.stdout), Ok("{\"n\":2}\n"), "{output:?}");
}

#[test]
fn a_prefix_keeps_jobs_of_one_name_apart() {
    let (server, desk) = (Server::start(), Desk::with(COPY, ROW));
    for prefix in ["blue", "green"] {
        let ended = desk.run(&format!("run job.yaml --store {} --prefix {prefix}", server.url()));
        assert_eq!(ended.exited(0).stdout, ROW);
    }
    let keys: Vec<String> = server.query(&["KEYS", "*"]);
    assert!(
        !keys.is_empty() && keys.iter().all(|key| key.contains("blue") || key.contains("green")),
        "{keys:?}"
    );
}

#[test]
fn a_server_that_may_evict_is_refused_unless_allowed() {
    let server = Server::builder().args(["--maxmemory", "64mb", "--maxmemory-policy", "allkeys-lru"]).start();
    let (desk, run) = (Desk::with(COPY, ROW), format!("run job.yaml --store {}", server.url()));
    desk.run(&run).exited(2).said(&["allkeys-lru", "--allow-eviction"]);
    assert_eq!(desk.run(&format!("{run} --allow-eviction")).exited(0).stdout, ROW);
}

#[test]
fn durability_reaches_the_store() {
    let desk = Desk::with(COPY, ROW);
    let run = |server: &Server| desk.run(&format!("run job.yaml --store {} --durability disk", server.url()));
    run(&Server::start()).exited(2).said(&["appendonly"]);
    assert_eq!(run(&Server::builder().durable().start()).exited(0).stdout, ROW);
}

#[test]
fn a_job_that_lacks_its_replicas_waits_and_says_why() {
    let (server, desk) = (Server::start(), Desk::with(COPY, ROW));
    let run = format!("run job.yaml --store {}", server.url());
    desk.run(&format!("{run} --catch-up")).exited(0);
    desk.append("in.jsonl", ROW);
    let mut worker = desk.start(&format!("{run} --replicas 1"));
    worker.wait_for("it gave a warning", |worker| worker.stderr().contains("replica"));
    assert!(worker.stderr().lines().nth(1).unwrap().starts_with("warning: "), "{}", worker.stderr());
    worker.signal("TERM");
    assert_eq!(worker.wait().exited(0).stdout, "");
}

#[test]
fn a_drained_job_is_complete() {
    let (server, desk, mut orders) =
        (Server::start(), Desk::with(&job("orders", STREAMS, "stdout: {}"), ""), Orders::new());
    let run = format!("run job.yaml --store {} --drain", server.url());
    orders.add(&server, 4000);
    let rows = desk.run(&run).exited(3).rows();
    orders.assert_accounted_for(&rows, &desk.dead_letters("orders", &server.url()));
    orders.add(&server, 4000);
    assert_eq!(desk.run(&run).stdout, "");
}
