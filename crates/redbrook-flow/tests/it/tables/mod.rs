//! Interval joins, tables and lookups.

mod events;
mod exposed;
mod input;
mod joins;
mod lookups;
mod mistakes;
mod updates;
