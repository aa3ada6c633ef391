//! The stores that live inside the worker's process.
//!
//! Both keep a `catalog` of their jobs in memory, and the rules for changing it are written once, in `log` and
//! `coordination`. They differ in the `medium` that holds the payloads: `memory` or `folder`.

mod catalog;
mod coordination;
mod embedded;
#[cfg(feature = "folder")]
mod folder;
mod inbox;
mod letters;
mod log;
mod medium;
mod memory;

#[cfg(feature = "folder")]
pub use folder::FolderStore;
pub use memory::MemoryStore;
