//! Redbrook's typed stream API, the runtime that runs it, and the stores that need no server.
//!
//! ```
//! use std::time::Duration;
//! use redbrook_core::Timestamp;
//! use redbrook_flow::{Collect, Items, Job, MemoryStore, Tumbling, aggregate::sum};
//!
//! #[derive(Clone, serde::Serialize)]
//! struct Order { shop: String, second: i64, cents: u64 }
//!
//! # #[tokio::main] async fn main() -> redbrook_core::Result<()> {
//! let order = |second, cents| Order { shop: "north".into(), second, cents };
//! let revenue = Collect::new();
//!
//! let job = Job::new("revenue");
//! job.read(Items::new([order(1, 250), order(61, 400), order(59, 100)]))
//!     .event_time(|order| Timestamp::from_secs(order.second), Duration::from_secs(5))
//!     .key_by(|order| order.shop.clone())
//!     .window(Tumbling::minutes(1))
//!     .aggregate(sum(|order: &Order| order.cents))
//!     .map(|minute| minute.value)
//!     .write(revenue.clone());
//! job.run(MemoryStore::new()).await?;
//!
//! assert_eq!(revenue.records(), [350, 400]);
//! # Ok(()) }
//! ```

// Modules use only those after them: api, worker, task, shared, graph, operators, state, and then the rest.
pub mod aggregate;
mod api;
mod batch;
mod budget;
mod causes;
mod codec;
mod data;
mod event;
mod frontier;
mod graph;
mod memory;
mod operators;
mod shared;
mod state;
mod store;
mod task;
mod ttl;
mod watched;
mod weighted;
mod worker;

pub use aggregate::Aggregate;
#[doc(hidden)]
pub use api::ordered;
pub use api::{
    Dedupe, GroupedTable, IntervalJoin, Job, KeyedStream, Lookup, Stream, Table, WindowedStream, pattern,
    process,
};
#[doc(hidden)]
pub use api::{HashJoin, JoinInput};
pub use budget::MemoryBudget;
#[doc(hidden)]
pub use codec::{CodecError, Layout, Names, Packed, Scalar};
pub use data::{Data, Key};
pub use event::Stamp;
pub use graph::plan::check_job_name;
pub use graph::{Outline, PathOutline, StageOutline};
pub use memory::{Collect, Items};
#[doc(hidden)]
pub use operators::changes::events::TableWriter;
#[doc(hidden)]
pub use operators::changes::group::GroupBy;
#[doc(hidden)]
pub use operators::changes::hash_join::{JoinKind, Joined};
pub use operators::contract::{Counts, OnError};
pub use operators::dedupe::bloom::Bloom;
pub use operators::event_time::{EventTime, MaxDelay, Watermarks};
pub use operators::map_async::calls::{Calls, OnFailure};
pub use operators::table::rows::Change;
pub use operators::window::{Assigner, Hopping, TimeZone, Timing, Tumbling, Windowed, Windows, trigger};
pub use shared::ManualClock;
pub use shared::meters::{Activity, Alignment, Backpressure};
pub use shared::replay::Replayed;
pub use shared::tail::{OutputRow, OutputSample};
#[cfg(feature = "folder")]
pub use store::FolderStore;
pub use store::MemoryStore;
pub use ttl::{TimeDomain, Ttl};
#[doc(hidden)]
pub use weighted::Update;
pub use weighted::Weighted;
pub use worker::{
    Bottleneck, BottleneckKind, DeadLetterId, Fate, JobHandle, JobStatus, KeptLetter, Outcome, Savepoint,
    Savepoints, StageStatus, StateEntry, StateFate, StoredJob, Summary, TaskStatus,
};
