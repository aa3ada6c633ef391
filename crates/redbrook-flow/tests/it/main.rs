//! The integration tests of `redbrook-flow`.

mod aggregates;
mod api;
mod failpoints;
mod harness;
mod orders;
mod patterns;
mod process;
mod stores;
mod tables;
mod windows;
