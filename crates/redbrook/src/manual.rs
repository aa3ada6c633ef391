//! The manual's Rust, compiled as a user of this crate would write it.

#[doc = include_str!("../../../README.md")]
mod readme {}

#[doc = include_str!("../../../docs/aggregates.md")]
mod aggregates {}

#[doc = include_str!("../../../docs/async.md")]
mod async_steps {}

#[doc = include_str!("../../../docs/balancing.md")]
mod balancing {}

#[doc = include_str!("../../../docs/client.md")]
mod client {}

#[doc = include_str!("../../../docs/config.md")]
mod config {}

#[doc = include_str!("../../../docs/consumers.md")]
mod consumers {}

#[doc = include_str!("../../../docs/dedupe.md")]
mod dedupe {}

#[doc = include_str!("../../../docs/election.md")]
mod election {}

#[doc = include_str!("../../../docs/files.md")]
mod files {}

#[doc = include_str!("../../../docs/health-checks.md")]
mod health_checks {}

#[doc = include_str!("../../../docs/joins.md")]
mod joins {}

#[doc = include_str!("../../../docs/kafka.md")]
mod kafka {}

#[doc = include_str!("../../../docs/layers.md")]
mod layers {}

#[doc = include_str!("../../../docs/limits.md")]
mod limits {}

#[doc = include_str!("../../../docs/operations.md")]
mod operations {}

#[doc = include_str!("../../../docs/memory.md")]
mod memory {}

#[doc = include_str!("../../../docs/patterns.md")]
mod patterns {}

#[doc = include_str!("../../../docs/queues.md")]
mod queues {}

#[doc = include_str!("../../../docs/rabbitmq.md")]
mod rabbitmq {}

#[doc = include_str!("../../../docs/redis.md")]
mod redis {}

#[doc = include_str!("../../../docs/registry.md")]
mod registry {}

#[doc = include_str!("../../../docs/rolling.md")]
mod rolling {}

#[doc = include_str!("../../../docs/rust.md")]
mod rust {}

#[doc = include_str!("../../../docs/services.md")]
mod services {}

#[doc = include_str!("../../../docs/shared-state.md")]
mod shared_state {}

#[doc = include_str!("../../../docs/starter.md")]
mod starter {}

#[doc = include_str!("../../../docs/state.md")]
mod state {}

#[doc = include_str!("../../../docs/tables.md")]
mod tables {}

#[doc = include_str!("../../../docs/time.md")]
mod time {}

#[doc = include_str!("../../../docs/windows.md")]
mod windows {}
