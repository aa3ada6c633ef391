//! Job files: YAML and SQL expressions, compiled onto Redbrook's typed API. Start at [`JobFile`].
//!
//! A file is read in three passes. The first goes down from the source, checking each step against what is
//! known of its input. The second goes up from the sinks, finding the fields that the job reads, so that the
//! source parses no others. The third adds the operators to a [`Job`](redbrook_flow::Job), with a dynamic
//! record as their element type.

mod aggregate;
mod context;
pub mod control;
mod decode;
mod duration;
mod error;
mod expr;
mod folders;
#[cfg(feature = "fuzz")]
#[doc(hidden)]
pub mod fuzz;
#[cfg(feature = "http")]
mod http;
mod job_file;
#[cfg(feature = "kafka")]
mod kafka;
mod payload;
mod pipeline;
mod problem;
mod projection;
#[cfg(feature = "rabbitmq")]
mod rabbitmq;
mod redis_key;
mod redis_list;
mod redis_stream;
#[doc(hidden)]
pub mod scaffold;
mod scope;
mod shape;
mod sink;
mod source;
mod step;
mod testing;
mod value;
mod yaml;

pub use context::Context;
pub use duration::parse_duration;
pub use error::JobFileError;
pub use job_file::JobFile;
pub use testing::TestResult;
