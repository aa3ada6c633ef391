//! Consumers and producers, on the memory broker. Most tests pause Tokio's clock, so their times are exact.

mod batches;
mod conformance;
mod control;
mod faults;
mod handlers;
mod limits;
mod mistakes;
mod priorities;
mod producer;
mod simulation;
mod support;
