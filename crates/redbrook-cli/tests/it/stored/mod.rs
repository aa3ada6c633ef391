//! What release 8e9ce44 stored is opened and resumed. The fixtures' README says what they hold.

mod faults;
mod jobs;
mod mixed;
mod old_workers;
mod services;

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use redbrook_testkit::Server;
use serde_json::{Value, json};

use crate::orders::entries;
use crate::rows::{difference, parse};
use crate::support::{Desk, Ended, Running};

/// What each sink holds.
type Results = BTreeMap<String, Vec<Value>>;

fn fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/1").join(name)
}

/// Plays a log into a server, and ends the leases in it, whose times are by another clock.
fn load(server: &Server, log: &[u8]) {
    let mut loader = std::net::TcpStream::connect(server.address()).unwrap();
    loader.write_all(&[log, b"QUIT\r\n"].concat()).unwrap();
    let replies = std::io::read_to_string(loader).unwrap();
    assert_eq!(replies.lines().find(|reply| reply.starts_with('-')), None);
    for key in keys(server, "rb:{*:*:*}:head").iter().filter(|key| !key.contains("registry")) {
        server.query::<u64>(&["HDEL", key, "expires"]);
    }
    for key in [keys(server, "*:workers"), keys(server, "*:notices")].concat() {
        server.query::<u64>(&["DEL", &key]);
    }
}

fn keys(server: &Server, pattern: &str) -> Vec<String> {
    server.query(&["KEYS", pattern])
}

/// An unpacked fixture, with a server for its input, its sinks and perhaps its store.
struct Fixture {
    job: &'static str,
    archive: &'static str,
    desk: Desk,
    server: Server,
    store: String,
}

impl Fixture {
    fn of(job: &'static str, archive: &'static str) -> Self {
        let (desk, server) = (Desk::new(), Server::start());
        let mut tar = Command::new("tar");
        tar.arg("-xzf").arg(fixture_path(&format!("{job}/{archive}.tar.gz"))).current_dir(desk.path(""));
        assert!(tar.status().unwrap().success());
        if let Ok(file) = fs::read_to_string(fixture_path(&format!("{job}/job.yaml"))) {
            desk.write("job.yaml", &file);
        }
        load(&server, &fs::read(desk.path("redis.aof")).unwrap());
        let store = if archive.ends_with("redis") { server.url() } else { "state".to_owned() };
        Self { job, archive, desk, server, store }
    }

    fn add_the_rest_of_the_input(&self) {
        for order in self.desk.read("rest.jsonl").lines() {
            let id = format!("{}-0", parse(order)[0]["id"].as_u64().unwrap() + 1);
            self.server.query::<String>(&["XADD", "in", &id, "data", order]);
        }
    }

    fn start(&self, arguments: &str) -> Running {
        self.start_as(self.desk.command(arguments))
    }

    fn start_as(&self, mut command: Command) -> Running {
        command.envs(["INPUT", "OUTPUT", "COPY"].map(|name| (name, self.server.url())));
        command
            .env("REDBROOK_STORE", &self.store)
            .env("FOLLOW", self.archive.starts_with("followed").to_string());
        Running::start(&mut command, None)
    }

    fn run(&self, arguments: &str) -> Ended {
        self.start(arguments).finish()
    }

    /// The arguments that run its job.
    fn run_job(&self, flags: &str) -> String {
        let host = if self.store.starts_with("redis") { "--host here" } else { "" };
        format!("run job.yaml {host} {flags}")
    }

    #[track_caller]
    fn drain(&self, flags: &str) -> Ended {
        let ended = self.run(&self.run_job(&format!("--drain {flags}")));
        assert!(
            matches!(ended.status.code(), Some(0 | 3)),
            "{} {}: {}",
            self.job,
            self.archive,
            ended.stderr
        );
        ended
    }

    fn json<T: serde::de::DeserializeOwned>(&self, name: &str) -> T {
        serde_json::from_str(&self.desk.read(name)).unwrap()
    }

    fn manifest(&self) -> Value {
        parse(&self.server.query::<String>(&["GET", &format!("rb:{{{}}}:manifest", self.job)])).remove(0)
    }

    /// On Redis, nothing is left of the old generation or of one that was begun and given up.
    #[track_caller]
    fn assert_migrated(&self) {
        let manifest = self.manifest();
        assert_eq!((&manifest["format"], &manifest["leftovers"]), (&json!(2), &json!([])));
        let current = format!("{:016x}", manifest["life"].as_u64().unwrap());
        let mut others = keys(&self.server, &format!("rb:{{{}:*:*}}:*", self.job));
        others.extend(keys(&self.server, "rb:*:markers:*"));
        others.retain(|key| !key.contains(&current));
        assert_eq!(others, [""; 0]);
    }

    fn held_by(&self, sink: &str) -> Vec<Value> {
        match sink {
            "kept" => parse(&self.server.query::<Vec<String>>(&["HVALS", sink]).join("\n")),
            "letters" => {
                let letters = match fs::read_to_string(self.desk.path("rejects.jsonl")) {
                    Ok(letters) => parse(&letters),
                    Err(_) => self.run(&format!("job dlq list {}", self.job)).exited(0).rows(),
                };
                letters
                    .iter()
                    .map(|letter| json!({"reason": letter["reason"], "place": letter["place"]}))
                    .collect()
            }
            _ if sink.starts_with("out:") => entries(&self.server, sink),
            _ => self.desk.read(sink).lines().map(|line| json!({ "line": line })).collect(),
        }
    }

    #[track_caller]
    fn assert_results(&self) {
        self.assert_results_of(self.json("expected.json"), Results::new());
    }

    #[track_caller]
    fn assert_results_of(&self, expected: Results, mut earlier: Results) {
        for (sink, expected) in expected {
            let got = [earlier.remove(&sink).unwrap_or_default(), self.held_by(&sink)].concat();
            assert_eq!(
                difference(got, expected, &Value::Null),
                None,
                "{} {}: {sink}",
                self.job,
                self.archive
            );
        }
    }
}
