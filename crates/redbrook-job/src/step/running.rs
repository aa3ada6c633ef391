//! `running`: for each record, its key's aggregates so far.

use std::sync::Arc;

use redbrook_flow::{Stream, Ttl};
use redbrook_sql::aggregate::{Contribution, Grouping};
use redbrook_sql::problem::Problem;
use redbrook_sql::schema::FieldSet;
use redbrook_sql::value::Record;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Step, named};
use crate::duration::Duration;
use crate::pipeline::{Build, Upstream};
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

struct Running {
    grouping: Grouping,
    ttl: Option<Ttl>,
}

pub(super) fn compile(model: &Model, upstream: &mut Upstream) -> Result<Arc<dyn Step>, Problem> {
    if model.aggregate.0.is_empty() {
        return Err(Problem::new("`running` needs at least one aggregate")
            .help("name one, such as `aggregate: {orders: count(*)}`"));
    }
    let ttl = match &model.ttl {
        Some(ttl) if ttl.0.is_zero() => {
            return Err(ttl.problem("`ttl` must be above zero").help("leave it out to remember every key"));
        }
        Some(ttl) if upstream.timed => Some(Ttl::event_time(ttl.0)),
        Some(ttl) => Some(Ttl::processing_time(ttl.0)),
        None => None,
    };
    let (grouping, output) = projection::grouping(&model.by, &[], &model.aggregate, &upstream.schema)?;
    upstream.schema = output;
    Ok(Arc::new(Running { grouping, ttl }))
}

impl Step for Running {
    fn required(&self, _: FieldSet) -> FieldSet {
        FieldSet::default().with(self.grouping.reads())
    }

    fn attach(
        self: Arc<Self>,
        input: Stream<Record>,
        id: Option<&str>,
        _: &Build,
    ) -> Result<Stream<Record>, Problem> {
        let part = |part| id.map(|id| format!("{id}.{part}"));
        let this = Arc::clone(&self);
        let contributions = input.try_map(move |record| this.grouping.contribution(record));
        let keyed = named(contributions, part("input").as_deref()).key_by(Contribution::key);
        let totals = match self.ttl {
            Some(ttl) => keyed.running_with_ttl(self.grouping.aggregate(), ttl),
            None => keyed.running(self.grouping.aggregate()),
        };
        let totals = totals.version(&self.grouping.version());
        let rows = named(totals, id).try_map(move |(key, totals)| self.grouping.row(key, [], totals));
        Ok(named(rows, part("output").as_deref()))
    }
}
