//! SQL's joins.

use super::{Carried, Id, Rows};
use crate::plan::EquiJoin;
use crate::problem::Problem;

pub(super) fn lower(_: &EquiJoin, _: Carried, _: Carried, _: Id) -> Result<Rows, Problem> {
    Err(Problem::new("this build cannot run the query"))
}
