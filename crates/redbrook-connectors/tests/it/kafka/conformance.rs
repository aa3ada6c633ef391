//! The scenarios that every broker must pass, under both group protocols.

use redbrook_testkit::brokers::Rig;
use redbrook_testkit::{KafkaCluster, broker_conformance};

use super::{CLASSIC, INCREMENTAL, client};

pub(super) fn rig(cluster: &KafkaCluster, properties: &str) -> Rig {
    let admin = cluster.clone();
    Rig::new(client(cluster, properties)).partitioned_by(move |topic, partitions| {
        admin.create_topic(&topic, partitions);
        std::future::ready(())
    })
}

/// Each scenario has a mock of its own. On a real cluster they share their groups, and would disturb one another.
fn at_once() -> usize {
    if KafkaCluster::is_mocked() { 12 } else { 1 }
}

#[test]
fn with_the_classic_group_protocol() {
    broker_conformance!(@at_once at_once(), (rig(&KafkaCluster::start(), CLASSIC), ()));
}

#[test]
fn with_the_consumer_group_protocol() {
    broker_conformance!(@at_once at_once(), (rig(&KafkaCluster::start(), INCREMENTAL), ()));
}
