use std::time::Duration;

use redbrook_connectors::kafka::{Kafka, KafkaConfig};
use redbrook_testkit::KafkaCluster;
use redbrook_testkit::brokers::kills;

use super::IMPATIENT;
use super::conformance::rig;

/// Shorter than real brokers allow, since each kill costs two sessions on the mock.
const PROPERTIES: &str = "session.timeout.ms=3000&heartbeat.interval.ms=300&max.poll.interval.ms=6000";

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn none_of_20_000_messages_is_lost_to_sigkills_and_an_outage() {
    if let Some(url) = kills::child_url() {
        return kills::consume(Kafka::new(KafkaConfig::from_url(&url).unwrap()).unwrap()).await;
    }
    let cluster = KafkaCluster::mock();
    let outage = async || {
        cluster.go_down();
        // Long enough for every session to end.
        tokio::time::sleep(Duration::from_secs(4)).await;
        cluster.come_up();
    };
    let test = "kafka::kills::none_of_20_000_messages_is_lost_to_sigkills_and_an_outage";
    kills::none_is_lost(
        &rig(&cluster, PROPERTIES),
        test,
        &cluster.url(&format!("{IMPATIENT}&{PROPERTIES}")),
        outage,
    )
    .await;
}
