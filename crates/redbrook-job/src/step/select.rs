//! `select`: makes a new record of each one.

use std::sync::Arc;

use redbrook_flow::Stream;
use redbrook_sql::problem::Problem;
use redbrook_sql::projection::Projection;
use redbrook_sql::schema::FieldSet;
use redbrook_sql::value::Record;

use super::{Step, named};
use crate::pipeline::{Build, Upstream};
use crate::projection;

pub(super) type Model = projection::Model;

struct Select(Projection);

pub(super) fn compile(model: &Model, upstream: &mut Upstream) -> Result<Arc<dyn Step>, Problem> {
    let fields = projection::compile(model, &upstream.schema)?;
    if fields.is_empty() {
        return Err(Problem::new("`select` has no fields").help("list them, as in `select: [shop, amount]`"));
    }
    upstream.schema = fields.schema();
    Ok(Arc::new(Select(fields)))
}

impl Step for Select {
    fn required(&self, _: FieldSet) -> FieldSet {
        FieldSet::default().with(self.0.reads())
    }

    fn attach(
        self: Arc<Self>,
        input: Stream<Record>,
        id: Option<&str>,
        _: &Build,
    ) -> Result<Stream<Record>, Problem> {
        Ok(named(input.try_map(move |record| self.0.record(record)), id))
    }
}
