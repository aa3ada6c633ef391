//! The services against real servers, standalone and cluster.

mod election;
mod handle;
mod registry;
mod support;
