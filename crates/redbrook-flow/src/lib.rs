//! Redbrook's embedded stores, which run a job without a server.

mod store;

#[cfg(feature = "folder")]
pub use store::FolderStore;
pub use store::MemoryStore;
