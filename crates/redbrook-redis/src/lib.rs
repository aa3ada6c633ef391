//! Redbrook on Redis and Valkey (standalone, Sentinel or Cluster): a store for jobs, streams, lists, hashes and sorted
//! sets that they read and write exactly once, and a broker for [queues](queue). Start at [`Redis`].
//!
//! ```
//! use redbrook_core::source::Extent;
//! use redbrook_flow::Job;
//! use redbrook_redis::Redis;
//!
//! # #[tokio::main] async fn main() -> redbrook_core::Result<()> {
//! # let server = redbrook_testkit::Server::start();
//! # let url = server.url();
//! # for cents in ["250", "40000"] { server.query::<()>(&["XADD", "payments", "*", "data", cents]); }
//! let redis = Redis::connect(&url).await?;
//! let job = Job::new("large-payments").extent(Extent::Drain);
//! job.read(redis.stream("payments").json::<u64>())
//!     .filter(|cents| *cents > 10_000)
//!     .write(redis.stream("large").json());
//! let summary = job.run(redis.store()).await?;
//! assert_eq!((summary.total.read, summary.total.written), (2, 1));
//! # Ok(()) }
//! ```

mod delivery;
pub mod doctor;
mod entries;
mod error;
#[cfg(feature = "fuzz")]
#[doc(hidden)]
pub mod fuzz;
mod keyed;
mod keys;
pub mod list;
pub mod queue;
mod redis;
mod script;
mod server;
mod store;
pub mod stream;

pub use keyed::{Hash, SortedSet};
pub use list::List;
pub use queue::RedisBroker;
pub use redis::Redis;
pub use server::Durability;
pub use store::RedisStore;
pub use stream::Stream;
