//! `redbrook queue`.

mod admin;
mod dead_letters;
mod exec;
mod http;
mod send;
mod usage;

use redbrook_testkit::Server;
use serde_json::Value;

use crate::support::{Desk, Ended, Running};

/// A server, and a folder in which to run commands on it.
struct Site {
    server: Server,
    desk: Desk,
}

impl Site {
    fn new() -> Self {
        Self { server: Server::start(), desk: Desk::new() }
    }

    fn at(&self, arguments: &str) -> String {
        format!("queue {arguments} --broker {}", self.server.url())
    }

    fn start(&self, arguments: &str) -> Running {
        self.desk.start(&self.at(arguments))
    }

    fn run(&self, arguments: &str) -> Ended {
        self.start(arguments).finish()
    }

    fn send(&self, arguments: &str, input: impl AsRef<[u8]>) -> Ended {
        let mut sender = self.start(&format!("send {arguments}"));
        sender.send(input);
        sender.finish()
    }

    /// A consumer in the group `g`.
    fn consumer(&self, arguments: &str, script: &str) -> Running {
        let mut command = self.desk.command(&self.at(&format!("consume {arguments} --group g")));
        Running::start(command.args(["--exec", script]), None)
    }

    fn consume_all(&self, arguments: &str, script: &str) -> Ended {
        self.consumer(&format!("{arguments} --until-empty"), script).wait()
    }

    fn rows(&self, arguments: &str) -> Vec<Value> {
        self.run(&format!("{arguments} --json")).exited(0).rows()
    }

    /// One field of each row.
    fn column(&self, arguments: &str, field: &str) -> Vec<String> {
        let cell = |row: &Value| row[field].as_str().map_or_else(|| row[field].to_string(), str::to_owned);
        self.rows(arguments).iter().map(cell).collect()
    }

    /// The fields of a stream's entries, as the server has them.
    fn entries(&self, stream: &str) -> Vec<Vec<Vec<u8>>> {
        let entries: Vec<(String, Vec<Vec<u8>>)> = self.server.query(&["XRANGE", stream, "-", "+"]);
        entries.into_iter().map(|(_, fields)| fields).collect()
    }

    fn payloads(&self, stream: &str) -> Vec<Vec<u8>> {
        self.entries(stream).into_iter().map(|mut fields| fields.swap_remove(1)).collect()
    }
}

/// The lines `1` to `count`.
fn numbers(count: u32) -> String {
    (1..=count).map(|number| format!("{number}\n")).collect()
}
