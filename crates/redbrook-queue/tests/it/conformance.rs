use redbrook_core::broker::Ability;
use redbrook_queue::MemoryBroker;
use redbrook_testkit::broker_conformance;
use redbrook_testkit::brokers::Rig;

fn rig(broker: MemoryBroker) -> (Rig, ()) {
    let rig = Rig::new(broker.clone()).partitioned_by(move |topic, count| {
        broker.create_topic(&topic, count).unwrap();
        async {}
    });
    (rig, ())
}

mod with_every_ability {
    use super::*;

    broker_conformance!(rig(MemoryBroker::new()));
}

/// Retries wait in the consumer, and whatever else is asked for is refused.
mod with_few_abilities {
    use super::*;

    const LACKING: [Ability; 10] = [
        Ability::Delay,
        Ability::Dedupe,
        Ability::Tombstones,
        Ability::Requeue,
        Ability::Order,
        Ability::ClaimAfter,
        Ability::History,
        Ability::StartAfter,
        Ability::DeadLetterRetention,
        Ability::RemoteStop,
    ];

    broker_conformance!(rig(LACKING.into_iter().fold(MemoryBroker::new(), MemoryBroker::without)));
}
