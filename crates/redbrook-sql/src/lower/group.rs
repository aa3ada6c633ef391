//! Groups that are kept up to date.

use super::{Id, Rows};
use crate::aggregate::Grouping;
use crate::problem::Problem;

pub(super) fn lower(_: &Grouping, _: Rows, _: Id) -> Result<Rows, Problem> {
    Err(Problem::new("this build cannot run the query"))
}
