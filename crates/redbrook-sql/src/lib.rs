//! Redbrook's dynamic records: their values and schemas, SQL expressions and aggregates, and the logical [`plan`].
//!
//! It knows nothing of YAML or of connectors. Redbrook's other crates use it, and it has no stable API of its own.

#![allow(missing_docs, reason = "what is public here is for Redbrook's own crates")]

pub mod aggregate;
pub mod decode;
pub mod expr;
#[cfg(feature = "fuzz")]
pub mod fuzz;
pub mod lower;
mod over;
pub mod plan;
pub mod problem;
pub mod projection;
pub mod query;
pub mod rewrite;
pub mod schema;
pub mod value;
