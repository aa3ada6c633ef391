//! `rate_limit`: slows the job, and drops nothing.

use std::sync::Arc;

use redbrook_flow::Stream;
use serde::Deserialize;

use super::{Step, named};
use crate::pipeline::Build;
use crate::problem::Problem;
use crate::shape::Needs;
use crate::value::Record;
use crate::yaml::Spanned;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Model {
    per_second: Spanned<f64>,
}

struct RateLimit(f64);

pub(super) fn compile(Model { per_second }: &Model) -> Result<Arc<dyn Step>, Problem> {
    if !(1e-5..f64::INFINITY).contains(&**per_second) {
        return Err(per_second.problem("`per_second` must be above zero: a number from 0.00001 up"));
    }
    Ok(Arc::new(RateLimit(**per_second)))
}

impl Step for RateLimit {
    fn needs(&self, after: Needs) -> Needs {
        after
    }

    fn attach(
        self: Arc<Self>,
        input: Stream<Record>,
        id: Option<&str>,
        _: &Build,
    ) -> Result<Stream<Record>, Problem> {
        Ok(named(input.rate_limit(self.0), id))
    }
}
