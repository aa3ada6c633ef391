//! The steps over [weighted](crate::Weighted) rows that SQL is lowered onto.

mod expire;
mod group;
mod hash_join;
pub mod ordered;
mod table;
mod updates;

pub use hash_join::{HashJoin, JoinInput};
