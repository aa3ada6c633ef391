//! `set`: adds or replaces fields, one after another, so that each may use those before it.

use redbrook_sql::expr::Expression;
use redbrook_sql::plan::{Op, Properties};
use redbrook_sql::problem::Problem;
use redbrook_sql::schema::Schema;

use crate::yaml::{Entries, Spanned};

pub(super) type Model = Entries<Spanned<String>>;

pub(super) fn bind(model: &Model, input: &Properties) -> Result<Op, Problem> {
    if model.0.is_empty() {
        return Err(Problem::new("`set` has no fields").help("indent them below it, as `name: expression`"));
    }
    let (mut fields, mut schema) = (Vec::new(), Schema::clone(&input.schema));
    for (name, text) in &model.0 {
        let expression = text.check(|text| Expression::compile(text, &schema))?;
        schema.set(name, expression.ty().clone());
        fields.push(((**name).clone(), expression.into()));
    }
    Ok(Op::Extend(fields))
}
