//! The broker, under the real producer and consumer.

mod admin;
mod conformance;
mod faults;
mod kills;
mod losses;
mod order;
mod publishing;
mod retention;
mod support;
