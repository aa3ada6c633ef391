//! What a task runs: a file or a folder for each operator, and the [`contract`] that they are built on.

mod backlog;
pub(crate) mod changes;
mod combine;
pub(crate) mod contract;
pub(crate) mod dedupe;
pub(crate) mod event_time;
pub(crate) mod exchange;
pub(crate) mod explode;
pub(crate) mod join;
pub(crate) mod map_async;
pub(crate) mod pattern;
pub(crate) mod process;
pub(crate) mod rate_limit;
pub(crate) mod refusals;
pub(crate) mod running;
pub(crate) mod sink;
pub(crate) mod source;
pub(crate) mod table;
pub(crate) mod window;
