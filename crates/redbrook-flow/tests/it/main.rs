//! The integration tests of `redbrook-flow`.

mod stores;
