//! Redbrook on Redis and Valkey (standalone, Sentinel or Cluster). Start at [`Redis`].

mod entries;
mod error;
mod keys;
mod redis;
mod script;
mod server;
mod store;
pub mod stream;

pub use redis::Redis;
pub use server::Durability;
pub use store::RedisStore;
pub use stream::Stream;
