//! Job files: YAML and SQL expressions that describe a job. Start at [`JobFile`] or, for SQL whose rows come back
//! to the program, at [`Query`].
//!
//! A file is read into models, which are bound onto a logical plan: each step is checked against what is known of its
//! input. To build the [`Job`](redbrook_flow::Job), the plan is rewritten and lowered onto the typed API, with the
//! connectors that the file names.

mod bind;
mod build;
mod context;
mod duration;
mod error;
mod folders;
#[cfg(feature = "http")]
mod http;
mod job_file;
#[cfg(feature = "kafka")]
mod kafka;
mod limiter;
mod payload;
mod projection;
mod query;
#[cfg(feature = "rabbitmq")]
mod rabbitmq;
mod redis_key;
mod redis_list;
mod redis_stream;
mod sample;
#[doc(hidden)]
pub mod scaffold;
mod scope;
mod sink;
mod source;
mod step;
mod tables;
mod testing;
mod yaml;

pub use context::Context;
pub use duration::parse_duration;
pub use error::JobFileError;
pub use job_file::JobFile;
pub use query::{Query, ResultSet, Row, RunningQuery};
pub use redbrook_sql::plan::{Changelog, ExplainedInput, ExplainedNode, Explanation};
pub use testing::TestResult;

/// What the control plane needs to read a job file on another's behalf. No part of the API.
#[doc(hidden)]
pub mod submitted {
    pub use crate::folders::Folders;
    pub use crate::job_file::Survey;
    pub use crate::scope::identity;
    pub use crate::yaml::variables::{SECRET, variable_of_secret};
}
