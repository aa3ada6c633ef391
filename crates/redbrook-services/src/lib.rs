//! Companion services on the Redis or Valkey that you already run. Start at [`Services`].
//!
//! All of them work on Cluster, keep their keys under one prefix, go by the server's clock, and make each
//! check-and-change in one atomic script. They need Redis 7.0 or Valkey.

// Until the first services use the shared parts.
#![allow(dead_code, unused_imports, unused_macros)]

pub mod election;
mod keys;
pub mod registry;
mod script;
mod services;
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
