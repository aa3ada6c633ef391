use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::LazyLock;

use crate::daemon::{Daemon, program};
use crate::port::Port;

/// It is small, and spends no time on compiling well.
const JAVA_OPTIONS: &str = "-Xms400m -Xmx400m -XX:TieredStopAtLevel=1 -XX:-AlwaysPreTouch";

/// A real OpenSearch on loopback, which stands in for Elasticsearch too. It is killed when the test process ends.
#[derive(Debug)]
pub struct OpenSearch {
    daemon: Daemon,
    _transport: Port,
}

impl OpenSearch {
    /// One server for all tests of this process, since it takes many seconds to start.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<OpenSearch> = LazyLock::new(OpenSearch::start);
        &SHARED
    }

    fn start() -> Self {
        let program = program("REDBROOK_OPENSEARCH", &["opensearch/libexec/opensearch/bin/opensearch"]);
        let (mut daemon, transport) = (Daemon::new(true), Port::reserve());
        let home = program.ancestors().nth(2).unwrap_or(&program);
        daemon.run(daemon.command("cp").arg("-R").arg(home.join("config")).arg("config"));
        daemon.run(daemon.command("sed").args(["-i.old", "/logs\\//d", "config/jvm.options"]));
        let address = daemon.address();
        let settings = format!(
            "discovery.type: single-node\nnetwork.host: 127.0.0.1\nhttp.port: {}\ntransport.port: {}\npath.data: {}\n\
             path.logs: {}\ncluster.routing.allocation.disk.threshold_enabled: false\n",
            address.port(),
            transport.number,
            daemon.path("data"),
            daemon.path("logs"),
        );
        daemon.write("config/opensearch.yml", settings);
        let mut command = daemon.command(&program);
        command.env("OPENSEARCH_PATH_CONF", daemon.path("config")).env("OPENSEARCH_JAVA_OPTS", JAVA_OPTIONS);
        command.env("OPENSEARCH_TMPDIR", daemon.path(""));
        if let Some(java) =
            home.ancestors().map(|folder| folder.join("lib/jvm")).find(|java| java.join("bin/java").exists())
        {
            command.env("OPENSEARCH_JAVA_HOME", java);
        }
        daemon.start(&mut command, || {
            request(address, "GET /_cluster/health", "").is_ok_and(|body| body.contains("green"))
        });
        Self { daemon, _transport: transport }
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.daemon.address()
    }

    /// The body of the answer to a method and a path, such as `GET /orders/_count`.
    pub fn request(&self, line: &str, json: &str) -> String {
        request(self.address(), line, json).expect("OpenSearch does not answer")
    }
}

fn request(address: SocketAddr, line: &str, json: &str) -> std::io::Result<String> {
    let (mut socket, mut answer) = (TcpStream::connect(address)?, String::new());
    let headers =
        format!("connection: close\r\ncontent-type: application/json\r\ncontent-length: {}", json.len());
    socket.write_all(format!("{line} HTTP/1.1\r\nhost: {address}\r\n{headers}\r\n\r\n{json}").as_bytes())?;
    socket.read_to_string(&mut answer)?;
    Ok(answer.split_once("\r\n\r\n").unwrap_or_default().1.into())
}
