//! What change data capture does on every database.

use redbrook_testkit::{DatabaseServer, Engine, Server};
use serde_json::json;

use super::site::{Site, brief};
use super::{each, start};
use crate::support::{Running, repository};

each! {
    [
        a_snapshot_hands_over_to_the_log,
        each_row_has_the_columns_of_its_time,
        patterns_choose_the_tables_and_find_new_ones,
        names_stay_names,
        without_a_snapshot_only_changes_come,
        a_stopped_snapshot_goes_on_from_its_last_key,
        a_table_without_a_key_is_copied_again_after_a_truncate,
        a_server_is_verified_by_its_certificate,
    ] for
    postgres: Site::new(Engine::Postgres),
    mysql_8: Site::new(Engine::MySql8),
    mysql_9: Site::new(Engine::MySql9),
    mariadb: Site::new(Engine::MariaDb),
}

fn a_snapshot_hands_over_to_the_log(mut site: Site) {
    site.sql.run("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (2, 'b'), (1, 'a')");
    site.capture("tables: [t]");
    let snapshot = site.news();
    assert_eq!(brief(&snapshot), ["r t id=1 v=a", "r t id=2 v=b"]);
    assert_eq!((&snapshot[0]["before"], &snapshot[0]["source"]["snapshot"]), (&json!(null), &json!(true)));

    site.sql.run("BEGIN; INSERT INTO t VALUES (9, 'never'); ROLLBACK");
    site.sql.run("BEGIN; INSERT INTO t VALUES (3, 'c'); UPDATE t SET v = NULL WHERE id = 1; COMMIT");
    site.sql.run("UPDATE t SET id = 4 WHERE id = 2");
    site.sql.run("TRUNCATE TABLE t");
    let (changes, deleted) = (site.news(), if site.is_postgres() { "d t id=2" } else { "d t id=2 v=b" });
    assert_eq!(brief(&changes), ["c t id=3 v=c", "u t id=1 v=null", deleted, "c t id=4 v=b", "t t"]);
    let (source, read_at) = (&changes[0]["source"], changes[0]["ts_ms"].as_i64().unwrap());
    assert_eq!(
        (&source["db"], &source["snapshot"], source),
        (&json!(site.name), &json!(false), &changes[1]["source"])
    );
    assert!((0..120_000).contains(&(read_at - source["ts_ms"].as_i64().unwrap())), "{source}");
    assert!(
        source["lsn"].is_u64()
            || source["file"].as_str().unwrap().strip_prefix("binlog.").unwrap().parse::<u32>().is_ok()
    );
    assert_eq!(source["gtid"].is_string(), site.engine == Engine::MySql8);
    assert_eq!(site.news(), [] as [serde_json::Value; 0]);
}

fn each_row_has_the_columns_of_its_time(mut site: Site) {
    site.sql.run("CREATE TABLE t (id int PRIMARY KEY, old text, z text)");
    site.capture("tables: [t]");
    site.news();
    let middle = if site.is_postgres() { "" } else { "AFTER id" };
    site.sql.run("INSERT INTO t VALUES (1, 'o', 'z')");
    site.sql.run(&format!(
        "ALTER TABLE t ADD COLUMN m int {middle}; INSERT INTO t (id, m, old, z) VALUES (2, 5, 'o', 'z')"
    ));
    site.sql.run("ALTER TABLE t DROP COLUMN old; ALTER TABLE t RENAME COLUMN z TO y; INSERT INTO t (id, m, y) VALUES (3, 6, 'y')");
    assert_eq!(brief(&site.news()), ["c t id=1 old=o z=z", "c t id=2 m=5 old=o z=z", "c t id=3 m=6 y=y"]);
}

fn patterns_choose_the_tables_and_find_new_ones(mut site: Site) {
    let create =
        |table: &str| format!("CREATE TABLE {table} (id int PRIMARY KEY); INSERT INTO {table} VALUES (1);");
    site.sql.run(&["shop_a", "shop_secret", "other"].map(create).concat());
    site.capture("tables: [Shop_a]");
    site.run("").exited(2).said(&["no table", "Shop_a", ".shop_a"]);

    site.capture("tables: ['shop_*'], exclude: ['*_secret'], discover_every: 100ms");
    let mut job = start(&site.desk, "--reset");
    assert_eq!(brief(&site.next(&mut job, 1)), ["r shop_a id=1"]);
    site.sql.run("INSERT INTO shop_secret VALUES (2); INSERT INTO other VALUES (2)");
    site.sql.run(&create("shop_b"));
    assert!(brief(&site.next(&mut job, 1))[0].ends_with(" shop_b id=1"));
    site.sql.run("INSERT INTO shop_b VALUES (2); INSERT INTO shop_a VALUES (2)");
    assert_eq!(brief(&site.next(&mut job, 2)), ["c shop_b id=2", "c shop_a id=2"]);
    job.kill();

    site.sql.run("INSERT INTO shop_a VALUES (3); INSERT INTO other VALUES (3)");
    site.sql.run(&format!("DROP TABLE shop_b; {}", create("shop_b")));
    site.capture("tables: ['shop_?', other]");
    site.run("--upgrade").exited(0);
    let mut changes = brief(&site.unseen());
    changes.sort_by_key(|change| change.split(' ').nth(1).unwrap().to_owned());
    let again = if site.is_postgres() { "r shop_b id=1" } else { "c shop_b id=1" };
    assert_eq!(changes, ["r other id=1", "r other id=2", "r other id=3", "c shop_a id=3", "t shop_b", again]);
}

fn names_stay_names(mut site: Site) {
    let (table, key) = (r#""a ""b"" `c`; DROP TABLE t; --'""#, r#""k ""'`\ ?""#);
    site.sql.run(&format!("CREATE TABLE t (id int); CREATE TABLE {table} ({key} varchar(20) PRIMARY KEY, \"select\" int NOT NULL)"));
    site.sql.run(&format!("INSERT INTO {table} VALUES ('it''s \\', 1)"));
    site.capture("tables: ['a *']");
    let row =
        |op, key, number| format!("{op} a \"b\" `c`; DROP TABLE t; --' k \"'`\\ ?={key} select={number}");
    assert_eq!(brief(&site.news()), [row("r", "it's \\", 1)]);
    site.sql.run(&format!("INSERT INTO {table} VALUES ('x', 1)"));
    assert_eq!(brief(&site.news()), [row("c", "x", 1)]);

    site.job("source:\n  sql_poll: {url: URL, tables: ['a *'], column: select, page: 1, settle: 0}\nsinks:\n  - stdout: {}");
    assert_eq!(
        brief(&site.desk.run("run job.yaml --drain").exited(0).rows()),
        [row("r", "it's \\", 1), row("r", "x", 1)]
    );
    site.sql.run(&format!("TRUNCATE TABLE {table}; SELECT * FROM t"));
    site.capture("tables: ['a *']");
    assert_eq!(site.news()[0]["op"], "t");
}

fn without_a_snapshot_only_changes_come(mut site: Site) {
    site.sql.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    site.capture("tables: [t], snapshot: false");
    assert!(site.news().is_empty());
    site.sql.run("INSERT INTO t VALUES (2)");
    assert_eq!(brief(&site.news()), ["c t id=2"]);
}

/// Stops a job in the middle of its snapshot of `t`, and then lets it go fast.
fn interrupt_a_snapshot(site: &mut Site) -> Vec<serde_json::Value> {
    let job = |site: &Site, rate| {
        let source = "source:\n  CDC: {url: URL, tables: [t]}";
        site.job(&format!(
            "{source}\nsteps:\n  - rate_limit: {{per_second: {rate}}}\nsinks:\n  - file: {{path: out.jsonl}}"
        ));
    };
    job(site, 200);
    let mut running = start(&site.desk, "");
    let first = site.next(&mut running, 1);
    running.kill();
    job(site, 1_000_000);
    first
}

fn a_stopped_snapshot_goes_on_from_its_last_key(mut site: Site) {
    const COUNT: usize = 20_000;
    // By their bytes, the keys with `B` would come first.
    let collation = if site.is_postgres() { "\"und-x-icu\"" } else { "utf8mb4_general_ci" };
    site.sql
        .run(&format!("CREATE TABLE t (k varchar(9) COLLATE {collation}, n int, v int, PRIMARY KEY (k, n))"));
    site.sql.run(&format!(
        "INSERT INTO t SELECT CASE WHEN n <= {} THEN 'a' ELSE 'B' END, n, 0 FROM {}",
        COUNT - 10,
        site.numbers(COUNT)
    ));
    let mut changes = interrupt_a_snapshot(&mut site);
    site.sql.run(&format!("UPDATE t SET v = 1 WHERE n IN (1, {COUNT}); UPDATE t SET k = 'C' WHERE n = 2"));
    site.sql.run(&format!("UPDATE t SET k = 'a', n = 0 WHERE n = {}", COUNT - 1));
    changes.extend(site.news());

    let (read, logged): (Vec<_>, Vec<_>) =
        brief(&changes).into_iter().partition(|change| change.starts_with('r'));
    let deleted = if site.is_postgres() { "d t k=a n=2" } else { "d t k=a n=2 v=0" };
    assert_eq!(logged, ["u t k=a n=1 v=1", deleted, "c t k=a n=0 v=0"]);
    assert_eq!(
        (read.len(), &read[COUNT - 2..]),
        (COUNT, &[format!("r t k=B n={COUNT} v=1"), "r t k=C n=2 v=0".into()][..])
    );
}

fn a_table_without_a_key_is_copied_again_after_a_truncate(mut site: Site) {
    const COUNT: usize = 20_000;
    site.sql.run(&format!("CREATE TABLE t (n int); INSERT INTO t SELECT n FROM {}", site.numbers(COUNT)));
    if site.is_postgres() {
        site.capture("tables: [t]");
        site.run("").exited(1).said(&["ALTER TABLE t REPLICA IDENTITY FULL;"]);
        site.sql.run("UPDATE t SET n = 1 WHERE n = 1; ALTER TABLE t REPLICA IDENTITY FULL");
        std::fs::remove_dir_all(site.desk.path("state")).unwrap();
    }
    interrupt_a_snapshot(&mut site);
    let changes = site.news();
    assert_eq!(changes.iter().rev().position(|change| change["op"] == "t"), Some(COUNT));
    site.sql.run("UPDATE t SET n = 0 WHERE n = 7");
    assert_eq!(site.news()[0]["before"], json!({"n": 7}));
}

fn a_server_is_verified_by_its_certificate(mut site: Site) {
    let (own, other) = (DatabaseServer::shared(site.engine).ca(), redbrook_testkit::Certificates::generate());
    let option = if site.is_postgres() {
        "sslmode=verify-full&sslrootcert"
    } else {
        "ssl-mode=verify_identity&ssl-ca"
    };
    site.sql.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    let url = site.url.clone();
    site.url = format!("{url}?{option}={}", other.path("ca.crt").display());
    site.capture("tables: [t]");
    site.run("").exited(1).said(&["certificate"]);
    site.url = format!("{url}?{option}={own}");
    site.capture("tables: [t]");
    assert_eq!(brief(&site.news()), ["r t id=1"]);
}

#[test]
fn the_examples_keep_a_cache_and_look_rows_up() {
    let (mut site, redis) = (Site::new(Engine::Postgres), Server::start());
    site.sql.run(&std::fs::read_to_string(repository().join("examples/cdc/shop.sql")).unwrap());
    let run = |site: &Site, example: &str| {
        let job = repository().join("examples/cdc").join(example);
        let mut command =
            site.desk.command(&format!("run {} --store {} --catch-up", job.display(), redis.url()));
        Running::start(command.env("DATABASE_URL", &site.url), None).finish().exited(0)
    };
    run(&site, "cache.yaml");
    site.sql.run("UPDATE customers SET tier = 'gold' WHERE id = 2; DELETE FROM customers WHERE id = 1");
    run(&site, "cache.yaml");
    assert_eq!(redis.query::<Vec<String>>(&["KEYS", "customer:*"]), ["customer:2"]);
    assert_eq!(
        redis.query::<Vec<String>>(&["HMGET", "customer:2", "name", "tier"]),
        ["Corner Books", "gold"]
    );

    for customer in ["1", "2"] {
        redis.query::<()>(&["XADD", "orders", "*", "customer_id", customer, "total", "9.50"]);
    }
    let rows = run(&site, "lookup.yaml").rows();
    crate::rows::assert_same(
        rows,
        vec![
            json!({"customer_id": 1, "total": 9.5, "name": null, "tier": null}),
            json!({"customer_id": 2, "total": 9.5, "name": "Corner Books", "tier": "gold"}),
        ],
    );
}
