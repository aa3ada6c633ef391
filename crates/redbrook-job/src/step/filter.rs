//! `filter`: keeps the records for which a condition is true.

use std::sync::Arc;

use redbrook_flow::Stream;
use redbrook_sql::expr::{Expression, Want};
use redbrook_sql::problem::Problem;
use redbrook_sql::schema::FieldSet;
use redbrook_sql::value::Record;

use super::{Step, named};
use crate::pipeline::{Build, Upstream};
use crate::yaml::Spanned;

pub(super) type Model = Spanned<String>;

struct Filter(Expression);

pub(super) fn compile(model: &Model, upstream: &mut Upstream) -> Result<Arc<dyn Step>, Problem> {
    let condition = model.check(|text| Expression::compile(text, &upstream.schema)?.expect(Want::Bool))?;
    Ok(Arc::new(Filter(condition)))
}

impl Step for Filter {
    fn required(&self, after: FieldSet) -> FieldSet {
        after.with(self.0.reads())
    }

    fn attach(
        self: Arc<Self>,
        input: Stream<Record>,
        id: Option<&str>,
        _: &Build,
    ) -> Result<Stream<Record>, Problem> {
        Ok(named(input.try_filter(move |record| self.0.holds(record)), id))
    }
}
