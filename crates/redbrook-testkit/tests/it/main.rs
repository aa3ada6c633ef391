//! The testkit's promises about the servers that it starts.

use std::env;
use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};

use redbrook_testkit::{Server, eventually_blocking};

/// A command that runs one of these tests in a process of its own.
fn rerun(test: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", test, "--nocapture"]);
    command
}

#[test]
fn a_durable_server_keeps_its_data_through_a_kill_and_stops_on_drop() {
    let mut server = Server::builder().durable().start();
    server.query::<()>(&["SET", "key", "7"]);
    server.kill();
    assert!(server.try_query::<()>(&["PING"]).is_err());
    server.restart();
    assert_eq!(server.query::<i64>(&["GET", "key"]), 7);
    let address = server.address();
    drop(server);
    assert!(TcpStream::connect(address).is_err());
}

#[test]
fn a_server_does_not_outlive_a_killed_test() {
    if env::var_os("REDBROOK_TEST_VICTIM").is_some() {
        let server = Server::start();
        let (_, folder): (String, String) = server.query(&["CONFIG", "GET", "dir"]);
        server.freeze();
        eprintln!("{} {folder}", server.address());
        std::io::stdin().read_line(&mut String::new()).unwrap();
        return;
    }
    let mut victim = rerun("a_server_does_not_outlive_a_killed_test");
    victim
        .env("REDBROOK_TEST_VICTIM", "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped());
    let mut victim = victim.spawn().unwrap();
    let line = BufReader::new(victim.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    let (address, folder) = line.split_once(' ').unwrap();
    assert!(TcpStream::connect(address).is_ok() && Path::new(folder).exists());

    victim.kill().unwrap();
    victim.wait().unwrap();
    eventually_blocking("the server to go", || {
        TcpStream::connect(address).is_err() && !Path::new(folder).exists()
    });
}

#[test]
fn a_missing_server_fails_the_test_and_says_what_to_run() {
    let empty = tempfile::tempdir().unwrap();
    let mut test = rerun("a_durable_server_keeps_its_data_through_a_kill_and_stops_on_drop");
    test.env_remove("REDBROOK_VALKEY_SERVER").env("PATH", empty.path()).env("XDG_CACHE_HOME", empty.path());
    let output = test.output().unwrap();
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("run `scripts/test`"));
}
