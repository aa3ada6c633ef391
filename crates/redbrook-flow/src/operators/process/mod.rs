//! Runs a user's own logic for each key, with state, timers and side outputs.

mod context;
pub(crate) mod handles;
mod hot_keys;
pub(crate) mod operator;
pub(crate) mod outputs;
pub(crate) mod processor;
pub(crate) mod schema;
pub(crate) mod scope;

pub use context::{Context, Timer};
pub use handles::{ListState, MapState, SetState, ValueState};
pub use hot_keys::{HotKeys, OnHotKey};
pub use outputs::SideOutput;
pub use processor::Processor;
