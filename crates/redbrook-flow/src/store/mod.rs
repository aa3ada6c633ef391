//! The stores that live inside the worker's process.
//!
//! The rules of a store are written once, in `task`, `state`, `inbox` and `embedded`, over the ordered maps of `storage`.
//! `memory` and `folder` only keep those maps.

mod embedded;
#[cfg(feature = "folder")]
mod folder;
#[cfg(feature = "folder")]
mod folder_file;
#[cfg(feature = "folder")]
mod folder_transaction;
mod inbox;
mod live;
mod memory;
mod packed;
mod state;
mod storage;
mod task;

#[cfg(feature = "folder")]
pub use folder::FolderStore;
pub use memory::MemoryStore;
