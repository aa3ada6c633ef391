//! Redbrook's vocabulary and contracts. This crate does no I/O.
//!
//! A job reads from a [`Source`], keeps what it must remember in a [`Store`](store::Store), and writes to a
//! [`Sink`]. Producers and consumers exchange [`Message`]s through a [`Broker`](broker::Broker).
//! Implement one of these to connect Redbrook to something new.

mod backoff;
pub mod broker;
mod dead_letter;
pub mod edit;
mod error;
mod format;
mod guarantee;
mod id;
pub mod mask;
mod message;
mod permits;
pub mod sink;
mod size;
pub mod source;
pub mod store;
mod time;
pub mod two_phase;

pub use backoff::Backoff;
pub use dead_letter::{DeadLetter, Origin, Reason};
pub use edit::Edit;
pub use error::{Cause, Error, ErrorKind, Result};
pub use format::{Decoder, Encoder, Json, Text};
pub use guarantee::Guarantee;
pub use id::{JobId, Marker, TaskId};
pub use mask::Mask;
pub use message::{Message, Outgoing, Published};
pub use permits::Permits;
pub use sink::Sink;
pub use size::{DEFAULT_MAX_RECORD_SIZE, TooLarge};
pub use source::Source;
pub use time::Timestamp;
