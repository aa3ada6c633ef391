//! Typed state outside a job, each piece in one key of the server's own types.
//!
//! Values are JSON. The keys of a map and the members of a set are their text, by `Display` and `FromStr`. So other
//! programs can read all of it.
//!
//! ```
//! use std::time::Duration;
//!
//! # #[tokio::main] async fn main() -> redbrook_core::Result<()> {
//! # let server = redbrook_testkit::Server::start();
//! # let services = redbrook_services::Services::connect(&server.url()).await?;
//! let cart = services.map::<String, u32>("cart:ann").ttl(Duration::from_secs(3_600));
//! cart.update("tea", |count| count.unwrap_or(0) + 2).await?;
//! assert_eq!(cart.get("tea").await?, Some(2));
//! # Ok(()) }
//! ```

mod list;
mod map;
mod set;
mod snapshot;
mod stored;
mod value;

pub use list::List;
pub use map::Map;
pub use set::Set;
pub use snapshot::Snapshot;
pub use stored::State;
pub use value::Value;
