use std::io::{self, Write};
use std::sync::Mutex;

use redbrook_client::{Client, Command, ErrorKind, Health, NodeEvent, Outcome, Problem};
use redbrook_testkit::Server;

use crate::fake::FakeServer;
use crate::support::*;

static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());

struct Log;

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn a_wrong_password_is_reported_and_shown_nowhere() {
    tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_writer(|| Log).init();
    let server = Server::builder().password("right-hunter2").start();
    let node = address(&server);
    assert_says(&Client::connect(&server.url()).await.unwrap_err(), "needs a password");
    let url = format!("redis://:wrong-hunter2@{node}");
    let refusal = assert_fails(Client::connect(&url).await, ErrorKind::Init, Outcome::NotSent);
    assert_says(&refusal, "password is wrong");

    let mut config = config(&url);
    config.on_connect.push(command("ECHO hunter2"));
    let (client, mut watch) = launch(config);
    assert_eq!(watch.node_error(&node, NodeEvent::InitError).await, refusal);
    watch.problem(Problem::NoSlotMap(refusal.clone())).await;
    let failed_call = client.call::<()>(incr("n").timeout(SHORT / 5)).await.unwrap_err();
    assert_says(&failed_call, "password is wrong");

    server.query::<()>(&["ACL", "SETUSER", "default", ">wrong-hunter2"]);
    watch.health(Health::Ok).await;
    server.query::<()>(&["ACL", "SETUSER", "default", "<wrong-hunter2"]);
    server.kill_connections();
    watch.node_error(&node, NodeEvent::InitError).await;

    let log = String::from_utf8(LOG.lock().unwrap().clone()).unwrap();
    assert!(log.contains("InitError"));
    let command = Command::new("ACL").arg(("SETUSER", "app", ">hunter2"));
    let (config, status, dedicated) = (client.config(), client.status(), client.dedicated());
    let shown = format!(
        "{:?}",
        (refusal, failed_call, &client, config, status, dedicated, &watch.seen, command, log)
    );
    let as_numbers = format!("{:?}", b"hunter2");
    assert!(!shown.contains("hunter2") && !shown.contains(as_numbers.trim_matches(['[', ']'])));
}

#[tokio::test]
async fn a_server_that_echoes_the_password_is_not_quoted() {
    let server = FakeServer::start("standalone");
    for echo in
        ["unknown command 'HELLO', with args beginning with: '3' 'AUTH' 'default' 'hunt", "bad hunter2"]
    {
        server.on("HELLO", format!("-ERR {echo}\r\n"));
        let error = Client::connect(&format!("redis://:hunter2@{}", server.address)).await.unwrap_err();
        assert_says(&error, "refused Command(\"HELLO\"");
        assert!(!error.to_string().contains("hunt"), "{error}");
    }
}

#[tokio::test]
async fn a_port_that_echoes_the_login_is_not_quoted() {
    let server = FakeServer::start("standalone");
    server.on("HELLO", "*5\r\n+HELLO\r\n+3\r\n+AUTH\r\n+default\r\n+hunter2\r\n");
    let error = Client::connect(&format!("redis://:hunter2@{}", server.address)).await.unwrap_err();
    assert!(!error.to_string().contains("hunt"), "{error}");
    assert_says(&error, "is this a Redis or Valkey port?");
}
