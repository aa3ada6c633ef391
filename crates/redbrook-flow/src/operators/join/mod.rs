//! Interval joins: pairs of records with one key and nearby times.

mod index;
mod operator;
mod side;

use std::sync::Arc;

pub(crate) use self::operator::{Join, Rows};
pub(crate) use self::side::Reach;

pub(crate) type Condition<L, R> = Arc<dyn Fn(&L, &R) -> bool + Send + Sync>;
