//! The `stream` source and sink, on a real server.

use std::path::Path;

use redbrook_core::source::Extent;
use redbrook_flow::MemoryStore;
use redbrook_job::Context;
use redbrook_redis::Redis;
use redbrook_testkit::{Server, eventually};

use crate::running::build;

fn add(server: &Server, key: &str, id: &str, fields: &[&str]) {
    server.query::<String>(&[&["XADD", key, id], fields].concat());
}

/// Each entry's names and values, with spaces between.
fn entries(server: &Server, key: &str) -> Vec<String> {
    let entries: Vec<(String, Vec<String>)> = server.query(&["XRANGE", key, "-", "+"]);
    entries.into_iter().map(|(_, fields)| fields.join(" ")).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn streams_on_the_stores_server_with_the_entries_own_times() {
    let server = Server::start();
    add(&server, "orders:0", "1000-0", &["shop", "a", "amount", "1.50"]);
    add(&server, "orders:1", "2000-0", &["amount", "2", "shop", "a"]);
    add(&server, "orders:1", "3000-0", &["shop", "a", "amount", "two"]);
    add(&server, "orders:1", "61000-0", &["shop", "a", "amount", "NA"]);
    let text = "
source:
  stream: {key: orders, partitions: 2, nulls: NA}
  fields: {amount: decimal}
  time: {}
steps:
  - window: {tumble: 1m, by: shop, aggregate: {total: sum(amount)}}
  - select: [window_end, total]
sinks: [stream: {key: totals}]
rejects: {stream: {key: rejects, format: json}}
";
    let redis = Redis::new(&server.url()).unwrap();
    build(text, Path::new(""), &Context::new().redis(redis.clone())).run(redis.store()).await.unwrap();
    assert_eq!(
        entries(&server, "totals"),
        ["window_end 1970-01-01T00:01:00Z total 3.50", "window_end 1970-01-01T00:02:00Z"]
    );
    let rejects = entries(&server, "rejects");
    assert!(
        matches!(&rejects[..], [only] if only.starts_with("data {") && only.contains("3000-0")),
        "{rejects:?}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn streams_with_a_url_need_no_store_on_redis() {
    let server = Server::start();
    for (id, shop) in [("1-0", "skipped"), ("2-0", "a"), ("3-0", "d"), ("4-0", "a")] {
        add(&server, "orders", id, &["body", &format!(r#"{{"shop": "{shop}", "id": "{id}"}}"#)]);
    }
    let url = server.url();
    let text = format!(
        "
source:
  stream: {{key: orders, url: '{url}', format: json, field: body, start: 1-0}}
sinks:
  - stream: {{key: by-shop, url: '{url}', format: json, partitions: 2, by: shop}}
  - stream: {{key: newest, url: '{url}', max_len: 1}}
"
    );
    let context = Context::new().redis_settings(|redis| redis.prefix("own"));
    build(&text, Path::new(""), &context).run(MemoryStore::new()).await.unwrap();
    // The CRC-32 of "a" is odd, and that of "d" is even.
    assert_eq!(entries(&server, "by-shop:0"), [r#"data {"shop":"d","id":"3-0"}"#]);
    assert_eq!(
        entries(&server, "by-shop:1"),
        [r#"data {"shop":"a","id":"2-0"}"#, r#"data {"shop":"a","id":"4-0"}"#]
    );
    assert_eq!(entries(&server, "newest"), ["shop a id 4-0"]);
    assert!(server.query::<Vec<String>>(&["KEYS", "rb*"]).is_empty());
    assert!(!server.query::<Vec<String>>(&["KEYS", "own*"]).is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn advance_when_idle_closes_the_last_window_of_a_silent_stream() {
    let server = Server::start();
    add(&server, "clicks", "1000-0", &["page", "home"]);
    let text = "
source:
  stream: {key: clicks}
  time: {idle_after: 100ms, advance_when_idle: true}
steps: [window: {tumble: 1s, aggregate: {clicks: count(*)}}, select: clicks]
sinks: [stream: {key: counts}]
";
    let context = Context::new().redis(Redis::new(&server.url()).unwrap());
    let running =
        build(text, Path::new(""), &context).extent(Extent::All).start(MemoryStore::new()).await.unwrap();
    eventually("the window closes", async || entries(&server, "counts") == ["clicks 1"]).await;
    drop(running);
}
