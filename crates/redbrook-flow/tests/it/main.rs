//! The integration tests of `redbrook-flow`.

mod aggregates;
mod stores;
