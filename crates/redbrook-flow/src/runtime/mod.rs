//! Runs a plan on a store.
//!
//! A [`worker`] leases tasks. Each [`task`] takes input from its [`feed`], runs its [`dataflow`], and hands
//! commits to its [`publisher`], which stores and then delivers them. docs/architecture.md has the protocol.

mod board;
mod clock;
mod context;
mod dataflow;
mod feed;
mod flush;
mod growth;
mod handle;
mod life;
mod manifest;
mod outgoing;
mod progress;
mod publisher;
mod savepoint;
mod settings;
mod shared;
mod state_reader;
mod status;
mod stored;
mod task;
mod worker;

pub(crate) use clock::Clock;
pub(crate) use context::Context;
pub use handle::JobHandle;
pub(crate) use handle::start;
pub(crate) use outgoing::Buffer;
pub(crate) use savepoint::{Origin, SUFFIX as SAVEPOINTS_SUFFIX};
pub use savepoint::{Savepoint, Savepoints};
pub(crate) use settings::Settings;
pub use status::{Counts, JobStatus, Outcome, Summary, TaskStatus};
pub use stored::StoredJob;
