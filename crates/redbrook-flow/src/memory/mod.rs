//! A source and a sink in memory, for examples and tests.

mod collect;
mod items;

pub use collect::Collect;
pub use items::Items;
