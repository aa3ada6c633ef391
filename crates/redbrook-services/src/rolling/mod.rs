//! Figures over the recent past, with no job: counts, unique visitors, the most frequent items, and quantiles.
//!
//! Each is kept in the slices of a [`Window`], which have a bounded size and expire by themselves.
//!
//! ```
//! use std::time::Duration;
//! use redbrook_services::rolling::Window;
//!
//! # #[tokio::main] async fn main() -> redbrook_core::Result<()> {
//! # let server = redbrook_testkit::Server::start();
//! # let services = redbrook_services::Services::connect(&server.url()).await?;
//! let views = services.counter("views", Window::last(Duration::from_secs(3_600)))?;
//! views.of("/home").add(1).await?;
//! assert_eq!(views.of("/home").total().await?, 1);
//! # Ok(()) }
//! ```

mod counter;
mod quantiles;
mod slices;
mod top;
mod uniques;
mod window;

pub use counter::Counter;
pub use quantiles::{Distribution, Quantiles};
pub use top::TopK;
pub use uniques::Uniques;
pub use window::Window;
