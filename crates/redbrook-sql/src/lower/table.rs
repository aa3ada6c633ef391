//! The rows that change events leave.

use super::{Carried, Id, Rows};
use crate::problem::Problem;
use smol_str::SmolStr;

pub(super) fn lower(_: &[SmolStr], _: Carried, _: Id) -> Result<Rows, Problem> {
    Err(Problem::new("this build cannot run the query"))
}
