use redbrook_redis::Redis;
use redbrook_testkit::brokers::Rig;
use redbrook_testkit::{Flavour, Server, broker_conformance};

/// A topic of one partition is a plain stream.
fn rig(url: &str) -> Rig {
    let broker = Redis::new(url).unwrap().broker();
    Rig::new(broker.clone()).partitioned_by(move |topic, count| {
        let topic = broker.topic(topic);
        async move {
            if count > 1 {
                topic.configure(|settings| settings.partitions = Some(count)).await.unwrap();
            }
        }
    })
}

mod valkey {
    use super::*;

    broker_conformance!({
        let server = Server::start();
        (rig(&server.url()), server)
    });
}

mod redis_8_over_resp2 {
    use super::*;

    broker_conformance!({
        let server = Server::builder().flavour(Flavour::Redis8).start();
        (rig(&format!("{}?protocol=2", server.url())), server)
    });
}

mod cluster_with_replicas {
    use super::*;
    use crate::support::CLUSTER;

    broker_conformance!((rig(&CLUSTER.url()), ()));
}
