//! Messages to and from Python's confluent-kafka.

use redbrook_core::Message;
use redbrook_queue::{Outcome, Producer, Received};
use redbrook_testkit::brokers::{Log, patiently};
use redbrook_testkit::python;
use serde_json::{Value, json};

use super::{INCREMENTAL, Site};

fn peer(site: &Site, action: &str, topic: &str) -> Vec<Value> {
    let output = python()
        .args(["-c", include_str!("peer.py"), action, site.cluster.servers(), topic])
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(Result::unwrap).collect()
}

#[tokio::test]
async fn its_messages_reach_a_handler_and_it_can_read_their_dead_letters() {
    let (site, seen) = (Site::new(1, INCREMENTAL), Log::default());
    peer(&site, "produce", &site.topic);
    let handler = async |message: Received| {
        let Message { key, payload, headers, .. } = message.message().clone();
        seen.push((key, payload, headers));
        if message.is_tombstone() { Outcome::reject().because("too late") } else { Outcome::ack() }
    };
    patiently(site.consumer().until_empty().run(handler)).await.unwrap();
    let headers = [("a", "1"), ("a", "2"), ("none", "")].map(|(name, value)| (name.into(), value.into()));
    let expected = [
        (Some(vec![255, 0].into()), Some("große".into()), headers.into()),
        (Some("gone".into()), None, vec![]),
        (None, Some("".into()), vec![]),
    ];
    assert_eq!(seen.all(), expected);

    let [letter] = &peer(&site, "consume", &format!("{}.workers.dead", site.topic))[..] else {
        panic!("not one")
    };
    assert_eq!((&letter["key"], &letter["value"]), (&json!("gone"), &Value::Null));
    assert_eq!(letter["headers"]["redbrook-dead-cause"], "too late");
}

#[tokio::test]
async fn it_reads_what_a_producer_sent_with_nothing_added() {
    let site = Site::new(1, "compression.type=zstd");
    let producer = Producer::new(site.kafka.clone(), &site.topic);
    producer.send(Message::new(vec![255, 0]).with_key("ann").with_header("lang", "en")).await.unwrap();
    producer.send(Message::tombstone("ann")).await.unwrap();
    let expected = [
        json!({"key": "ann", "value": "ÿ\0", "headers": {"lang": "en"}}),
        json!({"key": "ann", "value": null, "headers": {}}),
    ];
    assert_eq!(peer(&site, "consume", &site.topic), expected);
}
