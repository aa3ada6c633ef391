//! Exactly-once stream jobs on Redis or Valkey, or with no server at all.
//!
//! ```no_run
//! use std::time::Duration;
//! use redbrook::prelude::*;
//!
//! #[derive(serde::Deserialize, serde::Serialize)]
//! struct Order { shop: String, placed_at: Timestamp, cents: u64 }
//!
//! # #[cfg(feature = "redis")]
//! # async fn revenue() -> redbrook::Result<()> {
//! let redis = Redis::connect("redis://localhost").await?;
//! let job = Job::new("revenue");
//! job.read(redis.stream("orders").json::<Order>())
//!     .event_time(|order| order.placed_at, Duration::from_secs(5))
//!     .key_by(|order| order.shop.clone())
//!     .window(Tumbling::minutes(1))
//!     .aggregate(aggregate::sum(|order: &Order| order.cents))
//!     .write(redis.stream("revenue").json());
//! job.run(redis.store()).await?;
//! # Ok(()) }
//! ```
//!
//! Start at [`Job`]. The typed API and the memory store need no feature.
//!
//! | Feature | Default | Adds |
//! |---|---|---|
//! | `redis` | yes | The module `redis`, with the store and streams, and the `client` underneath |
//! | `queue` | yes | The module `queue`: consumers and producers |
//! | `folder` | yes | `FolderStore`, which keeps jobs on a local disk |
//! | `file` | yes | The modules `file` and `format`: CSV, TSV and JSON Lines files |
//! | `stdio` | yes | The modules `stdio` and `format`: standard input and output |
//! | `job` | no | The module `job`, which turns a job file into a [`Job`], runs SQL queries, and has the control plane |
//! | `metrics` | no | The module `metrics`, for Prometheus |
//! | `postgres`, `mysql` | no | The module of that name, and `database`: change data capture, polling, and a sink for PostgreSQL |
//! | `http`, `elasticsearch`, `mqtt` | no | The module of that name |
//! | `kafka` | no | The module `kafka`: a broker, a producer, a plain consumer, a source and a sink. It compiles librdkafka |
//! | `kafka-tls` | no | `kafka`, with TLS and SCRAM. It needs OpenSSL's headers |
//! | `rabbitmq` | no | The module `rabbitmq`: a broker, a source and a sink |
//! | `services` | no | The module `services`: registry, config centre, limits, dedupe, counters and elections. With `queue`, also `layers` |
//! | `probe` | no | `services`, with health checks by HTTP, WebSocket, gRPC, UDP and TCP |
//! | `tower` | no | `services`, with a tower `Discover` of a service's instances |
//! | `starter` | no | The module `starter`: a whole service from one builder, with routes for axum |

#[cfg(all(feature = "queue", feature = "services"))]
pub mod layers;
#[cfg(all(
    doctest,
    feature = "job",
    feature = "kafka",
    feature = "probe",
    feature = "rabbitmq",
    feature = "starter"
))]
mod manual;
#[cfg(feature = "metrics")]
pub mod metrics;
#[cfg(feature = "queue")]
pub mod queue;
#[cfg(feature = "starter")]
pub mod starter;
mod store_location;

#[cfg(any(feature = "redis", feature = "services"))]
pub use redbrook_client as client;
#[cfg(any(feature = "mysql", feature = "postgres"))]
pub use redbrook_connectors::database;
#[cfg(feature = "elasticsearch")]
pub use redbrook_connectors::elasticsearch;
#[cfg(feature = "file")]
pub use redbrook_connectors::file;
#[cfg(any(feature = "file", feature = "stdio"))]
pub use redbrook_connectors::format;
#[cfg(feature = "http")]
pub use redbrook_connectors::http;
#[cfg(feature = "kafka")]
pub use redbrook_connectors::kafka;
#[cfg(feature = "mqtt")]
pub use redbrook_connectors::mqtt;
#[cfg(feature = "mysql")]
pub use redbrook_connectors::mysql;
#[cfg(feature = "postgres")]
pub use redbrook_connectors::postgres;
#[cfg(feature = "rabbitmq")]
pub use redbrook_connectors::rabbitmq;
#[cfg(feature = "stdio")]
pub use redbrook_connectors::stdio;
pub use redbrook_core::*;
pub use redbrook_flow::*;
#[cfg(feature = "redis")]
pub use redbrook_redis as redis;
#[cfg(feature = "services")]
pub use redbrook_services as services;

pub use self::store_location::StoreLocation;

/// Job files, which start at [`JobFile`](job::JobFile), SQL [queries](job::Query), and the [control plane](job::control) that deploys them.
#[cfg(feature = "job")]
pub mod job {
    pub use redbrook_control as control;
    pub use redbrook_job::*;
}

/// What most jobs need: `use redbrook::prelude::*;`.
pub mod prelude {
    #[cfg(feature = "folder")]
    pub use crate::FolderStore;
    #[cfg(feature = "file")]
    pub use crate::file::{FileSink, FileSource};
    #[cfg(any(feature = "file", feature = "stdio"))]
    pub use crate::format;
    #[cfg(feature = "redis")]
    pub use crate::redis::Redis;
    #[cfg(feature = "stdio")]
    pub use crate::stdio::{StdinSource, StdoutSink};
    pub use crate::{
        EventTime, Hopping, Job, MemoryStore, Sink, Source, StoreLocation, Timestamp, Tumbling, Windowed,
        Windows, aggregate,
    };
}
