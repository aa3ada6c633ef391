use serde_json::json;

use super::{Site, numbers};

#[test]
fn they_are_listed_shown_replayed_and_deleted() {
    let site = Site::new();
    site.server.query::<()>(&["XADD", "t", "1-1", "data", "a\tb\n\x1b", "key", "ann", "lang", "en"]);
    site.send("t", "b\nc\nd").exited(0);
    site.run("consume t --group other --exec true --until-empty").exited(0);
    site.consume_all("t", "exit 65").exited(3);

    let mut first = site.rows("dlq list t --group g --limit 1").pop().unwrap();
    let ids = site.column("dlq list t --group g", "id");
    assert_eq!(site.rows(&format!("dlq show t {} --group g", ids[0])), [first.clone()]);
    assert!(first.as_object_mut().unwrap().remove("at").is_some());
    let expected = json!({
        "id": ids[0], "topic": "t", "group": "g", "partition": 0, "message_id": "1-1", "attempts": 1,
        "cause": "the command ended with exit status 65", "payload_omitted": false,
        "key": "ann", "headers": [{"name": "lang", "value": "en"}], "payload": "a\tb\n\x1b",
    });
    assert_eq!(first, expected);
    assert_eq!(site.column(&format!("dlq list t --group g --after {}", ids[1]), "payload"), ["c", "d"]);
    let listed = site.run("dlq list t --group g").exited(0).stdout;
    assert!(listed.lines().count() == 4 && listed.contains("\ta\\tb\\n\\u{1b}\n"), "{listed}");
    assert!(site.run(&format!("dlq show t {} --group g", ids[0])).stdout.contains("header    lang=en\n"));
    assert_eq!(
        site.run(&format!("dlq show t {} --group g --payload", ids[0])).exited(0).stdout,
        "a\tb\n\x1b"
    );

    assert_eq!(site.run(&format!("dlq delete t {0} {0} --group g", ids[0])).exited(0).stdout, "1 deleted\n");
    site.run(&format!("dlq show t {} --group g", ids[0])).exited(1).said(&["no dead letter"]);
    let partly =
        site.run(&format!("dlq replay t {} {} --group g", ids[0], ids[2])).exited(1).said(&["1 of the ids"]);
    assert_eq!(partly.stdout, "1 replayed\n");
    assert_eq!(site.consume_all("t", "cat").exited(0).stdout, "c");
    assert_eq!(site.rows("dlq replay t --group g"), [json!({"replayed": 2})]);
    assert_eq!(site.consume_all("t", "echo $(cat) $REDBROOK_ATTEMPT").exited(0).stdout, "b 1\nd 1\n");
    assert_eq!(site.run("dlq list t --group g").exited(0).said(&["has no dead letters"]).stdout, "");
    assert_eq!(site.run("consume t --group other --exec cat --until-empty").exited(0).stdout, "");
}

#[test]
fn replaying_all_ends_though_a_consumer_gives_each_up_again() {
    let site = Site::new();
    site.send("t", numbers(520)).exited(0);
    site.consume_all("t --concurrency 8", "exit 65").exited(3);
    assert_eq!(site.rows("dlq list t --group g").len(), 520);
    let mut consumer = site.consumer("t --concurrency 8", "exit 65");
    assert_eq!(site.run("dlq replay t --group g").exited(0).stdout, "520 replayed\n");
    consumer.wait_for("all to fail again", |_| site.column("stats t --group g", "dead_letters") == ["520"]);
    assert_eq!(site.run("dlq delete t --group g").exited(0).stdout, "520 deleted\n");
}

#[test]
fn those_without_payloads_stay_in_the_stream_that_the_user_named() {
    let site = Site::new();
    site.send("t", "private").exited(0);
    site.consume_all("t --dead-letters graves --dead-letters-omit-payload", "exit 65").exited(3);
    site.send("t", "public").exited(0);
    site.consume_all("t --dead-letters graves", "exit 65").exited(3);
    assert!(site.rows("dlq list t --group g").is_empty());
    assert_eq!(site.entries("graves").len(), 2);

    let replay =
        site.run("dlq replay t --group g --dead-letters graves").exited(1).said(&["1 were kept without"]);
    assert_eq!(replay.stdout, "1 replayed\n");
    assert_eq!(site.column("dlq list t --group g --dead-letters graves", "payload"), ["null"]);
}
