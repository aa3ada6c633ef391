//! Under a random load, with kills of the worker and of the database, the changes add up to the table.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use redbrook_testkit::{DatabaseServer, Engine, Server, Sql, soak};
use serde_json::Value;

use super::site::{Site, text};
use super::{each, written};

const ROWS: usize = 40_000;

each! {
    [the_changes_add_up_to_the_table_and_none_comes_twice] for
    postgres: Engine::Postgres,
    mysql_8: Engine::MySql8,
    mysql_9: Engine::MySql9,
    mariadb: Engine::MariaDb,
}

/// Each write gives its rows a version that no other has.
fn write_at_random(url: &str, seed: u64, is_over: &AtomicBool) {
    let (mut random, mut version, mut sql) = (fastrand::Rng::with_seed(seed), seed, None);
    while !is_over.load(Relaxed) {
        let mut statement = || {
            version += 2;
            let (id, other) = (random.usize(..ROWS + 500), random.usize(..ROWS + 500));
            match random.u8(..5) {
                0 => format!("INSERT INTO t VALUES ({}, {version}, 'new');", 2 * id + 1),
                1 => format!("DELETE FROM t WHERE id = {};", 2 * id),
                2 => format!("UPDATE t SET id = {}, v = {version} WHERE id = {};", 2 * other + 1, 2 * id),
                _ => format!("UPDATE t SET v = {version} WHERE id BETWEEN {id} AND {};", id + 4),
            }
        };
        let transaction = format!("BEGIN; {}{}{} COMMIT", statement(), statement(), statement());
        // Keys collide, writers deadlock, and the server goes away.
        sql = sql.or_else(|| Sql::connect(url).ok()).and_then(|mut sql| {
            sql.try_run(&transaction).or_else(|_| sql.try_run("ROLLBACK")).ok().map(|_| sql)
        });
        thread::sleep(std::time::Duration::from_millis(5));
    }
}

struct Over<'a>(&'a AtomicBool);

impl Drop for Over<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// Fails at a change that does not fit the rows before it, as one that came twice or after a gap would not.
fn rebuild(changes: &[Value]) -> Vec<Vec<String>> {
    let (mut table, mut seen) = (BTreeMap::new(), HashSet::new());
    for change in changes {
        let (op, row) =
            (text(&change["op"]), if change["op"] == "d" { &change["before"] } else { &change["after"] });
        let (id, version) = (row["id"].as_i64().unwrap(), row["v"].as_i64());
        let old = if op == "d" { table.remove(&id) } else { table.insert(id, version.unwrap()) };
        assert_eq!(old.is_some(), op == "u" || op == "d", "{change}");
        assert!(change["before"]["v"].as_i64().is_none_or(|before| Some(before) == old), "{change}");
        assert!(op == "d" || seen.insert((id, version)), "{change}");
    }
    table.into_iter().map(|(id, version)| vec![id.to_string(), version.to_string()]).collect()
}

fn the_changes_add_up_to_the_table_and_none_comes_twice(engine: Engine) {
    let (mut server, store) = (DatabaseServer::start(engine), Server::start());
    let mut site = Site::on(&server);
    site.sql.run("CREATE TABLE t (id int PRIMARY KEY, v bigint NOT NULL, note text)");
    site.sql.run(&format!("INSERT INTO t SELECT 2 * n, 0, 'old' FROM {}", site.numbers(ROWS)));
    // No writer comes near this row, so it marks the end of the snapshot.
    site.sql.run("INSERT INTO t VALUES (999999, 0, 'last')");
    site.job("source:\n  CDC: {url: URL, tables: [t]}\nsteps:\n  - rate_limit: {per_second: 20000}\nsinks:\n  - file: {path: out.jsonl}");
    let run = format!("run job.yaml --store {} --lease 1s", store.url());
    let size = || std::fs::metadata(site.desk.path("out.jsonl")).map_or(0, |file| file.len());
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        let (_over, url, is_over) = (Over(&is_over), &site.url, &is_over);
        for seed in [1, 2] {
            scope.spawn(move || write_at_random(url, seed, is_over));
        }
        let (mut kills_in_the_log, mut round) = (0, 0);
        while kills_in_the_log < if soak() { 40 } else { 3 } {
            let (mut job, before) = (site.desk.start(&run), size());
            job.wait_for("more changes", |_| size() > before);
            let has_last_row = || site.desk.read("out.jsonl").contains("\"last\"");
            let is_copied = has_last_row();
            (round, kills_in_the_log) = (round + 1, kills_in_the_log + usize::from(is_copied));
            // Once in the snapshot, and once after it.
            if round == 2 || (is_copied && kills_in_the_log % 10 == 2) {
                server.restart();
                let before = size();
                job.wait_for("the job to recover", |_| size() > before);
            } else if round > 2 && !is_copied {
                job.wait_for("more of the snapshot", |_| size() > before + 3_000_000 || has_last_row());
            }
            job.kill();
        }
    });
    site.desk.run(&format!("{run} --catch-up")).exited(0);

    site.reconnect();
    let changes = written(&site.desk, "out.jsonl");
    assert!(rebuild(&changes) == site.sql.run("SELECT id, v FROM t ORDER BY id"));
    let snapshots: HashSet<_> = changes
        .iter()
        .filter(|change| change["op"] == "r")
        .map(|change| &change["source"]["ts_ms"])
        .collect();
    assert!(snapshots.len() > 1, "no kill came during the snapshot");
    assert!(["c", "u", "d"].iter().all(|op| changes.iter().any(|change| change["op"] == *op)));
}
