use std::collections::HashMap;

use serde_json::json;

use super::{Site, numbers};

#[test]
fn topics_are_made_grown_found_and_deleted() {
    let site = Site::new();
    site.run("create orders --partitions 2 --max-len 100 --max-age 1h --drop-unhandled").exited(0);
    site.send("orders", numbers(4)).exited(0);
    let grown = site.rows("create orders --partitions 3 --max-len none --after-ack delete-when-all-acked");
    let expected = json!({
        "partitions": 3, "retention": {"max_age_ms": 3_600_000, "force": true},
        "after_ack": "delete_when_all_acked", "dedupe_for_ms": 3_600_000,
    });
    assert_eq!(grown, [expected]);
    site.run("create orders --partitions 2").exited(2).said(&["it has 3 partitions"]);
    site.consume_all("orders", "true").exited(0).said(&["4 acknowledged"]);

    site.server.query::<()>(&["XADD", "other", "*", "data", "x"]);
    assert_eq!(site.run("topics").exited(0).stdout, "orders\nother\n");
    assert_eq!(site.column("topics or*", "topic"), ["orders"]);
    site.run("delete orders").exited(0);
    assert_eq!(site.column("topics", "topic"), ["other"]);
    for command in ["stats", "peek", "tail", "delete", "group list"] {
        site.run(&format!("{command} orders")).exited(1).said(&["no topic orders"]);
    }
}

#[test]
fn statistics_and_the_pending_list_agree_with_the_server() {
    let site = Site::new();
    site.send("t", numbers(7)).exited(0);
    site.run("group create t --group g").exited(0).said(&["7 to read"]);
    for (consumer, count) in [("ann", "2"), ("bob", "1")] {
        site.server.query::<()>(&["XREADGROUP", "GROUP", "g", consumer, "COUNT", count, "STREAMS", "t", ">"]);
    }
    let groups: Vec<HashMap<String, String>> = site.server.query(&["XINFO", "GROUPS", "t"]);
    for (ours, theirs) in [("lag", "lag"), ("pending", "pending"), ("last_id", "last-delivered-id")] {
        assert_eq!(site.column("group list t", ours), [groups[0][theirs].clone()]);
    }
    let text = site.run("stats t").exited(0).stdout;
    let lines = ["topic t: length 7", "group g: lag 4, pending 3", "consumer ann: pending 2"];
    assert!(lines.iter().all(|line| text.contains(line)), "{text}");

    assert_eq!(site.column("pending list t --group g", "consumer"), ["ann", "ann", "bob"]);
    let first = site.run("pending list t --group g --limit 1").exited(0).said(&["there are more"]);
    assert_eq!(first.stdout.lines().count(), 1);
    assert_eq!(site.run("pending clear t --group g --consumer ann").exited(0).stdout, "2 cleared\n");
    assert_eq!(site.run("pending clear t --group g").exited(0).stdout, "1 cleared\n");
    assert_eq!(site.consume_all("t", "cat").exited(0).stdout, "4567");
    site.run("pending list t --group h").exited(1).said(&["no group h; it has g"]);
}

#[test]
fn a_group_is_reset_or_deleted_only_once_its_consumers_are_stopped() {
    let site = Site::new();
    site.send("t", "a\nb").exited(0);
    let [first, mut second] =
        ["web-1", "batch-1"].map(|name| site.consumer(&format!("t --name {name}"), "true"));
    second.wait_for("both to join", |_| site.run("stats t").stdout.matches("running").count() == 2);
    site.run("group reset t --group g --start beginning").exited(1).said(&["batch-1, web-1"]);

    assert_eq!(site.run("stop t --name web-*").exited(0).stdout, "1 asked\n");
    first.wait().exited(0).said(&["asked from outside"]);
    site.run("group delete t --group g").exited(1).said(&["(batch-1)"]);
    assert_eq!(site.rows("stop t --group g"), [json!({"asked": 1})]);
    second.wait().exited(0);

    site.run("group reset t --group g --start beginning").exited(0);
    assert_eq!(site.consume_all("t", "cat").exited(0).stdout, "ab");
    site.run("group delete t --group g").exited(0);
    assert!(site.rows("group list t").is_empty());
}

#[test]
fn peek_and_tail_take_nothing() {
    let site = Site::new();
    site.send("t --key k", numbers(12)).exited(0);
    let ids = site.column("peek t", "id");
    assert_eq!(ids.len(), 10);
    let next = site.run(&format!("peek t --after {} --limit 1", ids[0])).exited(0);
    assert_eq!(next.stdout, format!("{}\t0\tk\t2\n", ids[1]));

    let mut tail = site.start("tail t --last 1 --json");
    tail.wait_for("the newest", |tail| tail.stdout().lines().count() == 1);
    site.send("t", "new").exited(0);
    tail.wait_for("a new one", |tail| tail.stdout().lines().count() == 2);
    tail.signal("INT");
    let rows = tail.wait().exited(0).rows();
    assert_eq!([&rows[0]["payload"], &rows[1]["payload"]], ["12", "new"]);
    assert!(site.rows("group list t").is_empty());
}

#[test]
fn a_trim_spares_what_a_group_has_not_handled_unless_told() {
    let site = Site::new();
    site.send("t", numbers(10)).exited(0);
    site.run("trim t").exited(2).said(&["--max-len"]);
    site.run(&format!("group create t --group g --start {}", site.column("peek t", "id")[2])).exited(0);
    assert_eq!(site.run("trim t --max-len 2").exited(0).stdout, "3 trimmed\n");
    assert_eq!(site.run("trim t --max-len 2 --drop-unhandled").exited(0).stdout, "5 trimmed\n");
    assert_eq!(site.consume_all("t", "cat").exited(0).stdout, "910");
    site.run("create t --max-len 1").exited(0);
    assert_eq!(site.run("trim t").exited(0).stdout, "1 trimmed\n");
    assert_eq!(site.run("trim t --max-len 0").exited(0).stdout, "1 trimmed\n");
}
