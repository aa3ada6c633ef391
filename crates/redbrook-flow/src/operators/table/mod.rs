//! The operators that keep, regroup, join and look up tables.

pub(crate) mod foreign;
pub(crate) mod group;
pub(crate) mod join;
pub(crate) mod lookup;
pub(crate) mod replacement;
pub(crate) mod rows;
pub(crate) mod rule;
pub(crate) mod update;
pub(crate) mod upserts;
