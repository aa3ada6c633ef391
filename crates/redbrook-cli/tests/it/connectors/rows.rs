//! The PostgreSQL sink.

use redbrook_testkit::{DatabaseServer, Engine, Proxy, Server};

use super::postgres::{LARGE, TYPES, create_typed, insert_typed};
use super::site::Site;
use super::written;

fn load(site: &Site, options: &str, lines: &str) {
    site.desk.write("in.jsonl", lines);
    site.job(&format!("source:\n  file: {{path: in.jsonl}}\nsinks:\n  - postgres: {{url: URL, {options}}}"));
}

#[test]
fn a_schema_is_mirrored_with_every_type_and_every_kind_of_change() {
    let mut site = Site::new(Engine::Postgres);
    site.sql.run("CREATE SCHEMA copy");
    for schema in ["public", "copy"] {
        create_typed(&mut site, &format!("{schema}.t"));
        site.sql.run(&format!(r#"CREATE TABLE {schema}."a ""b""; --" ("i d" int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, "'n" int, body text NOT NULL)"#));
    }
    site.job("source:\n  CDC: {url: URL, tables: ['*']}\nsinks:\n  - postgres: {url: URL, table: 'copy.{source.table}'}");
    let odd = r#""a ""b""; --""#;
    (1..3).for_each(|id| insert_typed(&mut site, TYPES, id));
    for statements in [
        format!("INSERT INTO {odd} (body) VALUES ({LARGE}), ('it''s')"),
        format!(
            r#"UPDATE {odd} SET "'n" = 1; UPDATE {odd} SET "'n" = 2; DELETE FROM t WHERE id = 1; UPDATE t SET id = 1"#
        ),
        format!("TRUNCATE {odd}; INSERT INTO {odd} (body) VALUES ('last')"),
    ] {
        site.sql.run(&statements);
        site.run("").exited(0);
        for table in ["t", odd] {
            let [original, copy] = ["public", "copy"]
                .map(|schema| site.sql.run(&format!("SELECT * FROM {schema}.{table} ORDER BY 1")));
            assert_eq!(copy, original);
        }
    }
}

#[test]
fn records_are_inserted_upserted_and_deleted_in_order() {
    let mut site = Site::new(Engine::Postgres);
    site.sql.run("CREATE TABLE t (id int PRIMARY KEY, v text, kept text DEFAULT 'default')");
    let lines = [
        r#"{"id":1,"v":"a"}"#,
        r#"{"id":2,"v":"b"}"#,
        r#"{"id":1,"v":"c","x":1}"#,
        r#"{"id":2}"#,
        r#"{"id":3,"v":"d"}"#,
    ];
    load(&site, "table: t, key: [id], fields: [v], delete: v is null", &lines.join("\n"));
    site.desk.run("run job.yaml").exited(0);
    assert_eq!(site.sql.run("SELECT * FROM t ORDER BY id"), [["1", "c", "default"], ["3", "d", "default"]]);

    load(&site, "table: t", lines[0]);
    site.desk.run("run job.yaml").exited(3).said(&["duplicate key", "(id)=(1)"]);
    load(&site, "table: t, key: [v]", lines[0]);
    site.desk.run("run job.yaml").exited(1).said(&[r#"CREATE UNIQUE INDEX ON "public"."t" ("v")"#]);
    load(&site, "table: T", lines[0]);
    site.desk.run("run job.yaml").exited(1).said(&[r#"has no table "public"."T""#]);
}

const MIXED: &str = r#"{"id":1}
{"id":-2}
{"id":3,"v":"too long"}
{"id":4,"extra":1}
{"id":5,"v":"\u0000"}
{"id":"six"}
{"id":7,"parent":99}
{"id":8,"parent":1}
"#;

fn strict_table(site: &mut Site) {
    site.sql.run("CREATE TABLE t (id int PRIMARY KEY CHECK (id > 0), v varchar(3), parent int REFERENCES t DEFERRABLE INITIALLY DEFERRED)");
}

#[test]
fn each_refused_row_goes_to_the_rejects_with_its_cause() {
    let mut site = Site::new(Engine::Postgres);
    strict_table(&mut site);
    load(&site, "table: t", MIXED);
    site.desk.append("job.yaml", "rejects:\n  file: {path: rejects.jsonl}\n");
    site.desk.run("run job.yaml").exited(3).said(&["6 rejected"]);
    assert_eq!(site.sql.run("SELECT id FROM t ORDER BY id"), [["1"], ["8"]]);
    let causes =
        ["check constraint", "too long", "ADD COLUMN \"extra\"", "Unicode", "invalid input", "foreign key"];
    let letters = written(&site.desk, "rejects.jsonl");
    assert_eq!(letters.len(), causes.len());
    for ((letter, cause), line) in letters.iter().zip(causes).zip(MIXED.lines().skip(1)) {
        assert!(
            letter["cause"].as_str().unwrap().contains(cause)
                && letter["record"].as_str().unwrap().contains(line),
            "{letter}"
        );
    }

    site.desk.append("job.yaml", "on_error: fail\n");
    site.desk.run("run job.yaml").exited(1).said(&["set to fail on a bad record"]);
}

#[test]
fn a_lost_reply_to_a_commit_repeats_no_row_and_no_dead_letter() {
    let (mut site, store) = (Site::new(Engine::Postgres), Server::start());
    let server = DatabaseServer::shared(Engine::Postgres).address();
    let proxy = Proxy::start(server);
    strict_table(&mut site);
    site.url = site.url.replace(&server.to_string(), &proxy.address().to_string()) + "?sslmode=disable";
    load(&site, "table: t", MIXED);
    proxy.swallow_reply_to("; COMMIT");
    let run = format!("run job.yaml --store {}", store.url());
    site.desk.run(&run).exited(3).said(&["paused", "6 rejected"]);
    assert_eq!((proxy.swallowed(), site.desk.dead_letters(&site.name, &store.url()).len()), (1, 6));
    assert_eq!(site.sql.run("SELECT id FROM t ORDER BY id"), [["1"], ["8"]]);

    site.desk.write("in.jsonl", "");
    site.desk.run(&format!("{run} --reset")).exited(0);
    assert_eq!(site.sql.value("SELECT count(*) FROM redbrook_markers"), "0");
}

#[test]
fn an_upgrade_keeps_the_refusals_of_what_the_old_job_owed() {
    let mut site = Site::new(Engine::Postgres);
    load(&site, "table: t", "{\"id\":1}\n{\"id\":-2}\n");
    site.sql.run("CREATE TABLE t (id int CHECK (id > 0)); CREATE RULE shut AS ON INSERT TO t DO ALSO SELECT current_setting('no.such')");
    site.run("").exited(1);
    site.sql.run("DROP RULE shut ON t");
    site.desk.append("job.yaml", "steps:\n  - filter: id <> 0\n");
    site.run("--upgrade").exited(3);
    assert_eq!(
        (site.sql.run("SELECT id FROM t"), site.desk.dead_letters(&site.name, "state").len()),
        (vec![vec!["1".to_owned()]], 1)
    );
}
