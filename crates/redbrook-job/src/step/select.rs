//! `select`: makes a new record of each one.

use redbrook_sql::plan::{Op, Properties};
use redbrook_sql::problem::Problem;

use crate::projection;

pub(super) type Model = projection::Model;

pub(super) fn bind(model: &Model, input: &Properties) -> Result<Op, Problem> {
    let fields = projection::compile(model, &input.schema)?;
    if fields.is_empty() {
        return Err(Problem::new("`select` has no fields").help("list them, as in `select: [shop, amount]`"));
    }
    Ok(Op::Project(fields))
}
