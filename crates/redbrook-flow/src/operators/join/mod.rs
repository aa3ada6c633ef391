//! Interval joins: pairs of records with one key and nearby times.

mod index;
mod operator;
mod side;

use std::sync::Arc;

use redbrook_core::Cause;
use serde::Serialize;

pub(crate) use self::operator::{Join, Rows};
pub(crate) use self::side::Reach;

/// An error rejects the pair, which is then no match.
pub(crate) type Condition<L, R> = Arc<dyn Fn(&L, &R) -> Result<bool, Cause> + Send + Sync>;

/// What the dead letter of a pair shows.
#[derive(Serialize)]
pub(crate) struct Pair<L, R> {
    pub left: L,
    pub right: R,
}
