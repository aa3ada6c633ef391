//! Operators over [weighted](crate::Weighted) rows, whose results follow their inputs' updates and deletes.

pub(crate) mod events;
pub(crate) mod expire;
pub(crate) mod group;
pub(crate) mod hash_join;
pub(crate) mod latest;
mod net;
pub(crate) mod ordered;
pub(crate) mod pair;

pub(crate) use self::net::net;
