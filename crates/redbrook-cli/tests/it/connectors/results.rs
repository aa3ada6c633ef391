//! A result that changes, in each kind of sink.

use std::collections::BTreeMap;

use redbrook_testkit::{Engine, Server};
use serde_json::{Value, json};

use super::site::Site;
use super::{job, start, written};
use crate::support::Desk;

const PLAYERS: &str = "source:\n  file: {path: in.jsonl, follow: true}\n  changes: true\n  key: [id]";

fn players(sinks: &str) -> Desk {
    let desk = job(&format!("{PLAYERS}\nsinks: [{sinks}]"));
    desk.write("in.jsonl", "");
    desk
}

/// Puts each of `rows`, or deletes the one with that id if it is a number.
fn change(desk: &Desk, rows: Value) {
    let event = |row: &Value| match row {
        Value::Number(id) => format!("{}\n", json!({"op": "d", "before": {"id": id}})),
        row => format!("{}\n", json!({"op": "u", "after": row})),
    };
    desk.append("in.jsonl", &String::from_iter(rows.as_array().unwrap().iter().map(event)));
}

#[test]
fn sinks_that_keep_no_rows_get_change_events() {
    let server = Server::start();
    let stream =
        format!("stream: {{url: '{}', key: out, partitions: 8, by: team, format: json}}", server.url());
    let desk = players(&format!(
        "{{file: {{path: out.jsonl}}}}, {{file: {{path: out.csv, columns: [team]}}}}, {{discard: {{}}}}, {{{stream}}}"
    ));
    let rows = [
        json!({"id": 1, "team": "a", "n": 1}),
        json!({"id": 1, "team": "a", "n": 2}),
        json!({"id": 1, "team": "b"}),
    ];
    // Each adds so many rows to the four sinks.
    for (row, count) in rows.iter().chain([&json!(1)]).zip([4, 4, 6, 4]) {
        change(&desk, json!([row]));
        assert_eq!(start(&desk, "--catch-up --json").finish().exited(0).summary()["written"], count);
    }
    let event = |op, before: &Value, after: &Value| json!({"op": op, "before": before, "after": after});
    let ([first, second, third], none) = (&rows, &Value::Null);
    assert_eq!(
        written(&desk, "out.jsonl"),
        [
            event("c", none, first),
            event("u", first, second),
            event("u", second, third),
            event("d", third, none)
        ]
    );
    let [a, b] = ["a", "b"].map(|team| format!(r#""{{""team"":""{team}""}}""#));
    assert_eq!(desk.read("out.csv"), format!("op,before,after\nc,,{a}\nu,{a},{b}\nd,{b},\n"));

    // A row is taken back in the partition where it came.
    let ops = |partition| {
        let entries: Vec<(String, Vec<String>)> =
            server.query(&["XRANGE", &format!("out:{partition}"), "-", "+"]);
        String::from_iter(entries.iter().map(|(_, fields)| &fields[1][r#"{"op":""#.len()..][..1]))
    };
    let mut ops = Vec::from_iter((0..8).map(ops).filter(|ops| !ops.is_empty()));
    ops.sort();
    assert_eq!(ops, ["cd", "cud"]);
}

#[test]
fn an_upgrade_is_refused_where_a_sink_would_lack_the_rows_so_far() {
    let totals = |sql: &str, sinks: &str| {
        format!(
            "name: j\n{}\nsql: select {sql} from t\nsinks: [{sinks}]\n",
            PLAYERS.replace("source:", "sources:\n t:")
        )
    };
    let (desk, sink) = (players("{discard: {}}"), "{file: {path: out.jsonl}}");
    desk.write("job.yaml", &totals("sum(n) + 1 as n", sink));
    change(&desk, json!([{"id": 1, "n": 1}, {"id": 2, "n": 2}]));
    start(&desk, "--catch-up").finish().exited(0);
    for edited in [
        totals("sum(n) + 2 as n", sink),
        totals("sum(n) + 1 as n", "{file: {path: moved.jsonl}}"),
        totals("sum(n) + 1 as n", &format!("{sink}, {{sql: select count(*) as n from t, discard: {{}}}}")),
    ] {
        desk.write("job.yaml", &edited);
        start(&desk, "--catch-up --upgrade").finish().exited(2).said(&["would lack the rows", "--reset"]);
    }
    desk.write("job.yaml", &format!("{}partitions: 3\n", totals("sum(n) + 1 as n", sink)));
    change(&desk, json!([1]));
    start(&desk, "--catch-up --upgrade").finish().exited(0);
    assert_eq!(written(&desk, "out.jsonl").last().unwrap()["after"], json!({"n": 3}));
}

#[test]
fn hashes_and_sorted_sets_follow_the_rows() {
    let server = Server::start();
    let desk = players(
        "{hash: {key: 'player:{name}'}}, {sorted_set: {key: 'team:{team}', member: name, score: points}}",
    );
    let run = |rows, status| {
        change(&desk, rows);
        desk.run(&format!("run job.yaml --store {} --catch-up", server.url())).exited(status);
        let hash: BTreeMap<String, String> = server.query(&["HGETALL", "player:ann"]);
        let set = |key| server.query::<Vec<String>>(&["ZRANGE", key, "0", "-1", "WITHSCORES"]).join(" ");
        [Vec::from_iter(hash.into_values()).join(" "), set("team:a"), set("team:b")]
    };
    let row = |id, team, points| json!({"id": id, "name": "ann", "team": team, "points": points});
    assert_eq!(run(json!([row(1, "a", json!(5))]), 0), ["1 ann 5 a", "ann 5", ""]);
    assert_eq!(run(json!([row(2, "a", json!(1.5))]), 0), ["2 ann 1.5 a", "ann 1.5", ""]);
    assert_eq!(run(json!([row(2, "b", json!(7))]), 0), ["2 ann 7 b", "ann 5", "ann 7"]);
    assert_eq!(run(json!([row(2, "a", Value::Null)]), 3), ["2 ann a", "ann 5", ""]);
    assert_eq!(run(json!([2]), 0), ["1 ann 5 a", "ann 5", ""]);
    assert_eq!(run(json!([1]), 0), ["", "", ""]);
    assert_eq!(desk.dead_letters("j", &server.url()).len(), 1);
}

#[test]
fn a_table_follows_the_rows_under_their_own_key() {
    let mut site = Site::new(Engine::Postgres);
    site.sql.run("CREATE TABLE t (id int PRIMARY KEY, team text)");
    let desk = players(&format!("{{postgres: {{url: '{}', table: t}}}}", site.url));
    for (rows, expected) in [
        (json!([{"id": 1, "team": "a"}, {"id": 2, "team": "b"}]), ["1a", "2b"]),
        (json!([{"id": 1}, 2, {"id": 3, "team": "c"}]), ["1", "3c"]),
    ] {
        change(&desk, rows);
        start(&desk, "--catch-up").finish().exited(0);
        assert_eq!(site.sql.run("SELECT concat(id, team) FROM t ORDER BY id").concat(), expected);
    }
}

#[test]
fn settings_that_do_not_fit_are_refused() {
    for (sink, fix) in [
        ("hash: {key: players}", "`key: \"players:{id}\"`"),
        ("hash: {key: 'p:{id}', changes: true}", "`changes` is for"),
        ("sorted_set: {key: s, member: id, score: n, delete: n = 0}", "`delete` is for"),
        ("postgres: {url: 'postgres://db/db', table: t, upsert: false}", "remove `upsert`"),
        ("postgres: {url: 'postgres://db/db', table: t}, steps: [select: [n]]", "`key: [id]`"),
        ("list: {key: l, format: text, field: n}", "remove `format`"),
        ("sorted_set: {key: s, member: id, score: n}, steps: [set: {n: upper(n)}]", "expected a number"),
    ] {
        players(&format!("{{{sink}}}")).run("check job.yaml").exited(2).said(&[fix]);
    }
}
