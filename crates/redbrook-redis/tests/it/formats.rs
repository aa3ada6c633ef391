use std::collections::BTreeMap;

use redbrook_client::Command;
use redbrook_core::{Sink, Text, Timestamp};
use serde::{Deserialize, Serialize};

use crate::support::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Order {
    shop: String,
    cents: u64,
    note: Option<String>,
    paid: bool,
    kind: Kind,
    tags: Vec<String>,
    at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Kind {
    Plain,
    Gift { to: String },
}

#[tokio::test]
async fn a_struct_is_written_as_fields_in_order_and_read_back() {
    let (_server, redis) = started();
    let stream = redis.stream("orders").fields::<Order>();
    let plain = Order {
        shop: "007 \"north\"".into(),
        cents: u64::MAX,
        note: None,
        paid: true,
        kind: Kind::Plain,
        tags: vec!["a".into()],
        at: Timestamp::from_secs(0),
    };
    let gift = Order { note: Some("12".into()), kind: Kind::Gift { to: "b".into() }, ..plain.clone() };
    let orders = [plain, gift];
    stream.deliver(&delivery(&stream, 1, &orders)).await.unwrap();
    assert_eq!(
        entries(&redis, "orders").await[0].join(" "),
        r#"shop 007 "north" cents 18446744073709551615 paid true kind Plain tags ["a"] at 1970-01-01T00:00:00Z"#
    );
    assert_eq!(Reading::from(&stream, None).await.rest().await.unwrap(), orders);
}

#[tokio::test]
async fn an_entry_that_does_not_fit_names_its_field_and_keeps_its_bytes() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Price {
        cents: Option<u32>,
    }
    let (_server, redis) = started();
    for (id, cents) in [("1-0", &b"12x"[..]), ("2-0", b""), ("3-0", b"5")] {
        let add = Command::new("XADD").key("in").arg((id, "cents", cents, "other", &b"\"\xff"[..]));
        redis.client().await.unwrap().call::<()>(add).await.unwrap();
    }
    let batch = Reading::from(&redis.stream("in").fields::<Price>(), None).await.batch(10).await.unwrap();
    assert_eq!(batch.records, [Price { cents: None }, Price { cents: Some(5) }]);
    let (origin, cause) = &batch.unreadable[0];
    assert!(cause.to_string().starts_with("field \"cents\": "), "{cause}");
    assert_eq!(
        (&*origin.place, &origin.raw[..]),
        ("in 1-0", &b"{\"cents\":\"12x\",\"other\":\"\\\"\xff\"}"[..])
    );
}

#[tokio::test]
async fn a_record_with_no_fields_or_too_many_is_rejected() {
    let (_server, redis) = started();
    let sink = redis.stream("out").fields::<BTreeMap<usize, Option<u8>>>();
    let wide = |fields| (0..fields).map(|name| (name, Some(1))).collect();
    let cause = |record| sink.encode(&record, &mut Vec::new()).unwrap_err().to_string();
    assert!(cause([(1, None)].into()).contains("no field with a value"));
    assert!(cause(wide(3_901)).contains("3901 fields"));
    sink.deliver(&delivery(&sink, 1, &[wide(3_900)])).await.unwrap();
    assert_eq!(entries(&redis, "out").await[0].len(), 7_800);

    let number = redis.stream("out").fields::<u8>().encode(&1, &mut Vec::new());
    assert!(number.unwrap_err().to_string().contains("a struct or a map"));
}

#[tokio::test]
async fn a_payload_can_be_any_codec_in_any_field() {
    let (_server, redis) = started();
    let stream = redis.stream("lines").payload::<String, _>(Text).field("line");
    let lines = ["one\r\ntwo".to_owned(), String::new()];
    stream.deliver(&delivery(&stream, 1, &lines)).await.unwrap();
    assert_eq!(entries(&redis, "lines").await, [["line", "one\r\ntwo"], ["line", ""]]);
    assert_eq!(Reading::from(&stream, None).await.rest().await.unwrap(), lines);
}
