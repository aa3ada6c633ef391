use redbrook_redis::{Redis, RedisStore};
use redbrook_testkit::{Server, store_conformance};

fn store(url: &str) -> RedisStore {
    Redis::new(url).unwrap().store()
}

mod valkey {
    use super::*;

    store_conformance!({
        let server = Server::start();
        (store(&server.url()), server)
    });
}

mod redis_8_over_resp2 {
    use super::*;

    store_conformance!({
        let server = Server::builder().flavour(redbrook_testkit::Flavour::Redis8).start();
        (store(&format!("{}?protocol=2", server.url())), server)
    });
}

mod cluster_with_replicas {
    use super::*;
    use crate::support::CLUSTER;

    store_conformance!((store(&CLUSTER.url()), ()));
}
