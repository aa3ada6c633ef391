//! The services against real servers, standalone and cluster.

mod handle;
mod support;
