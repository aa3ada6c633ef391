//! The store, the broker, the stream source and the stream sink, alone and in whole jobs, on real servers.

mod cluster;
mod conformance;
mod doctor;
mod durability;
mod formats;
mod gaps;
mod jobs;
mod queue;
mod requirements;
mod sink;
mod sizes;
mod snapshots;
mod source;
mod store;
mod support;
