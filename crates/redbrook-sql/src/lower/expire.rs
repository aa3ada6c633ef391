//! Rows that come and go with the clock.

use super::{Carried, Id, Rows};
use crate::plan::Expire;
use crate::problem::Problem;

pub(super) fn lower(_: &Expire, _: Carried, _: Id) -> Result<Rows, Problem> {
    Err(Problem::new("this build cannot run the query"))
}
