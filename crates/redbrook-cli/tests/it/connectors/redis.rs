//! Lists, hashes and sorted sets.

use std::collections::BTreeMap;

use redbrook_testkit::{Cluster, Server};

use super::job;
use crate::support::Desk;

const CHANGES: &str = r#"{"op":"r","after":{"id":1,"a":"x","b":"y","c":1.50}}
{"op":"c","after":{"id":2,"a":"x"}}
{"op":"u","after":{"id":1,"a":null,"b":"__debezium_unavailable_value","c":[2]}}
{"op":"c","after":{"id":3,"a":"x"}}
{"op":"d","before":{"id":2}}
{"op":"u","after":{"id":3,"b":"z"}}
"#;

fn changes_to(hash: &str, lines: &str) -> Desk {
    let desk =
        job(&format!("source:\n  file: {{path: in.jsonl}}\nsinks:\n  - hash: {{changes: true, {hash}}}"));
    desk.write("in.jsonl", lines);
    desk
}

fn fields(server: &Server, key: &str) -> String {
    let fields: BTreeMap<String, String> = server.query(&["HGETALL", key]);
    fields.iter().map(|(name, value)| format!("{name}={value} ")).collect()
}

#[test]
fn each_row_is_a_hash() {
    let server = Server::start();
    let desk = changes_to(
        "key: 'row:{id}', ttl: 1h",
        &format!("{CHANGES}{{\"op\":\"t\"}}\n{{\"op\":\"c\",\"after\":{{}}}}\n"),
    );
    desk.run(&format!("run job.yaml --store {}", server.url())).exited(3).said(&[
        "a truncate cannot",
        "`id`, which says where",
        "2 rejected",
    ]);
    assert_eq!(
        ["row:1", "row:2", "row:3"].map(|key| fields(&server, key)),
        ["b=y c=[2] id=1 ", "", "b=z id=3 "]
    );
    assert!((1..=3600).contains(&server.query::<i64>(&["TTL", "row:1"])));
}

#[test]
fn each_row_is_a_field() {
    let server = Server::start();
    server.query::<()>(&["HSET", "rows", "stale", "1"]);
    let desk = changes_to("key: rows, by: [id]", &format!("{{\"op\":\"t\"}}\n{CHANGES}"));
    desk.run(&format!("run job.yaml --store {}", server.url()))
        .exited(3)
        .said(&["only part of a row", "1 rejected"]);
    assert_eq!(fields(&server, "rows"), r#"1={"id":1,"a":"x","b":"y","c":1.5} 3={"id":3,"b":"z"} "#);
    changes_to("key: rows", "").run("check job.yaml").exited(2).said(&["the place of the last"]);
}

#[test]
fn a_hash_is_replaced_without_being_deleted() {
    let server = Server::start();
    server.query::<()>(&["HSET", "row:1", "stale", "1"]);
    let sink = format!("key: 'row:{{id}}', url: '{}'", server.url());
    changes_to(&sink, r#"{"op":"c","after":{"id":1,"a":"x"}}"#).run("run job.yaml").exited(0);
    assert_eq!(fields(&server, "row:1"), "a=x id=1 ");
    assert!(!server.query::<String>(&["INFO", "commandstats"]).contains("cmdstat_unlink"));
}

#[test]
fn sorted_sets_all_over_a_cluster_take_change_events() {
    let cluster = Server::builder().start_cluster(3, 0);
    let desk = job(
        "source:\n  file: {path: in.jsonl}\nsinks:\n  - sorted_set: {key: 's:{source.table}', member: id, score: n, changes: true}",
    );
    let lines = r#"{"op":"c","source":{"table":"a"},"after":{"id":1,"n":1}}
{"op":"c","source":{"table":"b"},"after":{"id":1,"n":1}}
{"op":"t","source":{"table":"b","rows":1}}
{"op":"c","source":{"table":"b"},"after":{"id":2,"n":-2.5}}
{"op":"c","source":{"table":"a"},"after":{"id":3,"n":null}}
{"op":"d","source":{"table":"a"},"before":{"id":3}}
{"op":"u","source":{"table":"a"},"before":{"id":1},"after":{"id":4,"n":8}}
"#;
    desk.write("in.jsonl", lines);
    desk.run(&format!("run job.yaml --store {}", cluster.url())).exited(3).said(&["1 rejected"]);
    let set = |key| cluster.query::<Vec<String>>(key, &["ZRANGE", key, "0", "-1", "WITHSCORES"]).join(" ");
    assert_eq!(["s:a", "s:b"].map(set), ["4 8", "2 -2.5"]);
}

#[test]
fn hashes_all_over_a_cluster_end_right_after_kills_and_a_failover() {
    const COUNT: usize = 30_000;
    const KEYS: usize = 1_000;
    let cluster = Server::builder().start_cluster(3, 1);
    let desk = job(&format!(
        "source:\n  generate: {{count: {COUNT}, rate: 6000}}\nsteps:\n  - set: {{k: n % {KEYS}}}\nsinks:\n  - hash: {{key: 'h:{{k}}'}}"
    ));
    let last = |cluster: &Cluster, key: usize| {
        cluster.query::<Option<usize>>(&format!("h:{key}"), &["HGET", &format!("h:{key}"), "n"])
    };
    cluster.query::<()>("h:7", &["SET", "h:7", "in the way"]);
    let run = format!("run job.yaml --store {} --lease 1s", cluster.url());
    for round in 1..4 {
        let mut running = desk.start(&run);
        running.wait_for("some rows", |_| last(&cluster, 0) >= Some(round * COUNT / 6));
        if round == 2 {
            cluster.fail_over(cluster.primary_of(0));
        }
        running.kill();
    }
    desk.run(&run).exited(3);
    assert!((0..KEYS).filter(|key| *key != 7).all(|key| last(&cluster, key) == Some(COUNT - KEYS + key)));
    assert_eq!(desk.dead_letters("j", &cluster.url()).len(), COUNT / KEYS);

    desk.write("job.yaml", "name: j\nsource:\n  values: []\nsinks:\n  - hash: {key: 'h:{k}'}\n");
    desk.run(&format!("{run} --reset")).exited(0);
    let markers = |node: &Server| {
        node.is_primary() && !node.query::<Vec<String>>(&["KEYS", "*slot-markers*"]).is_empty()
    };
    assert!(!cluster.running().any(markers));
}

#[test]
fn a_list_is_read_oldest_first_and_emptied() {
    let server = Server::start();
    server.query::<()>(&["LPUSH", "in", "a", "b", "c"]);
    let desk = job(
        "source:\n  list: {key: in, push: left, format: text}\nsinks:\n  - list: {key: out, push: left, max_len: 2}",
    );
    desk.run(&format!("run job.yaml --store {} --catch-up", server.url())).exited(0);
    assert_eq!(
        server.query::<Vec<String>>(&["LRANGE", "out", "0", "-1"]),
        [r#"{"data":"c"}"#, r#"{"data":"b"}"#]
    );
    assert_eq!(
        [["LLEN", "in"], ["XLEN", "rb:{in}:staging:j:in"]].map(|command| server.query::<u32>(&command)),
        [0, 0]
    );

    server.query::<()>(&["DEL", "rb:{in}:staging:j:in"]);
    desk.run(&format!("run job.yaml --store {} --catch-up", server.url()))
        .exited(1)
        .said(&["from item 4", "--reset"]);
}

#[test]
fn a_row_follows_a_change_of_what_it_is_kept_under_and_a_misspelt_field_is_rejected() {
    let server = Server::start();
    let lines = r#"{"op":"c","after":{"id":1,"mail":"a"}}
{"op":"u","before":{"id":1,"mail":"a"},"after":{"id":1,"mail":"b"}}
{"op":"u","after":{"mail":"expired","id":"__debezium_unavailable_value"}}
"#;
    let run = format!("run job.yaml --store {} --reset", server.url());
    changes_to("key: 'user:{mail}', ttl: 1h", lines).run(&run).exited(0);
    assert_eq!(server.query::<Vec<String>>(&["KEYS", "user:*"]), ["user:b"]);
    changes_to("key: 'user:{mail}', fields: [idd]", lines).run(&run).exited(3).said(&["no `idd`"]);
}
