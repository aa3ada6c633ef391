//! Standard input and standard output.

mod stdin;
mod stdout;

pub use self::stdin::{StdinReader, StdinSource};
pub use self::stdout::StdoutSink;
