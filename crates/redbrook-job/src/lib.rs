//! Job files: YAML and SQL expressions, compiled onto Redbrook's typed API. Start at [`JobFile`].
//!
//! A file is read in three passes. The first goes down from the source, checking each step against what is
//! known of its input. The second goes up from the sinks, finding the fields that the job reads, so that the
//! source parses no others. The third adds the operators to a [`Job`](redbrook_flow::Job), with a dynamic
//! record as their element type.

mod context;
mod duration;
mod error;
mod folders;
#[cfg(feature = "http")]
mod http;
mod job_file;
#[cfg(feature = "kafka")]
mod kafka;
mod payload;
mod pipeline;
mod projection;
#[cfg(feature = "rabbitmq")]
mod rabbitmq;
mod redis_key;
mod redis_list;
mod redis_stream;
#[doc(hidden)]
pub mod scaffold;
mod scope;
mod sink;
mod source;
mod step;
mod testing;
mod yaml;

pub use context::Context;
pub use duration::parse_duration;
pub use error::JobFileError;
pub use job_file::JobFile;
pub use testing::TestResult;

/// What the control plane needs to read a job file on another's behalf. No part of the API.
#[doc(hidden)]
pub mod submitted {
    pub use crate::folders::Folders;
    pub use crate::job_file::Survey;
    pub use crate::scope::identity;
    pub use crate::yaml::variables::{SECRET, variable_of_secret};
}
