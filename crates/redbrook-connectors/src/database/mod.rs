//! What the PostgreSQL and MySQL sources have in common: rows, changes to them, and two ways to learn of those.
//!
//! [`Changes`] follows a database's log, and [`Poll`] asks its tables. Both give a [`Change`] for each row.

mod change;
pub(crate) mod changes;
mod poll;
mod row;
mod selection;
pub(crate) mod session;

pub use self::change::{Change, Op, Provenance};
pub use self::changes::{Changes, ChangesPosition, Health, HealthMonitor, Phase, Slot};
pub use self::poll::{Poll, PollPosition};
pub use self::row::{Cell, Row};
#[cfg(feature = "postgres")]
pub(crate) use self::selection::MARKERS;
pub(crate) use self::selection::Selection;
