//! `redbrook queue` and job files, on Kafka.

use redbrook_testkit::{KafkaCluster, Server};
use serde_json::{Value, json};

use crate::support::{Desk, Ended, Running};

/// A cluster, and a folder in which to run commands on it.
struct Site {
    cluster: KafkaCluster,
    url: String,
    desk: Desk,
}

impl Site {
    fn on(cluster: KafkaCluster) -> Self {
        Self { url: cluster.url("group.protocol=consumer&fetch.wait.max.ms=50"), cluster, desk: Desk::new() }
    }

    fn queue(&self, arguments: &str) -> Ended {
        self.desk.run(&format!("queue {arguments} --broker {}", self.url))
    }

    fn send(&self, topic: &str, lines: &str) {
        let mut sender = self.desk.start(&format!("queue send {topic} --broker {}", self.url));
        sender.send(lines);
        sender.finish().exited(0);
    }

    fn consume(&self, topic: &str, script: &str) -> Ended {
        let arguments = format!("queue consume {topic} --broker {} --group g --until-empty", self.url);
        Running::start(self.desk.command(&arguments).args(["--exec", script]), None).wait()
    }

    /// `URL` stands for the cluster's.
    fn job(&self, text: &str) {
        self.desk.write("job.yaml", &text.replace("URL", &format!("{:?}", self.url)));
    }
}

#[test]
fn messages_are_sent_consumed_given_up_and_replayed() {
    let site = Site::on(KafkaCluster::start());
    let topic = site.cluster.topic(1);
    site.send(&topic, "one\nbad\ntwo\n");
    site.consume(&topic, r#"word=$(cat); [ "$word" != bad ] || exit 65; echo "$word" >> seen"#);
    assert_eq!(site.desk.read("seen"), "one\ntwo\n");
    let list = || site.queue(&format!("dlq list {topic} --group g --json")).exited(0).rows();
    let [letter] = &list()[..] else { panic!("not one dead letter") };
    assert_eq!((&letter["payload"], &letter["message_id"]), (&json!("bad"), &json!("0:1")));

    site.queue(&format!("dlq replay {topic} --group g")).exited(0);
    site.consume(&topic, "cat >> seen").exited(0);
    assert_eq!((site.desk.read("seen"), list()), ("one\ntwo\nbad".into(), vec![]));
}

#[test]
fn an_option_that_kafka_cannot_honour_is_refused() {
    let site = Site::on(KafkaCluster::start());
    site.queue("consume orders --group g --exec true --claim-after 5s")
        .exited(2)
        .said(&["kafka://", "claim_after"]);
    site.queue("consume orders --group g --exec true --start 0:5")
        .exited(2)
        .said(&["kafka://", "after an id"]);
}

#[test]
fn a_job_file_reads_and_writes_text_json_keys_and_rejects() {
    let site = Site::on(KafkaCluster::start());
    let [numbers, doubles, rejects] = [1; 3].map(|partitions| site.cluster.topic(partitions));
    site.send(&numbers, "1\nmany\n2\n");
    site.job(&format!(
        "name: double
source:
  kafka: {{url: URL, topic: {numbers}, format: text, field: n}}
  fields: {{n: int}}
steps:
  - set: {{twice: n * 2}}
sinks:
  - kafka: {{url: URL, topic: {doubles}, by: n, properties: {{linger.ms: 1, enable.idempotence: true}}}}
  - kafka: {{url: URL, topic: {doubles}, format: text, field: line}}
    steps:
      - filter: n = 2
      - select: {{line: \"'{{}}'\"}}
rejects:
  kafka: {{url: URL, topic: {rejects}}}"
    ));
    site.desk.run("run job.yaml --drain").exited(3);

    let read = |topic: &str, select: &str| {
        let source = format!("{{kafka: {{url: URL, topic: {topic}, metadata: at}}, time: {{}}}}");
        site.job(&format!(
            "{{name: read, source: {source}, steps: [select: {select}], sinks: [stdout: {{}}]}}"
        ));
        let mut rows = site.desk.run("run job.yaml --drain").exited(0).rows();
        rows.sort_by_key(Value::to_string);
        rows
    };
    let expected = [
        json!({"key": "1", "twice": 2}),
        json!({"key": "2", "twice": 4}),
        json!({"key": null, "twice": null}),
    ];
    assert_eq!(read(&doubles, "{key: at.key, twice: twice}"), expected);
    assert_eq!(
        read(&rejects, "{offset: at.offset, place: place}"),
        [json!({"offset": 0, "place": format!("{numbers}:0:1")})]
    );
}

#[test]
fn mistakes_in_a_job_file_are_found_without_a_cluster() {
    let desk = Desk::new();
    for (options, words) in [
        ("topic: a b", "cannot be a Kafka topic"),
        ("topic: a, properties: {linger: 5}", "linger"),
        ("topic: a, field: body", "format: text"),
        ("topic: a, discover_every: 0", "above zero"),
    ] {
        desk.write(
            "job.yaml",
            &format!(
                "name: a\nsource:\n  kafka: {{url: 'kafka://127.0.0.1', {options}}}\nsinks:\n  - stdout: {{}}"
            ),
        );
        desk.run("check job.yaml").exited(2).said(&[words, "job.yaml:3"]);
    }
}

const COPY: &str = "name: copy
source:
  kafka: {url: URL, topic: TOPIC, format: text, field: n}
  fields: {n: int}
sinks:
  - file: {path: out.jsonl}";

fn lines(numbers: std::ops::Range<u64>) -> String {
    numbers.map(|number| format!("{number}\n")).collect()
}

fn copied(desk: &Desk) -> Vec<u64> {
    let number = |line| serde_json::from_str::<Value>(line).unwrap()["n"].as_u64().unwrap();
    let mut numbers: Vec<_> = desk.read("out.jsonl").lines().map(number).collect();
    numbers.sort_unstable();
    numbers
}

#[test]
fn a_job_reads_each_of_20_000_messages_once_through_sigkills() {
    let (site, redis) = (Site::on(KafkaCluster::start()), Server::start());
    let topic = site.cluster.topic(4);
    site.job(&COPY.replace("TOPIC", &topic));
    let run = format!("run job.yaml --store {} --lease 1s", redis.url());
    let size = || std::fs::metadata(site.desk.path("out.jsonl")).map_or(0, |file| file.len());
    for round in 0..4 {
        site.send(&topic, &lines(round * 5000..(round + 1) * 5000));
        let (before, mut worker) = (size(), site.desk.start(&run));
        worker.wait_for("more rows", |_| size() > before);
        worker.kill();
    }
    site.desk.run(&format!("{run} --catch-up")).exited(0);
    assert_eq!(copied(&site.desk), Vec::from_iter(0..20_000));
}

/// The mock cannot add partitions, so the job is shown a second one, whose topic has more.
#[test]
fn a_job_needs_no_upgrade_for_partitions_that_were_added() {
    let mut site = Site::on(KafkaCluster::mock());
    site.cluster.create_topic("numbers", 1);
    let catch_up = |site: &Site| {
        site.desk
            .write("job.yaml", &COPY.replace("TOPIC", "numbers, start: latest").replace("URL", "'${KAFKA}'"));
        let mut command = site.desk.command("run job.yaml --store state --catch-up");
        Running::start(command.env("KAFKA", &site.url), None).wait().exited(0);
    };
    catch_up(&site);
    site = Site { desk: site.desk, ..Site::on(KafkaCluster::mock()) };
    site.cluster.create_topic("numbers", 3);
    site.url.push_str("&sticky.partitioning.linger.ms=0");
    site.send("numbers", &lines(0..100));
    catch_up(&site);
    assert_eq!(copied(&site.desk), Vec::from_iter(0..100));
}
