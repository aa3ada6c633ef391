use redbrook_testkit::{Engine, Sql, eventually_blocking};

use super::site::{Site, brief};
use super::{each, start};

each! {
    [rows_with_one_timestamp_straddle_pages, a_null_that_no_poll_would_find_stops_the_job] for
    postgres: Site::new(Engine::Postgres),
    mysql: Site::new(Engine::MySql8),
    mariadb: Site::new(Engine::MariaDb),
}

fn poll(site: &Site, options: &str) {
    site.job(&format!(
        "source:\n  sql_poll: {{url: URL, tables: [t], {options}}}\nsinks:\n  - file: {{path: out.jsonl}}"
    ));
}

fn rows_with_one_timestamp_straddle_pages(mut site: Site) {
    site.sql.run("CREATE TABLE t (id int PRIMARY KEY, at timestamp(6) NULL)");
    site.sql.run(&format!(
        "INSERT INTO t SELECT n, TIMESTAMP '2024-01-05 10:00:00.000001' FROM {}",
        site.numbers(7)
    ));
    poll(&site, "column: at, page: 3, settle: 0");
    let ids = |site: &mut Site| {
        site.news()
            .iter()
            .map(|change| format!("{}{}", change["op"].as_str().unwrap(), change["after"]["id"]))
            .collect::<Vec<_>>()
    };
    assert_eq!(ids(&mut site), ["r1", "r2", "r3", "r4", "r5", "r6", "r7"]);
    site.sql.run("INSERT INTO t VALUES (8, '2024-01-05 10:00:00.000001'); UPDATE t SET at = '2024-01-05 10:00:00.000002' WHERE id = 2");
    assert_eq!(ids(&mut site), ["u8", "u2"]);
    assert!(ids(&mut site).is_empty());
}

fn a_null_that_no_poll_would_find_stops_the_job(mut site: Site) {
    site.sql.run("CREATE TABLE t (id int PRIMARY KEY, version int); INSERT INTO t VALUES (1, NULL)");
    poll(&site, "column: version");
    site.run("").exited(1).said(&["is null in some rows", "UPDATE"]);
    poll(&site, "column: versoin");
    site.run("--reset").exited(2).said(&["no column \"versoin\""]);
}

#[test]
fn a_row_that_is_committed_after_a_later_one_is_waited_for() {
    let mut site = Site::new(Engine::Postgres);
    site.sql.run("CREATE TABLE t (id int PRIMARY KEY)");
    let mut slow = Sql::connect(&site.url).unwrap();
    slow.run("BEGIN; INSERT INTO t VALUES (1)");
    site.sql.run("INSERT INTO t VALUES (2)");
    poll(&site, "column: id, settle: 5s");
    let job = start(&site.desk, "--catch-up");
    let has_looked = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND state = 'idle' AND query LIKE 'COPY%DESC%'";
    eventually_blocking("the job to see the later row", || !site.sql.run(has_looked).is_empty());
    slow.run("COMMIT");
    job.finish().exited(0);
    assert_eq!(brief(&site.unseen()), ["r t id=1", "r t id=2"]);
}
