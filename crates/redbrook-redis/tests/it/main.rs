//! The store, the stream source and the stream sink, on real servers.

mod conformance;
