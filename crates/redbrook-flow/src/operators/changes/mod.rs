//! Operators over [weighted](crate::Weighted) rows, whose results follow their inputs' updates and deletes.

pub(crate) mod events;
mod net;

pub(crate) use self::net::net;
