//! What every sink must do.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use redbrook_testkit::{DatabaseServer, Engine, KafkaCluster, OpenSearch, Proxy, RabbitMqServer, Server};
use serde_json::Value;

use super::site::Site;
use super::sources::through;
use super::{each, job, search, start, written};
use crate::support::{Desk, Running};
use crate::web::Web;

each! {
    [it_resumes_after_kills, it_outlasts_an_outage_and_holds_the_job_up, one_bad_record_holds_up_no_other] for
    csv: csv(),
    stream: stream(),
    list: list(),
    hash: hash(),
    sorted_set: sorted_set(),
    postgres: postgres(),
    http: http(),
    elasticsearch: elasticsearch(),
    kafka: kafka(),
    rabbitmq: rabbitmq(),
}

/// Somewhere to write records that have a number `n`.
struct Place {
    sink: String,
    /// One that it cannot take, and a word of the cause.
    bad: (&'static str, &'static str),
    numbers: Box<dyn FnMut() -> Vec<u64>>,
    /// Takes it out of the job's reach, or with `false` brings it back.
    cut_off: Box<dyn FnMut(bool)>,
}

fn parsed(texts: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<u64> {
    texts.into_iter().map(|text| text.as_ref().parse().unwrap()).collect()
}

fn csv() -> Place {
    let folder = Desk::new();
    let sink = format!("file: {{path: '{}'}}", folder.path("out.csv").display());
    let numbers = move || {
        let text = std::fs::read_to_string(folder.path("out.csv")).unwrap_or_default();
        parsed(text[..text.rfind('\n').unwrap_or(0)].lines().skip(1))
    };
    Place {
        sink,
        bad: ("{\"other\":1}", "header lacks"),
        numbers: Box::new(numbers),
        cut_off: Box::new(drop),
    }
}

fn on_redis(sink: &str, bad: (&'static str, &'static str), numbers: fn(&Server) -> Vec<u64>) -> Place {
    let server = Server::start();
    let proxy = Proxy::start(server.address());
    server.query::<()>(&["SET", "out:taken", "text"]);
    Place {
        sink: sink.replace("URL", &proxy.url()),
        bad,
        numbers: Box::new(move || numbers(&server)),
        cut_off: through(proxy),
    }
}

fn stream() -> Place {
    on_redis("stream: {key: out, url: 'URL'}", ("{\"n\":null}", "no field"), |server| {
        let entries: Vec<(String, Vec<String>)> = server.query(&["XRANGE", "out", "-", "+"]);
        parsed(entries.iter().map(|(_, fields)| &fields[1]))
    })
}

fn list() -> Place {
    on_redis("list: {key: out, url: 'URL', format: text, field: n}", ("{\"n\":null}", "is null"), |server| {
        server.query(&["LRANGE", "out", "0", "-1"])
    })
}

fn hash() -> Place {
    on_redis("hash: {key: 'out:{n}', url: 'URL'}", ("{\"n\":\"taken\"}", "other than a hash"), |server| {
        parsed(server.query::<Vec<String>>(&["KEYS", "out:[0-9]*"]).iter().map(|key| &key[4..]))
    })
}

fn sorted_set() -> Place {
    let sink = "sorted_set: {key: out, member: n, score: n, url: 'URL'}";
    on_redis(sink, ("{\"n\":\"text\"}", "not a number"), |server| server.query(&["ZRANGE", "out", "0", "-1"]))
}

fn postgres() -> Place {
    let (mut site, address) =
        (Site::new(Engine::Postgres), DatabaseServer::shared(Engine::Postgres).address());
    let proxy = Proxy::start(address);
    site.sql.run("CREATE TABLE t (n int)");
    let sink = format!(
        "postgres: {{url: '{}', table: t}}",
        site.url.replace(&address.to_string(), &proxy.address().to_string())
    );
    let numbers = move || parsed(site.sql.run("SELECT n FROM t").concat());
    Place {
        sink,
        bad: ("{\"n\":\"one\"}", "invalid input"),
        numbers: Box::new(numbers),
        cut_off: through(proxy),
    }
}

fn http() -> Place {
    let web = Web::start(|request| {
        if request.body.contains("one") { "422 No\n\nnot a number" } else { "200 OK" }.into()
    });
    let proxy = Proxy::start(web.url["http://".len()..].parse().unwrap());
    let sink = format!("http: {{url: 'http://{}', format: text, field: n, concurrency: 4}}", proxy.address());
    let numbers = move || web.requests().iter().filter_map(|request| request.body.parse().ok()).collect();
    Place {
        sink,
        bad: ("{\"n\":\"one\"}", "not a number"),
        numbers: Box::new(numbers),
        cut_off: through(proxy),
    }
}

fn elasticsearch() -> Place {
    let (proxy, index) = (Proxy::start(OpenSearch::shared().address()), format!("i{}", fastrand::u64(..)));
    let sink = format!("elasticsearch: {{url: 'http://{}', index: {index}}}", proxy.address());
    let numbers = move || {
        let numbers: Vec<_> =
            search::documents(&index).iter().map(|hit| hit["_source"]["n"].as_u64().unwrap()).collect();
        assert_eq!(BTreeSet::from_iter(&numbers).len(), numbers.len(), "a repeat has another id");
        numbers
    };
    Place {
        sink,
        bad: ("{\"n\":\"one\"}", "mapper_parsing"),
        numbers: Box::new(numbers),
        cut_off: through(proxy),
    }
}

/// What a job of its own has read of a broker.
fn read_back(source: &str) -> Box<dyn FnMut() -> Vec<u64>> {
    let desk =
        job(&format!("source:\n  {source}\n  fields: {{data: int}}\nsinks:\n  - file: {{path: out.jsonl}}"));
    start(&desk, "--catch-up").finish().exited(0);
    let reader = start(&desk, "");
    Box::new(move || {
        let _ = &reader;
        written(&desk, "out.jsonl").iter().map(|row: &Value| row["data"].as_u64().unwrap()).collect()
    })
}

fn kafka() -> Place {
    let cluster = Arc::new(KafkaCluster::mock());
    let options =
        format!("url: '{}', topic: {}, format: text", cluster.url("fetch.wait.max.ms=50"), cluster.topic(1));
    let (sink, numbers) =
        (format!("kafka: {{{options}, field: n}}"), read_back(&format!("kafka: {{{options}}}")));
    let cut_off = move |is_down| if is_down { cluster.go_down() } else { cluster.come_up() };
    Place { sink, bad: ("{\"n\":null}", "is null"), numbers, cut_off: Box::new(cut_off) }
}

fn rabbitmq() -> Place {
    let (server, name) = (RabbitMqServer::shared(), format!("out-{}", fastrand::u64(..)));
    let proxy = Proxy::start(server.address());
    let sink =
        format!("rabbitmq: {{url: 'amqp://{}', exchange: {name}, format: text, field: n}}", proxy.address());
    let numbers = read_back(&format!(
        "rabbitmq: {{url: '{}', exchange: {name}, queue: {name}, format: text}}",
        server.url()
    ));
    Place { sink, bad: ("{\"n\":null}", "is null"), numbers, cut_off: through(proxy) }
}

impl Place {
    fn job(&self) -> Desk {
        let desk =
            job(&format!("source:\n  file: {{path: in.jsonl, follow: true}}\nsinks:\n  - {}", self.sink));
        desk.write("in.jsonl", "");
        desk
    }

    /// Holds the sink to what the job says of it.
    #[track_caller]
    fn wait_for_all(&mut self, job: &mut Running, count: u64) {
        job.wait_for("every record", |_| BTreeSet::from_iter((self.numbers)()) == (0..count).collect());
        if job.stderr().contains("exactly once") {
            assert_eq!((self.numbers)().len() as u64, count);
        }
    }
}

fn add(desk: &Desk, numbers: Range<u64>) {
    desk.append("in.jsonl", &numbers.map(|number| format!("{{\"n\":{number}}}\n")).collect::<String>());
}

fn it_resumes_after_kills(mut place: Place) {
    let desk = place.job();
    for round in 0..3 {
        add(&desk, round * 200..round * 200 + 100);
        let mut job = start(&desk, "");
        job.wait_for("some records", |_| (place.numbers)().contains(&(round * 200)));
        add(&desk, round * 200 + 100..round * 200 + 200);
        job.kill();
    }
    place.wait_for_all(&mut start(&desk, ""), 600);
}

fn it_outlasts_an_outage_and_holds_the_job_up(mut place: Place) {
    let (desk, store) = (place.job(), Server::start());
    let mut job = desk.start(&format!("run job.yaml --store {}", store.url()));
    add(&desk, 0..50);
    place.wait_for_all(&mut job, 50);
    (place.cut_off)(true);
    // A file is never out of reach.
    if !place.sink.starts_with("file") {
        let outbox = &store.query::<Vec<String>>(&["KEYS", "*:0.0}:head"])[0].replace(":head", ":outbox");
        let mut next = 50;
        job.wait_for("the outbox to fill", |_| {
            add(&desk, next..(next + 1).min(300));
            next = (next + 1).min(300);
            store.query::<u32>(&["XLEN", outbox]) == 3
        });
        add(&desk, next..300);
        assert_eq!((store.query::<u32>(&["XLEN", outbox]), (place.numbers)().len()), (3, 50));
    } else {
        add(&desk, 50..300);
    }
    (place.cut_off)(false);
    place.wait_for_all(&mut job, 300);
}

fn one_bad_record_holds_up_no_other(mut place: Place) {
    let (desk, (bad, cause)) = (place.job(), place.bad);
    desk.write("in.jsonl", &format!("{{\"n\":0}}\n{bad}\n{{\"n\":1}}\n"));
    start(&desk, "--catch-up").finish().exited(3).said(&["1 rejected"]);
    let [letter] = &desk.dead_letters("j", "state")[..] else { panic!("not one dead letter") };
    assert!(letter["cause"].as_str().unwrap().contains(cause) && letter["record"] != "", "{letter}");
    redbrook_testkit::eventually_blocking("the others", || {
        BTreeSet::from_iter((place.numbers)()) == [0, 1].into()
    });
}
