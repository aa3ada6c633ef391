use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use redbrook::services::Services;
use redbrook::services::registry::Change;
use redbrook::starter::{App, Settings};
use redbrook::{ErrorKind, Job, Message, Result};
use redbrook_testkit::{PATIENCE, Server, eventually};
use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinHandle;

const SERVING: &str = "http: {listen: '127.0.0.1:0'}\n";
const BRISK: &str = "shutdown: {delay: 0s}\n";

async fn app_at(url: &str, more: &[&str]) -> App {
    let yaml = format!("name: shop\nredis: {{url: '{url}', prefix: t}}\n{}", more.concat());
    App::connect(Settings::from_yaml(&yaml).unwrap()).await.unwrap()
}

async fn services_at(url: &str) -> Services {
    Services::connect(url).await.unwrap().prefix("t").unwrap()
}

/// The application runs until the sender is dropped.
fn start(app: App) -> (oneshot::Sender<()>, JoinHandle<Result<()>>) {
    let (stop, stopped) = oneshot::channel();
    (stop, tokio::spawn(app.run_until(stopped)))
}

async fn failure(app: App) -> redbrook::Error {
    tokio::time::timeout(PATIENCE, app.run_until(std::future::pending::<()>())).await.unwrap().unwrap_err()
}

async fn instances(services: &Services) -> usize {
    services.registry().discover("shop").all().await.unwrap().len()
}

/// Finds the application as a caller would, and waits until it is ready.
async fn address_of(services: &Services) -> String {
    eventually("the registration", async || instances(services).await == 1).await;
    let address = services.registry().discover("shop").all().await.unwrap()[0].address().to_string();
    await_reply(&address, "/ready", "200 OK").await;
    address
}

async fn fetch(address: &str, path: &str) -> String {
    let (mut socket, mut reply) = (TcpStream::connect(address).await.unwrap(), String::new());
    socket.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
    socket.read_to_string(&mut reply).await.unwrap();
    reply
}

async fn await_reply(address: &str, path: &str, text: &str) {
    eventually(&format!("{path} to say {text}"), async || fetch(address, path).await.contains(text)).await;
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    fn add(&self, line: impl Into<String>) {
        self.0.lock().unwrap().push(line.into());
    }

    fn lines(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }

    async fn await_line(&self, line: &str) {
        eventually(line, async || self.lines().iter().any(|logged| logged == line)).await;
    }
}

/// A route, a producer, a consumer, a job and both kinds of listener, each seen to work.
async fn everything_is_wired(url: &str) {
    let (services, log) = (services_at(url).await, Log::default());
    services.config().group("prod").set("greeting", "hello").await.unwrap();
    let more = "config: {group: prod}\nregistry: {zone: eu, weight: 3, metadata: {Build: 7, health.path: /ready}, ttl: 1m}\n\
                consumers: {mailer: {max_attempts: 1}}\n";
    let mut app = app_at(url, &[SERVING, BRISK, more]).await;

    let job = Job::new("double");
    job.read(app.redis().stream("numbers").json::<u32>())
        .map(|n| n * 2)
        .write(app.redis().stream("doubled").json());
    app.job(job);
    let (of_consumer, of_config, of_service, numbers) =
        (log.clone(), log.clone(), log.clone(), app.producer("numbers"));
    app.consumer("doubled", "mailer", |consumer| {
        consumer.run(async move |text: String| {
            of_consumer.add(format!("message {text}"));
            if text == "42" { Ok(()) } else { Err("not the answer") }
        })
    });
    app.on_config("greeting", move |entry| {
        of_config.add(format!("config {}", entry.unwrap().value));
        async { Ok(()) }
    });
    app.on_service("shop", move |change| {
        if let Change::Added(instance) = change {
            of_service.add(format!("instance {} {:?}", instance.weight, instance.metadata));
        }
        async { Ok(()) }
    });
    let send = async move || {
        for number in ["21", "1"] {
            numbers.send(Message::new(number)).await.unwrap();
        }
    };
    app.metrics(|| "shop_own 1\n".into());
    app.serve(Router::new().route("/send", get(send)).nest("/ops", app.routes())).serve(Router::new());
    app.serve(app.routes());
    let (stop, running) = start(app);

    let address = address_of(&services).await;
    assert_eq!(log.lines()[0], "config hello");
    log.await_line(r#"instance 3 {"Build": "7", "health.path": "/ready", "zone": "eu"}"#).await;
    services.config().group("prod").set("greeting", "hi").await.unwrap();
    log.await_line("config hi").await;
    fetch(&address, "/send").await;
    log.await_line("message 42").await;
    for metric in [
        r#"redbrook_consumer_acked_total{topic="doubled",group="mailer"} 1"#,
        r#"redbrook_consumer_dead_lettered_total{topic="doubled",group="mailer"} 1"#,
        r#"redbrook_consumer_retried_total{topic="doubled",group="mailer"} 0"#,
        r#"redbrook_job_written_total{name="double"} 2"#,
        "\nshop_own 1\n",
    ] {
        await_reply(&address, "/ops/metrics", metric).await;
    }

    drop(stop);
    running.await.unwrap().unwrap();
    assert_eq!(instances(&services).await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn everything_is_wired_on_a_server() {
    everything_is_wired(&Server::start().url()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn everything_is_wired_on_a_cluster() {
    everything_is_wired(&Server::builder().start_cluster(3, 0).url()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stop_deregisters_then_drains_requests_then_messages_then_tasks_and_flushes() {
    let server = Server::start();
    let (services, log) = (services_at(&server.url()).await, Log::default());
    let mut app = app_at(&server.url(), &[SERVING, "shutdown: {delay: 3s, timeout: 1m}"]).await;
    let (request_gate, message_gate) = (Arc::new(Notify::new()), Arc::new(Notify::new()));
    let gated = |what: &'static str, gate: &Arc<Notify>| {
        let (log, gate) = (log.clone(), gate.clone());
        move || {
            let (log, gate) = (log.clone(), gate.clone());
            async move {
                log.add(format!("{what} began"));
                gate.notified().await;
                log.add(format!("{what} ended"));
            }
        }
    };
    let (handle, of_consumer) = (gated("message", &message_gate), log.clone());
    app.producer("orders").send(Message::new("1")).await.unwrap();
    app.consumer("orders", "mailer", |consumer| {
        let steering = consumer.handle();
        tokio::spawn(async move {
            steering.stopping().await;
            of_consumer.add("consumer told");
        });
        consumer.run(async move |_: String| handle().await)
    });
    let (of_task, farewells) = (log.clone(), app.producer("farewells"));
    app.task("last", async move |stop| {
        stop.requested().await;
        of_task.add("task told");
        Ok(farewells.enqueue(Message::new("bye")).await.map(drop)?)
    });
    app.serve(app.routes().route("/slow", get(gated("request", &request_gate))));
    let (stop, running) = start(app);
    let address = address_of(&services).await;
    log.await_line("message began").await;
    let slow = address.clone();
    let request = tokio::spawn(async move { fetch(&slow, "/slow").await });
    log.await_line("request began").await;

    drop(stop);
    await_reply(&address, "/ready", r#""app":"stopping""#).await;
    eventually("the deregistration", async || instances(&services).await == 0).await;
    eventually("the port to close", async || TcpStream::connect(&address).await.is_err()).await;
    request_gate.notify_one();
    assert!(request.await.unwrap().contains("200 OK"));
    log.await_line("consumer told").await;
    message_gate.notify_one();
    running.await.unwrap().unwrap();
    assert_eq!(log.lines()[2..], ["request ended", "consumer told", "message ended", "task told"]);
    assert_eq!(server.query::<u8>(&["XLEN", "farewells"]), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn readiness_follows_the_server_and_checks_and_everything_returns_after_a_restart() {
    let mut server = Server::start();
    let (services, log) = (services_at(&server.url()).await, Log::default());
    let mut app = app_at(&server.url(), &[SERVING, BRISK, "registry: {ttl: 3s}"]).await;
    let (of_check, of_config, of_consumer, orders) =
        (log.clone(), log.clone(), log.clone(), app.producer("orders"));
    app.ready_when("disk", move || {
        let is_full = of_check.lines().contains(&"fill the disk".into());
        async move { if is_full { Err("it is full".into()) } else { Ok(()) } }
    });
    app.on_config("greeting", move |entry| {
        let value = entry.map(|entry| entry.value);
        of_config.add(format!("config {value:?}"));
        async move { if value.is_some_and(|value| value == "bad") { Err("no good".into()) } else { Ok(()) } }
    });
    app.consumer("orders", "mailer", |consumer| {
        consumer.run(async move |text: String| of_consumer.add(text))
    });
    app.serve(app.routes());
    let (stop, running) = start(app);
    let address = address_of(&services).await;

    server.kill();
    await_reply(&address, "/ready", r#""redis":"#).await;
    assert!(fetch(&address, "/health").await.contains("200 OK"));
    server.restart();
    services.client().ready().await.unwrap();
    assert_eq!(address_of(&services).await, address);
    for value in ["bad", "good"] {
        services.config().set("greeting", value).await.unwrap();
    }
    log.await_line(r#"config Some("good")"#).await;
    orders.send(Message::new("after the restart")).await.unwrap();
    log.await_line("after the restart").await;

    log.add("fill the disk");
    let reply = fetch(&address, "/ready").await;
    assert!(reply.contains("503") && reply.contains(r#"{"disk":"it is full"}"#), "{reply}");
    drop(stop);
    running.await.unwrap().unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_part_that_fails_panics_or_will_not_stop_is_named() {
    let server = Server::start();
    let (url, log) = (server.url(), Log::default());
    let services = services_at(&url).await;

    let mut app = app_at(&url, &[BRISK, "registry: {port: 80}"]).await;
    let (watcher, of_task) = (services.clone(), log.clone());
    app.task("finishes", async |_| Ok(())).task("bystander", async move |stop| {
        stop.requested().await;
        of_task.add("stopped");
        Ok(())
    });
    app.task("fails", async move |_| {
        while instances(&watcher).await == 0 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Err("out of paper".into())
    });
    assert_eq!(failure(app).await.to_string(), "the task fails: out of paper");
    assert_eq!((log.lines(), instances(&services).await), (vec!["stopped".into()], 0));

    let mut app = app_at(&url, &[]).await;
    app.task("panics", async |_| panic!("a bug"));
    let message = failure(app).await.to_string();
    assert!(message.starts_with("the task panics") && message.contains("a bug"), "{message}");

    let mut app = app_at(&url, &["shutdown: {timeout: 50ms}"]).await;
    let (began, has_begun) = oneshot::channel::<()>();
    app.task("deaf", async move |_| {
        drop(began);
        std::future::pending().await
    });
    assert!(
        app.run_until(has_begun)
            .await
            .unwrap_err()
            .to_string()
            .contains("the task deaf did not stop within 50ms")
    );

    let mut app = app_at(&url, &[]).await;
    let of_task = log.clone();
    app.task("never starts", async move |_| {
        of_task.add("started");
        Ok(())
    });
    app.on_config("needed", async |entry| entry.map(drop).ok_or("it is missing".into()));
    assert_eq!(failure(app).await.to_string(), "the listener of the config needed: it is missing");
    assert_eq!(log.lines(), ["stopped"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_or_unused_setting_is_an_error() {
    let base = "name: shop\nredis: {url: 'redis://:secret@localhost'}\n";
    for (yaml, expected) in [
        ("name: shop".to_owned(), "redis"),
        ("name: shop\nredis: redis://:secret@localhost".to_owned(), "redis.url"),
        (format!("{base}htp: {{}}"), "unknown field `htp`"),
        (format!("{base}registry: {{ttl: soon}}"), "registry.ttl"),
        (format!("{base}registry: {{port: 70000}}"), "registry.port"),
        (format!("{base}shutdown: {{timeout: 0s}}"), "shutdown.timeout"),
        (format!("{base}  - broken"), "line 3"),
    ] {
        let message = Settings::from_yaml(&yaml).unwrap_err().to_string();
        assert!(message.contains(expected) && !message.contains("secret"), "{message}");
    }
    assert!(!format!("{:?}", Settings::from_yaml(base).unwrap()).contains("secret"));
    assert!(Settings::load("missing.yaml").unwrap_err().to_string().starts_with("missing.yaml"));

    let server = Server::start();
    for (more, expected) in [
        (SERVING, "serves nothing"),
        ("consumers: {maler: {concurrency: 2}}", "consumers.maler"),
        ("consumers: {mailer: {concurrency: 0}}", "concurrency"),
        ("registry: {zone: eu}", "no port to register"),
    ] {
        let mut app = app_at(&server.url(), &[more]).await;
        app.consumer("orders", "mailer", |consumer| consumer.run(async |_: String| ()));
        let error = failure(app).await;
        assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains(expected), "{error}");
    }
    let mut app = app_at(&server.url(), &[&format!("http: {{listen: '{}'}}", server.address())]).await;
    app.serve(Router::new());
    assert!(failure(app).await.to_string().contains("cannot listen on"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_broker_on_another_redis_takes_the_messages_and_the_prefix() {
    let (server, other, log) = (Server::start(), Server::start(), Log::default());
    let more = format!("broker: {{url: '{}'}}\nconsumers: {{mailer: {{max_attempts: 1}}}}", other.url());
    let mut app = app_at(&server.url(), &[&more]).await;
    app.producer("orders").send(Message::new("1")).await.unwrap();
    let of_consumer = log.clone();
    app.consumer("orders", "mailer", |consumer| {
        consumer.run(async move |text: String| {
            of_consumer.add(text);
            Err::<(), _>("a dead letter is kept under the prefix")
        })
    });
    app.run_until(log.await_line("1")).await.unwrap();
    let count = |server: &Server, pattern| server.query::<Vec<String>>(&["KEYS", pattern]).len();
    assert!(count(&other, "t:*") > 0);
    assert_eq!((count(&other, "rb:*"), count(&server, "*")), (0, 0));
}

/// The environment and signals belong to a process, so the test runs itself as one.
#[cfg(unix)]
#[tokio::test(flavor = "multi_thread")]
async fn the_environment_overrides_the_file_and_signals_stop_it() {
    #[derive(Deserialize)]
    struct Own {
        page_size: u32,
        title: String,
    }
    if let Some(file) = std::env::var_os("STARTER_TEST_FILE") {
        let settings = Settings::load(file).unwrap();
        let own: Own = settings.app().unwrap();
        assert_eq!((own.page_size, own.title.as_str()), (20, "Shop"));
        let mut app = App::connect(settings).await.unwrap();
        app.serve(app.routes());
        return app.run().await.unwrap_or_else(|_| std::process::exit(3));
    }

    let (server, folder) = (Server::start(), tempfile::tempdir().unwrap());
    let file = folder.path().join("shop.yaml");
    let yaml = "name: other\nredis: {prefix: t}\napp: {page_size: 10, title: Shop}\n";
    std::fs::write(&file, [yaml, SERVING, BRISK].concat()).unwrap();
    let services = services_at(&server.url()).await;
    for (delay, signals, status) in [("0s", &["TERM"][..], 0), ("1h", &["INT", "TERM"], 3)] {
        let mut child = tokio::process::Command::new(std::env::current_exe().unwrap())
            .args(["--exact", "starter::the_environment_overrides_the_file_and_signals_stop_it"])
            .env("STARTER_TEST_FILE", &file)
            .envs([("REDBROOK__NAME", "shop"), ("REDBROOK__REDIS__URL", &server.url())])
            .envs([("REDBROOK__APP__PAGE_SIZE", "20"), ("REDBROOK__SHUTDOWN__DELAY", delay)])
            .env("REDBROOK_UNRELATED", "1")
            .stdout(std::process::Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        address_of(&services).await;
        for signal in signals {
            let kill = format!("kill -{signal} {}", child.id().unwrap());
            assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
            eventually("the deregistration", async || instances(&services).await == 0).await;
        }
        assert_eq!(tokio::time::timeout(PATIENCE, child.wait()).await.unwrap().unwrap().code(), Some(status));
    }
}
