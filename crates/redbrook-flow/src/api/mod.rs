//! What users call to build a job. Each method checks its settings, and adds operators to the job's graph.

mod changes;
mod dedupe;
mod event_time;
mod exchange;
mod job;
mod join;
mod late;
mod map_async;
pub mod pattern;
pub mod process;
mod rate_limit;
mod read;
mod running;
mod stream;
mod table;
mod transform;
mod union;
mod window;
mod write;

pub use changes::ordered;
pub use changes::{HashJoin, JoinInput};
pub use dedupe::Dedupe;
pub use job::Job;
pub use join::IntervalJoin;
pub use stream::{KeyedStream, Stream};
pub use table::{GroupedTable, Lookup, Table};
pub use window::WindowedStream;
