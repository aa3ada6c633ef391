//! A scripted server, for replies that no real one gives.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use redbrook_client::Address;

#[derive(Default)]
struct Script {
    replies: Vec<(String, String)>,
    heard: Vec<String>,
}

pub(crate) struct FakeServer {
    pub(crate) address: Address,
    script: Arc<Mutex<Script>>,
}

impl FakeServer {
    /// Starts a server that greets as `mode`, and answers OK to whatever it has no reply for.
    pub(crate) fn start(mode: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { address: listener.local_addr().unwrap().into(), script: Arc::default() };
        server.on("HELLO", format!("%1\r\n$4\r\nmode\r\n${}\r\n{mode}\r\n", mode.len()));
        let script = Arc::clone(&server.script);
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let script = Arc::clone(&script);
                thread::spawn(move || serve(socket, &script));
            }
        });
        server
    }

    /// Starts a cluster node that claims every slot.
    pub(crate) fn whole_cluster() -> Self {
        let server = Self::start("cluster");
        server.claim_slots(&[(0, 16383, server.address.port())]);
        server
    }

    pub(crate) fn url(&self) -> String {
        format!("redis://{}", self.address)
    }

    /// From now on, answers commands that start with `prefix` with these bytes.
    pub(crate) fn on(&self, prefix: &str, reply: impl Into<String>) {
        self.script.lock().unwrap().replies.push((prefix.into(), reply.into()));
    }

    /// Sets the slot map from (first slot, last slot, port). Hosts are left empty, which means this one.
    pub(crate) fn claim_slots(&self, ranges: &[(i32, i32, u16)]) {
        let range = |(start, end, port): &(_, _, _)| {
            format!("*3\r\n:{start}\r\n:{end}\r\n*3\r\n$0\r\n\r\n:{port}\r\n+id{port}\r\n")
        };
        self.on(
            "CLUSTER SLOTS",
            format!("*{}\r\n{}", ranges.len(), ranges.iter().map(range).collect::<String>()),
        );
    }

    pub(crate) fn count(&self, prefix: &str) -> usize {
        self.script.lock().unwrap().heard.iter().filter(|line| line.starts_with(prefix)).count()
    }
}

fn serve(mut socket: TcpStream, script: &Mutex<Script>) -> Option<()> {
    let mut parser = redis::Parser::new();
    loop {
        let words: Vec<String> = redis::from_redis_value(parser.parse_value(&mut socket).ok()?).ok()?;
        let line = words.join(" ");
        let mut script = script.lock().unwrap();
        let reply = script.replies.iter().rev().find(|(prefix, _)| line.starts_with(prefix));
        let reply = reply.map_or("+OK\r\n", |(_, reply)| reply).to_owned();
        script.heard.push(line);
        socket.write_all(reply.as_bytes()).ok()?;
    }
}
