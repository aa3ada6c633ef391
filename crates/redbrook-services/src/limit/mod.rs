//! Rate limits by key, shared through the server or kept in this process. Start at [`Limit`] and [`Limiter`].
//!
//! ```
//! use std::time::Duration;
//! use redbrook_services::limit::Limit;
//!
//! # #[tokio::main] async fn main() -> redbrook_core::Result<()> {
//! # let server = redbrook_testkit::Server::start();
//! # let services = redbrook_services::Services::connect(&server.url()).await?;
//! let logins = services.limiter("logins", Limit::sliding_window(1, Duration::from_secs(3_600)))?;
//! assert!(logins.try_acquire("ann").await?.is_allowed());
//! assert!(logins.try_acquire("ann").await?.retry_after().is_some());
//! # Ok(()) }
//! ```

mod in_process;
mod limiter;
mod rule;

pub use limiter::{Decision, Limiter};
pub use rule::Limit;
