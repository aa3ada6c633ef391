//! `filter`: keeps the records for which a condition is true.

use std::sync::Arc;

use redbrook_flow::Stream;

use super::{Step, named};
use crate::expr::{Expression, Want};
use crate::pipeline::{Build, Upstream};
use crate::problem::Problem;
use crate::shape::Needs;
use crate::value::Record;
use crate::yaml::Spanned;

pub(super) type Model = Spanned<String>;

struct Filter(Expression);

pub(super) fn compile(model: &Model, upstream: &mut Upstream) -> Result<Arc<dyn Step>, Problem> {
    let condition = model.check(|text| Expression::compile(text, &upstream.shape)?.expect(Want::Bool))?;
    Ok(Arc::new(Filter(condition)))
}

impl Step for Filter {
    fn needs(&self, after: Needs) -> Needs {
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
