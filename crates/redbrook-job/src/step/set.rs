//! `set`: adds or replaces fields, one after another, so that each may use those before it.

use std::sync::Arc;

use redbrook_flow::Stream;
use redbrook_sql::expr::Expression;
use redbrook_sql::problem::Problem;
use redbrook_sql::schema::FieldSet;
use redbrook_sql::value::{Fault, Record};
use smol_str::SmolStr;

use super::{Step, named};
use crate::pipeline::{Build, Upstream};
use crate::yaml::{Entries, Spanned};

pub(super) type Model = Entries<Spanned<String>>;

struct Set(Vec<(SmolStr, Expression)>);

pub(super) fn compile(model: &Model, upstream: &mut Upstream) -> Result<Arc<dyn Step>, Problem> {
    if model.0.is_empty() {
        return Err(Problem::new("`set` has no fields").help("indent them below it, as `name: expression`"));
    }
    let mut fields = Vec::new();
    for (name, text) in &model.0 {
        let expression = text.check(|text| Expression::compile(text, &upstream.schema))?;
        upstream.schema.set(name, expression.ty().clone());
        fields.push(((**name).clone(), expression));
    }
    Ok(Arc::new(Set(fields)))
}

impl Set {
    fn apply(&self, record: &mut Record) -> Result<(), Fault> {
        for (name, expression) in &self.0 {
            let value = expression.eval(record)?.into_owned();
            record.set(name.clone(), value);
        }
        Ok(())
    }
}

impl Step for Set {
    fn required(&self, after: FieldSet) -> FieldSet {
        self.0.iter().rfold(after, |mut required, (name, expression)| {
            required.names.retain(|needed| needed != name);
            required.with(expression.reads())
        })
    }

    fn attach(
        self: Arc<Self>,
        input: Stream<Record>,
        id: Option<&str>,
        _: &Build,
    ) -> Result<Stream<Record>, Problem> {
        Ok(named(input.try_update(move |record| self.apply(record)), id))
    }
}
