//! Window functions.

use super::{Carried, Id, Rows};
use crate::plan::Over;
use crate::problem::Problem;

pub(super) fn lower(_: &Over, _: Carried, _: Id) -> Result<Rows, Problem> {
    Err(Problem::new("this build cannot run the query"))
}
