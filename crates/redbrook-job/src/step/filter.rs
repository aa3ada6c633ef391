//! `filter`: keeps the records for which a condition is true.

use redbrook_sql::expr::{Expression, Want};
use redbrook_sql::plan::{Op, Properties};
use redbrook_sql::problem::Problem;

use crate::yaml::Spanned;

pub(super) type Model = Spanned<String>;

pub(super) fn bind(model: &Model, input: &Properties) -> Result<Op, Problem> {
    let condition = model.check(|text| Expression::compile(text, &input.schema)?.expect(Want::Bool))?;
    Ok(Op::Filter(condition.into()))
}
