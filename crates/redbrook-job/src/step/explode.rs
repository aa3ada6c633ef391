//! `explode`: a record for each item of a list, with the item in the list's place.

use redbrook_sql::expr::{Expression, Want};
use redbrook_sql::plan::{Op, Properties};
use redbrook_sql::problem::Problem;

use crate::yaml::Spanned;

pub(super) type Model = Spanned<String>;

pub(super) fn bind(model: &Model, input: &Properties) -> Result<Op, Problem> {
    if model.contains(['.', '(', '[']) && !input.schema.lists(model) {
        let problem = model.problem("`explode` takes the name of a field");
        return Err(problem.help(format!("first `set` a field to `{}`, and explode that", **model)));
    }
    model.check(|name| Expression::path(&[name], &input.schema)?.expect(Want::List))?;
    Ok(Op::Unnest(model.as_str().into()))
}
