//! The steps over [weighted](crate::Weighted) rows that SQL is lowered onto.

mod table;
mod updates;
