//! What every source must do.

use std::io::Read;
use std::ops::Range;
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use redbrook_testkit::{DatabaseServer, Engine, KafkaCluster, Mosquitto, Proxy, RabbitMqServer, Server};

use super::site::Site;
use super::{each, job, start, written};
use crate::support::{Desk, Running};
use crate::web::Web;

each! {
    [it_resumes_after_kills, it_outlasts_an_outage, it_waits_for_a_blocked_sink, one_bad_record_holds_up_no_other] for
    file: file(),
    stream: stream(),
    list: list(),
    http: http(),
    mqtt: mqtt(),
    kafka: kafka(),
    rabbitmq: rabbitmq(),
    postgres_cdc: database(Engine::Postgres, "postgres_cdc", ""),
    mysql_cdc: database(Engine::MySql8, "mysql_cdc", ""),
    postgres_poll: database(Engine::Postgres, "sql_poll", "column: id, every: 20ms, settle: 0"),
    mysql_poll: database(Engine::MySql8, "sql_poll", "column: id, every: 20ms, settle: 0"),
}

/// Something to read, whose records have a text `n`.
struct Feed {
    /// A job's `source`, and the expression for `n`.
    source: String,
    n: &'static str,
    add: Box<dyn FnMut(Vec<String>)>,
    /// Takes it out of the job's reach, or with `false` brings it back.
    cut_off: Box<dyn FnMut(bool)>,
}

pub(super) fn through(proxy: Proxy) -> Box<dyn FnMut(bool)> {
    Box::new(move |is_down| match is_down {
        true => {
            proxy.stall();
            proxy.cut();
        }
        false => proxy.resume(),
    })
}

fn json(texts: Vec<String>) -> Vec<String> {
    texts.iter().map(|text| format!("{{\"n\":\"{text}\"}}")).collect()
}

fn file() -> Feed {
    let (folder, is_down) = (Arc::new(Desk::new()), Arc::new(Mutex::new(false)));
    let name = |is_down| if is_down { "away" } else { "in.jsonl" };
    folder.write("in.jsonl", "");
    let (own, is_away) = (folder.clone(), is_down.clone());
    Feed {
        source: format!("file: {{path: '{}', follow: true}}", folder.path("in.jsonl").display()),
        n: "n",
        add: Box::new(move |texts| {
            own.append(name(*is_away.lock().unwrap()), &(json(texts).join("\n") + "\n"))
        }),
        cut_off: Box::new(move |down| {
            *is_down.lock().unwrap() = down;
            std::fs::rename(folder.path(name(!down)), folder.path(name(down))).unwrap();
        }),
    }
}

fn on_redis(kind: &str, add: &'static [&str]) -> Feed {
    let server = Server::start();
    let proxy = Proxy::start(server.address());
    let source = format!("{kind}: {{key: in, url: '{}', format: json}}", proxy.url());
    let add = move |texts| {
        let mut commands = ::redis::pipe();
        for record in json(texts) {
            commands.cmd(add[0]).arg(&add[1..]).arg(record);
        }
        commands.exec(&mut server.connect().unwrap()).unwrap();
    };
    Feed { source, n: "n", add: Box::new(add), cut_off: through(proxy) }
}

fn stream() -> Feed {
    on_redis("stream", &["XADD", "in", "*", "data"])
}

fn list() -> Feed {
    on_redis("list", &["RPUSH", "in"])
}

fn http() -> Feed {
    const PAGE: usize = 70;
    let records = Arc::new(Mutex::new(Vec::<String>::new()));
    let served = records.clone();
    let web = Web::start(move |request| {
        let from = request
            .line
            .split_once("from=")
            .map_or(0, |(_, rest)| rest.split(' ').next().unwrap().parse().unwrap());
        let rest = &served.lock().unwrap()[from..];
        let next = if rest.len() > PAGE { (from + PAGE).to_string() } else { "null".into() };
        format!("200 OK\n\n{{\"rows\": [{}], \"next\": {next}}}", rest[..rest.len().min(PAGE)].join(","))
    });
    let proxy = Proxy::start(web.url["http://".len()..].parse().unwrap());
    let options = "records: rows, paging: {cursor: next, parameter: from}, incremental: true, every: 20ms";
    let source = format!("http: {{url: 'http://{}', {options}}}", proxy.address());
    Feed {
        source,
        n: "n",
        add: Box::new(move |texts| records.lock().unwrap().extend(json(texts))),
        cut_off: through(proxy),
    }
}

fn mqtt() -> Feed {
    let broker = Mosquitto::start();
    let proxy = Proxy::start(broker.address());
    let source = format!("mqtt: {{url: 'mqtt://{}', topics: [in]}}", proxy.address());
    Feed {
        source,
        n: "n",
        add: Box::new(move |texts| broker.publish("in", &json(texts))),
        cut_off: through(proxy),
    }
}

fn sender(topic: String, url: String) -> Box<dyn FnMut(Vec<String>)> {
    Box::new(move |texts| {
        let desk = Desk::new();
        let mut sender = desk.start(&format!("queue send {topic} --broker {url}"));
        sender.send(json(texts).join("\n"));
        sender.finish().exited(0);
    })
}

fn kafka() -> Feed {
    let cluster = KafkaCluster::mock();
    let (topic, url) = (cluster.topic(1), cluster.url("fetch.wait.max.ms=50"));
    let source = format!("kafka: {{url: '{url}', topic: {topic}}}");
    // Nothing can be added while it is down, so it comes up at once.
    let cut_off = move |_| {
        cluster.go_down();
        cluster.come_up();
    };
    Feed { source, n: "n", add: sender(topic, url), cut_off: Box::new(cut_off) }
}

fn rabbitmq() -> Feed {
    let (server, name) = (RabbitMqServer::shared(), format!("in-{}", fastrand::u64(..)));
    let proxy = Proxy::start(server.address());
    let source = format!("rabbitmq: {{url: 'amqp://{}', exchange: {name}, queue: {name}}}", proxy.address());
    Feed { source, n: "n", add: sender(name, server.url()), cut_off: through(proxy) }
}

fn database(engine: Engine, kind: &str, options: &str) -> Feed {
    let (mut site, address) = (Site::new(engine), DatabaseServer::shared(engine).address());
    let proxy = Proxy::start(address);
    site.sql.run("CREATE TABLE t (id serial PRIMARY KEY, n text)");
    let url = site.url.replace(&address.to_string(), &proxy.address().to_string());
    let slot = if kind == "postgres_cdc" { format!("slot: {}", site.name) } else { String::new() };
    let source = format!("{kind}: {{url: '{url}', tables: [t], {options}{slot}}}");
    let add = move |texts: Vec<String>| {
        drop(site.sql.run(&format!("INSERT INTO t (n) VALUES ('{}')", texts.join("'), ('"))))
    };
    Feed { source, n: "after.n", add: Box::new(add), cut_off: through(proxy) }
}

impl Feed {
    /// A job that has run once, so that a broker keeps what is added from now on.
    fn job(&self, sink: &str) -> Desk {
        let select = format!("{{n: 'cast({} as int)', padding: \"'{}'\"}}", self.n, "x".repeat(200));
        let desk =
            job(&format!("source:\n  {}\nsteps:\n  - select: {select}\nsinks:\n  - {sink}", self.source));
        start(&desk, "--catch-up").finish().exited(0);
        desk
    }

    fn add(&mut self, numbers: Range<u64>) {
        (self.add)(numbers.map(|number| number.to_string()).collect());
    }
}

const TO_A_FILE: &str = "file: {path: out.jsonl}";

fn numbers(desk: &Desk) -> Vec<u64> {
    written(desk, "out.jsonl").iter().map(|row| row["n"].as_u64().unwrap()).collect()
}

/// Holds the source to what the job says of it.
#[track_caller]
fn wait_for_all(desk: &Desk, job: &mut Running, count: u64) {
    let distinct = || numbers(desk).into_iter().collect::<std::collections::BTreeSet<_>>();
    job.wait_for("every record", |_| distinct() == (0..count).collect());
    if job.stderr().contains("exactly once") {
        assert_eq!(numbers(desk), Vec::from_iter(0..count));
    }
}

fn it_resumes_after_kills(mut feed: Feed) {
    let desk = feed.job(TO_A_FILE);
    for round in 0..3 {
        feed.add(round * 400..round * 400 + 200);
        let mut job = start(&desk, "");
        job.wait_for("some records", |_| numbers(&desk).contains(&(round * 400)));
        feed.add(round * 400 + 200..round * 400 + 400);
        job.kill();
    }
    wait_for_all(&desk, &mut start(&desk, ""), 1200);
}

fn it_outlasts_an_outage(mut feed: Feed) {
    let desk = feed.job(TO_A_FILE);
    let mut job = start(&desk, "");
    feed.add(0..100);
    wait_for_all(&desk, &mut job, 100);
    (feed.cut_off)(true);
    feed.add(100..200);
    (feed.cut_off)(false);
    wait_for_all(&desk, &mut job, 200);
}

fn it_waits_for_a_blocked_sink(mut feed: Feed) {
    const WAVES: u64 = 10;
    let desk = feed.job("stdout: {}");
    let mut job = Running::start(&mut desk.command("run job.yaml --store state"), Some(Stdio::piped()));
    // The first wave fills the pipe, and the next few the commits that may wait for it.
    (0..WAVES).for_each(|wave| feed.add(wave * 400..(wave + 1) * 400));
    let (mut pipe, mut file) =
        (job.child.stdout.take().unwrap(), std::fs::File::create(desk.path("out.jsonl")).unwrap());
    std::thread::spawn(move || std::io::copy(pipe.by_ref(), &mut file));
    job.wait_for("every record", |_| numbers(&desk) == Vec::from_iter(0..WAVES * 400));
}

fn one_bad_record_holds_up_no_other(mut feed: Feed) {
    let desk = feed.job(TO_A_FILE);
    (feed.add)(["0", "one", "1"].map(String::from).into());
    start(&desk, "--catch-up").finish().exited(3);
    let [letter] = &desk.dead_letters("j", "state")[..] else { panic!("not one dead letter") };
    assert!(
        ["cause", "record"].iter().all(|field| letter[field].as_str().unwrap().contains("\"one\"")),
        "{letter}"
    );
    assert_eq!(numbers(&desk), [0, 1]);
}
