//! `select`: makes a new record of each one.

use std::sync::Arc;

use redbrook_flow::Stream;

use super::{Step, named};
use crate::pipeline::{Build, Upstream};
use crate::problem::Problem;
use crate::projection::{self, Projection};
use crate::shape::Needs;
use crate::value::Record;

pub(super) type Model = projection::Model;

struct Select(Projection);

pub(super) fn compile(model: &Model, upstream: &mut Upstream) -> Result<Arc<dyn Step>, Problem> {
    let fields = Projection::compile(model, &upstream.shape)?;
    if fields.is_empty() {
        return Err(Problem::new("`select` has no fields").help("list them, as in `select: [shop, amount]`"));
    }
    upstream.shape = fields.shape();
    Ok(Arc::new(Select(fields)))
}

impl Step for Select {
    fn needs(&self, _: Needs) -> Needs {
        Needs::default().with(self.0.reads())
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
