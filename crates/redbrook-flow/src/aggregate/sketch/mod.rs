//! What the larger aggregates keep. Each merges and serialises, so it can be part of an [`Aggregate`] of your own,
//! or of a key's state.
//!
//! [`Aggregate`]: super::Aggregate

mod distinct;
mod ends;
mod frequent;
mod histogram;
mod hyperloglog;

pub use distinct::Distinct;
pub use ends::{First, Last};
pub use frequent::{Counted, Frequent};
pub use histogram::Histogram;
pub use hyperloglog::HyperLogLog;
