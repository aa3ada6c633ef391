//! Consumers and producers, on the memory broker.

mod conformance;
