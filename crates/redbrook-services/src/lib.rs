//! Companion services on the Redis or Valkey that you already run. Start at [`Services`].
//!
//! All of them work on Cluster, keep their keys under one prefix, go by the server's clock, and make each
//! check-and-change in one atomic script. They need Redis 7.0 or Valkey.

pub mod config;
pub mod dedupe;
pub mod election;
mod keys;
pub mod limit;
mod races;
pub mod registry;
pub mod rolling;
mod script;
mod services;
pub mod state;
mod watcher;

pub use services::Services;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/registry.md")]
mod registry_page {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/balancing.md")]
mod balancing_page {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/health-checks.md")]
mod health_checks_page {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/election.md")]
mod election_page {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/config.md")]
mod config_page {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/limits.md")]
mod limits_page {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/dedupe.md")]
mod dedupe_page {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/rolling.md")]
mod rolling_page {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/shared-state.md")]
mod shared_state_page {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/services.md")]
mod services_page {}
