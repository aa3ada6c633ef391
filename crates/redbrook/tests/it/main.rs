//! The tests of what this crate adds to the ones that it re-exports.

#[cfg(all(feature = "queue", feature = "services"))]
mod layers;
#[cfg(feature = "starter")]
mod starter;
