//! Runs a handler for each message, and never loses one.
//!
//! ```
//! use redbrook_core::Message;
//! use redbrook_queue::{Consumer, MemoryBroker, Producer};
//!
//! # #[tokio::main] async fn main() -> redbrook_core::Result<()> {
//! let broker = MemoryBroker::new();
//! Producer::new(broker.clone(), "greetings").send(Message::new("hello")).await?;
//!
//! let stats = Consumer::new(broker, "greetings", "printer")
//!     .until_empty()
//!     .run(async |text: String| println!("{text}"))
//!     .await?;
//! assert_eq!(stats.acked, 1);
//! # Ok(()) }
//! ```
//!
//! Start at [`Consumer`] and [`Producer`]. Both work on any [`Broker`](redbrook_core::broker::Broker).

mod consumer;
mod handler;
mod memory;
mod outcome;
mod producer;
mod received;

use std::time::Duration;

use redbrook_core::Backoff;
use tokio::time::Instant;

pub use self::consumer::{Consumer, ConsumerHandle, Control, OnFailure, Order, Stats, Topic};
pub use self::handler::{
    Blocking, Decoding, FromMessage, FromService, Handler, Input, IntoOutcome, IntoOutcomes, Json, blocking,
    decoding, from_service, into_service,
};
pub use self::memory::MemoryBroker;
pub use self::outcome::{Outcome, Settler};
pub use self::producer::{Confirmation, Producer};
pub use self::received::Received;

/// Between calls to a broker that is unavailable.
const RECONNECT: Backoff = Backoff::exponential().between(Duration::from_millis(50), Duration::from_secs(2));

/// `start + wait`, where a wait too long for the clock is as good as for ever.
fn later(start: Instant, wait: Duration) -> Instant {
    const THIRTY_YEARS: Duration = Duration::from_secs(30 * 365 * 24 * 3600);
    start + wait.min(THIRTY_YEARS)
}
