//! Real servers and injected faults for Redbrook's tests.
//!
//! Everything listens on loopback, lives in a scratch folder and stops when dropped. A failure panics,
//! so a missing server fails the test that needs it.
//!
//! The calls block, which suits tests with and without a runtime. Where tasks must keep running meanwhile,
//! use `#[tokio::test(flavor = "multi_thread")]`.
//!
//! ```
//! let server = redbrook_testkit::Server::start();
//! assert_eq!(server.query::<i64>(&["INCR", "visits"]), 1);
//! ```

mod admin;
#[cfg(feature = "brokers")]
pub mod brokers;
mod cluster;
#[cfg(feature = "conformance")]
pub mod conformance;
#[cfg(feature = "connectors")]
mod daemon;
#[cfg(feature = "connectors")]
mod database;
#[cfg(feature = "conformance")]
mod faulty_store;
pub mod figures;
mod flavour;
#[cfg(feature = "kafka")]
mod kafka;
mod migration;
#[cfg(feature = "connectors")]
mod mosquitto;
#[cfg(feature = "connectors")]
mod opensearch;
mod port;
mod process;
#[cfg(feature = "connectors")]
mod promtool;
mod proxy;
mod python;
mod rabbitmq;
mod sentinel;
mod server;
#[cfg(feature = "tls")]
mod tls;
mod wait;

pub use cluster::Cluster;
#[cfg(feature = "connectors")]
pub use database::{DatabaseServer, Engine, Sql};
#[cfg(feature = "conformance")]
pub use faulty_store::{Failpoint, FaultyStore};
pub use flavour::Flavour;
#[cfg(feature = "kafka")]
pub use kafka::KafkaCluster;
pub use migration::Migration;
#[cfg(feature = "connectors")]
pub use mosquitto::Mosquitto;
#[cfg(feature = "connectors")]
pub use opensearch::OpenSearch;
#[cfg(feature = "connectors")]
pub use promtool::promtool;
pub use proxy::Proxy;
pub use python::python;
pub use rabbitmq::RabbitMqServer;
pub use sentinel::SentinelGroup;
pub use server::{Server, ServerBuilder};
#[cfg(feature = "tls")]
pub use tls::Certificates;
pub use wait::{PATIENCE, eventually, eventually_blocking};

/// Whether tests should use their long forms, as `scripts/test --full` asks with `REDBROOK_SOAK=1`.
pub fn soak() -> bool {
    std::env::var_os("REDBROOK_SOAK").is_some_and(|value| value == "1")
}
