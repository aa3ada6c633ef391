//! SQL jobs give DuckDB's rows. The scripts beside this file do the work, and each can be run by itself.

use std::process::Stdio;

use redbrook_testkit::{Server, python, soak};

use crate::support::repository;

#[track_caller]
fn passes(script: &str, short: &str, long: &str) {
    let (server, mut command) = (Server::start(), python());
    command.arg("-B").arg(repository().join("crates/redbrook-cli/tests/it/conformance").join(script));
    command.args([env!("CARGO_BIN_EXE_redbrook"), "--redis", &server.url()]);
    command.args(if soak() { long } else { short }.split_whitespace());
    let ended = command.stdin(Stdio::null()).output().unwrap();
    let [stdout, stderr] = [&ended.stdout, &ended.stderr].map(|said| String::from_utf8_lossy(said));
    assert!(ended.status.success(), "{stdout}{stderr}");
}

#[test]
fn the_cases_pass_on_every_store_and_through_kills() {
    passes("cases.py", "", "--all");
}

#[test]
fn generated_queries_follow_their_tables() {
    passes("generated.py", "--queries 300", "--queries 100000");
}

#[test]
fn tpch_follows_its_tables() {
    passes("tpch.py", "", "--all");
}
