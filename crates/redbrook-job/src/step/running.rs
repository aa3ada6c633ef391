//! `running`: for each record, its key's aggregates so far.

use redbrook_flow::Ttl;
use redbrook_sql::plan::{EventTime, Op, Properties, Running};
use redbrook_sql::problem::Problem;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::duration::Duration;
use crate::projection;
use crate::yaml::{Entries, Spanned};

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(deny_unknown_fields)]
pub(crate) struct Model {
    #[serde(default)]
    by: projection::Model,
    aggregate: Entries<Spanned<String>>,
    ttl: Option<Spanned<Duration>>,
}

pub(super) fn bind(model: &Model, input: &Properties) -> Result<Op, Problem> {
    if model.aggregate.0.is_empty() {
        return Err(Problem::new("`running` needs at least one aggregate")
            .help("name one, such as `aggregate: {orders: count(*)}`"));
    }
    let ttl = match &model.ttl {
        Some(ttl) if ttl.0.is_zero() => {
            return Err(ttl.problem("`ttl` must be above zero").help("leave it out to remember every key"));
        }
        Some(ttl) if input.time != EventTime::None => Some(Ttl::event_time(ttl.0)),
        Some(ttl) => Some(Ttl::processing_time(ttl.0)),
        None => None,
    };
    let grouping = projection::grouping(&model.by, &[], &model.aggregate, &input.schema)?;
    Ok(Op::Running(Running { grouping, ttl }))
}
