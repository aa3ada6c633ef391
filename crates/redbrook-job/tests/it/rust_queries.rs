//! Queries from Rust.

use std::fs;
use std::io::Write;
use std::sync::{Arc, Mutex};

use redbrook_core::{ErrorKind, Timestamp};
use redbrook_job::{Context, JobFile, Query, ResultSet, RunningQuery};
use redbrook_redis::Redis;
use redbrook_testkit::Server;
use serde_json::{Value, json};
use tempfile::TempDir;

fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    folder
}

async fn rows(query: Query) -> Value {
    query.rows::<Value>().await.unwrap_or_else(|error| panic!("{error}")).into()
}

async fn follow_until(query: &mut RunningQuery, result: &mut ResultSet, expected: &[&str]) {
    let following = async {
        while !result.iter().map(|row| row.json()).eq(expected.iter().copied()) {
            result.apply(query.next().await.unwrap().expect("a query that follows has no end"));
        }
    };
    let outcome = tokio::time::timeout(std::time::Duration::from_secs(60), following).await;
    assert!(outcome.is_ok(), "{result:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_are_ordered_by_their_values_and_not_by_their_text() {
    // As text, `…01.5Z` comes before `…01Z`, and `10` before `9`.
    let record =
        |id, micros, n: Value| json!({"id": id, "at": Timestamp::from_micros(micros), "n": n, "zip": "123"});
    let records = [
        record(1, 1_500_000, json!(10)),
        record(2, 1_000_000, json!(9.0)),
        record(3, 0, json!(null)),
        record(4, 1, json!(9)),
    ];
    for (order, ids) in [
        ("at", [3, 4, 2, 1]),
        ("n, id", [2, 4, 1, 3]),
        ("n desc, id desc", [1, 4, 2, 3]),
        ("n desc nulls first, -id", [3, 1, 4, 2]),
    ] {
        let query = Query::new(format!("select id, zip from t order by {order}")).records("t", &records);
        assert_eq!(rows(query).await, json!(ids.map(|id| json!({"id": id, "zip": "123"}))), "{order}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_has_the_types_of_its_first_records_and_joins_with_records_by_bare_names() {
    let folder =
        folder(&[("in.csv", "shop;amount;day\nb;1,5;2024-05-01\na;NA;2024-05-02\nb;2,25;2024-05-03\n")]);
    let sql = "select city, sum(amount) as total, max(day) as last from sales join shops on shop = name group by 1 order by 1";
    let shops = [json!({"name": "a", "city": "Oslo"}), json!({"name": "b", "city": "Bern"})];
    assert_eq!(
        rows(Query::new(sql).file("sales", folder.path().join("in.csv")).records("shops", shops)).await,
        json!([
            {"city": "Bern", "total": 3.75, "last": "2024-05-03T00:00:00Z"},
            {"city": "Oslo", "total": null, "last": "2024-05-02T00:00:00Z"},
        ])
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_value_of_another_type_is_an_error_or_a_dead_letter_if_it_is_read() {
    let folder = folder(&[("in.csv", &format!("id,n\n{}2,many\n", "1,1\n".repeat(1_000)))]);
    let query = |sql| Query::new(sql).file("t", folder.path().join("in.csv"));
    assert_eq!(rows(query("select id from t where id = 2")).await, json!([{"id": 2}]));

    let error = query("select n from t").rows::<Value>().await.unwrap_err().to_string();
    assert!(error.contains("in.csv:1002") && error.contains("many"), "{error}");

    let places = Arc::new(Mutex::new(Vec::new()));
    let heard = Arc::clone(&places);
    let query =
        query("select n from t").on_dead_letter(move |it| heard.lock().unwrap().push(it.place.clone()));
    assert_eq!(query.rows::<Value>().await.unwrap().len(), 1_000);
    assert!(matches!(&places.lock().unwrap()[..], [place] if place.ends_with("in.csv:1002")));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_limit_with_no_order_ends_a_query_on_an_endless_source() {
    let text =
        "{name: j, sources: {numbers: {generate: {}}}, sql: select n from numbers, sinks: [stdout: {}]}";
    let query = Query::new("select n * 2 as even from numbers where n > 9 limit 2 offset 1");
    let mut query =
        query.job_file(JobFile::parse(text, "job.yaml", |_| None).unwrap()).follow().await.unwrap();
    let mut rows = Vec::new();
    while let Some(changes) = query.next().await.unwrap() {
        rows.extend(changes.iter().map(|change| change.row.json().to_owned()));
    }
    assert_eq!(rows, [r#"{"even":22}"#, r#"{"even":24}"#]);
}

#[tokio::test(flavor = "multi_thread")]
async fn following_keeps_a_join_of_a_stream_and_a_file_right_and_writes_nothing() {
    let (server, folder) = (Server::start(), folder(&[("shops.csv", "shop,city\na,Oslo\n")]));
    let order = |shop, cents| server.query::<String>(&["XADD", "orders", "*", "shop", shop, "cents", cents]);
    order("a", "5");
    order("b", "4");
    let sql =
        "select city, sum(cents) as cents from orders join shops using (shop) group by 1 order by 2 desc";
    let context = Context::new().redis(Redis::new(&server.url()).unwrap());
    let query = Query::new(sql).file("shops", folder.path().join("shops.csv")).context(context);
    let (mut query, mut result) = (query.follow().await.unwrap(), ResultSet::new());
    follow_until(&mut query, &mut result, &[r#"{"city":"Oslo","cents":5}"#]).await;

    order("b", "6");
    fs::File::options()
        .append(true)
        .open(folder.path().join("shops.csv"))
        .unwrap()
        .write_all(b"b,Bern\n")
        .unwrap();
    let both = [r#"{"city":"Bern","cents":10}"#, r#"{"city":"Oslo","cents":5}"#];
    follow_until(&mut query, &mut result, &both).await;
    query.stop().await.unwrap();
    assert_eq!(server.query::<Vec<String>>(&["KEYS", "*"]), ["orders"]);
    assert!(server.query::<Vec<Vec<String>>>(&["XINFO", "GROUPS", "orders"]).is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn following_keeps_a_files_columns_in_order_and_its_times_that_are_missing_or_to_come() {
    for (time, shown) in [
        ("2024-05-01", r#""2024-05-01T00:00:00Z""#),
        ("2999-01-01", r#""2999-01-01T00:00:00Z""#),
        ("NA", "null"),
    ] {
        let folder = folder(&[("in.csv", &format!("id,due\n1,2024-01-01\n2,{time}\n"))]);
        let query = Query::new("select * from t where id = 2").file("t", folder.path().join("in.csv"));
        let row = format!(r#"{{"id":2,"due":{shown}}}"#);
        follow_until(&mut query.follow().await.unwrap(), &mut ResultSet::new(), &[&row]).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn following_closes_windows_by_an_inferred_event_time() {
    let folder = folder(&[("in.csv", "ts\n1700000000000\n1700000001000\n1700009000000\n")]);
    let query = Query::new("select count(*) as n from t group by date_trunc('hour', ts)");
    let mut query = query.file("t", folder.path().join("in.csv")).follow().await.unwrap();
    assert!(!query.needs_result_set());
    follow_until(&mut query, &mut ResultSet::new(), &[r#"{"n":2}"#]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_files_views_are_tables_and_its_queues_are_left_alone() {
    let text = "
name: j
sources:
  orders: {values: [{id: 1, cents: 5}, {id: 2, cents: 50}]}
  inbox: {list: {key: inbox, url: 'redis://127.0.0.1:PORT'}}
views:
  large: select id from orders where cents > 10
sql: select * from inbox
sinks: [file: {path: out.jsonl}]";
    let (server, folder) = (Server::start(), folder(&[]));
    server.query::<u64>(&["RPUSH", "inbox", "{}"]);
    let text = text.replace("PORT", &server.port().to_string());
    let file = Arc::new(JobFile::parse(&text, folder.path().join("job.yaml"), |_| None).unwrap());
    let query = |sql| Query::new(sql).job_file(Arc::clone(&file));
    assert_eq!(rows(query("select * from large")).await, json!([{"id": 2}]));
    assert_eq!(
        rows(query("select id from orders").records("orders", [json!({"id": 7})])).await,
        json!([{"id": 7}])
    );

    let error = query("select * from inbox").rows::<Value>().await.unwrap_err();
    assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains("gives up"), "{error}");
    assert_eq!(server.query::<u64>(&["LLEN", "inbox"]), 1);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[tokio::test]
async fn a_mistake_shows_its_place_in_the_query() {
    let folder = folder(&[("in.csv", "url,origin\na,b\n")]);
    for (sql, words) in [
        ("select url,\n  orgin from flights", ["query:2:3", "did you mean `origin`?"]),
        ("select 1 from flihgts", ["query:1:15", "did you mean `flights`?"]),
        ("select a from numbers", ["query:1:15", "is a record"]),
    ] {
        let query = Query::new(sql).file("flights", folder.path().join("in.csv")).records("numbers", [1, 2]);
        let error = query.rows::<Value>().await.unwrap_err();
        let is_shown = words.iter().chain(&sql.lines().last()).all(|word| error.to_string().contains(word));
        assert!(error.kind() == ErrorKind::Invalid && is_shown, "{error}");
    }
}
