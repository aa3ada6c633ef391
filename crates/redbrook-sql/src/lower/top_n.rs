//! Top-N.

use super::{Carried, Id, Rows};
use crate::plan::TopN;
use crate::problem::Problem;

pub(super) fn lower(_: &TopN, _: Carried, _: Id) -> Result<Rows, Problem> {
    Err(Problem::new("this build cannot run the query"))
}
